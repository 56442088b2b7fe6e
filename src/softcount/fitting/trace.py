"""EM one plain step at a time, with everything that each round works out."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from softcount.arrays import Floats
from softcount.data.cases import Cases
from softcount.data.inputs import as_table
from softcount.data.source import Workers
from softcount.em.loop import EMLoop
from softcount.em.passes import in_memory, log_joints, tally
from softcount.em.starts import Starter
from softcount.errors import InputError
from softcount.fitting import options
from softcount.fitting.choices import Choices
from softcount.fitting.problem import set_up
from softcount.fitting.record import ClassName
from softcount.fitting.result import Fit, slot_table
from softcount.fitting.start import starting_point
from softcount.latent.base import SHARE
from softcount.priors.specs import PriorChoice

_UNCHANGED = 1e-10  # in each parameter's typical units


@dataclass(frozen=True, eq=False)
class Step:
    """One round of EM. `previous_loglik` <= `lower_bound` <= `loglik`, up to rounding."""

    round: int
    classes: tuple[ClassName, ...]
    previous_parameters: pl.DataFrame
    previous_loglik: float
    responsibilities: Floats  # (rows, K), under the previous parameters
    soft_counts: pl.DataFrame  # class, column, statistic, count
    parameters: pl.DataFrame  # estimated from the soft counts
    shares: Floats
    lower_bound: float  # Jensen's, from these responsibilities, at the new parameters
    loglik: float
    is_fixed_point: bool  # the round changed nothing


def steps(
    data: Any,
    n_components: int,
    *,
    start: Mapping[str, Any] | Fit | None = None,
    max_iter: int = 100,
    random_state: int | np.random.Generator | None = 0,
    **model_options: Any,
) -> Iterator[Step]:
    """Yield each round of plain EM, until one changes nothing or `max_iter` have run.

    It takes the options of `fit` that describe the model. Without `start`, one is drawn at random.
    """
    max_iter = options.whole_number("max_iter", max_iter, 1, 10**9)
    rng = options.generator(random_state)
    tracer = Tracer(data, n_components, **model_options)
    return map(tracer.step, tracer.rounds(tracer.start(start, rng), max_iter))


class Round(NamedTuple):
    """A `Step`, in the engine's own arrays."""

    number: int
    before: Floats
    counts: Floats
    after: Floats
    log_posterior: Floats  # (rows, K)
    previous_loglik: float
    loglik: float
    is_fixed_point: bool


class Tracer:
    """One problem, on which plain EM can be followed from any start."""

    def __init__(self, data: Any, n_components: int, **model_options: Any) -> None:
        choices = Choices(**model_options)
        if choices.is_nested:
            raise InputError("Steps show EM for independent rows, so they take no unit or time.")
        cases = Cases.of(as_table(data), choices.weighting)
        problem = set_up(cases, n_components, choices, is_plain=True)
        if problem.is_variational or problem.model.prior != PriorChoice():
            raise InputError("Steps show plain EM on the likelihood, so they take no prior.")
        self.model, self._rows, self.classes = (
            problem.model,
            problem.rows,
            problem.names(problem.model),
        )
        self._workers = Workers(
            1
        )  # starts no thread, so an abandoned iterator leaves nothing behind
        self._source = in_memory(self.model, self._rows, self._workers)

    def start(self, given: object, rng: np.random.Generator | None = None) -> Floats:
        if given is None and rng is not None:
            return np.asarray(
                Starter(self.model, self._rows, self._source, self._workers, rng).fresh(1)[0]
            )
        return starting_point(self.model, self._source, given)

    def rounds(self, theta: Floats, max_iter: int) -> Iterator[Round]:
        model, source = self.model, self._source
        loop = EMLoop(
            model,
            lambda at, _: tally(model, source, at),
            theta[None],
            max_iter=max_iter,
            tol=0,
            accelerate=False,
        )
        for number in range(1, max_iter + 1):
            before, counts, loglik = (
                loop.theta[0].copy(),
                loop.counts[0].copy(),
                float(loop.loglik[0]),
            )
            (joints,) = self._log_joints(before[None])
            loop.advance()
            after = loop.theta[0].copy()
            is_still = bool((np.abs(after - before) < _UNCHANGED * model.units).all())
            logs = joints - np.logaddexp.reduce(joints, axis=1, keepdims=True)
            yield Round(
                number, before, counts, after, logs, loglik, float(loop.loglik[0]), is_still
            )
            if is_still:
                return

    def step(self, taken: Round) -> Step:
        model, classes = self.model, self.classes
        count_slots = tuple(slot for part in model.parts for slot in part.count_slots)
        soft_counts = slot_table(classes, count_slots, taken.counts)
        return Step(
            round=taken.number,
            classes=classes,
            previous_parameters=slot_table(classes, model.slots, taken.before),
            previous_loglik=taken.previous_loglik,
            responsibilities=np.exp(taken.log_posterior),
            soft_counts=soft_counts.rename({"parameter": "statistic", "estimate": "count"}),
            parameters=slot_table(classes, model.slots, taken.after),
            shares=taken.after[:, SHARE],
            lower_bound=float(self._heights(taken, taken.after[None])[1][0]),
            loglik=taken.loglik,
            is_fixed_point=taken.is_fixed_point,
        )

    def _log_joints(self, points: Floats) -> Floats:
        return np.concatenate(
            [log_joints(self.model, chunk, points) for chunk in self._source.chunks], axis=1
        )

    def _heights(self, taken: Round, points: Floats) -> tuple[Floats, Floats]:
        """The log-likelihood at some points, and Jensen's bound from a round's responsibilities."""
        joints, logs, weights = self._log_joints(points), taken.log_posterior, self._rows.weights
        bounds = (np.exp(logs) * (joints - logs)).sum(axis=2) @ weights
        return np.logaddexp.reduce(joints, axis=2) @ weights, bounds

    def along(self, taken: Round) -> tuple[Floats, Floats, Floats]:
        """Places on a path through a round's old parameters (0) and new ones (1), as far as they
        stay in range; and the log-likelihood and the round's lower bound at each."""
        places = np.arange(-3, 10) / 4
        points = taken.before + places[:, None, None] * (taken.after - taken.before)
        gain, shares = taken.loglik - taken.previous_loglik, taken.after[:, SHARE]
        if taken.loglik - self._heights(taken, taken.after[None])[1][0] < gain / 20:
            # The straight way hardly changes the responsibilities, so it would show no gap.
            size = np.sqrt(gain * shares[0] / max(1 - shares[0], 1e-9) / self._rows.weights.sum())
            bend = size * ((np.arange(len(shares)) == 0) - shares)
            points[..., SHARE] += np.outer(places * (places - 1), bend)
        is_inside = (points >= self.model.ranges[0]).all(axis=(1, 2))
        with np.errstate(all="ignore"):
            logliks, bounds = self._heights(taken, points[is_inside])
        return places[is_inside], np.nan_to_num(logliks, nan=-1e9), np.nan_to_num(bounds, nan=-1e9)
