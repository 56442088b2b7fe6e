"""Several rolls of a die in each row: the columns count how often each face came up.

A row with some cells missing is a roll of the die restricted to its observed faces. It counts the
rolls that the other faces are expected to have had meanwhile.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from softcount.arrays import Array, Columns, Floats, Integers, Mask
from softcount.data.table import Table
from softcount.errors import InputError
from softcount.families import capabilities as can
from softcount.families.base import Counter, Family, FamilySpec, with_gaps
from softcount.families.linear import (
    LinearCounter,
    floored_log,
    log_factorial,
    thirds,
    typical_trials,
    zero_filled,
)
from softcount.families.simplex import SimplexFamily, Simplices
from softcount.families.slots import Kind, Slot, each_column
from softcount.kernels import linear
from softcount.kernels.layout import to_panels

_LEAST_MASS = 1e-100  # keeps counts finite when a class rules out all of a row's faces


class Multinomial(FamilySpec):
    """Columns that together are one row of counts, such as the faces of a die or words."""

    def bind(self, table: Table) -> tuple[list[Family], dict[str, str]]:
        return [self.plain(table)], {}

    def plain(self, table: Table) -> MultinomialFamily:
        if len(self.columns) < 2:
            raise InputError(
                f"Multinomial needs a column of counts for each face, but got only "
                f"{self.columns[0]!r}. For one roll a row, use Categorical."
            )
        rolls = rolls_of([table[name].counts() for name in self.columns])
        return MultinomialFamily(self.columns, typical_trials(rolls))


def rolls_of(columns: Columns) -> Floats:
    return sum((zero_filled(column) for column in columns), np.zeros(len(columns[0])))


class _Packed(NamedTuple):
    features: Floats
    rolls: Floats
    observed: Floats | None


@dataclass(frozen=True)
class MultinomialFamily(SimplexFamily):
    name = kind = "multinomial"
    is_counted = True

    columns: tuple[str, ...]
    typical_rolls: int

    def __post_init__(self) -> None:
        if len(self.columns) < 2 or not 1 <= self.typical_rolls <= 2**62:
            raise ValueError("a multinomial needs two columns and some rolls")

    @cached_property
    def simplices(self) -> Simplices:
        return Simplices([len(self.columns)])

    @cached_property
    def slots(self) -> tuple[Slot, ...]:
        return tuple(Kind.LEVEL.slot(name, "probability", self.columns[0]) for name in self.columns)

    @property
    def count_slots(self) -> tuple[Slot, ...]:
        return each_column(self.columns, "count")

    @property
    def is_joint(self) -> bool:
        return True

    @property
    def run_names(self) -> list[str]:
        return [f"probabilities from {self.columns[0]!r} to {self.columns[-1]!r}"]

    def observed(self, columns: Columns) -> list[Mask]:
        rolled = rolls_of(columns) > 0
        return [seen & rolled for seen in super().observed(columns)]

    def pack(self, columns: Columns) -> _Packed:
        faces, rolls = [zero_filled(column) for column in columns], rolls_of(columns)
        orders = log_factorial(rolls) - np.sum([log_factorial(face) for face in faces], axis=0)
        seen = super().observed(columns)
        observed = None if all(mask.all() for mask in seen) else to_panels(seen)
        return _Packed(to_panels([*faces, orders]), to_panels([rolls]), observed)

    def counter(self, theta: Floats, packed: _Packed) -> Counter:
        return _DieCounter(theta, packed)

    def coordinates(self, columns: Columns) -> Columns:
        rolls = rolls_of(columns)
        return [np.sqrt(column / np.where(rolls > 0, rolls, np.nan)) for column in columns]

    def soften(self, theta: Floats, sizes: Floats) -> Floats:
        return self.simplices.softened(theta, sizes * self.typical_rolls)

    def blank(self, n_rows: int, rng: np.random.Generator) -> Columns:
        return [np.full(n_rows, self.typical_rolls), *[np.zeros(n_rows)] * (len(self.columns) - 1)]

    def simulate(
        self, theta: Floats, classes: Integers, like: Columns, rng: np.random.Generator
    ) -> Columns:
        chances = (theta[classes] + _LEAST_MASS) * np.stack(super().observed(like), axis=1)
        chances = self.simplices.normalised(chances, chances)
        drawn = rng.multinomial(rolls_of(like).astype(int), chances)
        return list(map(with_gaps, drawn.T, like, strict=True))

    def design_of(self, columns: Columns) -> Columns:
        return [*self.observed(columns), rolls_of(columns)]

    def moments(self, theta: Floats, columns: Columns) -> list[tuple[Array, Array]]:
        rolls, mass = rolls_of(columns), theta @ np.array(self.observed(columns)) + _LEAST_MASS
        return [(rolls * p / mass, rolls * p / mass * np.maximum(1 - p / mass, 0)) for p in theta]

    def expected(self, theta: Floats, columns: Columns) -> Columns:
        is_unknown = np.isnan(columns).all(axis=0)[:, None]
        pairs = zip(theta, can.DEFAULTS["expected"](self, theta, columns), strict=True)
        return [np.where(is_unknown, self.typical_rolls * p, mean) for p, mean in pairs]

    def n_cells(self, columns: Columns) -> Floats:
        rolls, bars = rolls_of(columns), np.maximum(np.sum(self.observed(columns), axis=0) - 1.0, 0)
        logs = log_factorial(rolls + bars) - log_factorial(rolls) - log_factorial(bars)
        cells: Floats = np.round(np.exp(np.minimum(logs, 700), dtype=np.float64))
        return cells

    def outcomes(self, columns: Columns) -> Iterator[Floats]:
        spare_faces = np.maximum(np.sum(self.observed(columns), axis=0) - 1, 0)
        for rolls in thirds(rolls_of(columns)):
            yield 1 + rolls * spare_faces  # at least this many ways for the rolls to fall

    def informs_all(self, columns: Columns) -> bool:
        # Odds between faces are known along any chain of rows that share a face.
        seen = np.array(self.observed(columns))
        linked = np.arange(len(seen)) == 0
        while (reached := linked | seen[:, seen[linked].any(axis=0)].any(axis=1)).sum() > sum(
            linked
        ):
            linked = reached
        return bool(linked.all())


class _DieCounter(LinearCounter):
    def __init__(self, theta: Floats, packed: _Packed) -> None:
        super().__init__([floored_log(theta)], packed.features)
        self._theta, self._packed = theta, packed
        self._unrecorded = np.zeros_like(theta)

    def _observed_mass(self, observed: Floats, tile: Floats) -> Floats:
        mass = np.full_like(tile, _LEAST_MASS)
        linear.add_products(observed, self._theta, mass)
        return mass

    def add_log_density(self, panels: slice, tile: Floats) -> None:
        super().add_log_density(panels, tile)
        _, rolls, observed = self._packed
        if observed is not None:
            tile -= rolls[panels] * np.log(self._observed_mass(observed[panels], tile))

    def count(self, panels: slice, tile: Floats) -> None:
        super().count(panels, tile)
        _, rolls, observed = self._packed
        if observed is not None:
            all_rolls = tile * rolls[panels] / self._observed_mass(observed[panels], tile)
            linear.count(1 - observed[panels], all_rolls, self._unrecorded)

    def counts(self) -> Floats:
        return super().counts() + self._theta * self._unrecorded
