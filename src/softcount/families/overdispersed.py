"""Counts whose coin, die or rate varies from row to row within a class.

The upper level is a beta, a Dirichlet or a gamma, with a mean and a `dispersion` φ; at φ = 0 these
are the binomial, the multinomial and the Poisson. Think of each event as either new, drawn from the
mean, or a repeat of an earlier one in its row. The updates divide the expected numbers of each,
which is Zhou and Lange's (2010) minorise-maximise algorithm.

The costly terms depend on a cell's count alone, so they are tabulated for each count that occurs.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from softcount.arrays import Array, Columns, Floats, Integers, Mask
from softcount.data.rows import Rows
from softcount.data.table import Table
from softcount.families.base import EMPTY, Counter, Family, FamilySpec, ratio, with_gaps
from softcount.families.binomial import Binomial, BinomialFamily
from softcount.families.extended import Extended
from softcount.families.linear import floored_log, log_factorial, per_unit, zero_filled
from softcount.families.multinomial import Multinomial, MultinomialFamily, rolls_of
from softcount.families.poisson import Poisson, PoissonFamily
from softcount.families.slots import Kind, Slot, each_column
from softcount.kernels import lookup
from softcount.kernels.layout import from_lane_major, lane_major_zeros, to_lane_major, to_panels
from softcount.kernels.rising import rising

_NS_AN_ENTRY = 250
_LEAST, _MOST = 1e-30, Kind.DISPERSION.slot(None).high


class NegativeBinomial(FamilySpec):
    """Counts of events with more spread than a Poisson's: variance = rate + dispersion × rate²."""

    def bind(self, table: Table) -> tuple[list[Family], dict[str, str]]:
        plain = Poisson(self.columns).plain(table)
        pairs = zip(plain.columns, plain.means, strict=True)
        return [NegativeBinomialFamily((name,), (mean,)) for name, mean in pairs], {}


class BetaBinomial(Binomial):
    """Successes out of `trials`, with a coin that varies: dispersion is 1 / (α + β)."""

    def bind(self, table: Table) -> tuple[list[Family], dict[str, str]]:
        plain = self.plain(table)
        return [
            BetaBinomialFamily((name,), plain.trials_column, plain.trials) for name in self.columns
        ], {}


class DirichletMultinomial(Multinomial):
    """One row of counts, with a die that varies: dispersion is 1 / (the sum of the α)."""

    def bind(self, table: Table) -> tuple[list[Family], dict[str, str]]:
        return [DirichletMultinomialFamily(self.columns, self.plain(table).typical_rolls)], {}


class _Entries(NamedTuple):
    """Each distinct count of each face, then each distinct total with its pattern of gaps."""

    codes: Array
    counts: Floats
    faces: Integers  # which face each of the first entries is
    seen: Floats  # for each of the other entries, which faces were recorded

    @classmethod
    def of(cls, faces: Columns, *, with_totals: bool) -> _Entries:
        groups: list[tuple[Array, Array]] = [
            np.unique(np.nan_to_num(face, nan=-1), return_inverse=True) for face in faces
        ]
        owners = np.repeat(np.arange(len(faces)), [len(values) for values, _ in groups])
        seen = np.empty((0, len(faces)))
        if with_totals:
            traits = [rolls_of(faces), *(~np.isnan(face) for face in faces)]
            distinct, places = Rows([traits], np.ones(len(traits[0]))).distinct()
            groups.append((distinct.parts[0][0], places))
            seen = np.stack(distinct.parts[0][1:], axis=1, dtype=np.float64)
        firsts = np.cumsum([0, *(len(values) for values, _ in groups)])
        codes = to_panels(
            [first + places for first, (_, places) in zip(firsts, groups, strict=False)], np.uint32
        )
        return cls(
            codes, np.concatenate([values for values, _ in groups], dtype=np.float64), owners, seen
        )


class _EntryCounter(Counter):
    """Adds tabulated log-densities, and counts the rows of each entry."""

    def __init__(self, table: Floats, codes: Array) -> None:
        self._lanes, self._codes = len(table), codes
        self._table, self._tally = to_lane_major(table), lane_major_zeros(*table.shape)

    def add_log_density(self, panels: slice, tile: Floats) -> None:
        lookup.add_log_density(self._codes[panels], self._table, tile)

    def count(self, panels: slice, tile: Floats) -> None:
        lookup.count(self._codes[panels], tile, self._tally)

    def counts(self) -> Floats:
        return from_lane_major(self._tally, self._lanes)


class Overdispersed(Extended):
    """Own counts are the repeats, and their exposure for each unit of dispersion."""

    is_counted = True
    rounds_to_estimate = 4

    @property
    def own_slots(self) -> tuple[Slot, ...]:
        return (Kind.DISPERSION.slot(self.columns[0]),)

    @property
    def own_count_slots(self) -> tuple[Slot, ...]:
        return each_column(self.columns[:1], "repeats", "chances to repeat")

    def split_counts(self, counts: Floats, theta: Floats) -> tuple[Floats, Floats]:
        """The own counts gain a third: all the new draws."""
        inner, own = super().split_counts(counts, theta)
        return inner, np.concatenate([own, inner.sum(axis=-1, keepdims=True)], axis=-1)

    def own_update(self, counts: Floats, own: Floats) -> Floats:
        """Of two safe steps, by the repeats and by the new draws, the longer.

        Each is slow when its own kind of event is nearly all of them.
        """
        repeats, exposure, new = np.split(counts, 3, axis=-1)
        by_repeats = ratio(repeats, exposure, own)
        by_new = ratio(own * (new + repeats - own * exposure), new, own)
        is_longer = (np.abs(by_new - own) > np.abs(by_repeats - own)) & (by_new > 0)
        return np.clip(np.where(is_longer, by_new, by_repeats), 0, _MOST)

    def own_gradient(self, counts: Floats, own: Floats) -> Floats:
        return per_unit(counts[..., :1], np.maximum(own, _LEAST)) - counts[..., 1:2]

    def own_random(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Floats:
        return rng.uniform(0.02, 0.2, shape)

    def own_softened(self, own: Floats, sizes: Floats) -> Floats:
        return own


@dataclass(frozen=True)
class NegativeBinomialFamily(Overdispersed):
    """One column."""

    name = kind = "negative binomial"

    columns: tuple[str]
    means: tuple[float]

    @cached_property
    def inner(self) -> Family:
        return PoissonFamily(self.columns, self.means)

    @property
    def update_cost(self) -> float:
        """Its table has an entry for each count that occurs."""
        return _NS_AN_ENTRY * min(6 * self.means[0] + 10, 1_000)

    def pack(self, columns: Columns) -> _Entries:
        return _Entries.of([columns[0].astype(np.float64)], with_totals=False)

    def counter(self, theta: Floats, packed: _Entries) -> Counter:
        return _NegativeBinomialCounter(theta, packed)

    def _own_counts(self, counts: Floats, rate: Floats, dispersion: Floats) -> Floats:
        """The exposure is the slope in φ of (events + rows / φ) log(1 + φ rate)."""
        events, rows, z = counts[..., :1], counts[..., 1:2], dispersion * rate
        large = np.maximum(z, 1e-4)
        bend = np.where(
            z < 1e-4,
            0.5 - z * (2 / 3 - 0.75 * z),
            (np.log1p(large) - large / (1 + large)) / large**2,
        )
        exposure, repeats = events * rate / (1 + z) - rows * rate**2 * bend, counts[..., 2:]
        return np.concatenate([repeats, exposure, events - repeats], axis=-1)

    @property
    def own_count_slots(self) -> tuple[Slot, ...]:
        return each_column(self.columns, "repeats")

    def update(self, counts: Floats, theta: Floats) -> Floats:
        return self.update_free(counts, theta, np.zeros(theta.shape[-2:], bool))

    def update_free(self, counts: Floats, theta: Floats, held: Mask) -> Floats:
        rate, dispersion = self.split(theta)
        rate = np.where(held[:, :1], rate, self.inner.update(counts[..., :2], rate))
        own_counts = self._own_counts(counts, rate, dispersion)
        return np.concatenate([rate, self.own_update(own_counts, dispersion)], axis=-1)

    def gradient(self, counts: Floats, theta: Floats) -> Floats:
        rate, dispersion = self.split(theta)
        own_counts = self._own_counts(counts, rate, dispersion)
        by_rate = self.inner.gradient(counts[..., :2], rate) / (1 + dispersion * rate)
        return np.concatenate([by_rate, self.own_gradient(own_counts, dispersion)], axis=-1)

    def simulate(
        self, theta: Floats, classes: Integers, like: Columns, rng: np.random.Generator
    ) -> Columns:
        rates, dispersions = theta[classes, 0], np.maximum(theta[classes, 1], _LEAST)
        return [with_gaps(rng.poisson(rng.gamma(1 / dispersions, dispersions * rates)), like[0])]

    def moments(self, theta: Floats, columns: Columns) -> list[tuple[Array, Array]]:
        return [(theta[0], theta[0] * (1 + theta[0] * theta[1]))]


class _NegativeBinomialCounter(_EntryCounter):
    def __init__(self, theta: Floats, entries: _Entries) -> None:
        self._is_seen, self._events = entries.counts >= 0, np.maximum(entries.counts, 0)
        events, rate, dispersion = self._events, theta[:, :1], np.maximum(theta[:, 1:], _LEAST)
        logs, self._repeats = rising(events, np.tile(1 / dispersion, len(events)))
        logs += events * floored_log(rate) - (events + 1 / dispersion) * np.log1p(dispersion * rate)
        super().__init__((logs - log_factorial(events)) * self._is_seen, entries.codes)

    def counts(self) -> Floats:
        rows = super().counts()
        return np.stack(
            [rows @ self._events, rows @ self._is_seen, (rows * self._repeats).sum(axis=1)], axis=1
        )


class _UrnCounter(_EntryCounter):
    """Counts each face's new draws, then the repeats and their exposure."""

    def __init__(self, chances: Floats, dispersion: Floats, entries: _Entries) -> None:
        self._chances, self._entries, n_faces = chances, entries, len(entries.faces)
        self._dispersion, self._events = (
            np.maximum(dispersion, _LEAST),
            np.maximum(entries.counts, 0),
        )
        self._masses = np.maximum(
            np.c_[chances[:, entries.faces], chances @ entries.seen.T], 1e-100
        )
        logs, self._repeats = rising(self._events, self._masses / self._dispersion)
        logs += self._events * np.log(self._masses) - log_factorial(self._events)
        logs[:, n_faces:] *= -1
        super().__init__(logs, entries.codes)

    def counts(self) -> Floats:
        rows, (_, _, faces, seen) = super().counts(), self._entries
        (new, all_new), (repeats, all_repeats) = (
            np.split(rows * amount, [len(faces)], axis=1)
            for amount in (self._events - self._repeats, self._repeats)
        )
        by_face = np.add.reduceat(new, np.searchsorted(faces, np.arange(seen.shape[1])), axis=1)
        unrecorded = self._chances * ((all_new / self._masses[:, len(faces) :]) @ (1 - seen))
        exposure = all_repeats.sum(axis=1, keepdims=True) / self._dispersion
        return np.hstack([by_face + unrecorded, repeats.sum(axis=1, keepdims=True), exposure])


def _fifths(trials: Floats) -> Sequence[Floats]:
    """Correlated trials say less: K classes need 3K - 1, and this asks for 5K - 5."""
    return [trials // 5 + 1] * 3


@dataclass(frozen=True)
class BetaBinomialFamily(Overdispersed):
    """One column."""

    name = kind = "beta-binomial"

    columns: tuple[str]
    trials_column: str | None
    trials: int

    @cached_property
    def inner(self) -> BinomialFamily:
        return BinomialFamily(self.columns, self.trials_column, self.trials)

    @property
    def description(self) -> str:
        return f"beta-{self.inner.description}"

    def pack(self, columns: Columns) -> _Entries:
        heads, trials = (column.astype(np.float64) for column in columns)
        return _Entries.of([zero_filled(heads), zero_filled(trials - heads)], with_totals=True)

    def counter(self, theta: Floats, packed: _Entries) -> Counter:
        return _UrnCounter(np.c_[theta[:, 0], 1 - theta[:, 0]], theta[:, 1:], packed)

    def simulate(
        self, theta: Floats, classes: Integers, like: Columns, rng: np.random.Generator
    ) -> Columns:
        dice = _varied(np.c_[theta[:, 0], 1 - theta[:, 0]][classes], theta[classes, 1:], rng)
        return self.inner.simulate(dice[:, :1], np.arange(len(classes)), like, rng)

    def moments(self, theta: Floats, columns: Columns) -> list[tuple[Array, Array]]:
        ((mean, variance),) = self.inner.moments(theta[:1], columns)
        return [(mean, variance * (1 + columns[-1] * theta[1]) / (1 + theta[1]))]

    def outcomes(self, columns: Columns) -> Iterator[Floats]:
        yield from _fifths(zero_filled(columns[-1]) * self.observed(columns)[0])

    def informs_all(self, columns: Columns) -> bool:
        return bool((columns[-1][self.observed(columns)[0]] > 1).any())


@dataclass(frozen=True)
class DirichletMultinomialFamily(Overdispersed):
    name = kind = "dirichlet-multinomial"

    columns: tuple[str, ...]
    typical_rolls: int

    @cached_property
    def inner(self) -> MultinomialFamily:
        return MultinomialFamily(self.columns, self.typical_rolls)

    def pack(self, columns: Columns) -> _Entries:
        return _Entries.of([column.astype(np.float64) for column in columns], with_totals=True)

    def counter(self, theta: Floats, packed: _Entries) -> Counter:
        return _UrnCounter(theta[:, :-1], theta[:, -1:], packed)

    def simulate(
        self, theta: Floats, classes: Integers, like: Columns, rng: np.random.Generator
    ) -> Columns:
        dice = _varied(theta[classes, :-1], theta[classes, -1:], rng)
        return self.inner.simulate(dice, np.arange(len(classes)), like, rng)

    def moments(self, theta: Floats, columns: Columns) -> list[tuple[Array, Array]]:
        widening = (1 + rolls_of(columns) * theta[-1]) / (1 + theta[-1])
        return [
            (mean, variance * widening)
            for mean, variance in self.inner.moments(theta[:-1], columns)
        ]

    def expected(self, theta: Floats, columns: Columns) -> Columns:
        return self.inner.expected(theta[:-1], columns)

    def outcomes(self, columns: Columns) -> Iterator[Floats]:
        yield from _fifths(rolls_of(columns) * (np.sum(self.observed(columns), axis=0) > 1))

    def informs_all(self, columns: Columns) -> bool:
        return self.inner.informs_all(columns) and bool((rolls_of(columns) > 1).any())


def _varied(means: Floats, dispersions: Floats, rng: np.random.Generator) -> Floats:
    """A die for each row, from a Dirichlet. Drawn in logs, since small shapes underflow."""
    shapes = np.maximum(means, EMPTY) / np.maximum(dispersions, _LEAST)
    logs = np.log(rng.gamma(shapes + 1)) - rng.standard_exponential(shapes.shape) / shapes
    draws = np.exp(logs - logs.max(axis=1, keepdims=True))
    dice: Floats = draws / draws.sum(axis=1, keepdims=True)
    return dice
