"""The bootstrap likelihood-ratio test of K classes against K - 1."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from softcount import limits, progress
from softcount.arrays import Floats
from softcount.data.rows import Rows
from softcount.data.source import Workers
from softcount.display import Shown
from softcount.em.model import Model
from softcount.em.optima import Optima
from softcount.em.passes import in_memory, tally
from softcount.em.search import search
from softcount.em.starts import Starter
from softcount.errors import InputError
from softcount.fitting import options
from softcount.fitting.result import Fit
from softcount.inference.fit_with_data import FitWithData
from softcount.inference.replicates import Replicates, batches, bootstrap_p, simulated

_TOL = 1e-3
_SEARCH_ADVANTAGE = 10.0


@dataclass(frozen=True, repr=False)
class LikelihoodRatioTest(Shown):
    """A small `p_value` says that `n_components` classes fit better than one fewer."""

    n_components: int
    loglik: float
    null_loglik: float
    statistic: float  # twice the difference
    p_value: float
    replicates: tuple[float, ...]

    @property
    def n_replicates(self) -> int:
        return len(self.replicates)

    def to_dict(self) -> dict[str, Any]:
        return vars(self) | {"replicates": list(self.replicates), "n_replicates": self.n_replicates}


def bootstrap_lrt(
    fit: Fit,
    data: Any,
    *,
    n_replicates: int = 999,
    stop_early: bool = True,
    alpha: float = 0.05,
    n_starts: int = 12,
    n_jobs: int | None = None,
    random_state: int | np.random.Generator | None = 0,
) -> LikelihoodRatioTest:
    """Test a fit against the same model with one class fewer, by a parametric bootstrap.

    Replicates keep the data's missing cells, trials, covariates and weights. With b of B replicates
    reaching the data's statistic, p is (b + 1) / (B + 1).

    Args:
        n_replicates: The most replicates to draw.
        stop_early: Whether to stop once p is clearly above or below `alpha`.
        n_starts: The starts for the larger model in each replicate.
    """
    most = options.whole_number("n_replicates", n_replicates, 1, limits.REPLICATES)
    n_starts = options.whole_number("n_starts", n_starts, 1, 1000)
    level = options.fraction("alpha", alpha) if stop_early else None
    plan = options.Plan.of(n_jobs=n_jobs, random_state=random_state)
    with Workers(plan.n_jobs) as workers, progress.task("Bootstrap test") as task:
        fitted = FitWithData.of(fit, data, workers)
        smaller, larger = one_class_fewer(fitted, plan)
        null, rows = smaller.model, smaller.rows
        theta, people = smaller.found[0].theta, _relabelled(fitted, fitted.people(), null)

        null_loglik = float(tally(null.without_prior, smaller.source, theta[None]).logliks[0])
        null_starts, larger_starts = _starts(
            null, larger, theta, people, n_starts, workers, plan.rng
        )

        def statistics(sets: list[Rows]) -> Floats:
            replicates = Replicates.of(larger, sets, workers)
            low = replicates.fit(null, null_starts, _TOL)[1]
            high = replicates.fit(larger, larger_starts, _TOL)[1]
            # Where the smaller model has no proper fit, assume the worst for the larger.
            gains = np.subtract(high, low, out=np.full_like(low, np.inf), where=np.isfinite(low))
            return 2 * np.maximum(gains, 0)

        def draw(count: int) -> Floats:
            sizes = batches(count, larger, len(people), n_starts)
            drawn = (simulated(null, theta, people, size, plan.rng) for size in sizes)
            return np.concatenate([statistics(sets) for sets in drawn])[:, None]

        # The fit had a longer search than any replicate gets, which alone would make it look
        # significant. So the data is searched as the replicates are, and the fit's own statistic
        # counts only as far as no search could explain it.
        statistic = max(2 * (fit.loglik - null_loglik), 0.0)
        alike = min(statistics([rows])[0], statistic)
        compared = max(alike, (statistic - _SEARCH_ADVANTAGE) / 2)
        found = bootstrap_p(np.array([compared / fitted.inflation]), draw, most, level, task)
    return LikelihoodRatioTest(
        n_components=fit.n_components,
        loglik=fit.loglik,
        null_loglik=null_loglik,
        statistic=statistic,
        p_value=float(found.p_values[0]),
        replicates=tuple(np.minimum(found.replicates[:, 0], np.finfo(float).max).tolist()),
    )


def one_class_fewer(fitted: FitWithData, plan: options.Plan) -> tuple[Optima, Model]:
    """The optima of the smaller model; and the larger, with its classes numbered to match."""
    (null, larger, rows), workers = _nested_models(fitted), fitted.workers
    smaller = Optima(null, rows, in_memory(null, rows, workers), plan.controls)
    n_starts = 1 if null.has_nothing_hidden(rows) else None
    search(smaller, workers, n_starts, "normal", plan.rng, progress.Task("", 0))
    smaller.explore(
        null.map.hold(_without_each_class(fitted, null)), [set() for _ in larger.classes]
    )
    smaller.finish()
    return smaller, larger


def _nested_models(fitted: FitWithData) -> tuple[Model, Model, Rows]:
    """The smaller and the larger model, with any labelled classes first, and the rows for both."""
    model, labels = fitted.fit.model, fitted.rows.labels
    if model.n_classes == 1:
        raise InputError("The test compares K classes with K - 1, so it needs a fit of at least 2.")
    if fitted.fit.record.posterior is not None:
        raise InputError(
            "The test is of maximum likelihood; variational Bayes drops spare classes itself."
        )
    if model.has_pinned_classes:
        raise InputError(
            "Fixed parameters and ties belong to particular classes, so none can be dropped."
        )
    known = [] if labels is None else [model.classes[k] for k in np.unique(labels[labels >= 0])]
    if len(known) == model.n_classes:
        raise InputError("The labels name every class, so there cannot be one fewer.")
    classes = [*known, *(name for name in model.classes if name not in known)]
    null = model.with_classes(classes[:-1])
    null.check_prior()
    return null, model.with_classes(classes), _relabelled(fitted, fitted.distinct, null)


def _relabelled(fitted: FitWithData, rows: Rows, null: Model) -> Rows:
    if rows.labels is None:
        return rows
    places = [null.classes.index(c) if c in null.classes else -1 for c in fitted.fit.model.classes]
    return replace(rows, labels=np.array([*places, -1])[rows.labels])


def _without_each_class(fitted: FitWithData, null: Model) -> Floats:
    fit = fitted.fit
    return np.array([fit.model.without(fit.theta, k) for k in range(null.n_classes + 1)])


def _starts(
    null: Model,
    larger: Model,
    theta: Floats,
    people: Rows,
    n_starts: int,
    workers: Workers,
    rng: np.random.Generator,
) -> tuple[Floats, Floats]:
    """Starts for all data sets alike. They come from a spare replicate, so they favour none."""
    (spare,) = simulated(null, theta, people, 1, rng)
    source = in_memory(larger, spare, workers)
    starter = Starter(larger, spare, source, workers, rng)
    twinned = null.split(theta, int(theta[:, 0].argmax()))
    starts = [starter.moves([(twinned, n_starts - n_starts // 2)]), starter.fresh(n_starts // 2)]
    others = Starter(null, spare, source, workers, rng).fresh(n_starts // 6 * (null.n_classes > 1))
    return np.concatenate([theta[None], others]), np.concatenate(starts)
