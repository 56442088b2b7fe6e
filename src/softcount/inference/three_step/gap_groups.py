"""Groups of rows whose gaps go with the covariates or outcomes, as in a split ballot.

Rows that answered fewer items are misclassified more often. That biases a three-step analysis only
if it goes with the columns under study, so the rows are parted only where a test says that it does.
This is a conditional inference tree (Hothorn, Hornik and Zeileis 2006), on residuals.
"""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from softcount.arrays import Array, Columns, Floats, Integers, Mask
from softcount.data.column import MISSING
from softcount.data.rows import Rows
from softcount.data.weights import Weights
from softcount.em.model import Model
from softcount.families import capabilities as can

_ALPHA = 0.01  # of a needless split, which costs some precision and no bias
_MOST_GROUPS = 16
_ROWS_A_CLASS, _FEWEST_ROWS = 10, 25  # for a group to have an error matrix of its own
_QUANTILES = np.arange(1, 8) / 8  # where a count or a predictor may be cut
_MOST_LEVELS = 32  # of one column, the commonest first
_ANSWER_CELLS = 2**25  # beyond this, the posterior alone stands for the answers


def gap_groups(
    model: Model,
    rows: Rows,
    posterior: Floats,
    weights: Weights,
    studied: Sequence[tuple[Model, Rows]],
) -> Integers:
    """Each row's group, from 0 up. `studied` has the third step's models, with their rows."""
    groups, counted = np.zeros(len(rows), np.int16), np.flatnonzero(rows.weights)
    if not (cuts := list(_cuts(model, rows.take(counted)))):
        return groups
    # A filter question's gaps follow from the answers. They are ignorable, and must cause no split.
    answers = _answers(model, rows.take(counted))
    features = [f for own, cells in studied for f in _studied_features(own, cells.take(counted))]
    tree = _Tree(
        cuts=cuts,
        explained=np.column_stack([posterior[counted], *answers]),
        features=np.column_stack(features),
        weights=weights.combined[counted],
        squared=weights.squared[counted],
        sizes=weights.frequencies[counted] / rows.take(counted).unit,
        fewest=max(_FEWEST_ROWS, _ROWS_A_CLASS * model.n_classes),
    )
    for number, leaf in enumerate(tree.leaves()):
        groups[counted[leaf]] = number
    return groups


def _cuts(model: Model, rows: Rows) -> Iterator[Mask]:
    """Ways to part the rows by what the model takes as given: gaps, trials, predictors, labels."""
    pairs = model.cells(rows)
    traits = [trait for family, columns in pairs for trait in can.design_of(family, columns)]
    traits.append(sum(model.observed(rows), np.zeros(len(rows), np.int32)))
    if rows.labels is not None:
        traits.append(rows.labels == MISSING)
    for trait in traits:
        values = trait if trait.dtype == bool else np.nan_to_num(trait)
        if values.min() == values.max():
            continue
        if trait.dtype == bool:
            yield trait
            continue
        few = np.unique(values)
        edges = few if len(few) <= _MOST_LEVELS else np.unique(np.quantile(values, _QUANTILES))
        yield from (values <= edge for edge in edges if edge < few[-1])


def _answers(model: Model, rows: Rows) -> Columns:
    features: Columns = []
    for family, columns in model.cells(rows):
        for cells in can.coordinates(family, columns):
            features += _as_features(cells)
            if len(features) * len(rows) > _ANSWER_CELLS:
                return []
    return features


def _studied_features(model: Model, rows: Rows) -> Columns:
    cells = [column for pair in model.cells(rows) for column in can.coordinates(*pair)]
    gaps = [seen.astype(np.float64) for seen in model.observed(rows)]
    of_outcomes = (feature for column in cells for feature in _as_features(column))
    return [*model.structure.features(rows.covariates), *of_outcomes, *gaps]


def _as_features(cells: Array) -> Columns:
    """A number, or an indicator for each level; centred and scaled, with 0 in the gaps."""
    seen = ~np.isnan(cells) if cells.dtype.kind == "f" else cells != MISSING
    if not seen.any():
        return []
    raw = [cells]
    if cells.dtype.kind != "f":
        commonest = np.argsort(-np.bincount(cells[seen]), kind="stable")[1:_MOST_LEVELS]
        raw = [cells == level for level in commonest]
    return [np.where(seen, (f - f[seen].mean()) / (f[seen].std() or 1), 0.0) for f in raw]


@dataclass(frozen=True)
class _Tree:
    cuts: list[Mask]
    explained: Floats  # (rows, columns): what the fit already knows of each row
    features: Floats  # (rows, columns): the covariates and outcomes
    weights: Floats
    squared: Floats  # each row's weight in a variance
    sizes: Floats
    fewest: int

    def leaves(self) -> list[Integers]:
        leaves: list[Integers] = []
        waiting: deque[Integers] = deque([np.arange(len(self.weights))])
        while waiting:
            node = waiting.popleft()
            has_room = len(leaves) + len(waiting) + 2 <= _MOST_GROUPS
            if has_room and (cut := self._telling_cut(node)) is not None:
                waiting += [node[cut], node[~cut]]
            else:
                leaves.append(node)
        return leaves

    def _telling_cut(self, node: Integers) -> Mask | None:
        """The cut that goes most with some feature, if chance cannot explain that."""
        sizes, weights, squared = self.sizes[node], self.weights[node], self.squared[node]
        cuts = [cut[node] for cut in self.cuts]
        cuts = [cut for cut in cuts if min(sizes @ cut, sizes @ ~cut) >= self.fewest]
        if not cuts:
            return None
        explained, features = self.explained[node], self.features[node]
        weighted = explained.T * weights
        residuals = (
            features - explained @ np.linalg.lstsq(weighted @ explained, weighted @ features)[0]
        )
        squares = residuals**2
        pooled = np.maximum(weights @ squares / weights.sum(), 1e-12)
        strengths = []
        for cut in cuts:
            centred = cut - weights @ cut / weights.sum()
            reach = squared * centred**2
            # The larger of two variances, since each alone is too small for some rare feature.
            variances = np.maximum(reach @ squares, reach.sum() * pooled)
            strengths.append(np.max(np.abs((weights * centred) @ residuals) / np.sqrt(variances)))
        limit = -special.ndtri(_ALPHA / 2 / len(cuts) / features.shape[1])
        return cuts[int(np.argmax(strengths))] if max(strengths) > limit else None
