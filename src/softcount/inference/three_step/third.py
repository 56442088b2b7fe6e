"""The third step: a small model of covariates or of one outcome, given the second step's numbers.

Standard errors are a sandwich. A row's term is its own score, plus its influence on every row's
score by way of the first two steps.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from softcount.arrays import Floats, Integers, Mask
from softcount.data.cases import Cases
from softcount.data.rows import Rows
from softcount.data.source import MemorySource
from softcount.data.survey import Survey
from softcount.em.information import Information
from softcount.em.loop import EMLoop
from softcount.em.model import Model
from softcount.em.optima import Optima
from softcount.em.passes import Chunk, Tally, counted, in_memory, log_joint
from softcount.em.scores import log_joint_slopes
from softcount.errors import InputError
from softcount.families.base import Flaw, own_fields
from softcount.families.slots import SPREADS, of_kind
from softcount.fitting.options import Plan
from softcount.inference.three_step.second import Link
from softcount.inference.uncertainty import SamplingCovariance
from softcount.kernels.layout import to_panels
from softcount.latent.base import SHARE

NEGATIVE_VARIANCE = "negative under BCH's weights"
_MOST_ITERATIONS = 5_000
_SETTLED = 1e-13  # in the objective, for each row


@dataclass(frozen=True, eq=False)
class _SignedModel(Model):
    """For counts of either sign, which may ask for what cannot be."""

    def update(self, counts: Floats, theta: Floats) -> Floats:
        wanted = super().update(counts, theta)
        return self.restore(np.where(self.can_vanish, np.clip(wanted, *self.ranges), wanted), theta)


@dataclass(frozen=True)
class Estimate:
    spread: SamplingCovariance
    converged: bool


class ThirdStep:
    """`model` has the fit's classes, and either covariates or the families of one outcome."""

    def __init__(self, link: Link, model: Model, rows: Rows) -> None:
        first = link.first
        keyed = Rows([*rows.parts, [link.keys[first.places]]], rows.weights)
        distinct, self._places = keyed.distinct()
        self._link, self._keys = link, distinct.parts[-1][0]
        self._rows = Rows(distinct.parts[:-1], distinct.weights)
        self._values = link.values[self._keys]
        if not model.structure.covariates:  # an outcome leaves the shares as they are
            fixed = np.full((model.n_classes, model.n_slots), np.nan)
            fixed[:, SHARE] = shares = np.maximum(first.theta[:, SHARE], 1e-300)
            model = replace(model, fixed=fixed)
            if not link.is_weights:
                self._values = self._values - np.log(shares)
        self._model = model
        self._chunk = Chunk.of(model, self._rows)

    def _weighted_solution(self, by_class: Floats, theta: Floats) -> tuple[Floats, bool, Mask]:
        """M steps on fixed weights. Also returns the classes whose variance they cannot give."""
        model, by_class = (
            _SignedModel(**own_fields(self._model)),
            by_class * self._rows.weights[:, None],
        )

        def tally(points: Floats, _: Integers) -> Tally:
            joints = log_joint(model, self._chunk, points[0])
            return Tally(
                np.array([np.vdot(by_class, joints)]), counted(model, self._chunk, points, by_class)
            )

        tol = _SETTLED * float(np.abs(by_class).sum())
        loop = EMLoop(
            model,
            tally,
            theta,
            max_iter=_MOST_ITERATIONS,
            tol=tol,
            accelerate=False,
            is_literal=True,
        )
        while len(loop.running):
            loop.advance()
        found = [
            flaws[0] for flaws, _ in model.flaws(self._model.update(loop.counts, loop.theta), 1e12)
        ]
        collapsed = np.any(np.reshape(found, (-1, model.n_classes)) == Flaw.COLLAPSED, axis=0)
        return loop.theta, bool(loop.converged[0]), np.asarray(collapsed)

    def _by_weights(self, start: Floats) -> tuple[Floats, bool, Information]:
        theta, converged, collapsed = self._weighted_solution(self._values, start)
        if collapsed.any() and self._model.fixed is not None:
            # The means' equations hold at any variance, so the whole column's stands in.
            unknown = np.outer(collapsed, of_kind(self._model.slots, *SPREADS))
            self._model = replace(self._model, fixed=np.where(unknown, start[0], self._model.fixed))
            theta, converged, _ = self._weighted_solution(self._values, start)
        model, by_class = self._model, self._values * self._rows.weights[:, None]

        def gradient(points: Floats) -> Floats:
            return model.gradient(counted(model, self._chunk, points, by_class), points)

        still = model.on_edge(theta[0], self._rows.effective_n)
        return (
            theta[0],
            converged,
            Information.at(model, theta[0], still, gradient, len(self._rows)),
        )

    def _by_likelihood(self, start: Floats) -> tuple[Floats, bool, Information]:
        model, rows, workers = self._model, self._rows, self._link.first.workers
        chunks = [
            replace(
                chunk,
                known=chunk.known._replace(offsets=to_panels(list(self._values[chunk.rows].T))),
            )
            for chunk in in_memory(model, rows, workers).chunks
        ]
        source = MemorySource(chunks, len(rows), workers)
        if model.families:  # from the classes' soft means, not from a random point
            odds = self._values + np.log(start[0, :, SHARE])
            start = self._weighted_solution(special.softmax(odds, axis=1), start)[0]
        optima = Optima(model, rows, source, Plan.of().controls)
        optima.follow(start[0])
        best = optima.found[0]
        information = Information.observed(model, source, best.theta, rows.effective_n)
        return best.theta, best.converged, information

    @np.errstate(all="ignore")  # signed counts can run away; that is refused below
    def estimate(self, cases: Cases, survey: Survey) -> Estimate:
        solve = self._by_weights if self._link.is_weights else self._by_likelihood
        theta, converged, information = solve(self._model.random(np.random.default_rng(0), 1))
        terms = np.reshape(list(self._terms(theta, information)), (-1, len(self._places)))
        variance = survey.variance(survey.sums([terms.T], cases))
        covariance = information.inverse @ variance @ information.inverse
        if not np.isfinite(theta).all() or not np.isfinite(covariance).all():
            raise InputError(
                "The third step has no solution: some class has too few rows of its own. Fit "
                "fewer classes, or try another method."
            )
        model, n = self._model, self._rows.effective_n
        spread = SamplingCovariance.of(
            model, theta, information, information.directions, covariance, n
        )
        notes = [NEGATIVE_VARIANCE if note == "fixed" else note for note in spread.notes]
        return Estimate(replace(spread, notes=notes, df=survey.df), converged)

    def _terms(self, theta: Floats, information: Information) -> Iterator[Floats]:
        """For each direction, each row's term in the estimating equations."""
        link, values, model = self._link, self._values, self._model
        by_class = values
        if not link.is_weights:
            by_class = special.softmax(values + log_joint(model, self._chunk, theta), axis=1)
        for direction in information.directions:
            slopes = log_joint_slopes(model, self._chunk, theta, direction)
            scores = (by_class * slopes).sum(axis=1)
            # How each row's score changes with each of its values.
            changes = slopes if link.is_weights else by_class * (slopes - scores[:, None])
            weighted = changes.T * self._rows.weights
            sums = [np.bincount(self._keys, cells, len(link.values)) for cells in weighted]
            yield scores[self._places] + link.influences(np.stack(sums, axis=1))[link.first.places]
