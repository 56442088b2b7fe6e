"""Which columns differ most between groups: a score test of letting each one vary.

The information is the expected one, from rows drawn from the fit. That of the data's own scores
rejects far too often in small groups.
"""

from dataclasses import replace

import numpy as np
import polars as pl
from scipy import special

from softcount.arrays import Floats, Integers
from softcount.data.rows import Rows
from softcount.em.model import Model
from softcount.families.by_group import ByGroup
from softcount.fitting.grouping import repeated_places
from softcount.inference.fit_with_data import FitWithData
from softcount.inference.replicates import simulated
from softcount.inference.sandwich import Scores

MOST_DIRECTIONS = 3_000
_DRAWN_ROWS = 20_000
_SCHEMA = {"column": pl.String, "statistic": pl.Float64, "df": pl.Int64, "p_value": pl.Float64}


def invariance_tests(fitted: FitWithData) -> pl.DataFrame | None:
    """A row for each column that does not vary, the smallest p first. None if too many."""
    model, theta, groups = fitted.fit.model, fitted.fit.theta, fitted.fit.model.groups
    if groups is None or model.nesting or model.n_parameters * len(groups) > MOST_DIRECTIONS:
        return None
    families = [f if isinstance(f, ByGroup) else ByGroup(f, groups) for f in model.families]
    wide = replace(model.without_prior.unconstrained, families=tuple(families))
    places, rows = repeated_places(model, wide), fitted.cases.encoded(wide.read)
    own = Scores.inside(model, theta, fitted.fit.n).directions.reshape(-1, *theta.shape)[
        ..., places
    ]
    freed = _freed(model, wide, own)
    if not freed:
        return None
    directions = np.concatenate([own, *freed.values()])
    scores = Scores(wide, theta[:, places], directions.reshape(len(directions), -1))
    rng, size = np.random.default_rng(0), max(_DRAWN_ROWS, 20 * len(directions))
    (drawn,) = simulated(wide, scores.theta, rows.subsample(size, rng).repeated(), 1, rng)
    slopes = _moments(scores, rows.collapsed())[0]
    information = _moments(scores, drawn)[1] * rows.weights.sum() / drawn.weights.sum()
    scale, first, tests = fitted.weights.design_effect * fitted.inflation, len(own), []
    before, rank = _statistic(slopes, information, np.arange(len(own)))
    for name, moves in freed.items():
        chosen = np.r_[: len(own), first : (first := first + len(moves))]
        after, wider = _statistic(slopes, information, chosen)
        if df := wider - rank:
            statistic = max(after - before, 0) / scale
            tests.append((name, statistic, df, float(special.chdtrc(df, statistic))))
    tests.sort(key=lambda test: (test[3], -test[1]))
    return pl.DataFrame(tests, schema=_SCHEMA, orient="row")


def _freed(model: Model, wide: Model, own: Floats) -> dict[str, Floats]:
    """For each invariant column, the directions that move it in one group alone."""
    found, columns = {}, np.array([slot.column for slot in wide.slots], object)
    groups = np.array([slot.group for slot in wide.slots], object)
    in_groups = groups == np.array(model.groups.levels[1:] if model.groups else [], object)[:, None]
    for family in model.families:
        for name in () if isinstance(family, ByGroup) else family.columns:
            moves = own * (columns == name)
            if len(moves := moves[moves.any(axis=(1, 2))]):
                found[name] = np.concatenate([moves * in_group for in_group in in_groups])
    return found


def _moments(scores: Scores, rows: Rows) -> tuple[Floats, Floats]:
    size, first = len(scores.directions), 0
    sums, products = np.zeros(size), np.zeros((size, size))
    for block in scores.blocks(rows):
        weights = rows.weights[first : (first := first + len(block))]
        sums += weights @ block
        products += (block.T * weights) @ block
    return sums, products


def _statistic(slopes: Floats, information: Floats, chosen: Integers) -> tuple[float, int]:
    sizes = np.sqrt(np.diag(information)[chosen]) + 1e-6
    strengths, axes = np.linalg.eigh(information[np.ix_(chosen, chosen)] / np.outer(sizes, sizes))
    kept = strengths > 1e-7
    return float((((slopes[chosen] / sizes) @ axes[:, kept]) ** 2 / strengths[kept]).sum()), int(
        kept.sum()
    )
