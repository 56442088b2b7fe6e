"""Starting points: fresh ones of several kinds, and moves away from an optimum already found.

Most are hard partitions of the rows, which the families count and turn into parameters as usual.
"""

from collections.abc import Callable, Iterator
from functools import cached_property, partial

import numpy as np

from softcount.arrays import Array, Columns, Floats, Integers, Mask
from softcount.data.column import MISSING
from softcount.data.rows import Rows
from softcount.data.source import Source, Workers
from softcount.em.kmeans import Metric, careful_partition
from softcount.em.model import Model
from softcount.em.passes import Chunk, Sweep, classify, start_groups
from softcount.families import capabilities as can
from softcount.kernels import seeding
from softcount.kernels.layout import aligned_zeros, to_panels
from softcount.kernels.simd import PANEL
from softcount.latent.base import SHARE

_HALVES = 0.1  # of the smaller class's rows; two halves of one Gaussian share about 0.25
_COMMON = 30  # answers
_RAREST = 200  # a class of one row in this many is looked for


class Starter:
    """Makes starting parameters for a model on some rows, which `source` holds."""

    def __init__(
        self,
        model: Model,
        rows: Rows,
        source: Source[Chunk],
        workers: Workers,
        rng: np.random.Generator,
        *,
        is_careful: bool = False,
    ) -> None:
        """With `is_careful`, the first fresh starts and most later ones are careful partitions."""
        self._is_careful = is_careful
        self._model, self._rows, self._source = model.plain, rows, source
        self._workers, self._rng = workers, rng
        self._n_made = 0
        # What is partitioned: the rows, or units that have one class, each by its first row.
        self._heads = rows.heads if model.structure.is_by_unit else None
        self._drawn = rows if self._heads is None else rows.take(self._heads)

    def fresh(self, n_starts: int) -> Floats:
        """Starts that owe nothing to earlier ones. The kinds take turns."""
        makers: list[Callable[[], Integers] | None] = [
            partial(self._around_seeds, n_trials=3),
            None,  # random parameters
            partial(self._around_seeds, n_trials=0),
            partial(self._around_seeds, n_trials=1),
            self._at_random,
        ]
        if self._is_careful:
            within, plain, sphered = (
                partial(self._carefully, metric)
                for metric in (Metric.WITHIN, Metric.STANDARD, Metric.SPHERED)
            )
            if not any(family.is_joint for family in self._model.families):
                sphered = plain
            if self._points[1].any():  # careful starts see no answers, so they take fewer turns
                makers = [within, makers[0], None, sphered, *makers[2:], plain]
            else:
                makers = [within, sphered, makers[0], plain, sphered, None, within, *makers[2:]]
        turns = [makers[(self._n_made + i) % len(makers)] for i in range(n_starts)]
        self._n_made += n_starts
        theta = self._model.random(self._rng, n_starts)
        partitioned = [i for i, maker in enumerate(turns) if maker]
        if partitioned:
            theta[partitioned] = self.estimates([maker() for maker in turns if maker])
        return theta

    def moves(self, parents: list[tuple[Floats, int]]) -> Floats:
        """For each optimum, the given number of starts that keep most of it and change the rest."""
        partitions = []
        for theta, n_moves in parents:
            around = _Neighbourhood(self, theta[:, : len(self._model.slots)])
            kinds = [around.split, around.relocate, around.shake, around.split, around.redivide]
            first = self._rng.integers(len(kinds))
            partitions += [kinds[(first + i) % len(kinds)]() for i in range(n_moves)]
        return self.estimates(partitions)

    def repairs(self, theta: Floats) -> Floats | None:
        """Starts that put a spare class to other uses; None if no two classes overlap."""
        around = _Neighbourhood(self, theta)
        return self.estimates(partitions) if (partitions := around.repairs()) else None

    @cached_property
    def _points(self) -> tuple[Floats, Mask]:
        """The rows in standardised coordinates, and which of those are nominal."""
        points, is_nominal, weights = [], [], self._drawn.weights
        for family, columns in self._model.cells(self._rows):
            for values in self._by_unit(can.coordinates(family, columns)):
                is_nominal.append(values.dtype.kind == "i")
                if is_nominal[-1]:
                    points.append(np.where(values == MISSING, np.nan, values))
                    continue
                seen = ~np.isnan(values)
                cells, shares = (values, weights) if seen.all() else (values[seen], weights[seen])
                # Sums and not products, since BLAS would leave its threads spinning beside ours.
                centre = (shares * cells).sum() / shares.sum()
                spread = np.sqrt((shares * (cells - centre) ** 2).sum() / shares.sum())
                points.append((values - centre) / (spread or 1.0))
        return to_panels(points), np.array(is_nominal)

    def _by_unit(self, coordinates: Columns) -> Iterator[Array]:
        """A unit lies at the mean of its rows, with a coordinate for each of the common answers."""
        if self._heads is None:
            yield from coordinates
            return
        for values in coordinates:
            is_coded = values.dtype.kind == "i"
            seen = values != MISSING if is_coded else ~np.isnan(values)
            sizes = np.add.reduceat(seen, self._heads, dtype=np.float64)
            common = np.argsort(-np.bincount(values[seen]))[:_COMMON] if is_coded else ()
            for cells in [values == level for level in common] or [np.where(seen, values, 0)]:
                sums = np.add.reduceat(cells, self._heads, dtype=np.float64)
                yield np.divide(sums, sizes, np.full(len(sums), np.nan), where=sizes > 0)

    def _nearest(self, weights: Floats, given: Integers, n_trials: int) -> tuple[Integers, Floats]:
        """Each row's nearest seed, and its distance. With no trials, seeds go by weight alone."""
        points, is_nominal = self._points
        padded, nearest, owners = aligned_zeros(3, len(points), PANEL)
        padded.ravel()[: len(weights)] = weights
        chances = self._rng.random((len(given), max(n_trials, 1)))
        seeding.partition(points, is_nominal, padded, given, chances, n_trials > 0, nearest, owners)
        return owners.ravel()[: len(weights)].astype(np.int16), nearest.ravel()[: len(weights)]

    def _around_seeds(self, n_trials: int) -> Integers:
        given = np.full(self._model.n_classes, -1)
        if (labels := self._drawn.labels) is not None:
            for k in np.unique(labels[labels != MISSING]):
                given[k] = self._rng.choice(np.flatnonzero(labels == k))
        return self._nearest(self._drawn.weights, given, n_trials)[0]

    def _carefully(self, metric: Metric) -> Integers:
        (points, is_nominal), k = self._points, self._model.n_classes
        if is_nominal.any():
            points = np.ascontiguousarray(points[:, ~is_nominal])
        if np.isnan(points.sum()):  # a gap counts as the column's mean
            points = np.nan_to_num(points)
        return careful_partition(points, self._drawn.weights, k, self._rng, metric)

    def _at_random(self) -> Integers:
        return self._rng.integers(self._model.n_classes, size=len(self._drawn), dtype=np.int16)

    @np.errstate(all="ignore")
    def estimates(self, partitions: list[Integers]) -> Floats:
        """The parameters of each partition of the rows."""
        model, owners = (
            self._model,
            np.zeros((len(partitions), len(self._rows) + PANEL), np.int16),
        )
        if self._heads is not None and len(partitions[0]) < len(self._rows):
            lengths = np.diff(self._heads, append=len(self._rows))
            partitions = [own.repeat(lengths) for own in partitions]
        owners[:, : len(self._rows)] = partitions
        if self._rows.labels is not None:
            known = np.flatnonzero(self._rows.labels != MISSING)
            owners[:, known] = self._rows.labels[known]
        theta = model.random(self._rng, len(owners))
        groups = start_groups(model, len(self._rows), len(owners))
        for _ in range(max(can.rounds_to_estimate(family) for family in model.families)):
            jobs = [partial(_count_partition, model, theta[g], owners[g]) for g in groups]
            cost = len(owners) * len(self._rows) * model.cost
            counts = np.concatenate(self._source.map_reduce(jobs, cost))
            theta = model.update(counts, theta)
        return model.soften(theta, counts[..., SHARE] / self._rows.unit)


@np.errstate(all="ignore")  # a start that overflows loses to the others
def _count_partition(model: Model, theta: Floats, owners: Integers, chunk: Chunk) -> Floats:
    sweep, classes = Sweep(model, theta, chunk), np.arange(model.n_classes, dtype=np.int16)
    own = owners[:, chunk.rows.start :][:, : len(chunk.weights) * PANEL]
    by_panel = own.reshape(len(owners), -1, 1, PANEL).swapaxes(0, 1)
    for panels, tile in sweep.tiles():
        belongs = by_panel[panels][: len(tile)] == classes[:, None]
        np.multiply(belongs.reshape(tile.shape), chunk.weights[panels], out=tile)
        sweep.count(panels, tile)
    return sweep.counts()


class _Neighbourhood:
    """Partitions that differ from an optimum's in one respect."""

    def __init__(self, starter: Starter, theta: Floats) -> None:
        self._starter, self._rng, self._k = starter, starter._rng, len(theta)
        self._weights = weights = starter._drawn.weights
        posterior, logliks = classify(starter._model, starter._rows, theta, starter._workers)
        if starter._heads is not None:
            posterior, logliks = posterior[starter._heads], logliks[starter._heads]
        rows = np.arange(len(weights))
        self._first = posterior.argmax(axis=1).astype(np.int16)
        sizes = weights @ posterior + 1e-9
        # What the likelihood would lose without each class, if the others stayed as they are.
        losses = -weights @ np.log(np.maximum(1 - posterior, 1e-15)) - sizes
        self._by_need = np.argsort(losses)
        self._by_misfit = np.argsort((weights * logliks) @ posterior / sizes)
        self._worst_rows = np.argsort(logliks)
        likeliest = posterior[rows, self._first]
        posterior[rows, self._first] = -1
        self._second = posterior.argmax(axis=1).astype(np.int16)
        self._shared = weights * likeliest * posterior[rows, self._second]
        self._sizes = sizes

    def _favouring(self, ranked: Integers) -> int:
        """Any of them, but the early ones more often."""
        return int(ranked[int((len(ranked) + 1) ** self._rng.random()) - 1])

    def _without(self, freed: int) -> Integers:
        return self._reassigned(self._first == freed)

    def _reassigned(self, rows: Mask) -> Integers:
        owners: Integers = np.where(rows, self._second, self._first)
        return owners

    def _divide(self, owners: Integers, donor: int, freed: int) -> Integers:
        members = owners == donor
        trials = int(self._rng.integers(3))
        halves, _ = self._starter._nearest(self._weights * members, np.full(2, -1), trials)
        owners[members & (halves == 1)] = freed
        return owners

    def repairs(self) -> list[Integers]:
        """Merge the two classes that overlap most, if they may be halves of one.

        The freed class then takes the rows that fit worst, or half of the class that does.
        """
        pairs = self._first.astype(np.intp) * self._k + self._second
        shared = np.bincount(pairs, self._shared, self._k**2).reshape(self._k, -1)
        overlaps = (shared + shared.T) / np.minimum.outer(self._sizes, self._sizes)
        if overlaps.max() < _HALVES:
            return []
        kept, freed = divmod(int(overlaps.argmax()), self._k)
        merged = np.where(self._first == freed, kept, self._first).astype(np.int16)
        strays = merged.copy()
        strays[self._worst_rows[: max(len(merged) // _RAREST, 4)]] = freed
        donors = [k for k in self._by_misfit if k not in (kept, freed)] or [kept]
        return [strays, self._divide(merged, int(donors[0]), freed)]

    def split(self) -> Integers:
        """Merge a class that is little needed into the others, and split one that fits badly."""
        freed = self._favouring(self._by_need)
        donor = self._favouring(self._by_misfit[self._by_misfit != freed])
        return self._divide(self._without(freed), donor, freed)

    def redivide(self) -> Integers:
        """Merge two classes that share a border, and split them afresh."""
        row = self._rng.integers(len(self._first))
        donor, freed = self._first[row], self._second[row]
        return self._divide(np.where(self._first == freed, donor, self._first), donor, freed)

    def relocate(self) -> Integers:
        """Move a class to the rows around one that fits badly. This is what finds rare classes."""
        freed = self._favouring(self._by_need)
        seed = np.array([self._favouring(self._worst_rows)])
        _, distances = self._starter._nearest(self._weights, seed, 0)
        most = max(len(distances) / self._k, 1)
        fewest = min(max(most / 100, 4), most)
        size = int(fewest * (most / fewest) ** self._rng.random())
        owners = self._without(freed)
        owners[np.argpartition(distances, size - 1)[:size]] = freed
        return owners

    def shake(self) -> Integers:
        """Give some rows to their second-best class."""
        shaken = self._rng.random(len(self._first)) < self._rng.uniform(0.05, 0.45)
        return self._reassigned(shaken)
