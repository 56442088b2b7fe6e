"""Bivariate residuals: how much two columns go together within the classes.

For two categorical columns, this is Pearson's X² of their two-way table over its degrees of
freedom. For two numbers, it is n times their squared correlation within classes. Both are sums of
squared products of residuals, so one formula serves them and any mix.
"""

from collections.abc import Iterator

import numpy as np
import polars as pl
from scipy import special

from softcount.arrays import Floats
from softcount.data.column import MISSING
from softcount.data.rows import Rows
from softcount.families import capabilities as can
from softcount.families.base import has_levels
from softcount.inference.fit_with_data import FitWithData

MOST_FEATURES = 1_500
_ROWS_AT_A_TIME = 5_000


def bivariate_residuals(fitted: FitWithData) -> pl.DataFrame | None:
    """A row for each pair that the model takes to be independent; None if there are too many."""
    model = fitted.fit.model
    names = [name for family in model.families for name in family.columns]
    if len(names) > MOST_FEATURES:
        return None
    widths = np.array([c.shape[1] for c, _ in _residuals(fitted, fitted.rows.take(slice(1)), 0)])
    if widths.sum() > MOST_FEATURES:
        return None
    firsts = np.cumsum(widths) - widths

    rows, places = fitted.rows.distinct()
    squared_weights = np.bincount(places, fitted.weights.squared)
    products, variances = np.zeros((2, widths.sum(), widths.sum()))
    posterior = fitted.posterior(rows)
    for first in range(0, len(rows), _ROWS_AT_A_TIME):
        span = slice(first, first + _ROWS_AT_A_TIME)
        some = rows.take(span)
        for k, chances in enumerate(posterior[span].T):
            residuals, squares = map(np.hstack, zip(*_residuals(fitted, some, k), strict=True))
            products += (residuals.T * (chances * some.weights)) @ residuals
            variances += (squares.T * (chances * squared_weights[span])) @ squares

    terms = products**2 / np.maximum(variances, 1e-12) / fitted.inflation
    statistics = np.add.reduceat(np.add.reduceat(terms, firsts, axis=0), firsts, axis=1)
    blocks = np.concatenate(
        [np.full(len(f.columns), i if f.is_joint else np.nan) for i, f in enumerate(model.families)]
    )
    a, b = np.nonzero(np.triu(blocks[:, None] != blocks, 1))
    freedom = np.maximum(widths - 1, 1)
    df = freedom[a] * freedom[b]
    table = {
        "column": np.array(names)[a],
        "other": np.array(names)[b],
        "residual": statistics[a, b] / df,
        "df": df,
        "p_value": special.chdtrc(df, statistics[a, b]),
    }
    order = np.argsort(-table["residual"], kind="stable")
    return pl.DataFrame({name: cells[order] for name, cells in table.items()})


def _residuals(fitted: FitWithData, rows: Rows, k: int) -> Iterator[tuple[Floats, Floats]]:
    """Each column's cells less their means in class k, and their expected squares: (rows, m).

    Gaps are 0. A number is one standardised feature; a categorical cell has one for each level.
    """
    model = fitted.fit.model
    for (family, columns), span in zip(model.cells(rows), model.slot_spans[1:], strict=True):
        theta, observed = fitted.fit.theta[k, span], family.observed(columns)
        if has_levels(family):
            n = len(family.columns)
            blank = [*(np.full_like(codes, MISSING) for codes in columns[:n]), *columns[n:]]
            expected = can.expected(family, theta, blank)
            for codes, seen, chances in zip(columns[:n], observed, expected, strict=True):
                within = chances * seen[:, None]
                yield (codes[:, None] == np.arange(chances.shape[1])) - within, within
            continue
        for cells, seen, (mean, variance) in zip(
            columns, observed, can.moments(family, theta, columns), strict=False
        ):
            can_vary = seen & (variance > (1e-12 * np.abs(mean) + 1e-50) ** 2)
            residuals = (cells - mean) / np.sqrt(np.where(can_vary, variance, 1.0))
            yield np.where(can_vary, residuals, 0.0)[:, None], 1.0 * seen[:, None]
