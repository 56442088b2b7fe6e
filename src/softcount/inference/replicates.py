"""Many data sets fitted side by side, for the bootstraps.

Replicates that have most of their rows in common share one chunk, with a set of weights each.
"""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from scipy import special

from softcount import progress
from softcount.arrays import Floats, Integers
from softcount.data.rows import Rows
from softcount.data.source import Workers
from softcount.em.loop import EMLoop
from softcount.em.model import Model
from softcount.em.passes import Chunk, Tally, start_groups, tally_chunk
from softcount.kernels.layout import to_panels

_CHECKPOINTS = (6, 12, 20, 32)
_BATCH_CELLS = 2**23  # of replicates' data at a time
_DOUBT = 0.01  # the chance, at each look, of stopping when the p-value is really at the level


class Replicates:
    """Data sets for models with the same families."""

    def __init__(self, model: Model, pools: list[tuple[Rows, Floats]], workers: Workers) -> None:
        """Each pool is some rows, and the weights of one or more data sets: shape (sets, rows)."""
        self._workers = workers
        self.sizes = np.concatenate([weights.sum(axis=1) for _, weights in pools])
        self._firsts = np.cumsum([0, *(len(weights) for _, weights in pools)])
        self._chunks = [
            Chunk.of(model, rows).weighted(to_panels(list(weights), padding=0))
            for rows, weights in pools
        ]

    @classmethod
    def of(cls, model: Model, sets: list[Rows], workers: Workers) -> Replicates:
        pooled, places = Rows.joined(sets).distinct()
        owners = np.repeat(np.arange(len(sets)), [len(rows) for rows in sets])
        if len(pooled) > 3 * len(places) / len(sets) + 200:
            return cls(model, [(rows, rows.weights[None]) for rows in sets], workers)
        weights = np.zeros((len(sets), len(pooled)))
        np.add.at(weights, (owners, places), np.concatenate([rows.weights for rows in sets]))
        return cls(model, [(pooled, weights)], workers)

    def _tally(self, model: Model, theta: Floats, owners: Integers) -> Tally:
        """`owners` gives each start's data set, in rising order."""
        edges = np.searchsorted(owners, self._firsts).tolist()
        tasks = [
            (pool, slice(begin + group.start, min(begin + group.stop, end)))
            for pool, (begin, end) in enumerate(itertools.pairwise(edges))
            if end > begin
            for group in start_groups(model, self._chunks[pool].rows.stop, end - begin)
        ]
        sums = np.empty((len(theta), 1 + model.n_classes * model.n_counts))

        def run(task: int) -> None:
            pool, span = tasks[task]
            sums[span] = tally_chunk(
                model, theta[span], self._chunks[pool], owners[span] - self._firsts[pool]
            )

        self._workers.run(run, len(tasks), len(theta) * self._chunks[0].rows.stop * model.cost)
        return Tally.of(model, theta, sums)

    def fit(self, model: Model, starts: Floats, tol: float) -> tuple[Floats, Floats]:
        """Each data set's best proper parameters and log-likelihood, from the same starts.

        The log-likelihood is -inf where no start ended at a proper solution.
        """
        n_sets, n_starts = len(self.sizes), len(starts)
        owners = np.repeat(np.arange(n_sets), n_starts)
        loop = EMLoop(
            model,
            lambda theta, ids: self._tally(model, theta, owners[ids]),
            np.tile(starts, (n_sets, 1, 1)),
            max_iter=300,
            tol=tol,
            accelerate=True,
        )

        def proper_logliks() -> Floats:
            flaws = model.worst_flaws(loop.theta, self.sizes[owners, None])
            return np.where(flaws, -np.inf, loop.loglik).reshape(n_sets, n_starts)

        kept = n_starts
        while len(loop.running):
            loop.advance()
            if loop.iteration in _CHECKPOINTS and kept > 2:
                kept = max(2 * kept // 3, 2)
                ranks = (-proper_logliks()).argsort(axis=1).argsort(axis=1).ravel()
                loop.retire(ranks[loop.running] >= kept)
        logliks = proper_logliks()
        best = loop.theta[np.arange(n_sets) * n_starts + logliks.argmax(axis=1)]
        found = self._tally(model.without_prior, best, np.arange(n_sets)).logliks
        return best, np.where(np.isinf(logliks.max(axis=1)), -np.inf, found)


def simulated(
    model: Model, theta: Floats, people: Rows, count: int, rng: np.random.Generator
) -> list[Rows]:
    """Data sets from a model, with the people's gaps, trials, covariates, labels and weights."""
    if people.nesting and count > 1:
        return [rows for _ in range(count) for rows in simulated(model, theta, people, 1, rng)]
    n = len(people)
    like = people.take(np.tile(np.arange(n), count))
    drawn = model.simulate(
        theta, model.structure.draw_classes(theta[:, model.slot_spans[0]], like, rng), like, rng
    )
    return [drawn.take(slice(first, first + n)).collapsed() for first in range(0, len(like), n)]


def batches(total: int, model: Model, n_rows: int, n_starts: int = 1) -> Iterator[int]:
    """Sizes of batches that fit in memory."""
    n_columns = sum(len(family.columns) for family in model.families)
    cells = n_rows * (n_columns + 2) + 16 * n_starts * model.n_classes * model.n_counts
    size = max(_BATCH_CELLS // cells, 1)
    for first in range(0, total, size):
        yield min(size, total - first)


@dataclass(frozen=True)
class Exceedance:
    """Replicates of some statistics, and how often they reached the observed ones."""

    replicates: Floats  # (replicates, statistics)
    p_values: Floats


def bootstrap_p(
    observed: Floats,
    draw: Callable[[int], Floats],
    most: int,
    level: float | None,
    task: progress.Task,
) -> Exceedance:
    """Draw up to `most` replicates; with a `level`, only until the first p-value is clear."""
    replicates = np.empty((0, len(observed)))
    while (n := len(replicates)) < most:
        wanted = n + 100 if level is None else 20 if n == 0 else 50 if n == 20 else n + 50
        replicates = np.concatenate([replicates, draw(min(wanted, most) - n)])
        n, reached = len(replicates), (replicates >= observed - 1e-6).sum(axis=0)
        task.reach(n / most)
        if level is not None:
            is_below = special.bdtr(reached, n, level) < _DOUBT
            is_above = (reached > 0) & (
                special.bdtrc(np.maximum(reached - 1, 0), n, level) < _DOUBT
            )
            if (is_below | is_above)[0]:
                break
    return Exceedance(replicates, (reached + 1) / (len(replicates) + 1))
