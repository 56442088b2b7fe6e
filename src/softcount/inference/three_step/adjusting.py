"""An outcome adjusted for covariates: each class has its own level, and all share the slopes."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from softcount.arrays import Floats
from softcount.em.model import Model
from softcount.em.parameter_map import join
from softcount.errors import InputError
from softcount.families.base import Family, FamilySpec, has_levels, own_fields
from softcount.families.categorical import Categorical
from softcount.families.design import Predictors
from softcount.families.glm import RegressionFamily
from softcount.families.regression import Regression
from softcount.families.slots import Kind, Slot


@dataclass(frozen=True, eq=False)
class _AdjustedModel(Model):
    """It also reports each class's mean at the covariates' averages."""

    @cached_property
    def _regressions(self) -> list[tuple[RegressionFamily, slice]]:
        return [(f, span) for f, span in self.family_spans if isinstance(f, RegressionFamily)]

    @cached_property
    def reported_slots(self) -> tuple[Slot, ...]:
        means = (Kind.MEAN.slot(f.columns[0], "adjusted mean") for f, _ in self._regressions)
        return (*self.slots, *means)

    def reported(self, theta: Floats) -> Floats:
        levels = (
            (f, f.design.standardised(theta[..., span][..., : f.design.width])[..., :1])
            for f, span in self._regressions
        )
        return join([theta, *(f.mean_and_variance(level)[0] for f, level in levels)])


def with_predictors(family: Family, adjust: Predictors) -> FamilySpec:
    if has_levels(family) and not family.given_columns:
        return Categorical(family.columns, predictors=adjust)
    if family.name not in ("gaussian", "poisson", "negative binomial"):
        raise InputError(
            f"An outcome can be adjusted if it is Gaussian, a count or categorical, and "
            f"{family.columns[0]!r} is {family.description}."
        )
    return Regression(family.columns, adjust, "log" if family.is_counted else "identity")


def with_common_slopes(model: Model, *, pools_variances: bool) -> Model:
    places = (
        i
        for family, span in model.family_spans
        if isinstance(family, RegressionFamily)
        for i in np.r_[span][1 : None if pools_variances else family.design.width].tolist()
    )
    ties = tuple(tuple((k, i) for k in range(model.n_classes)) for i in places)
    return _AdjustedModel(**own_fields(replace(model, ties=ties)))
