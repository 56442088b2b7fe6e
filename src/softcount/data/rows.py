"""Encoded rows with weights: collapsing repeats and drawing subsamples."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from softcount.arrays import Array, Columns, Floats, Integers

# Up to this many rows are always put in a standard order, so that their order cannot matter.
_ALWAYS_COLLAPSED = 20_000
_WORTH_COLLAPSING = 0.8
_MIXER = np.uint64(0x9E3779B97F4A7C15)


@dataclass(frozen=True)
class Rows:
    """The columns that each part of a model has read, and how many times each row counts."""

    parts: list[Columns]
    weights: Floats
    labels: Integers | None = None  # known classes, with MISSING elsewhere
    groups: Integers | None = None  # known ones; a pass is faster with each one's rows together

    def __len__(self) -> int:
        return len(self.weights)

    @property
    def covariates(self) -> Columns:
        """The latent structure's columns. The families' follow."""
        return self.parts[0]

    @cached_property
    def unit(self) -> float:
        """The weight of one row. It is 1, unless the weights were scaled down to less than that."""
        return min(float(self.weights.mean()), 1.0)

    @cached_property
    def effective_n(self) -> float:
        return float(self.weights.sum()) / self.unit

    def total(self, of: Callable[[Rows], Floats]) -> Floats:
        """Something that adds over rows. A sample that stands for more adds it over them all."""
        return of(self)

    def checksum(self) -> Floats:
        """Whole numbers that add over rows, and change with any cell or weight."""
        hashes = Rows([[*self._columns, self.weights]], self.weights)._hashes()
        sums: Floats = hashes.view(np.uint16).reshape(-1, 4).sum(axis=0, dtype=np.float64)
        return sums

    @property
    def _columns(self) -> Columns:
        columns = [column for part in self.parts for column in part]
        return columns if self.labels is None else [*columns, self.labels]

    def take(self, chosen: Integers | slice, weights: Floats | None = None) -> Rows:
        parts = [[column[chosen] for column in part] for part in self.parts]
        marks = {name: cells[chosen] for name, cells in self._marks.items()}
        return self._kind(parts, self.weights[chosen] if weights is None else weights, **marks)

    @property
    def _kind(self) -> type[Rows]:
        return Rows

    @property
    def heads(self) -> Integers | None:
        """In arranged rows that have units, where each one begins."""
        return None

    @property
    def nesting(self) -> Columns:
        """Each row's unit and time, if it has them."""
        return []

    @property
    def _marks(self) -> dict[str, Integers]:
        named = {"labels": self.labels, "groups": self.groups}
        return {name: cells for name, cells in named.items() if cells is not None}

    @classmethod
    def joined(cls, sets: list[Rows]) -> Rows:
        by_part = zip(*(rows.parts for rows in sets), strict=True)
        parts = [[np.concatenate(cells) for cells in zip(*part, strict=True)] for part in by_part]
        marks = {n: np.concatenate([rows._marks[n] for rows in sets]) for n in sets[0]._marks}
        if "units" in marks:  # each set has units of its own
            ends = np.cumsum([0, *(rows._marks["units"].max() + 1 for rows in sets[:-1])])
            marks["units"] += ends.repeat([len(rows) for rows in sets])
        return sets[0]._kind(parts, np.concatenate([rows.weights for rows in sets]), **marks)

    def weighted(self, weights: Floats) -> Rows:
        return self._kind(self.parts, weights, **self._marks)

    def collapsed(self) -> Rows:
        """The same data with each distinct row once, unless that would save little."""
        rows = self if self.weights.all() else self.take(np.flatnonzero(self.weights))
        if len(rows) > _ALWAYS_COLLAPSED and not rows._seems_to_repeat():
            return rows.arranged()[0]
        hashes = rows._hashes()
        if len(rows) > _ALWAYS_COLLAPSED:
            changes = np.count_nonzero(np.diff(np.sort(hashes)))
            if changes > _WORTH_COLLAPSING * len(rows):
                return rows.arranged()[0]
        return rows.distinct(hashes)[0]

    def arranged(self) -> tuple[Rows, Integers | None]:
        """The rows in the order that a pass wants; and where each came from, if any moved."""
        if self.groups is None or (np.diff(self.groups) >= 0).all():
            return self, None
        order = np.argsort(self.groups, kind="stable")
        return self.take(order), order

    def _seems_to_repeat(self) -> bool:
        """Were a fifth of the rows repeats, this many would hold about twenty pairs."""
        drawn = np.unique(
            np.random.default_rng(0).integers(len(self), size=int(10 * len(self) ** 0.5))
        )
        return len(np.unique(self.take(drawn)._hashes())) < len(drawn)

    def distinct(self, hashes: Array | None = None) -> tuple[Rows, Integers]:
        """Each distinct row once, with its total weight; and where each row went."""
        order = np.argsort(self._hashes() if hashes is None else hashes)
        if self.groups is not None:
            order = order[np.argsort(self.groups[order], kind="stable")]
        begins_run = np.zeros(len(self), bool)
        begins_run[0] = True
        for column in self._columns:
            bits = _bits(column)[order]
            begins_run[1:] |= bits[1:] != bits[:-1]
        firsts, places = np.flatnonzero(begins_run), np.empty_like(order)
        places[order] = np.cumsum(begins_run) - 1
        return self.take(order[firsts], np.add.reduceat(self.weights[order], firsts)), places

    def _hashes(self) -> Array:
        hashes = np.zeros(len(self), np.uint64)
        for column in self._columns:
            hashes += _bits(column)
            hashes += _MIXER
            hashes ^= hashes >> np.uint64(32)
            hashes *= _MIXER
        return hashes

    def repeated(self) -> Rows:
        """Each row as many times as its weight, which is a whole number."""
        chosen = np.repeat(np.arange(len(self)), self.weights.astype(int))
        return self.take(chosen, np.ones(len(chosen)))

    def subsample(self, size: int, rng: np.random.Generator) -> Rows:
        """About `size` rows, drawn in proportion to weight, that stand for `size` rows."""
        edges = np.cumsum(self.weights)
        # One draw from each equal slice of the weight: even a sorted table is fairly covered.
        points = (np.arange(size) + rng.random(size)) * (edges[-1] / size)
        drawn = np.minimum(np.searchsorted(edges, points), len(self) - 1)
        chosen, times = np.unique(drawn, return_counts=True)
        return self.take(chosen, times.astype(np.float64))


def _bits(column: Array) -> Array:
    return column.view(f"u{column.itemsize}")
