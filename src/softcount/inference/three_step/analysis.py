"""`three_step`: its arguments, its tables and its tests."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal

import numpy as np
import polars as pl
from scipy import special

from softcount.arrays import Floats
from softcount.data.cases import Cases
from softcount.data.source import Workers
from softcount.display import Shown
from softcount.em.model import Model
from softcount.errors import InputError, listing, plural
from softcount.families.base import Family, FamilySpec, Flaw
from softcount.families.design import Design, Marking, Predictors, Term, predictor_columns
from softcount.families.glm import RegressionFamily
from softcount.families.slots import SPREADS, Kind
from softcount.fitting import options
from softcount.fitting.choices import Choices
from softcount.fitting.findings import covariate_findings
from softcount.fitting.problem import centred, set_up
from softcount.fitting.record import ClassName, Finding, warn_of
from softcount.fitting.result import Fit
from softcount.forks import fork_safe
from softcount.inference.diagnostics import error_matrix, joint_table
from softcount.inference.fit_with_data import FitWithData, clustered
from softcount.inference.three_step.adjusting import with_common_slopes, with_predictors
from softcount.inference.three_step.first import FirstStep
from softcount.inference.three_step.gap_groups import gap_groups
from softcount.inference.three_step.second import LINKS, Link
from softcount.inference.three_step.third import NEGATIVE_VARIANCE, Estimate, ThirdStep
from softcount.inference.uncertainty import SamplingCovariance, as_odds_ratios, with_reference
from softcount.latent.logit import Logit
from softcount.latent.shares import Shares


@dataclass(frozen=True, eq=False, repr=False)
class ThreeStep(Shown):
    method: str  # "bch and two-step" if outcomes and covariates each had their default
    classes: tuple[ClassName, ...]
    estimates: pl.DataFrame  # as from standard_errors
    odds_ratios: pl.DataFrame | None  # for covariates
    tests: pl.DataFrame  # column, class, other, wald, df, p_value; no classes means all of them
    error_matrix: Floats  # [c, s] is the chance that a row of class c is assigned to class s
    findings: tuple[Finding, ...]
    fit: Fit
    covariates: tuple[Term, ...]
    outcomes: tuple[str, ...]
    adjusted_for: tuple[str, ...]
    level: float

    def to_dict(self) -> dict[str, Any]:
        return {
            "method": self.method,
            "classes": list(self.classes),
            "estimates": self.estimates.to_dicts(),
            "odds_ratios": None if self.odds_ratios is None else self.odds_ratios.to_dicts(),
            "tests": self.tests.to_dicts(),
            "error_matrix": self.error_matrix.tolist(),
            "findings": [asdict(finding) for finding in self.findings],
        }


@fork_safe
def three_step(
    fit: Fit,
    data: Any,
    *,
    outcomes: str | FamilySpec | Sequence[str | FamilySpec] | None = None,
    covariates: Predictors | None = None,
    adjust: Predictors | None = None,
    reference: ClassName | None = None,
    method: Literal["bch", "ml", "two-step"] | None = None,
    cluster: str | None = None,
    level: float = 0.95,
    n_jobs: int | None = None,
) -> ThreeStep:
    """Estimate distal outcomes by class, or covariates of class, allowing for misclassification.

    Args:
        outcomes: Columns, or families such as `Poisson("visits")`. Each is analysed by itself.
        covariates: Columns that predict the class together, as in `fit`.
        adjust: Columns to hold equal when the classes' outcomes are compared. Their slopes are
            the same in every class.
        reference: The class that odds ratios are against; the first by default.
        method: "bch" (the default for outcomes), "two-step" (the default for covariates) or "ml".
        cluster: In place of the fit's own.
        level: The intervals' coverage.
    """
    named = (
        []
        if outcomes is None
        else [outcomes]
        if isinstance(outcomes, str | FamilySpec)
        else list(outcomes)
    )
    chosen = None if method is None else options.one_of("method", method, list(LINKS))
    level = options.fraction("level", level)
    tables, odds, methods = [], None, []
    tests: list[tuple[Any, ...]] = []
    findings: list[Finding] = []
    with Workers(options.thread_count(n_jobs)) as workers:
        given, fit = fit, with_reference(fit, reference)
        fitted = FitWithData.of(clustered(fit, cluster), data, workers)
        table, rows = fitted.table, fitted.rows
        models = _models(fitted, named, covariates, adjust, is_bch=chosen in (None, "bch"))
        studied = [(model, model.read(table, rows.weights)) for model in models]
        posterior = fitted.posterior(rows)
        first = FirstStep(fitted, gap_groups(fit.model, rows, posterior, fitted.weights, studied))
        for model, own in studied:
            is_outcome = bool(model.families)
            methods.append(chosen or ("bch" if is_outcome else "two-step"))
            link = LINKS[methods[-1]](first, keeps_shares=not model.structure.covariates)
            estimate = ThirdStep(link, model, own).estimate(fitted.cases, fitted.survey)
            tables.append(_table(estimate.spread, fit, level))
            tests += _wald_tests(estimate.spread, fit.classes)
            findings += [*_gap_findings(link), *_findings(estimate)]
            if not is_outcome:
                odds = as_odds_ratios(estimate.spread.table(fit.classes, level), model)
                findings += covariate_findings(model, own, estimate.spread.theta)
    findings = list(dict.fromkeys(findings))
    warn_of(findings)
    kind = pl.Series(fit.classes).dtype
    schema = {
        "column": str,
        "class": kind,
        "other": kind,
        "wald": float,
        "df": int,
        "p_value": float,
    }
    frame = pl.DataFrame(tests, schema=schema, orient="row")  # type: ignore[arg-type]
    errors = error_matrix(joint_table(first.posterior, first.assigned, first.rows.weights))
    used = " and ".join(dict.fromkeys(methods))
    last = models[-1]
    return ThreeStep(
        used,
        fit.classes,
        pl.concat(tables),
        odds,
        frame,
        errors,
        tuple(findings),
        given,
        last.structure.design.terms
        if isinstance(last.structure, Logit) and not last.families
        else (),
        tuple(name for model in models for family in model.families for name in family.columns),
        tuple(predictor_columns(adjust, "adjust")),
        level,
    )


def _table(spread: SamplingCovariance, fit: Fit, level: float) -> pl.DataFrame:
    is_known = pl.col("note").ne_missing(NEGATIVE_VARIANCE)
    first = spread.model.structure.n_slots if spread.model.families else 1
    return (
        spread.table(fit.classes, level)
        .filter(np.tile(np.arange(len(spread.model.reported_slots)) >= first, fit.n_components))
        .with_columns(estimate=pl.when(is_known).then("estimate"))
    )


def _models(
    fitted: FitWithData,
    outcomes: list[str | FamilySpec],
    covariates: Predictors | None,
    adjust: Predictors | None,
    *,
    is_bch: bool,
) -> list[Model]:
    fit, table = fitted.fit, fitted.table
    if fit.n_components == 1:
        raise InputError("A three-step analysis compares classes, so it needs at least 2.")
    if fit.model.nesting:
        raise InputError(
            "A three-step analysis needs independent rows. With units, give covariates to the fit."
        )
    if fit.model.structure.given_columns:
        raise InputError(
            "A three-step analysis starts from a fit without covariates or groups. Give them "
            "here, as covariates."
        )
    if (held_equal := predictor_columns(adjust, "adjust")) and not outcomes:
        raise InputError(
            "adjust holds columns equal when outcomes are compared, so name some outcomes."
        )

    def families_of(choices: Choices) -> tuple[Family, ...]:
        return set_up(
            Cases.of(table, choices.weighting), None, choices, is_plain=True
        ).model.families

    def logit(columns: dict[str, Marking]) -> Logit:
        return Logit(
            fit.n_components, Design.learn(table, columns, fitted.rows.weights, mark_gaps=True)
        )

    plain = Model(fit.model.classes, Shares(fit.n_components), ())
    models = []
    for outcome in outcomes:
        choices = (
            Choices(outcome) if isinstance(outcome, FamilySpec) else Choices(columns=[outcome])
        )
        for name in outcome.columns if isinstance(outcome, FamilySpec) else [outcome]:
            if len(table[name].levels()[0]) < 2:
                raise InputError(
                    f"The outcome {name!r} does not vary, so no class can differ in it."
                )
        model = replace(plain, families=families_of(choices))
        if held_equal and adjust is not None:
            specs = [with_predictors(family, adjust) for family in model.families]
            # A likelihood needs the classes' own dependence on the covariates. Weights do not.
            structure = plain.structure if is_bch else logit(held_equal)
            model = replace(model, structure=structure, families=families_of(Choices(specs)))
            model = centred(model, model.read(table, fitted.rows.weights), RegressionFamily)
            model = with_common_slopes(model, pools_variances=is_bch)
        models.append(model)
    if columns := predictor_columns(covariates, "covariates"):
        models.append(replace(plain, structure=logit(columns)))
    if not models:
        raise InputError("Name some outcomes or covariates.")
    named = [
        *columns,
        *held_equal,
        *(name for m in models for family in m.families for name in family.columns),
    ]
    if reused := [name for name in named if name in fit.columns]:
        raise InputError(
            f"{listing(reused)} helped to define the classes, so it must differ between them. "
            "Choose columns that the fit does not model."
        )
    return models


def _wald_tests(
    spread: SamplingCovariance, classes: tuple[ClassName, ...]
) -> Iterator[tuple[Any, ...]]:
    """For each column, whether its parameters are equal in all classes, and in each pair."""
    slots, k = spread.model.slots, len(classes)
    slopes = spread.slopes.reshape(-1, k, len(slots))
    is_loose = np.array([note == "not determined by the data" for note in spread.notes])
    strengths, root = np.linalg.eigh(spread.covariance)
    root *= np.sqrt(np.maximum(strengths, 0))
    pairs = [(a, b) for a in range(k) for b in range(a + 1, k)]
    tested = slots[spread.model.structure.n_slots :] or slots
    for column in dict.fromkeys(slot.column for slot in tested if slot.column is not None):
        own = [
            i
            for i, slot in enumerate(slots)
            if slot.column == column
            and slot.kind not in SPREADS
            and (spread.theta[:, i] != spread.theta[0, i]).any()
            | (slot.kind is not Kind.COEFFICIENT)
        ]
        for compared in [pairs[: k - 1], *([pair] for pair in pairs if k > 2)]:
            a, b = np.array(compared).T
            gaps = (spread.theta[b] - spread.theta[a])[:, own].ravel()
            moves = (slopes[:, b] - slopes[:, a])[..., own].reshape(len(slopes), len(gaps))
            # Working with the variance's square root keeps twice the digits, whatever the units.
            errors = moves.T @ root
            sizes = np.maximum(np.linalg.norm(errors, axis=1), 1e-300)
            axes, spreads, _ = np.linalg.svd(errors / sizes[:, None], full_matrices=False)
            df = int(np.count_nonzero(spreads > 1e-7))
            named = (None, None) if len(compared) == k - 1 else (classes[a[0]], classes[b[0]])
            if df == 0 or is_loose.reshape(k, -1)[[*a, *b]][:, own].any():
                yield column, *named, None, None, None
                continue
            scaled = np.where(sizes > 1e-300, gaps, 0) / sizes
            wald = float(np.sum((scaled @ axes[:, :df] / spreads[:df]) ** 2))
            yield column, *named, wald, df, _p_value(wald, df, spread.df)


def _p_value(wald: float, df: int, design_df: int | None) -> float | None:
    """With clusters, by the adjusted F of Korn and Graubard (1990); for one df, that is t."""
    if design_df is None:
        return float(special.chdtrc(df, wald))
    left = design_df - df + 1
    return float(special.fdtrc(df, left, wald * left / design_df / df)) if left > 0 else None


def _gap_findings(link: Link) -> Iterator[Finding]:
    first = link.first
    if first.n_groups > 1:
        yield Finding(
            "uneven_gaps",
            "How much a row says about its class goes with these columns, as in a split ballot. "
            f"So the rows were put in {first.n_groups} groups by their gaps, each with its own "
            "shares and errors of classification.",
        )
    if lost := float(first.rows.weights @ ~link.is_used):
        yield Finding(
            "rows_left_out",
            f"BCH left out {plural(round(lost), 'row')} with too few answers to tell the classes "
            'apart. method="two-step" uses them.',
        )


def _findings(estimate: Estimate) -> Iterator[Finding]:
    spread = estimate.spread
    model, theta = spread.model, spread.theta
    names = list(dict.fromkeys(slot.column for slot in model.slots if slot.column is not None))
    if not estimate.converged:
        yield Finding(
            "not_converged", f"The third step for {listing(names)} did not converge.", names[0]
        )
    if model.families and model.worst_flaws(theta[None], 1e12)[0] == Flaw.COLLAPSED:
        yield Finding(
            "degenerate",
            f"Some class has no variance left in {listing(names)} once misclassification is "
            'allowed for. Try another method, or Gaussian(..., covariance="tied").',
            names[0],
        )
    noted = list(zip(model.slots * len(theta), spread.notes, strict=True))
    if any(note == NEGATIVE_VARIANCE and slot.kind in SPREADS for slot, note in noted):
        yield Finding(
            "negative_variance",
            f"BCH's weights give some class a negative variance in {listing(names)}, so none is "
            "shown. The means and their tests do not need it. Its true spread is probably small.",
            names[0],
        )
    if any(note == "on the boundary" and slot.kind not in SPREADS for slot, note in noted):
        yield Finding(
            "boundary",
            f"Some estimates for {listing(names)} are 0 or 1, so its Wald tests are unreliable. "
            "To compare the means of a scale, name it as Gaussian (--outcomes gaussian=NAME).",
            names[0],
        )
