"""The middle of a sandwich: the variance of the summed scores, under the sample's design."""

import operator
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from softcount import limits
from softcount.arrays import Floats
from softcount.data.cases import Cases
from softcount.data.nesting import first_rows
from softcount.data.rows import Rows
from softcount.data.survey import Survey
from softcount.data.weights import Weights
from softcount.em.model import Model
from softcount.em.scores import nested_scores, row_scores
from softcount.latent.base import SHARE

_MOST_DIRECTIONS = 300  # enough for a mean design effect


class Scores(NamedTuple):
    """Rows' scores along flat directions; `with_priors`, then their priors less the shares."""

    model: Model
    theta: Floats
    directions: Floats
    with_priors: bool = False

    @classmethod
    def inside(cls, model: Model, theta: Floats, n: float) -> Scores:
        """Along all the directions that keep away from the boundary."""
        return cls(
            model, theta, model.tangent(theta, model.on_edge(theta, n)).reshape(-1, theta.size)
        )

    def blocks(self, rows: Rows) -> Iterator[Floats]:
        model, theta, priors = self.model, self.theta, np.empty((len(rows), 0))
        if self.with_priors:
            own = theta[:, model.slot_spans[0]]
            priors = model.structure.priors(own, rows.covariates) - own[:, SHARE]
        if not len(self.directions):
            yield priors
            return
        if model.nesting:
            yield self._by_unit(rows, priors)
            return
        first = 0
        for block in row_scores(model, rows, theta):
            scores = block.reshape(len(block), -1) @ self.directions.T
            yield np.hstack([scores, priors[first : (first := first + len(block))]])

    def _by_unit(self, rows: Rows, priors: Floats) -> Floats:
        """A unit's scores go to its first row. One series has only those of its steps."""
        scores, heads = (
            nested_scores(self.model, rows, self.theta, self.directions),
            first_rows(rows.nesting[0]),
        )
        if np.ptp(heads[rows.weights > 0]):
            np.add.at(sums := np.zeros_like(scores), heads, scores)
            scores = sums
        return np.hstack([scores, priors])


def score_sums(cases: Cases, survey: Survey, scores: Sequence[Scores]) -> Floats:
    """`Survey.sums` of several models' scores, side by side."""
    return cases.reduced(partial(_sums, survey, scores), operator.add)


def _sums(survey: Survey, scores: Sequence[Scores], cases: Cases) -> Floats:
    sets = [cases.encoded(own.model.read) for own in scores]
    if len(sets) > 1:
        blocks = [np.vstack(list(own.blocks(rows))) for own, rows in zip(scores, sets, strict=True)]
        return survey.sums([np.hstack(blocks)], cases)
    (rows,) = sets
    if not survey.cells and not rows.nesting:
        rows = rows.weighted(cases.weights.squared).collapsed()
        cases = replace(cases, weights=Weights(rows.weights, None))
    return survey.sums(scores[0].blocks(rows), cases)


def design_inflation(cases: Cases, survey: Survey, model: Model, theta: Floats) -> float:
    """The mean effect of clusters on the scores' variance (Rao and Scott 1981); at least 1."""
    if survey.weighting.cluster is None or theta.size > limits.CONSTRAINED_PARAMETERS:
        return 1.0
    scores = Scores.inside(model, theta, cases.totals.n)
    step = len(scores.directions) // _MOST_DIRECTIONS + 1
    sums = score_sums(cases, survey, [scores._replace(directions=scores.directions[::step])])
    alone = sums[: sums.shape[1]]
    sizes = np.outer(*2 * [np.sqrt(np.diag(alone)) + 1e-150])
    inverse = np.linalg.pinv(alone / sizes, rtol=1e-9, hermitian=True) / sizes
    rank = max(float(np.vdot(inverse, alone)), 1.0)
    return max(float(np.vdot(inverse, survey.variance(sums))) / rank, 1.0)
