"""Heads in a known number of tosses: each class has a probability for each column."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Real

import numpy as np

from softcount.arrays import Array, Columns, Floats, Integers, Mask
from softcount.data.levels import Unseen
from softcount.data.table import Table
from softcount.errors import InputError
from softcount.families.base import Counter, Family, FamilySpec, ratio, with_gaps
from softcount.families.linear import (
    LinearCounter,
    floored_log,
    log_factorial,
    per_unit,
    thirds,
    typical_trials,
    zero_filled,
)
from softcount.families.slots import Kind, Slot, each_column
from softcount.kernels.layout import to_panels


@dataclass(frozen=True, init=False)
class Binomial(FamilySpec):
    """Columns that count successes out of `trials`, which is a column or a number."""

    trials: str | int

    def __init__(self, columns: str | Sequence[str], trials: str | int) -> None:
        super().__init__(columns)
        given: object = trials
        is_count = isinstance(given, Real) and 1 <= float(given) <= 2**53 and not given % 1
        if not is_count and not isinstance(given, str):
            raise InputError(f"trials must be a column or a whole number from 1, not {given!r}.")
        if trials in self.columns:
            raise InputError(f"Column {trials!r} cannot be both the successes and the trials.")
        object.__setattr__(self, "trials", int(trials) if is_count else trials)

    @property
    def given_columns(self) -> tuple[str, ...]:
        return (self.trials,) if isinstance(self.trials, str) else ()

    def bind(self, table: Table) -> tuple[list[Family], dict[str, str]]:
        return [self.plain(table)], {}

    def plain(self, table: Table) -> BinomialFamily:
        if isinstance(self.trials, str):
            typical = typical_trials(table[self.trials].counts())
            return BinomialFamily(self.columns, self.trials, typical)
        return BinomialFamily(self.columns, None, self.trials)


@dataclass(frozen=True)
class BinomialFamily(Family):
    """Reads each column's heads, then the trials. Counts are heads, then tails."""

    name = kind = "binomial"
    is_counted = True

    columns: tuple[str, ...]
    trials_column: str | None
    trials: int  # for every row, or the typical number if a column gives them

    def __post_init__(self) -> None:
        if not self.columns or not 1 <= self.trials <= 2**53:
            raise ValueError("a binomial needs columns and trials")

    @property
    def description(self) -> str:
        return f"binomial, out of {self.trials_column or self.trials!r}"

    @property
    def given_columns(self) -> tuple[str, ...]:
        return () if self.trials_column is None else (self.trials_column,)

    @cached_property
    def slots(self) -> tuple[Slot, ...]:
        return tuple(Kind.PROBABILITY.slot(name) for name in self.columns)

    @property
    def count_slots(self) -> tuple[Slot, ...]:
        return each_column(self.columns, "successes", "failures")

    def read(self, table: Table, unseen: Unseen = "error") -> Columns:
        trials: Array = np.full(table.n_rows, self.trials)
        limit = str(self.trials)
        if self.trials_column is not None:
            trials, limit = table[self.trials_column].counts(), f"column {self.trials_column!r}"
        heads = [table[name].counts() for name in self.columns]
        for name, column in zip(self.columns, heads, strict=True):
            table[name].refuse(
                column > trials, f"is more than its trials ({limit}). Correct one of them."
            )
            table[name].refuse(
                np.isnan(trials) & ~np.isnan(column),
                f"has no trials in {limit}. Fill them in, or empty this cell too.",
            )
        return [*heads, trials]

    def observed(self, columns: Columns) -> list[Mask]:
        return [seen & (columns[-1] > 0) for seen in super().observed(columns)]

    def pack(self, columns: Columns) -> Floats:
        trials = columns[-1].astype(np.float64)
        heads = [zero_filled(column) for column in columns[:-1]]
        tails = [zero_filled(trials - column) for column in columns[:-1]]
        orders = [
            log_factorial(up + down) - log_factorial(up) - log_factorial(down)
            for up, down in zip(heads, tails, strict=True)
        ]
        return to_panels([*heads, *tails, np.sum(orders, axis=0)])

    def counter(self, theta: Floats, packed: Floats) -> Counter:
        return LinearCounter([floored_log(theta), floored_log(1 - theta)], packed)

    def update(self, counts: Floats, theta: Floats) -> Floats:
        heads, tails = counts[..., : len(self.columns)], counts[..., len(self.columns) :]
        return ratio(heads, heads + tails, theta)

    def gradient(self, counts: Floats, theta: Floats) -> Floats:
        heads, tails = counts[..., : len(self.columns)], counts[..., len(self.columns) :]
        return per_unit(heads, theta) - per_unit(tails, 1 - theta)

    def restore(self, theta: Floats, safe: Floats) -> Floats:
        return np.minimum(theta, 1 / np.maximum(theta, 1))

    def random(self, rng: np.random.Generator, n_starts: int, n_classes: int) -> Floats:
        # One class in each K-th of the range, since classes that start together part slowly.
        shape = (n_starts, n_classes, len(self.columns))
        ranks = rng.random(shape).argsort(axis=1)
        return (ranks + rng.uniform(0.1, 0.9, shape)) / n_classes

    def coordinates(self, columns: Columns) -> Columns:
        trials = np.where(columns[-1] > 0, columns[-1].astype(np.float64), np.nan)
        return [np.arcsin(np.sqrt(heads / trials)) for heads in columns[:-1]]

    def soften(self, theta: Floats, sizes: Floats) -> Floats:
        tosses = (sizes[..., None] + 1) * self.trials
        softened: Floats = (theta * tosses + 0.5) / (tosses + 1)
        return softened

    def blank(self, n_rows: int, rng: np.random.Generator) -> Columns:
        return [*[np.zeros(n_rows)] * len(self.columns), np.full(n_rows, self.trials)]

    def simulate(
        self, theta: Floats, classes: Integers, like: Columns, rng: np.random.Generator
    ) -> Columns:
        trials = zero_filled(like[-1]).astype(np.int64)
        heads = (rng.binomial(trials, chances[classes]) for chances in theta.T)
        return [*map(with_gaps, heads, like[:-1], strict=True), like[-1]]

    def moments(self, theta: Floats, columns: Columns) -> list[tuple[Array, Array]]:
        return [(columns[-1] * p, columns[-1] * p * (1 - p)) for p in theta]

    def n_cells(self, columns: Columns) -> Floats:
        cells: Floats = (zero_filled(columns[-1]) + 1) ** np.sum(self.observed(columns), axis=0)
        return cells

    def outcomes(self, columns: Columns) -> Iterator[Floats]:
        for seen in self.observed(columns):
            for tosses in thirds(np.where(seen, columns[-1].astype(np.float64), 0.0)):
                yield tosses + 1
