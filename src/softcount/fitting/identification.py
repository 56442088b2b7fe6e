"""How many of a model's parameters data of this design can determine.

That is the rank of the information at a generic point, which is the rank of the rows' scores.

Most models are settled without it. If a row's cells fall into three groups with m1, m2 and m3
outcomes, and min(m1, K) + min(m2, K) + min(m3, K) >= 2K + 2, then rows like it determine their
columns' parameters (Allman, Matias and Rhodes 2009, Annals of Statistics 37, after Kruskal).
"""

import numpy as np

from softcount.arrays import Floats, Integers, Mask
from softcount.data.rows import Rows
from softcount.data.unit_rows import UnitRows
from softcount.em.model import Model
from softcount.em.scores import nested_scores, row_scores
from softcount.families import capabilities as can

MOST_RANKED = 1_500  # parameters; the rank of more would take longer than the fit
_MOST_RANKED_WITH_UNITS = 400
_LONGEST_UNIT = 25  # rows; more determine nothing more
_DIFFERENCE_NOISE = 1e-8
_FIRST_LOOK = 256  # rows
_NOISE = 1e-11  # singular values under this share of the largest are rounding error


def determined_parameters(model: Model, rows: Rows) -> int | None:
    """None if the model fails the sufficient condition and is too large for the rank."""
    if model.nesting:
        is_ranked = 0 < model.n_parameters <= _MOST_RANKED_WITH_UNITS and not model.is_pooled
        return _rank_with_units(model, rows) if is_ranked else model.n_parameters
    glimpse = rows.take(slice(_FIRST_LOOK))
    # Constraints can make classes alike, which the sufficient condition does not allow for.
    is_generic = not model.is_constrained or model.n_parameters > MOST_RANKED
    if not model.n_parameters or (
        is_generic and (_is_sufficient(model, glimpse) or _is_sufficient(model, rows))
    ):
        return model.n_parameters
    if model.n_parameters > MOST_RANKED:
        return None
    rng = np.random.default_rng(0)
    rank = _rank(model, rows, rng)
    # An unlucky point can only lower the rank.
    return rank if rank == model.n_parameters else max(rank, _rank(model, rows, rng))


def _is_sufficient(model: Model, rows: Rows) -> bool:
    decisive = _decisive_rows(model, rows)
    groups = [decisive]
    if rows.labels is not None:
        groups = [decisive | (rows.labels == k) for k in range(model.n_classes)]
    return all(
        can.informs_all(family, [column[group] for column in columns])
        for group in groups
        for family, columns in model.cells(rows)
    )


def _decisive_rows(model: Model, rows: Rows) -> Mask:
    """The rows that meet Kruskal's condition, with each piece put in the smallest group."""
    k = model.n_classes
    low, middle, high = np.ones((3, len(rows)))
    decisive = np.full(len(rows), k == 1)
    for family, columns in model.cells(rows):
        for outcomes in can.outcomes(family, columns):
            if decisive.all():
                return decisive
            grown = np.minimum(low * outcomes, k)
            low, middle = np.minimum(grown, middle), np.clip(grown, middle, high)
            high = np.maximum(grown, high)
            decisive |= low + middle + high >= 2 * k + 2
    return decisive


def _designs(model: Model, rows: Rows) -> Integers:
    """One row for each pattern of gaps, trials, predictors and label, the richest first."""
    keys, richness = model.designs(rows), np.zeros(len(rows))
    if rows.labels is not None:
        keys = keys * (model.n_classes + 1) + rows.labels
        richness += 100.0 * (rows.labels >= 0)
    for family, columns in model.cells(rows):
        for outcomes in can.outcomes(family, columns):
            richness += np.log(np.minimum(outcomes, 2.0 * model.n_classes))
    firsts = np.unique(keys, return_index=True)[1]
    return firsts[np.argsort(-richness[firsts], kind="stable")]


def _rank(model: Model, rows: Rows, rng: np.random.Generator) -> int:
    n_draws = 2_000 + 8 * model.n_parameters
    designs = _designs(model, rows)
    # Half of the draws go evenly over the designs, and half favour the informative ones.
    evenly = np.resize(rng.permutation(designs), n_draws // 2)
    favoured = designs[((len(designs) + 1) ** rng.random(n_draws // 2)).astype(int) - 1]
    like = rows.take(np.concatenate([evenly, favoured]))
    # Rows from many unrelated classes cover the outcomes far better than the model's own.
    sources = model.unconstrained.random(rng, max(200 // model.n_classes, 1)).reshape(
        -1, len(model.slots)
    )
    drawn = model.simulate(sources, rng.integers(len(sources), size=len(like)), like, rng)

    theta = model.generic(rng)
    directions = model.tangent(theta).reshape(model.n_parameters, -1)
    slopes: Floats = np.concatenate(list(row_scores(model, drawn.collapsed(), theta)))
    scores = slopes.reshape(len(slopes), -1) @ directions.T
    scores /= np.maximum(np.hypot.reduce(scores, axis=1, keepdims=True), 1)
    singular = np.linalg.svd(scores, compute_uv=False)
    return int(np.count_nonzero(singular > _NOISE * max(singular[0], 1)))


def _rank_with_units(model: Model, rows: Rows) -> int:
    rng, p, rank = np.random.default_rng(0), model.n_parameters, 0
    like, size = rows.collapsed(), 5_000 + 20 * p
    like = like.subsample(size, rng) if len(like) > size else like
    assert isinstance(like, UnitRows)
    like = like if getattr(model.structure, "is_by_step", False) else like.cut(_LONGEST_UNIT)
    drawn = like.weighted(np.full(len(like), 1 + (100 + 8 * p) // len(like.heads))).repeated()
    for _ in range(3):  # an unlucky point can only lower the rank
        theta, source = model.generic(rng), model.unconstrained.generic(rng)
        classes = model.structure.draw_classes(source[:, model.slot_spans[0]], drawn, rng)
        scores = nested_scores(
            model, model.simulate(source, classes, drawn, rng), theta, model.tangent(theta)
        )
        scores /= np.maximum(np.hypot.reduce(scores, axis=1, keepdims=True), 1)
        singular = np.linalg.svd(np.nan_to_num(scores), compute_uv=False)
        rank = max(rank, int(np.count_nonzero(singular > _DIFFERENCE_NOISE * max(singular[0], 1))))
        if rank == p:
            break
    return rank
