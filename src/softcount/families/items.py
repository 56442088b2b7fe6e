"""What the families of answers share: levels, and a table lookup of their chances."""

import math
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from softcount import limits
from softcount.arrays import Array, Columns, Floats, Integers, Mask
from softcount.data.column import MISSING, level_texts
from softcount.data.levels import Unseen, encode_levels, level_series
from softcount.data.table import Table
from softcount.errors import InputError
from softcount.families.base import Counter, Family, FamilySpec, require_lengths
from softcount.families.simplex import Simplices
from softcount.families.slots import Kind, Slot
from softcount.kernels import lookup
from softcount.kernels.layout import from_lane_major, lane_major_zeros, to_lane_major, to_panels

_TABLE_LINES = 4096  # 256 kB for eight lanes, so that the table stays in cache

type Levels = tuple[tuple[str, ...], ...]


@dataclass(frozen=True, init=False)
class ItemSpec(FamilySpec):
    levels: tuple[str, ...] | None

    def __init__(self, columns: str | Sequence[str], levels: Sequence[object] | None = None):
        super().__init__(columns)
        if isinstance(levels, Mapping):
            raise InputError(
                f"levels is one list for all the columns. Use a {type(self).__name__} for each."
            )
        texts = None if levels is None else level_texts("levels", levels)
        object.__setattr__(self, "levels", texts)

    def answers(self, table: Table) -> tuple[tuple[str, ...], Levels, tuple[bool, ...]]:
        """The fields of an `ItemFamily`."""
        levels = tuple(self.levels or table[name].levels()[0] for name in self.columns)
        for name, answers in zip(self.columns, levels, strict=True):
            if len(answers) > limits.LEVELS:
                raise InputError(
                    f"Column {name!r} has over {limits.LEVELS:,} different values, which is the "
                    "most that a categorical column may have. Group them, or leave the column out."
                )
        return self.columns, levels, tuple(table[name].labels is not None for name in self.columns)


class Folded(NamedTuple):
    codes: Array
    items: Array
    n_lines: int


@dataclass(frozen=True)
class ItemFamily(Family):
    """By default, its counts are those of each level."""

    columns: tuple[str, ...]
    levels: tuple[tuple[str, ...], ...]
    is_text: tuple[bool, ...]

    def __post_init__(self) -> None:
        require_lengths(len(self.columns), self.levels, self.is_text)
        for levels in self.levels:
            require_lengths(len(set(levels)), levels)

    @abstractmethod
    def chances(self, theta: Floats) -> Floats:
        """Of each level of each column."""

    @cached_property
    def runs(self) -> Simplices:
        return Simplices([len(levels) for levels in self.levels])

    @cached_property
    def level_slots(self) -> tuple[Slot, ...]:
        pairs = zip(self.columns, self.levels, strict=True)
        return tuple(
            Kind.LEVEL.slot(name, level, name) for name, levels in pairs for level in levels
        )

    @property
    def count_slots(self) -> tuple[Slot, ...]:
        return self.level_slots

    @property
    def cost(self) -> float:
        return 0.3 + 0.015 * self.n_counts

    def read(self, table: Table, unseen: Unseen = "error") -> Columns:
        pairs = zip(self.columns, self.levels, strict=True)
        return [encode_levels(table[name], levels, unseen) for name, levels in pairs]

    def gaps(self, columns: Columns) -> list[Mask]:
        return [codes == MISSING for codes in columns]

    def observed(self, columns: Columns) -> list[Mask]:
        return [codes != MISSING for codes in columns]

    def pack(self, columns: Columns) -> Any:
        return folded(self.runs, columns)

    def counter(self, theta: Floats, packed: Any) -> Counter:
        return LookupCounter(self.chances(theta), packed)

    def coordinates(self, columns: Columns) -> Columns:
        return columns

    def blank(self, n_rows: int, rng: np.random.Generator) -> Columns:
        return [np.zeros(n_rows, np.int16)] * len(self.columns)

    def simulate(
        self, theta: Floats, classes: Integers, like: Columns, rng: np.random.Generator
    ) -> Columns:
        drawn, theta = [], self.chances(theta)
        for first, levels, template in zip(self.runs.firsts, self.levels, like, strict=True):
            codes = drawn_levels(theta[:, first : first + len(levels)], classes, rng)
            drawn.append(np.where(template == MISSING, template, codes.astype(template.dtype)))
        return drawn

    def decode(self, columns: Columns) -> list[pl.Series]:
        described = zip(self.columns, self.levels, self.is_text, columns, strict=True)
        return [
            level_series(name, levels, is_text).gather(codes)
            for name, levels, is_text, codes in described
        ]

    def expected(self, theta: Floats, columns: Columns) -> Columns:
        return np.split(self.chances(theta[None]), self.runs.firsts[1:], axis=1)

    def n_cells(self, columns: Columns) -> Floats:
        return math.prod(self.outcomes(columns), start=np.ones(len(columns[0])))

    def outcomes(self, columns: Columns) -> Iterator[Floats]:
        for j in np.argsort(-self.runs.sizes, kind="stable"):
            yield np.where(columns[j] == MISSING, 1.0, len(self.levels[j]))


def drawn_levels(chances: Floats, classes: Integers, rng: np.random.Generator) -> Integers:
    """A level for each of `classes`, from its line of `chances`."""
    draws, codes = rng.random(len(classes)), np.zeros(len(classes), np.int16)
    for edges in np.cumsum(chances[:, :-1], axis=1).T:
        codes += draws >= edges[classes]
    return codes


def folded(runs: Simplices, columns: Columns) -> Folded:
    sizes, firsts = runs.sizes.tolist(), runs.firsts.tolist()
    radices = [size + int(codes.min() < 0) for size, codes in zip(sizes, columns, strict=True)]
    items, groups, line = [], [], 0
    for members in _fold_plan(radices, len(columns[0])):
        group, place = np.full(len(columns[0]), line, np.int32), 1
        for j in members:
            has_gaps = radices[j] > sizes[j]
            codes = np.where(columns[j] < 0, sizes[j], columns[j]) if has_gaps else columns[j]
            group += codes * np.int32(place)
            items.append((firsts[j], sizes[j], radices[j], place, line))
            place *= radices[j]
        groups.append(group)
        line += place
    return Folded(to_panels(groups, np.uint32), np.array(items, np.int64), line)


def _fold_plan(radices: list[int], n_rows: int) -> list[list[int]]:
    """Group consecutive items so that lookups and table building cost the least together."""
    plans = []
    for limit in (8, 16, 32, 64, 128, 256):
        groups: list[list[int]] = []
        lines: list[int] = []
        for item, radix in enumerate(radices):
            if groups and lines[-1] * radix <= limit:
                groups[-1].append(item)
                lines[-1] *= radix
            else:
                groups.append([item])
                lines.append(radix)
        cache_penalty = 1 if sum(lines) <= _TABLE_LINES else 2
        plans.append((len(groups) * n_rows * cache_penalty + 4 * sum(lines), limit, groups))
    return min(plans)[2]


class LookupCounter(Counter):
    def __init__(self, theta: Floats, folded: Folded) -> None:
        self._theta, self._folded = theta, folded
        self._table = lane_major_zeros(len(theta), folded.n_lines)
        self._tally = lane_major_zeros(len(theta), folded.n_lines)
        lookup.fold(to_lane_major(theta), folded.items, self._table)

    def add_log_density(self, panels: slice, tile: Floats) -> None:
        lookup.add_log_density(self._folded.codes[panels], self._table, tile)

    def count(self, panels: slice, tile: Floats) -> None:
        lookup.count(self._folded.codes[panels], tile, self._tally)

    def counts(self) -> Floats:
        counts = lane_major_zeros(*self._theta.shape)
        lookup.unfold(self._tally, self._folded.items, counts)
        return from_lane_major(counts, len(self._theta))
