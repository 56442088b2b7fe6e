"""The Vuong-Lo-Mendell-Rubin test of K classes against K - 1.

The statistic is referred to a weighted sum of chi-squared variables (Vuong 1989; Lo, Mendell and
Rubin 2001). Mplus puts a sandwich where Vuong has the inverse information (Vermunt 2024).
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import integrate, linalg

from softcount.arrays import Floats
from softcount.data.source import Workers
from softcount.display import Shown
from softcount.em.information import Information
from softcount.errors import InputError
from softcount.fitting import options
from softcount.fitting.result import Fit
from softcount.forks import fork_safe
from softcount.inference.fit_with_data import FitWithData
from softcount.inference.lrt import one_class_fewer
from softcount.inference.sandwich import Scores, score_sums
from softcount.inference.uncertainty import observed_information


@dataclass(frozen=True, repr=False)
class VuongTest(Shown):
    """A small p-value says that `n_components` classes fit better than one fewer."""

    n_components: int
    loglik: float
    null_loglik: float
    statistic: float  # twice the difference
    parameter_difference: int
    mean: float  # of the statistic's distribution, as in Mplus
    sd: float
    p_value: float  # as in Mplus
    adjusted_statistic: float  # Lo, Mendell and Rubin's
    adjusted_p_value: float
    vuong_p_value: float  # as Vuong derived it, and as in Latent GOLD

    def to_dict(self) -> dict[str, Any]:
        return dict(vars(self))


@fork_safe
def vlmr(
    fit: Fit,
    data: Any,
    *,
    n_jobs: int | None = None,
    random_state: int | np.random.Generator | None = 0,
) -> VuongTest:
    """Test a fit against the same model with one class fewer, with no bootstrap."""
    plan = options.Plan.of(n_jobs=n_jobs, random_state=random_state)
    with Workers(plan.n_jobs) as workers:
        fitted = FitWithData.of(fit, data, workers)
        if fit.log_posterior is not None:
            raise InputError(
                "The test is of maximum likelihood, so it takes no prior and no pooled covariance. "
                "Use the bootstrap test, or name a covariance."
            )
        smaller, _ = one_class_fewer(fitted, plan)
        null, best, own = smaller.model, smaller.found[0], observed_information(fitted)
        other = Information.observed(null, smaller.source, best.theta, smaller.rows.effective_n)
        scores = [
            Scores(fit.model, fit.theta, own.directions),
            Scores(null, best.theta, other.directions),
        ]
        products = fitted.survey.variance(score_sums(fitted.cases, fitted.survey, scores))
        scale, size = fitted.weights.design_effect * fitted.inflation, len(own.inverse)
    sandwiches = [
        inverse @ products[span, span] @ inverse / scale
        for inverse, span in ((own.inverse, slice(size)), (other.inverse, slice(size, None)))
    ]
    robust, plain = (
        np.linalg.eigvals(products @ linalg.block_diag(larger, -fewer)).real
        for larger, fewer in (sandwiches, (own.inverse, other.inverse))
    )
    statistic, added = max(2 * (fit.loglik - best.loglik), 0), fit.n_parameters - null.n_parameters
    adjusted = statistic / (1 + 1 / (max(added, 1) * math.log(max(fit.n, 2))))
    return VuongTest(
        n_components=fit.n_components,
        loglik=fit.loglik,
        null_loglik=best.loglik,
        statistic=statistic,
        parameter_difference=added,
        mean=float(robust.sum()),
        sd=math.sqrt(2 * robust @ robust),
        p_value=chi_squared_sum_tail(robust, statistic),
        adjusted_statistic=adjusted,
        adjusted_p_value=chi_squared_sum_tail(robust, adjusted),
        vuong_p_value=chi_squared_sum_tail(plain, statistic),
    )


def chi_squared_sum_tail(weights: Floats, value: float) -> float:
    """The chance that Σ weights × χ²(1) exceeds a value, by Imhof's (1961) integral."""
    if not (largest := float(np.abs(weights).max(initial=0))) or value < 1e-6:
        return 1.0
    weights, pace = weights / largest, value / largest / 2

    def term(u: float, turn: float, pace: float = 0.0) -> float:
        angle = np.arctan(weights * u).sum() / 2 - pace * u + turn
        return math.sin(angle) * math.exp(-np.log1p((weights * u) ** 2).sum() / 4) / u

    def part(low: float, high: float, given: tuple[float, ...], **how: Any) -> float:
        return float(integrate.quad(term, low, high, given, 1, limit=200, **how)[0])

    # The integrand oscillates for ever, so its tail is taken as two Fourier integrals.
    edge = min(10 / pace, 1e3)
    total = part(0, edge, (0, pace), points=[edge / 1000, edge / 30])
    total += part(edge, np.inf, (0,), weight="cos", wvar=pace)
    total -= part(edge, np.inf, (math.pi / 2,), weight="sin", wvar=pace)
    return min(max(round(0.5 + total / math.pi, 8), 0.0), 1.0)
