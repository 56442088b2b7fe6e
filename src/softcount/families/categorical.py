"""Coins, dice and survey items: each class has a probability for each level of each column."""

from collections.abc import Sequence
from dataclasses import dataclass

from softcount.arrays import Floats
from softcount.data.table import Table
from softcount.errors import InputError
from softcount.families.base import Family
from softcount.families.design import Design, Marking, Predictors, predictor_columns
from softcount.families.direct import DirectEffectFamily
from softcount.families.items import ItemFamily, ItemSpec
from softcount.families.simplex import SimplexFamily, Simplices
from softcount.families.slots import Slot


@dataclass(frozen=True, init=False)
class Categorical(ItemSpec):
    """Columns of answers, in any codes or text. Each column is its own variable.

    `levels` lists the possible answers of every column. By default they are those that occur.
    `predictors` have direct effects on the answers' log odds, the same in every class. They are
    written as covariates are, and the probabilities are then those of an average row.
    """

    predictors: dict[str, Marking]

    def __init__(
        self,
        columns: str | Sequence[str],
        levels: Sequence[object] | None = None,
        *,
        predictors: Predictors | None = None,
    ):
        super().__init__(columns, levels)
        object.__setattr__(self, "predictors", predictor_columns(predictors, "predictors"))
        if self.predictors.keys() & self.columns:
            raise InputError("An item cannot be among its own predictors.")

    def __repr__(self) -> str:
        direct = f", predictors={self.predictors!r}" if self.predictors else ""
        return f"Categorical(columns={self.columns!r}, levels={self.levels!r}{direct})"

    def __hash__(self) -> int:
        return hash((self.columns, self.levels))

    @property
    def given_columns(self) -> tuple[str, ...]:
        return tuple(self.predictors)

    def bind(self, table: Table) -> tuple[list[Family], dict[str, str]]:
        if not self.predictors:
            return [CategoricalFamily(*self.answers(table))], {}
        return [
            DirectEffectFamily(
                *self.only([name]).answers(table),
                Design.learn(table, self.predictors, 1.0 * ~table[name].missing, mark_gaps=True),
            )
            for name in self.columns
        ], {}


@dataclass(frozen=True)
class CategoricalFamily(ItemFamily, SimplexFamily):
    name = kind = "categorical"

    @property
    def simplices(self) -> Simplices:
        return self.runs

    @property
    def slots(self) -> tuple[Slot, ...]:
        return self.level_slots

    @property
    def n_slots(self) -> int:
        return sum(map(len, self.levels))

    @property
    def run_names(self) -> list[str]:
        return [f"probabilities of {name!r}" for name in self.columns]

    def chances(self, theta: Floats) -> Floats:
        return theta

    def soften(self, theta: Floats, sizes: Floats) -> Floats:
        return self.simplices.softened(theta, sizes)
