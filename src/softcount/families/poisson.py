"""Counts of events: each class has a rate for each column."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from softcount.arrays import Array, Columns, Floats, Integers
from softcount.data.table import Table
from softcount.families.base import Counter, Family, FamilySpec, ratio, require_lengths, with_gaps
from softcount.families.hurdle import Hurdle
from softcount.families.linear import (
    LinearCounter,
    floored_log,
    log_factorial,
    per_unit,
    zero_filled,
)
from softcount.families.slots import Kind, Slot, each_column
from softcount.kernels.layout import to_panels

_LEAST_RATE = 1e-12


@dataclass(frozen=True, init=False)
class Poisson(FamilySpec):
    """Columns that count events, such as visits or faults.

    With a `hurdle`, zeros have a probability of their own, and the rate describes the other counts.
    """

    hurdle: bool

    def __init__(self, columns: str | Sequence[str], *, hurdle: bool = False) -> None:
        super().__init__(columns)
        object.__setattr__(self, "hurdle", bool(hurdle))

    def bind(self, table: Table) -> tuple[list[Family], dict[str, str]]:
        plain = self.plain(table)
        return [HurdlePoissonFamily(plain.columns, plain.means) if self.hurdle else plain], {}

    def plain(self, table: Table) -> PoissonFamily:
        means = (np.nanmean(table[name].counts(), dtype=np.float64) for name in self.columns)
        return PoissonFamily(self.columns, tuple(float(mean) for mean in means))


@dataclass(frozen=True)
class PoissonFamily(Family):
    """Counts are each column's events, then each column's observed rows."""

    name = kind = "poisson"
    is_counted = True

    columns: tuple[str, ...]
    means: tuple[float, ...]

    def __post_init__(self) -> None:
        require_lengths(len(self.columns), self.means)

    @cached_property
    def slots(self) -> tuple[Slot, ...]:
        return tuple(Kind.RATE.slot(name) for name in self.columns)

    @property
    def count_slots(self) -> tuple[Slot, ...]:
        return each_column(self.columns, "events", "rows")

    def pack(self, columns: Columns) -> Floats:
        events = [zero_filled(column) for column in columns]
        constant = -np.sum([log_factorial(column) for column in events], axis=0)
        return to_panels([*events, *self.observed(columns), constant])

    def counter(self, theta: Floats, packed: Floats) -> Counter:
        return LinearCounter([floored_log(theta), -theta], packed)

    def update(self, counts: Floats, theta: Floats) -> Floats:
        d = len(self.columns)
        return ratio(counts[..., :d], counts[..., d:], theta)

    def gradient(self, counts: Floats, theta: Floats) -> Floats:
        d = len(self.columns)
        return per_unit(counts[..., :d], theta) - counts[..., d:]

    def random(self, rng: np.random.Generator, n_starts: int, n_classes: int) -> Floats:
        shape = (n_starts, n_classes, len(self.columns))
        return np.maximum(self.means, 0.1) * rng.lognormal(-0.25, 0.7, shape)

    def coordinates(self, columns: Columns) -> Columns:
        return [np.sqrt(column, dtype=np.float64) for column in columns]

    def soften(self, theta: Floats, sizes: Floats) -> Floats:
        return theta + 0.5 / (sizes[..., None] + 1)

    def simulate(
        self, theta: Floats, classes: Integers, like: Columns, rng: np.random.Generator
    ) -> Columns:
        return [with_gaps(rng.poisson(theta[classes, j]), gaps) for j, gaps in enumerate(like)]

    def moments(self, theta: Floats, columns: Columns) -> list[tuple[Array, Array]]:
        return [(rate, rate) for rate in theta]


class _TruncatedPoisson(PoissonFamily):
    """A Poisson that is never 0. It counts the zeros that are expected to have gone unseen."""

    def counter(self, theta: Floats, packed: Floats) -> Counter:
        rates = np.maximum(theta, _LEAST_RATE)
        return _TruncatedCounter(rates, packed)

    def simulate(
        self, theta: Floats, classes: Integers, like: Columns, rng: np.random.Generator
    ) -> Columns:
        drawn = []
        for rates, gaps in zip(np.maximum(theta[classes].T, _LEAST_RATE), like, strict=True):
            first_event = -np.log1p(rng.random(len(rates)) * np.expm1(-rates))
            drawn.append(with_gaps(1 + rng.poisson(np.maximum(rates - first_event, 0)), gaps))
        return drawn

    def moments(self, theta: Floats, columns: Columns) -> list[tuple[Array, Array]]:
        rates = np.maximum(theta, _LEAST_RATE)
        means = rates / -np.expm1(-rates)
        return list(zip(means, means * (1 + rates - means), strict=True))


class _TruncatedCounter(LinearCounter):
    def __init__(self, rates: Floats, features: Floats) -> None:
        self._seen = -np.expm1(-rates)
        super().__init__([floored_log(rates), -rates - np.log(self._seen)], features)

    def counts(self) -> Floats:
        events, rows = np.split(super().counts(), 2, axis=1)
        return np.concatenate([events, rows / self._seen], axis=1)


@dataclass(frozen=True)
class HurdlePoissonFamily(Hurdle):
    """`rate` is that of the Poisson before its zeros are removed."""

    name = "poisson"
    kind = "hurdle poisson"
    is_counted = True
    rounds_to_estimate = 4

    columns: tuple[str, ...]
    means: tuple[float, ...]

    @cached_property
    def inner(self) -> PoissonFamily:
        return _TruncatedPoisson(self.columns, self.means)
