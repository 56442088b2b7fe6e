"""A careful partition of measurements: too many centres, merged down by Ward's cost, and repaired.

k-means often leaves two centres in one class and none in another. Merging mends the first fault,
and new centres at distant rows mend the second, for many classes at once.
"""

from enum import Enum, auto

import numpy as np

from softcount.arrays import Floats, Integers
from softcount.kernels import seeding
from softcount.kernels.layout import aligned_zeros, to_panels
from softcount.kernels.simd import PANEL

_FEWEST_ROWS, _ROWS_A_CLASS = 2_000, 30  # that place the centres
_STEPS, _MANY_CLASSES = 3, 16  # of k-means, after each change of centres; one fewer for so many
_REPAIRS = 2
_LEAST_VARIANCE = 1e-4  # so that sphering does not blow up mere rounding


class Metric(Enum):
    """How distance is measured. Each finds classes that the others miss."""

    STANDARD = auto()  # in each column's standard deviations
    WITHIN = auto()  # in those within classes, so that telling columns do not count for less
    SPHERED = auto()  # without the correlations, for classes that lie side by side along them


def careful_partition(
    points: Floats, weights: Floats, k: int, rng: np.random.Generator, metric: Metric
) -> Integers:
    """`points` are standardised, complete and in panels."""
    chosen = rng.permutation(len(weights))[: n_placing(k)]
    if metric is Metric.SPHERED:
        rows = points[chosen // PANEL, :, chosen % PANEL]
        variances, axes = np.linalg.eigh(rows.T * weights[chosen] @ rows / weights[chosen].sum())
        points = (axes / np.sqrt(np.abs(variances) + _LEAST_VARIANCE)).T @ points
    some = _Cloud(points[chosen // PANEL, :, chosen % PANEL], weights[chosen])
    centres = some.merged(some.seeds(2 * k, rng), k)
    if metric is Metric.WITHIN:
        centres = some.stepped(centres)[0]
        spreads = np.sqrt(np.average((some.rows - centres[some.owners]) ** 2, 0, some.weights))
        # No column may count for more than ten times the typical one.
        scales = np.maximum(spreads, np.median(spreads) / 10 + 1e-9)
        some, centres, points = (
            _Cloud(some.rows / scales, some.weights),
            centres / scales,
            points / scales[:, None],
        )
    for _ in range(_REPAIRS):
        centres = some.stepped(centres)[0]
        centres = some.merged(np.vstack([centres, some.distant(k // 2 + 1, rng)]), k)
    centres = some.stepped(centres)[0]
    nearest, owners = aligned_zeros(2, *points[:, 0].shape)
    seeding.assign(points, nearest.copy(), centres, nearest, owners)
    return np.array(owners.ravel()[: len(weights)], np.int16)


def n_placing(k: int) -> int:
    return max(_FEWEST_ROWS, _ROWS_A_CLASS * k)


class _Cloud:
    """Weighted rows, and where the last step left each."""

    def __init__(self, rows: Floats, weights: Floats) -> None:
        self.rows, self.weights = rows, weights
        self._points, self._weights = (
            to_panels(list(rows.T)),
            to_panels([weights], padding=0)[:, 0].copy(),
        )
        self._nearest, self._owners = aligned_zeros(2, *self._weights.shape)

    @property
    def owners(self) -> Integers:
        return np.array(self._owners.ravel()[: len(self.rows)], np.intp)

    def stepped(self, centres: Floats) -> tuple[Floats, Floats]:
        """The centres after one step, and their weights."""
        sums = seeding.assign(self._points, self._weights, centres, self._nearest, self._owners)
        sizes = sums[:, -1:]
        return np.divide(sums[:, :-1], sizes, centres.copy(), where=sizes > 0), sizes[:, 0]

    def distant(self, count: int, rng: np.random.Generator) -> Floats:
        """Rows drawn by their squared distance from the centres."""
        edges = np.cumsum(self._nearest.ravel()[: len(self.rows)] * self.weights)
        return np.array(self.rows[np.searchsorted(edges[:-1], rng.random(count) * edges[-1])])

    def seeds(self, count: int, rng: np.random.Generator) -> Floats:
        """As k-means++ draws them, but a batch at a time (Bahmani and others 2012)."""
        centres = self.rows[rng.integers(len(self.rows), size=1)]
        while len(centres) < count:
            self.stepped(centres)
            more = min(len(centres) // 2 + 1, count - len(centres))
            centres = np.vstack([centres, self.distant(more, rng)])
        return centres

    def merged(self, centres: Floats, k: int) -> Floats:
        """After some steps, join the pair that adds least to the squared distances, down to k."""
        for _ in range(_STEPS - (k >= _MANY_CLASSES)):
            centres, sizes = self.stepped(centres)
        sizes = sizes + 1e-12
        lengths = np.einsum("kj,kj->k", centres, centres)
        squares = lengths[:, None] + lengths - 2 * np.einsum("kj,lj->kl", centres, centres)
        costs = squares / (1 / sizes[:, None] + 1 / sizes)
        np.fill_diagonal(costs, np.inf)
        is_kept = np.ones(len(centres), bool)
        for _ in range(len(centres) - k):
            a, b = divmod(int(costs.argmin()), len(centres))
            both = sizes[a] + sizes[b]
            # Lance and Williams' update
            joined = (sizes[a] + sizes) * costs[a] + (sizes[b] + sizes) * costs[b]
            costs[a] = costs[:, a] = (joined - sizes * costs[a, b]) / (both + sizes)
            costs[b] = costs[:, b] = np.inf
            centres[a] += (centres[b] - centres[a]) * sizes[b] / both
            sizes[a], is_kept[b] = both, False
        return centres[is_kept]
