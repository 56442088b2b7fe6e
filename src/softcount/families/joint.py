"""Items that depend on each other within a class, with one table of all their combinations."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from softcount import limits
from softcount.arrays import Columns, Floats, Integers, Mask
from softcount.data.column import MISSING
from softcount.data.table import Table
from softcount.errors import InputError, listing
from softcount.families.base import Counter, Family
from softcount.families.items import (
    Folded,
    ItemFamily,
    ItemSpec,
    LookupCounter,
    drawn_levels,
    folded,
)
from softcount.families.linear import per_unit
from softcount.families.simplex import SimplexFamily, Simplices
from softcount.families.slots import Kind, Slot


class Joint(ItemSpec):
    """Items with one joint table in each class, for answers that go together beyond the classes.

    A row that lacks some of them counts by the others.
    """

    def bind(self, table: Table) -> tuple[list[Family], dict[str, str]]:
        return [JointFamily(*self.answers(table))], {}


@dataclass(frozen=True)
class JointFamily(ItemFamily, SimplexFamily):
    name = kind = "joint"

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(self.columns) < 2:
            raise InputError(
                f"A joint table needs two items or more, not {self.columns[0]!r} alone."
            )
        if self.n_slots > limits.JOINT_CELLS:
            raise InputError(
                f"The joint table of {listing(self.columns)} has over {limits.JOINT_CELLS:,} "
                "cells, which is the limit. Join fewer items, or group their levels."
            )

    @property
    def description(self) -> str:
        return "categorical, in one joint table"

    @property
    def is_joint(self) -> bool:
        return True

    @property
    def n_slots(self) -> int:
        return math.prod(map(len, self.levels))

    @cached_property
    def simplices(self) -> Simplices:
        return Simplices([self.n_slots])

    @cached_property
    def slots(self) -> tuple[Slot, ...]:
        first, *others = self.columns
        names = (
            " & ".join([level, *(f"{n}={x}" for n, x in zip(others, rest, strict=True))])
            for level, *rest in itertools.product(*self.levels)
        )
        return tuple(Kind.LEVEL.slot(first, n, first)._replace(is_transformed=True) for n in names)

    @property
    def count_slots(self) -> tuple[Slot, ...]:
        return self.slots

    @property
    def run_names(self) -> list[str]:
        return [f"joint probabilities of {listing(self.columns)}"]

    @cached_property
    def _cells(self) -> Integers:
        """Each item's level in each cell: shape (items, cells)."""
        return np.indices(self.runs.sizes.tolist()).reshape(len(self.columns), -1)

    @cached_property
    def _margins(self) -> Floats:
        margins = np.zeros((self.n_slots, self.runs.n_slots))
        margins[np.arange(self.n_slots), self._cells + self.runs.firsts[:, None]] = 1
        return margins

    def chances(self, theta: Floats) -> Floats:
        return theta @ self._margins

    @property
    def derived_slots(self) -> tuple[Slot, ...]:
        return self.level_slots

    def derived(self, theta: Floats) -> Floats:
        return self.chances(theta)

    def _patterns(self, columns: Columns) -> tuple[Mask, Integers]:
        """The cells that each pattern of answers and gaps leaves open, and each row's pattern."""
        sizes = (self.runs.sizes + 1).tolist()
        keys = np.ravel_multi_index([codes + 1 for codes in columns], sizes)
        found, places = np.unique(keys, return_inverse=True)
        codes = np.array(np.unravel_index(found, sizes))[..., None] - 1
        return ((codes == MISSING) | (codes == self._cells[:, None])).all(axis=0), places

    def pack(self, columns: Columns) -> tuple[Floats, Folded]:
        is_open, places = self._patterns(columns)
        places[~np.logical_or.reduce(self.observed(columns))] = MISSING
        return 1.0 * is_open, folded(Simplices([len(is_open)]), [places.astype(np.int32)])

    def counter(self, theta: Floats, packed: tuple[Floats, Folded]) -> Counter:
        return _JointCounter(theta, *packed)

    def soften(self, theta: Floats, sizes: Floats) -> Floats:
        return self.simplices.softened(theta, sizes)

    def simulate(
        self, theta: Floats, classes: Integers, like: Columns, rng: np.random.Generator
    ) -> Columns:
        cells = drawn_levels(theta, classes, rng)
        return [
            np.where(template == MISSING, template, codes[cells].astype(template.dtype))
            for codes, template in zip(self._cells, like, strict=True)
        ]

    def expected(self, theta: Floats, columns: Columns) -> Columns:
        is_open, places = self._patterns(columns)
        given = is_open * (theta + 1e-100)
        chances = self.chances(given / given.sum(axis=1, keepdims=True))[places]
        return np.split(chances, self.runs.firsts[1:], axis=1)

    def n_cells(self, columns: Columns) -> Floats:
        return math.prod(super().outcomes(columns), start=np.ones(len(columns[0])))

    def outcomes(self, columns: Columns) -> Iterator[Floats]:
        yield self.n_cells(columns)

    def informs_all(self, columns: Columns) -> bool:
        return bool(np.logical_and.reduce(self.observed(columns)).any())


class _JointCounter(LookupCounter):
    """A pattern is looked up as one answer, and its count is shared among its open cells."""

    def __init__(self, theta: Floats, is_open: Floats, patterns: Folded) -> None:
        self._cells, self._is_open = theta, is_open
        super().__init__(theta @ is_open.T, patterns)

    def counts(self) -> Floats:
        # The floor lets a cell of chance 0 keep the rows that are surely in it.
        cells = np.maximum(self._cells, 1e-150)
        return cells * (per_unit(super().counts(), cells @ self._is_open.T) @ self._is_open)
