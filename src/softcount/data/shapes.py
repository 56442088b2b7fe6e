"""How a column of numbers is best modelled, judged from its own values and from the others."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from softcount.arrays import Array, Floats
from softcount.data.cases import Cases
from softcount.data.frequencies import Frequencies, some_rows
from softcount.data.outliers import Bounds, is_beyond, outlier_bounds
from softcount.data.schema import FEW_NUMBERS

_ROWS_A_LEVEL = 5  # on average, for numbers with fractions to count as a scale of answers
_HEAP_ROWS, _HEAP_SHARE, _HEAP_HEIGHT = 10, 0.01, 3.0  # the last, in its neighbours' heights
_COARSE = 0.1  # of the rows on one value; a curve through so few values says little
_LARGE_COUNT = 200
_UNRELATED, _PREDICTABLE = 0.1, 0.5  # of a column's variance
_MOSTLY_MISSING = 0.5
_ROWS_A_COLUMN = 2  # with fewer, correlations cannot be estimated even when classes share them
_MOST_CORRELATED = 200  # columns
_SKEWED = 0.25
_FEWEST_CELLS = 50  # in a glimpse; a column with fewer is judged on all its rows
_EXAMINED = 2_000  # rows
_SANE = 1e-30, 1e30  # powers of other sizes could overflow


@dataclass
class Shapes:
    """Columns by their treatment. Any but the first two kinds may also be `bent`."""

    scales: list[str] = field(default_factory=list)  # so few values that each has a probability
    counts: list[str] = field(default_factory=list)
    heaped: dict[str, tuple[float, ...]] = field(default_factory=dict)
    correlated: list[str] = field(default_factory=list)
    independent: list[str] = field(default_factory=list)
    bent: list[str] = field(default_factory=list)  # skewed or heavy-tailed, seen from outside
    bounds: dict[str, Bounds] = field(default_factory=dict)
    products: dict[str, list[str]] = field(default_factory=dict)  # each with its factors

    @classmethod
    def of(cls, whole: Mapping[str, Array], cases: Cases, n: float) -> Shapes:
        shapes, columns, seen = cls(), {}, {}
        glimpse, weights = cases.glimpse if whole else (slice(0), np.empty(0))
        for name, cells in whole.items():
            columns[name] = cells[glimpse]
            is_scarce = np.count_nonzero(~np.isnan(columns[name])) < _FEWEST_CELLS
            used = (cells, cases.weights.combined) if is_scarce else (columns[name], weights)
            found = Frequencies.of(*used)
            if _is_a_scale(found, cells):
                shapes.scales.append(name)
                continue
            heaps = _heaps(found)
            bounds = outlier_bounds(cells, cases.weights.combined, _without(found, heaps), n)
            if (bounds := _sparing(bounds, heaps)) != (None, None):
                shapes.bounds[name] = bounds
                columns[name] = np.where(is_beyond(columns[name], bounds), np.nan, columns[name])
                found = _without(found, found.values[is_beyond(found.values, bounds)])
            seen[name] = found
        is_wide = len(seen) > max(min(n / _ROWS_A_COLUMN, _MOST_CORRELATED), FEW_NUMBERS)
        chosen = some_rows(len(weights), _EXAMINED)
        gaps = {name: np.average(np.isnan(columns[name]), weights=weights) for name in seen}
        usable = [] if is_wide else [name for name in seen if gaps[name] <= _MOSTLY_MISSING]
        sample = {name: columns[name][chosen].astype(np.float64) for name in usable}
        explained = _explained(sample, weights[chosen])
        for name, found in seen.items():
            # Apart from the others, a column that they predict would make classes of that alone.
            is_bound = is_wide or explained.get(name, 0) > _PREDICTABLE
            heaps = () if is_bound else _heaps(found)
            if not is_bound and _is_a_count(found, whole[name], heaps, explained.get(name, 0)):
                shapes.counts.append(name)
                continue
            if heaps:
                shapes.heaped[name] = heaps
            else:
                (shapes.correlated if name in usable else shapes.independent).append(name)
            # A transform would squeeze a heap that stays in the block, to gain by its ties.
            if not is_wide and heaps == _heaps(found) and _is_bent(_without(found, heaps)):
                shapes.bent.append(name)
        if set(shapes.bent) & set(shapes.correlated):
            block = {name: sample[name] for name in shapes.correlated}
            shapes.products = _products(block, weights[chosen])
            shapes.correlated = [name for name in block if name not in shapes.products]
        return shapes


def _is_a_scale(seen: Frequencies, cells: Array) -> bool:
    n_values = len(seen.values)
    is_few = (
        1 < n_values <= min(FEW_NUMBERS, seen.n / _ROWS_A_LEVEL) and (seen.sizes > 1).mean() > 0.5
    )
    return bool(is_few and len(np.unique(cells)) <= FEW_NUMBERS + 1)


def _without(seen: Frequencies, values: tuple[float, ...] | Floats) -> Frequencies:
    kept = ~np.isin(seen.values, values)
    return Frequencies(seen.values[kept], seen.sizes[kept])


def _sparing(bounds: Bounds, heaps: tuple[float, ...]) -> Bounds:
    """A heap is no outlier, however far it lies from the other values."""
    low, high = bounds
    return (
        None if low is None or any(heap < low for heap in heaps) else low,
        None if high is None or any(heap > high for heap in heaps) else high,
    )


def _heaps(seen: Frequencies) -> tuple[float, ...]:
    """A floor, a ceiling or 0, where far more rows lie than at the values beside it."""
    values, sizes, found = seen.values, seen.sizes, []
    for i in sorted({0, len(values) - 1, *np.flatnonzero(values == 0)}) if len(values) > 4 else ():
        beside = np.concatenate([sizes[max(i - 3, 0) : i], sizes[i + 1 : i + 4]]).max()
        least = max(_HEAP_ROWS * sizes.min(), _HEAP_SHARE * seen.n, _HEAP_HEIGHT * beside)
        is_step = sizes[i] > beside + 4 * math.sqrt(sizes[i] + beside) + _COARSE * seen.n
        if sizes[i] >= least or is_step:
            found.append(float(values[i]) + 0.0)
    return tuple(found)


def _is_a_count(
    seen: Frequencies, cells: Array, heaps: tuple[float, ...], explained: float
) -> bool:
    """Whole numbers that run down to about 0, in a shape that a negative binomial can take."""
    values, (high,) = seen.values, seen.quantiles(0.9)
    if any(heaps) or values[0] < 0 or high > _LARGE_COUNT or (values % 1).any():
        return False
    if np.nanmin(cells) < 0 or np.nanmax(cells) > 2**53 or (np.floor(cells) < cells).any():
        return False
    low = np.bincount(values[values < 5].astype(int), seen.sizes[values < 5], 5)
    if heaps:  # one that falls from 0 goes on falling
        return bool(low[1] + low[2] > low[3] + low[4] and low[1] > _COARSE * (seen.n - low[0]))
    is_alone = explained < _UNRELATED and seen.skewness > 2 * _SKEWED
    return bool(low[:3].sum() > (_HEAP_SHARE if is_alone else _COARSE) * seen.n)


def _is_bent(seen: Frequencies) -> bool:
    size = np.abs(seen.values).max()
    if len(seen.values) <= FEW_NUMBERS or not _SANE[0] < size < _SANE[1]:
        return False
    noise = math.sqrt(6 / seen.n)  # of the skewness; the kurtosis has twice as much
    is_skewed = abs(seen.skewness) > max(_SKEWED, 2 * noise)
    is_heavy = seen.kurtosis - 3 > max(_SKEWED, 4 * noise)
    return seen.commonest_share < 2 * _COARSE and (is_skewed or is_heavy)


def _precisions(columns: Mapping[str, Array], weights: Floats) -> Floats:
    """The inverse of the correlations, with gaps at their column's mean."""
    values = np.array(list(columns.values()))
    shares = np.where(np.isnan(values), 0, weights)
    values = np.nan_to_num(values)
    means = (values * shares).sum(axis=1) / np.maximum(shares.sum(axis=1), 1e-300)
    centred = (values - means[:, None]) * np.sqrt(shares)
    centred /= np.maximum(np.abs(centred).max(axis=1, keepdims=True), 1e-300)
    centred /= np.maximum(np.linalg.norm(centred, axis=1, keepdims=True), 1e-300)
    return np.asarray(np.linalg.inv(centred @ centred.T + 1e-12 * np.eye(len(values))))


def _explained(columns: Mapping[str, Array], weights: Floats) -> dict[str, float]:
    """Each column's adjusted R² on the others."""
    if len(columns) < 2:
        return {}
    n = weights.sum() / min(float(weights.mean()), 1)
    left = 1 / np.diag(_precisions(columns, weights)) * n / max(float(n) - len(columns), 1)
    return dict(zip(columns, (1 - left).tolist(), strict=True))


def _products(columns: Mapping[str, Array], weights: Floats) -> dict[str, list[str]]:
    """Columns that are products or ratios of others, which their logarithms would repeat."""
    positive = {name: cells for name, cells in columns.items() if not (cells <= 0).any()}
    complete = ~np.isnan(np.sum([weights, *positive.values()], axis=0))
    positive, found = {name: cells[complete] for name, cells in positive.items()}, {}
    while 1 < len(positive) < complete.sum() / 4:
        logs = _precisions({n: np.log(cells) for n, cells in positive.items()}, weights[complete])
        plain, names = np.diag(_precisions(positive, weights[complete])), list(positive)
        is_exact = np.diag(logs) > np.maximum(1e5, 100 * plain)
        if not is_exact.any():
            break
        last = int(np.flatnonzero(is_exact)[-1])
        factors = np.flatnonzero(np.abs(logs[last]) > 0.05 * logs[last, last])
        found[names[last]] = [names[j] for j in factors if j != last]
        del positive[names[last]]
    return found
