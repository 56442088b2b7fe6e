"""A slot is one parameter of one class. Its kind says what it means."""

from collections.abc import Sequence
from enum import Enum
from typing import NamedTuple

import numpy as np

from softcount.arrays import Floats, Mask

SHORTEST_DIRECTION = 1e-9  # so that a parameter on its boundary can still move


class Kind(Enum):
    """Each has its usual name in the parameter table, and its support."""

    SHARE = "share", 0, 1  # adds to 1 over the classes
    LEVEL = "level", 0, 1  # adds to 1 with the other slots of its simplex
    PROBABILITY = "probability", 0, 1
    RATE = "rate", 0, 2.0**53
    MEAN = "mean", -np.inf, np.inf
    COEFFICIENT = "coefficient", -np.inf, np.inf
    VARIANCE = "variance", 0, np.inf
    COVARIANCE = "covariance", -np.inf, np.inf
    DISPERSION = "dispersion", 0, 1e9
    SHAPE = "shape", 0, np.inf
    OTHER = "other", -np.inf, np.inf

    def slot(
        self, column: str | None, parameter: str | None = None, partner: str | None = None
    ) -> Slot:
        name, low, high = self.value
        return Slot(column, name if parameter is None else parameter, low, high, self, partner)


CHANCES = (Kind.SHARE, Kind.LEVEL, Kind.PROBABILITY)
AVERAGES = (Kind.MEAN, Kind.RATE)  # of a column, in its own units
SPREADS = (Kind.VARIANCE, Kind.COVARIANCE, Kind.DISPERSION, Kind.SHAPE)
VANISHING = (*CHANCES, Kind.RATE, Kind.DISPERSION)  # EM can drive these to 0 at a proper optimum


class Slot(NamedTuple):
    column: str | None
    parameter: str
    low: float = -np.inf
    high: float = np.inf
    kind: Kind = Kind.OTHER
    partner: str | None = None  # a covariance's other column, or the first of a level's simplex
    is_transformed: bool = False  # whether derived slots say the same in the cells' own terms
    group: str | None = None  # if it holds for one group of rows alone

    @property
    def key(self) -> tuple[str | None, str]:
        """What tells it from every other slot, in a model file and in users' options."""
        return self.column, self.parameter + ("" if self.group is None else f" | {self.group}")

    @property
    def mirrored(self) -> Slot:
        """A covariance, as its other column names it."""
        return self._replace(column=self.partner, parameter=f"covariance({self.column})")


def each_column(columns: Sequence[str], *names: str) -> tuple[Slot, ...]:
    """Slots for each name in turn, over all the columns."""
    return tuple(Slot(column, name) for name in names for column in columns)


def of_kind(slots: Sequence[Slot], *kinds: Kind) -> Mask:
    return np.array([slot.kind in kinds for slot in slots], bool)


def variance_positions(slots: Sequence[Slot]) -> dict[str | None, int]:
    return {
        slot.column: i
        for i, slot in enumerate(slots)
        if slot.kind is Kind.VARIANCE and not slot.is_transformed
    }


def ranges(slots: Sequence[Slot]) -> Floats:
    """The lows, then the highs."""
    return np.array([(slot.low, slot.high) for slot in slots]).reshape(-1, 2).T


def own_directions(slots: Sequence[Slot], theta: Floats, units: Floats) -> Floats:
    """A direction for each slot of each class, no longer than the way to the end of its range."""
    lows, highs = ranges(slots)
    room = np.minimum(theta - lows, highs - theta)
    lengths = np.where(np.isinf(room), units, np.maximum(room, SHORTEST_DIRECTION))
    return np.diag(lengths.ravel()).reshape(theta.size, *theta.shape)
