"""The shortest way to a new family: a log-density that is linear in some statistics of the row."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from softcount.arrays import Columns, Floats
from softcount.families.base import Counter, Family, column_names
from softcount.families.linear import LinearCounter
from softcount.families.slots import Slot, each_column
from softcount.kernels.layout import to_panels

_STEP = 1e-5  # of a parameter's size; central differences are then right to about ten digits


@dataclass(frozen=True)
class ExponentialFamily(Family):
    """log p = Σ coefficient × statistic + `log_base`. The counts are the statistics' sums.

    A row with a gap in any of its columns says nothing to it.
    """

    columns: tuple[str, ...]

    def __post_init__(self) -> None:
        object.__setattr__(self, "columns", column_names(self.columns, type(self).__name__))

    @abstractmethod
    def statistics(self, *columns: Floats) -> dict[str, Floats | float]:
        """By name, for each row."""

    @abstractmethod
    def coefficients(self, theta: Floats) -> Sequence[Floats]:
        """One for each statistic, each of shape (..., 1)."""

    def log_base(self, *columns: Floats) -> Floats | float:
        """The part of the log-density that has no parameter in it."""
        return 0.0

    @property
    def is_joint(self) -> bool:
        return True

    @cached_property
    def count_slots(self) -> tuple[Slot, ...]:
        nothing = [np.zeros(0)] * (len(self.columns) + len(self.given_columns))
        return each_column(self.columns[:1], *self.statistics(*nothing))

    def pack(self, columns: Columns) -> Floats:
        cells = [column.astype(np.float64) for column in columns]
        is_complete = ~np.isnan(np.sum(cells, axis=0))
        features = [*self.statistics(*cells).values(), self.log_base(*cells)]
        return to_panels([np.where(is_complete, feature, 0.0) for feature in features])

    def counter(self, theta: Floats, packed: Floats) -> Counter:
        return LinearCounter(list(self.coefficients(theta)), packed)

    def gradient(self, counts: Floats, theta: Floats) -> Floats:
        lows, highs = self._ranges
        room = np.minimum(theta - lows, highs - theta)
        steps = _STEP * np.where(np.isinf(room), np.abs(theta) + self.units, room)
        moves = steps[..., None] * np.eye(self.n_slots)
        up, down = (
            np.concatenate(self.coefficients(theta[..., None, :] + m), -1) for m in (moves, -moves)
        )
        return np.asarray(((up - down) @ counts[..., None])[..., 0] / np.maximum(2 * steps, 1e-300))
