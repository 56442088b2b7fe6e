"""Does the model fit, and how clearly does it classify?"""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import polars as pl

from softcount import limits
from softcount.arrays import Floats, Integers
from softcount.data.source import Workers
from softcount.display import Shown
from softcount.errors import listing
from softcount.families.base import has_levels
from softcount.fitting import options
from softcount.fitting.record import ClassName, Finding
from softcount.fitting.result import Fit
from softcount.forks import fork_safe
from softcount.inference.fit_with_data import FitWithData
from softcount.inference.goodness import TableFit, table_fit
from softcount.inference.invariance import invariance_tests
from softcount.inference.residuals import MOST_FEATURES, bivariate_residuals

_ALPHA = 0.05


@dataclass(frozen=True, eq=False, repr=False)
class Diagnosis(Shown):
    classes: tuple[ClassName, ...]
    table_fit: TableFit | None  # G² and X²; None unless the outcomes are finitely many
    residuals: pl.DataFrame  # column, other, residual, df, p_value; the largest first
    error_matrix: Floats  # [c, s] is the chance that a row of class c is assigned to class s
    average_posteriors: Floats  # [s, c] is the mean probability of c among rows assigned to s
    classification: pl.DataFrame  # class, share, assigned, average_posterior, odds_correct
    findings: tuple[Finding, ...]
    invariance: pl.DataFrame | None = None  # column, statistic, df, p_value for letting it vary

    def to_dict(self) -> dict[str, Any]:
        return {
            "classes": list(self.classes),
            "table_fit": self.table_fit and asdict(self.table_fit),
            "residuals": self.residuals.to_dicts(),
            "invariance": None if self.invariance is None else self.invariance.to_dicts(),
            "error_matrix": self.error_matrix.tolist(),
            "average_posteriors": self.average_posteriors.tolist(),
            "classification": self.classification.to_dicts(),
            "findings": [asdict(finding) for finding in self.findings],
        }


@fork_safe
def diagnose(
    fit: Fit,
    data: Any,
    *,
    n_replicates: int = 499,
    n_jobs: int | None = None,
    random_state: int | np.random.Generator | None = 0,
) -> Diagnosis:
    """Goodness of fit, bivariate residuals, and the quality of the classification.

    Where the table of patterns is sparse, its p-values come from a parametric bootstrap of at most
    `n_replicates` data sets; with 0, there are then none.
    """
    most = options.whole_number("n_replicates", n_replicates, 0, limits.REPLICATES)
    plan = options.Plan.of(n_jobs=n_jobs, random_state=random_state)
    with Workers(plan.n_jobs) as workers:
        fitted = FitWithData.of(fit, data, workers)
        goodness, residuals = table_fit(fitted, most, plan.rng), bivariate_residuals(fitted)
        posterior = fitted.posterior(fitted.distinct)
        invariance = invariance_tests(fitted)
    has_gaps = any(
        fitted.table[name].missing[fitted.rows.weights > 0].any()
        for name in (*fit.columns, fit.model.labels)
        if name
    )
    drawn = fitted.distinct.heads if fit.model.structure.is_by_unit else slice(None)
    joint = joint_table(
        posterior[drawn], posterior[drawn].argmax(axis=1), fitted.distinct.weights[drawn]
    )
    shares, assigned = joint.sum(axis=1), joint.sum(axis=0)
    averages = joint.T / np.maximum(assigned, 1e-300)[:, None]
    with np.errstate(all="ignore"):  # no number, where a class is never wrong or never assigned
        right = np.diag(joint) / assigned
        odds = right / (1 - right) / (shares / (1 - shares))
    figures = {
        "share": shares,
        "assigned": assigned,
        "average_posterior": right,
        "odds_correct": odds,
    }
    columns = (
        pl.Series(name, np.where(np.isfinite(v), v, np.nan), nan_to_null=True)
        for name, v in figures.items()
    )
    return Diagnosis(
        classes=fit.classes,
        table_fit=goodness,
        residuals=_NO_RESIDUALS if residuals is None else residuals,
        error_matrix=error_matrix(joint),
        average_posteriors=averages,
        classification=pl.DataFrame([pl.Series("class", fit.classes), *columns]),
        findings=(*_findings(fit, goodness, residuals, has_gaps), *_differing(invariance)),
        invariance=invariance,
    )


_NO_RESIDUALS = pl.DataFrame(
    schema={"column": str, "other": str, "residual": float, "df": int, "p_value": float}
)


def joint_table(posterior: Floats, assigned: Integers, weights: Floats) -> Floats:
    """[c, s] is the share of the data that is in class c and is assigned to class s."""
    k = posterior.shape[1]
    sums = [np.bincount(assigned, weights * chances, k) for chances in posterior.T]
    joint: Floats = np.array(sums) / weights.sum()
    return joint


def error_matrix(joint: Floats) -> Floats:
    errors: Floats = joint / np.maximum(joint.sum(axis=1, keepdims=True), 1e-300)
    return errors


def _findings(
    fit: Fit, goodness: TableFit | None, residuals: pl.DataFrame | None, has_gaps: bool
) -> Iterator[Finding]:
    if goodness and goodness.g2_p_value is not None and goodness.g2_p_value < _ALPHA:
        yield Finding(
            "poor_fit",
            f"The patterns' frequencies depart from the model's (p = {goodness.g2_p_value:.2g} for "
            "G²). Try more classes, and look at the bivariate residuals."
            + " It can also be that which cells are missing, or labelled, depends on the answers."
            * has_gaps,
        )
    if residuals is None:
        yield Finding(
            "too_wide",
            f"Bivariate residuals are computed for up to {MOST_FEATURES:,} numbers and levels.",
        )
        return
    large = residuals.filter(pl.col("p_value") < _ALPHA / max(len(residuals), 1))
    if len(large):
        pairs = "; ".join(
            f"{a!r} and {b!r} ({size:.1f})" for a, b, size, *_ in large.head(5).rows()
        )
        more = f"; and {len(large) - 5} more pairs" if len(large) > 5 else ""
        yield Finding(
            "local_dependence",
            f"Some columns go together more than the classes explain: {pairs}{more}. This can "
            f"create spurious classes. {_cure(fit, *large.row(0)[:2])}; or try another class.",
            large["column"][0],
        )


def _cure(fit: Fit, a: str, b: str) -> str:
    answers = {name for f in fit.model.families if has_levels(f) for name in f.columns}
    if {a, b} <= answers:
        return f"Give the first pair one table, with Joint([{a!r}, {b!r}]) (--joint)"
    if fit.columns[a] == fit.columns[b] == "gaussian":
        return f'Let the first pair correlate, with Gaussian([{a!r}, {b!r}], "full") (--gaussian)'
    a, b = (b, a) if b in answers else (a, b)
    if a in answers:
        return f"Add an effect, with Categorical({a!r}, predictors={b!r}) (--categorical A~B)"
    return f"Add an effect, with Regression({a!r}, {b!r}) (--regression)"


def _differing(tests: pl.DataFrame | None) -> Iterator[Finding]:
    if tests is not None and len(
        large := tests.filter(pl.col("p_value") < _ALPHA / max(len(tests), 1))
    ):
        names = large["column"].to_list()
        yield Finding(
            "not_invariant",
            f"Within a class, the groups differ in {listing(names)}, the clearest first. Name the "
            "first in varying (--varying), and look again.",
            names[0],
        )
