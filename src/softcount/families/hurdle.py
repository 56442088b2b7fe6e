"""Columns with many zeros: each class has a chance of 0, and a distribution for the rest."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from softcount.arrays import Array, Columns, Floats, Integers, Mask
from softcount.data.column import level_text
from softcount.families import capabilities as can
from softcount.families.base import Counter, with_gaps
from softcount.families.binomial import BinomialFamily
from softcount.families.extended import Extended
from softcount.families.slots import Kind, Slot, each_column


def without(cells: Array, values: Sequence[float]) -> Array:
    return np.where(np.logical_or.reduce([cells == value for value in values]), np.nan, cells)


class Hurdle(Extended):
    """The inner family sees the zeros as missing. Own counts are zeros, then other values."""

    @property
    def heap_values(self) -> tuple[float, ...]:
        """The first plays the part of 0; the inner family has any others."""
        return (0.0,)

    @cached_property
    def _zeros(self) -> BinomialFamily:
        return BinomialFamily(self.columns, None, 1)

    @property
    def description(self) -> str:
        return f"{self.name}, with a hurdle at {' and '.join(map(level_text, self.heap_values))}"

    @property
    def own_slots(self) -> tuple[Slot, ...]:
        event = f"at {level_text(self.heap_values[0])}" if self.heap_values[0] else "zero"
        return tuple(Kind.PROBABILITY.slot(name, event) for name in self.columns)

    @property
    def own_count_slots(self) -> tuple[Slot, ...]:
        return each_column(self.columns, "zeros", "other values")

    def pack(self, columns: Columns) -> tuple[Any, Floats]:
        is_zero = [with_gaps(column == self.heap_values[0], column) for column in columns]
        others = self.inner.pack([without(column, self.heap_values[:1]) for column in columns])
        return others, self._zeros.pack([*is_zero, np.ones(len(columns[0]))])

    def counter(self, theta: Floats, packed: tuple[Any, Floats]) -> Counter:
        inner, own = self.split(theta)
        return _SideBySide(
            self.inner.counter(inner.copy(), packed[0]), self._zeros.counter(own, packed[1])
        )

    def own_update(self, counts: Floats, own: Floats) -> Floats:
        return self._zeros.update(counts, own)

    def own_gradient(self, counts: Floats, own: Floats) -> Floats:
        return self._zeros.gradient(counts, own)

    def own_random(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Floats:
        return rng.uniform(0.1, 0.9, shape)

    def own_softened(self, own: Floats, sizes: Floats) -> Floats:
        return self._zeros.soften(own, sizes)

    def simulate(
        self, theta: Floats, classes: Integers, like: Columns, rng: np.random.Generator
    ) -> Columns:
        inner, zeros = self.split(theta)
        pairs = zip(self.inner.simulate(inner, classes, like, rng), zeros.T, strict=True)
        return [
            with_gaps(np.where(rng.random(len(c)) < p[classes], self.heap_values[0], c), c)
            for c, p in pairs
        ]

    def moments(self, theta: Floats, columns: Columns) -> list[tuple[Array, Array]]:
        inner, zeros = self.split(theta)
        pairs = zip(can.moments(self.inner, inner, columns), zeros, strict=True)
        heap = self.heap_values[0]
        return [
            (p * heap + (1 - p) * mean, (1 - p) * (variance + p * (mean - heap) ** 2))
            for (mean, variance), p in pairs
        ]

    def unused(self, theta: Floats) -> Mask:
        is_all_zero = self.split(theta)[1] > 1 - 1e-6
        return np.tile(is_all_zero, theta.shape[1] // len(self.columns))

    def outcomes(self, columns: Columns) -> Iterator[Floats]:
        # One cell cannot say whose a zero is, so it does not tell classes apart by itself.
        return (np.where(seen, np.inf, 1.0) for seen in self.observed(columns))


class _SideBySide(Counter):
    def __init__(self, *counters: Counter) -> None:
        self._counters = counters

    def add_log_density(self, panels: slice, tile: Floats) -> None:
        for counter in self._counters:
            counter.add_log_density(panels, tile)

    def count(self, panels: slice, tile: Floats) -> None:
        for counter in self._counters:
            counter.count(panels, tile)

    def counts(self) -> Floats:
        return np.concatenate([counter.counts() for counter in self._counters], axis=1)
