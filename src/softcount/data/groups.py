"""Known groups of rows, such as countries, whose classes are to be compared."""

import math
import operator
from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl

from softcount import limits
from softcount.arrays import Floats, Integers
from softcount.data.cases import Cases
from softcount.data.levels import Unseen, encode_levels, level_series
from softcount.data.table import Table
from softcount.errors import InputError, listing


@dataclass(frozen=True)
class Groups:
    column: str
    levels: tuple[str, ...]
    is_text: bool
    shares: tuple[float, ...]  # of the rows

    def __post_init__(self) -> None:
        is_whole = math.isclose(sum(self.shares), 1) and min(self.shares) > 0
        if not is_whole or not len(self.levels) == len(set(self.levels)) == len(self.shares):
            raise ValueError("the groups do not match their shares")

    def __len__(self) -> int:
        return len(self.levels)

    @classmethod
    def learn(cls, cases: Cases, name: str, levels: tuple[str, ...]) -> Groups:
        if not 2 <= len(levels) <= limits.GROUPS:
            raise InputError(
                f"There may be 2 to {limits.GROUPS} groups, and {name!r} has "
                f"{'more' if len(levels) > 1 else len(levels)}. Name another column."
            )
        sizes = cases.reduced(partial(_sizes, name, levels), operator.add)
        if empty := [level for level, size in zip(levels, sizes, strict=True) if not size]:
            raise InputError(
                f"The group {listing(empty)} of {name!r} has no rows with a modelled value. Leave "
                "it out, or merge it with another."
            )
        return cls(
            name,
            levels,
            cases.table[name].labels is not None,
            tuple((sizes / sizes.sum()).tolist()),
        )

    def read(self, table: Table, unseen: Unseen) -> Integers:
        return encode_levels(table[self.column], self.levels, unseen)

    def draw(self, n_rows: int, rng: np.random.Generator) -> Integers:
        return rng.choice(len(self), n_rows, p=self.shares)

    def decode(self, codes: Integers) -> pl.Series:
        names = level_series(self.column, self.levels, self.is_text)
        return names.gather(np.maximum(codes, 0))


def _sizes(name: str, levels: tuple[str, ...], cases: Cases) -> Floats:
    codes = encode_levels(cases.table[name], levels, "error")
    return np.asarray(np.bincount(codes + 1, cases.unit_weights.combined, len(levels) + 1)[1:])
