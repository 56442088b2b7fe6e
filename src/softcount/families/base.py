"""What the engine asks of each part of a model.

A part owns some columns and all K classes. Its parameters, `theta`, have shape (starts, K, slots),
and its counts have shape (starts, K, n_counts). A counter sees the first two axes as one: lanes.
"""

import copy
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, fields
from enum import IntEnum
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from softcount.arrays import Array, Columns, Floats, Integers, Mask
from softcount.data.levels import Unseen
from softcount.data.table import Table
from softcount.errors import InputError, listing
from softcount.families.slots import Kind, Slot, own_directions, ranges
from softcount.kernels.layout import to_panels

# A class with fewer soft rows than this keeps its parameters: there is nothing to learn from.
EMPTY = 1e-200
_NS_A_COUNT = 0.06  # as measured for the linear kernels


class Flaw(IntEnum):
    """Why a class is not a real one, from the mildest reason to the worst."""

    NONE = 0
    TOO_FEW_ROWS = 1
    THIN = 2
    COLLAPSED = 3


class Counter(ABC):
    """One part's work on one chunk, tile by tile. `panels` says which rows the tile holds."""

    @abstractmethod
    def add_log_density(self, panels: slice, tile: Floats) -> None: ...

    @abstractmethod
    def count(self, panels: slice, tile: Floats) -> None:
        """Count the rows by the weights in the tile, which may have any sign."""

    @abstractmethod
    def counts(self) -> Floats:
        """All that was counted, with shape (lanes, n_counts). Called once."""


class Part(ABC):
    """A family, or the latent structure. Subclasses are frozen dataclasses of plain data."""

    kind: ClassVar[str]  # as the model file knows it

    def __getstate__(self) -> dict[str, Any]:
        return own_fields(self)

    @property
    def given_columns(self) -> tuple[str, ...]:
        """Columns that the part reads but does not model."""
        return ()

    @property
    @abstractmethod
    def slots(self) -> tuple[Slot, ...]: ...

    @property
    @abstractmethod
    def count_slots(self) -> tuple[Slot, ...]:
        """What each count is, for showing EM at work."""

    @property
    def n_slots(self) -> int:
        """Override it if there can be millions, so that too many are refused unmade."""
        return len(self.slots)

    @cached_property
    def n_counts(self) -> int:
        return len(self.count_slots)

    @property
    def cost(self) -> float:
        """Rough nanoseconds for one row in one lane. It sizes chunks and budgets."""
        return _NS_A_COUNT * self.n_counts

    def n_parameters(self, n_classes: int) -> int:
        return n_classes * self.n_slots

    @abstractmethod
    def read(self, table: Table, unseen: Unseen = "error") -> Columns:
        """Check this part's columns, and encode them as numbers."""

    def pack(self, columns: Columns) -> Any:
        """Lay out a chunk of rows for `counter`."""
        return to_panels(columns)

    @abstractmethod
    def counter(self, theta: Floats, packed: Any) -> Counter:
        """`theta` has shape (lanes, slots), and is C-contiguous."""

    @abstractmethod
    def update(self, counts: Floats, theta: Floats) -> Floats:
        """The M step, from counts that were taken at `theta`."""

    @abstractmethod
    def gradient(self, counts: Floats, theta: Floats) -> Floats:
        """The log-likelihood's slope in each slot, by Fisher's identity. Linear in the counts.

        Where `restore` rescales, this is the slope after rescaling.
        """

    def carried(self, counts: Floats, theta: Floats, moved: Floats) -> Floats:
        """Counts that were taken at `theta`, restated to add to those taken at `moved`.

        Only counts that are measured from the parameters change.
        """
        return counts

    def tangent(self, theta: Floats) -> Floats:
        """Directions that keep one start's constraints: shape (n_parameters, K, slots).

        Each is about as long as the distance over which the likelihood bends.
        """
        return own_directions(self.slots, theta, self.units)

    @property
    def units(self) -> Floats:
        """A typical size for each slot, so that step lengths do not depend on the data's units."""
        return np.ones(len(self.slots))

    def restore(self, theta: Floats, safe: Floats) -> Floats:
        """Bring extrapolated parameters back to where the density is defined, as `safe` is."""
        return np.where((self._ranges[0] <= theta) & (theta <= self._ranges[1]), theta, safe)

    @cached_property
    def _ranges(self) -> Floats:
        return ranges(self.slots)

    def complete(self, given: Floats, default: Floats) -> Floats:
        """Fill the NaNs in one start's parameters, of shape (K, slots), and check the result."""
        return np.where(np.isnan(given), default, given)


class Family(Part):
    """A distribution for some columns. `capabilities` lists what else it may do for itself."""

    name: ClassVar[str]  # as users know it
    is_counted: ClassVar[bool] = False  # whether its cells are whole numbers
    columns: tuple[str, ...]

    @property
    def description(self) -> str:
        return self.name

    @property
    def is_joint(self) -> bool:
        """Whether the family models how its columns go together within a class."""
        return False

    def read(self, table: Table, unseen: Unseen = "error") -> Columns:
        """Check its columns and encode them; those that it is only given come last."""
        names = (*self.columns, *self.given_columns)
        return [
            table[name].counts() if self.is_counted else table[name].numbers() for name in names
        ]

    def observed(self, columns: Columns) -> list[Mask]:
        """For each modelled column, the rows that say something about it."""
        return [~np.isnan(column) for column in columns[: len(self.columns)]]

    @abstractmethod
    def simulate(
        self, theta: Floats, classes: Integers, like: Columns, rng: np.random.Generator
    ) -> Columns:
        """Draw a row from each of `classes`, with the gaps and trials of the rows `like` it."""


@dataclass(frozen=True, init=False)
class FamilySpec(ABC):
    """The user's choice of a family for some columns, before any data is seen."""

    columns: tuple[str, ...]

    def __init__(self, columns: str | Sequence[str]) -> None:
        object.__setattr__(self, "columns", column_names(columns, type(self).__name__))

    @property
    def given_columns(self) -> tuple[str, ...]:
        """Columns that its families read but do not model."""
        return ()

    def only(self, columns: Sequence[str]) -> Self:
        """The same choice, for some of its columns."""
        part = copy.copy(self)
        object.__setattr__(part, "columns", tuple(columns))
        return part

    @abstractmethod
    def bind(self, table: Table) -> tuple[list[Family], dict[str, str]]:
        """Learn levels and scales. Also returns the columns left out, each with its reason."""


class Ready(FamilySpec):
    """A family that has nothing to learn from the data, and so is its own spec."""

    def __init__(self, family: Family) -> None:
        super().__init__(family.columns)
        self.family = family

    @property
    def given_columns(self) -> tuple[str, ...]:
        return self.family.given_columns

    def bind(self, table: Table) -> tuple[list[Family], dict[str, str]]:
        return [self.family], {}


def has_levels(family: Family) -> bool:
    """Whether each of its cells is one of some answers."""
    first = (getattr(family, "derived_slots", ()) or family.slots)[0]
    return first.kind is Kind.LEVEL and not family.is_counted


def own_fields(instance: Any) -> dict[str, Any]:
    """A dataclass's state without its cached properties, which need not travel to a worker."""
    return {field.name: getattr(instance, field.name) for field in fields(instance)}


def column_names(columns: Any, owner: str) -> tuple[str, ...]:
    """One name or several, as a tuple without repeats."""
    several = hasattr(columns, "__iter__") and not isinstance(columns, str)
    names = tuple(str(name) for name in (columns if several else [columns]))
    if not names:
        raise InputError(f"{owner} needs at least one column.")
    if len(set(names)) < len(names):
        repeats = sorted({name for name in names if names.count(name) > 1})
        raise InputError(f"{owner} names {listing(repeats)} twice. Name each column once.")
    return names


def ratio(top: Floats, bottom: Floats, otherwise: Floats) -> Floats:
    """top / bottom, but `otherwise` where nothing was counted."""
    quotient: Floats = np.divide(top, bottom, out=otherwise.copy(), where=bottom > EMPTY)
    return quotient


def require_lengths(length: int, *fields: Sequence[object]) -> None:
    """For `__post_init__`: a model file could say anything."""
    if length == 0 or any(len(field) != length for field in fields):
        raise ValueError("a family's lists do not match its columns")


def with_gaps(values: Array, like: Array) -> Floats:
    return np.where(np.isnan(like), np.nan, values)
