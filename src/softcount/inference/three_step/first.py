"""The first step: the fitted classes, and each row's influence on their parameters."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from softcount.arrays import Floats, Integers
from softcount.em.information import Information
from softcount.em.model import Model
from softcount.em.optima import Optima
from softcount.em.passes import Chunk, classify, counted, in_memory
from softcount.em.scores import log_joint_slopes
from softcount.families.categorical import CategoricalFamily
from softcount.fitting.options import Plan
from softcount.inference.fit_with_data import FitWithData
from softcount.inference.uncertainty import observed_information


class FirstStep:
    """Its arrays have a line for each distinct row. `places` leads there from the table's rows.

    Where gaps go with the covariates, they also go with the class, which the fit took them not to.
    So with several `groups` the fit is taken further, with the group as one more item.
    """

    def __init__(self, fitted: FitWithData, groups: Integers) -> None:
        model, theta, rows = fitted.fit.model, fitted.fit.theta, fitted.rows
        self.workers, self.n_groups = fitted.workers, int(groups.max()) + 1
        self._information = observed_information(fitted)
        self._item_slots = slice(model.slot_spans[0].stop, model.n_slots)
        self.rows, self.places = replace(rows, parts=[*rows.parts, [groups]]).distinct()
        self.groups: Integers = self.rows.parts[-1][0].astype(np.intp)
        ungrouped = replace(self.rows, parts=self.rows.parts[:-1])
        # The assignments are those of `predict`. Any rule would do, since its errors are measured.
        self.posterior = fitted.posterior(ungrouped)
        self.assigned: Integers = self.posterior.argmax(axis=1)
        self.model, self.theta = model, theta
        if self.n_groups == 1:
            self.rows = ungrouped
        else:
            self._fit_with_groups()

    def _fit_with_groups(self) -> None:
        rows, k, plain = self.rows, self.model.n_classes, self.model
        item = CategoricalFamily(("\0group",), (tuple(map(str, range(self.n_groups))),), (False,))
        free = np.full((k, self.n_groups), np.nan)
        fixed = None if plain.fixed is None else np.hstack([plain.fixed, free])
        model: Model = replace(plain, families=(*plain.families, item), fixed=fixed)
        sizes = np.bincount(self.groups, rows.weights) / rows.weights.sum()
        source = in_memory(model, rows, self.workers)
        optima = Optima(model, rows, source, Plan.of().controls)
        optima.follow(np.hstack([self.theta, np.tile(sizes, (k, 1))]))
        self.model, self.theta = model, optima.found[0].theta
        self.posterior = classify(model, rows, self.theta, self.workers).responsibilities
        n = rows.collapsed().effective_n
        self._information = Information.observed(model, source, self.theta, n)

    @cached_property
    def priors(self) -> Floats:
        """Each row's chance of each class, before its answers."""
        by_group = self.theta[:, self._item_slots.stop :] if self.n_groups > 1 else 1.0
        joint = (self.theta[:, : self._item_slots.start] * by_group).T
        chances: Floats = (joint / joint.sum(axis=1, keepdims=True))[self.groups]
        return chances

    @cached_property
    def _chunk(self) -> Chunk:
        return Chunk.of(self.model, self.rows)

    def influences(self, by_class: Floats, *, of_items_alone: bool = False) -> Floats:
        """Each row's influence, through the parameters, on Σ by_class × log(share × density).

        `of_items_alone` leaves the shares out of that sum.
        """
        model, theta, information = self.model, self.theta, self._information
        (slopes,) = model.gradient(counted(model, self._chunk, theta[None], by_class), theta[None])
        if of_items_alone:
            slopes[:, : self._item_slots.start] = slopes[:, self._item_slots.stop :] = 0
        moves = information.inverse @ (information.directions @ slopes.ravel())
        if not (length := np.abs(moves).max(initial=0)):
            return np.zeros(len(self.rows))
        along = log_joint_slopes(model, self._chunk, theta, moves / length @ information.directions)
        influences: Floats = length * (self.posterior * along).sum(axis=1)
        return influences
