"""G² and X²: the frequencies of whole patterns against those that the model expects.

Rows with the same gaps, trials and covariates form one table, whose total is taken as given.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from softcount import progress
from softcount.arrays import Floats
from softcount.data.rows import Rows
from softcount.em.passes import classify
from softcount.families import capabilities as can
from softcount.fitting.identification import determined_parameters
from softcount.inference.fit_with_data import FitWithData
from softcount.inference.replicates import Replicates, batches, bootstrap_p, simulated

_TOL = 0.005  # of G²'s standard deviation, which is about the root of twice the patterns
_ALPHA = 0.05
_QUICK_NS = 3_000  # a pass; with dearer ones, the bootstrap stops once its verdict is clear


@dataclass(frozen=True)
class TableFit:
    g2: float
    x2: float
    df: int | float  # cells - tables - parameters; a float only beyond 2**53
    g2_p_value: float | None
    x2_p_value: float | None
    is_sparse: bool  # over a fifth of the cells expect under 5 rows
    n_replicates: int  # behind the p-values; 0 if they come from the chi-squared distribution


def table_fit(
    fitted: FitWithData, most_replicates: int, rng: np.random.Generator
) -> TableFit | None:
    fit, model = fitted.fit, fitted.fit.model
    cells = None if model.nesting else _cells(fitted, fitted.distinct)
    if cells is None:
        return None
    rows = fitted.distinct.distinct()[0]
    expected = _expected(fitted, rows, fit.theta)
    observed = _statistics(rows, expected)
    adjusted = observed / fitted.inflation
    df = float((cells - 1).sum()) - model.n_parameters
    is_sparse = bool(np.count_nonzero(expected >= 5) < 0.8 * cells.sum())
    # An unidentified model uses up fewer degrees of freedom than it has parameters.
    spare = df + model.n_parameters - (determined_parameters(model, rows) or model.n_parameters)

    p_values: list[float | None] = [None, None]
    n_replicates = 0
    if spare > 0 and not is_sparse and fitted.weights.sampling is None:
        p_values = special.chdtrc(spare, adjusted).tolist()
    elif spare > 0 and most_replicates and fitted.can_bootstrap:
        people, tol = fitted.people(), _TOL * (2 * min(len(rows), spare)) ** 0.5

        def draw(count: int) -> Floats:
            statistics = []
            for size in batches(count, model, len(people)):
                sets = [r.distinct()[0] for r in simulated(model, fit.theta, people, size, rng)]
                replicates = Replicates.of(model, sets, fitted.workers)
                estimates = replicates.fit(model, fit.theta[None], tol)[0]
                for drawn, theta in zip(sets, estimates, strict=True):
                    statistics.append(_statistics(drawn, _expected(fitted, drawn, theta)))
            return np.array(statistics)

        with progress.task("Goodness of fit") as task:
            found = bootstrap_p(
                adjusted,
                draw,
                most_replicates,
                _ALPHA if len(people) * model.cost > _QUICK_NS else None,
                task,
            )
        p_values, n_replicates = found.p_values.tolist(), len(found.replicates)
    g2, x2 = observed.tolist()
    return TableFit(
        g2, x2, int(df) if df < 2**53 else df, p_values[0], p_values[1], is_sparse, n_replicates
    )


def _cells(fitted: FitWithData, rows: Rows) -> Floats | None:
    """The size of each table, if they are finite."""
    model = fitted.fit.model
    examples = rows.take(np.unique(model.designs(rows), return_index=True)[1])
    cells = np.ones(len(examples))
    if examples.labels is not None:
        cells[examples.labels >= 0] = model.n_classes
    with np.errstate(over="ignore"):
        for family, columns in model.cells(examples):
            cells *= can.n_cells(family, columns)
    return cells if cells.max() < 1e250 else None


def _expected(fitted: FitWithData, rows: Rows, theta: Floats) -> Floats:
    model = fitted.fit.model
    tables = model.designs(rows)
    chances = np.exp(classify(model, rows, theta, fitted.workers).logliks)
    totals = np.bincount(tables, rows.weights).astype(np.float64)
    expected: Floats = totals[tables] * np.maximum(chances, 1e-250)
    return expected


def _statistics(rows: Rows, expected: Floats) -> Floats:
    """Cells with no rows add nothing to G², and their expected total to X²."""
    ratios = rows.weights / expected
    return np.maximum([2 * rows.weights @ np.log(ratios), rows.weights @ (ratios - 1)], 0)
