"""One pass over the data: the E step and the counting, a cache-sized tile at a time."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from softcount import progress
from softcount.arrays import Floats, Integers
from softcount.data.large.digest import Sample
from softcount.data.large.store import StoredSource
from softcount.data.rows import Rows
from softcount.data.source import MemorySource, Source, Workers
from softcount.em.model import Model
from softcount.kernels.layout import from_panels, round_up, scratch, to_panels
from softcount.kernels.simd import PANEL
from softcount.latent.base import Known, Scoring, Tiles

_TILE_CELLS = 98_304  # 768 kB: a tile fits the second-level cache
_FEWEST_TILE_PANELS = 8
_GROUP_ROWS = 1024  # starts are grouped so that a tile holds twice this many rows
_CHUNK_NS = 300_000  # enough work to pay for preparing the parameters
_MOST_CHUNKS = 64
_NO_ROW_LOGLIKS = np.empty((0, 0, PANEL))
_UNIT_CHUNK_NS = 2_000_000  # with units, a chunk takes more preparing
_UNIT_CELLS = 2**22  # with units, what is kept for all the rows of a chunk


@dataclass(frozen=True)
class Chunk:
    """Consecutive rows, packed for the kernels by each part of a model."""

    packed: list[Any]
    known: Known
    rows: slice
    heads: Integers | None = None  # where each unit begins

    @classmethod
    def of(cls, model: Model, rows: Rows, span: slice | None = None) -> Chunk:
        taken = rows.take(span := span or slice(0, len(rows)))
        packed = [
            part.pack(cells)
            for part, cells in zip(model.parts, model.columns_of(taken), strict=True)
        ]
        labels = None if taken.labels is None else to_panels([taken.labels])
        return cls(packed, Known(np.empty(0), False, labels), span, taken.heads).weighted(
            to_panels([taken.weights], padding=0)
        )

    @property
    def weights(self) -> Floats:
        return self.known.weights

    def weighted(self, weights: Floats) -> Chunk:
        known = Known(weights, bool(((weights == 0) | (weights == 1)).all()), self.known.labels)
        if self.heads is not None:
            by_unit = np.pad(weights[self.heads // PANEL, :, self.heads % PANEL], [(0, 1), (0, 0)])
            known = known._replace(unit_weights=to_panels(list(by_unit.T), padding=0))
        return replace(self, known=known)


def chunk_spans(model: Model, rows: Rows) -> list[slice]:
    """Chunks depend on the problem alone, so the number of threads cannot change a result."""
    n_columns = sum(len(family.columns) for family in model.families)
    n_rows, work = len(rows), _UNIT_CHUNK_NS if model.nesting else _CHUNK_NS
    most = min(n_rows * model.cost / work, n_rows / (1024 + 16 * n_columns), _MOST_CHUNKS)
    size = round_up(n_rows // 2 ** int(np.log2(max(most, 1))) + 1, PANEL)
    firsts = np.arange(0, n_rows, size)
    if rows.heads is not None:
        firsts = np.unique(rows.heads[rows.heads.searchsorted(firsts, "right") - 1])
    return list(itertools.starmap(slice, itertools.pairwise([*firsts.tolist(), n_rows])))


def in_memory(model: Model, rows: Rows, workers: Workers) -> MemorySource[Chunk]:
    spans = chunk_spans(model, rows)
    chunks: dict[int, Chunk] = {}

    def pack(position: int) -> None:
        chunks[position] = Chunk.of(model, rows, spans[position])

    workers.run(pack, len(spans), len(rows) * model.cost)
    return MemorySource([chunks[position] for position in range(len(spans))], len(rows), workers)


def source_of(model: Model, rows: Rows, workers: Workers) -> Source[Chunk]:
    """The rows; or, for a sample, all those that it stands for."""
    if not isinstance(rows, Sample):
        return in_memory(model, rows, workers)
    with progress.task("Encoding"):
        store, sizes = rows.mapped(partial(_whole_chunk, model))
    return StoredSource(store, sum(sizes))


def _whole_chunk(model: Model, rows: Rows) -> tuple[Chunk, int]:
    distinct = rows.collapsed()
    return Chunk.of(model, distinct), len(distinct)


class Sweep:
    """Some starts' parameters, prepared for one chunk."""

    def __init__(
        self, model: Model, theta: Floats, chunk: Chunk, weightings: Integers | None = None
    ) -> None:
        self._model, self._chunk = model, chunk
        self._weightings = np.zeros(len(theta), int) if weightings is None else weightings
        self._n_lanes = len(theta) * model.n_classes
        self.logliks = np.zeros(len(theta))
        self.counters = model.counters(theta, chunk.packed)

    def tiles(self) -> Iterator[tuple[slice, Floats]]:
        """Each run of panels, with space for its tile. The space is reused."""
        n_panels, lanes = len(self._chunk.weights), self._n_lanes
        step = min(max(_TILE_CELLS // (lanes * PANEL), _FEWEST_TILE_PANELS), n_panels)
        tile = scratch("tile", step, lanes, PANEL)
        for first in range(0, n_panels, step):
            yield slice(first, first + step), tile[: n_panels - first]

    def fill_log_joint(self, panels: slice, tile: Floats) -> None:
        for counter in self.counters:
            counter.add_log_density(panels, tile)

    def _imaginary(self, panels: slice) -> Floats:
        """Imaginary rows are the real ones again, each counted a little in every class."""
        model, weights = self._model, self._chunk.weights[panels]
        return weights[:, self._weightings] * (model.prior.rows / model.n / model.n_classes)

    def _joints(self, with_prior: bool) -> Tiles:
        for panels, tile in self.tiles():
            self.fill_log_joint(panels, tile)
            if with_prior:
                by_start = tile.reshape(len(tile), len(self.logliks), -1, PANEL)
                self.logliks += np.einsum("pskr,psr->s", by_start, self._imaginary(panels))
            self._model.structure.add_known(self._chunk.known, panels, tile)
            yield panels, tile

    def expected(self, by_row: Floats = _NO_ROW_LOGLIKS, *, with_prior: bool = False) -> Tiles:
        """The E step: each tile, filled with responsibilities times row weights."""
        scoring = Scoring(self._chunk.known, self._weightings, self.logliks, by_row)
        for panels, tile in self._model.structure.expect(
            self.counters[0], self._joints(with_prior), scoring
        ):
            if with_prior:
                by_start = tile.reshape(len(tile), len(self.logliks), -1, PANEL)
                by_start += self._imaginary(panels)[:, :, None]
            yield panels, tile

    def count(self, panels: slice, tile: Floats) -> None:
        for counter in self.counters:
            counter.count(panels, tile)

    def counts(self) -> Floats:
        counts = np.concatenate([counter.counts() for counter in self.counters], axis=1)
        return counts.reshape(len(self.logliks), self._model.n_classes, -1)


class Tally(NamedTuple):
    logliks: Floats  # (starts,), with any prior
    counts: Floats  # (starts, K, n_counts)

    @classmethod
    def of(cls, model: Model, theta: Floats, sums: Floats) -> Tally:
        """From what `tally_chunk` returns."""
        counts = sums[:, 1:].reshape(len(sums), model.n_classes, -1)
        return cls(*model.with_prior(sums[:, 0], counts, theta))


@np.errstate(all="ignore")  # a wild step may overflow; the loop then refuses it
def tally_chunk(
    model: Model, theta: Floats, chunk: Chunk, weightings: Integers | None = None
) -> Floats:
    sweep = Sweep(model, theta, chunk, weightings)
    for panels, tile in sweep.expected(with_prior=bool(model.prior.rows)):
        sweep.count(panels, tile)
    # One array, because all that a source knows how to do is add.
    return np.concatenate([sweep.logliks[:, None], sweep.counts().reshape(len(theta), -1)], axis=1)


def start_groups(model: Model, n_rows: int, n_starts: int) -> list[slice]:
    """The starts that share a tile."""
    lanes = _TILE_CELLS // 2 // min(round_up(n_rows, PANEL), _GROUP_ROWS)
    lanes = min(lanes, _UNIT_CELLS // n_rows) if model.nesting else lanes
    n_groups = -(-n_starts // max(lanes // model.n_classes, 1))
    size = -(-n_starts // n_groups)
    return [slice(first, first + size) for first in range(0, n_starts, size)]


def tally(model: Model, source: Source[Chunk], theta: Floats) -> Tally:
    """Each start's log-likelihood and soft counts."""
    return Tally.of(model, theta, summed(model, source, theta))


def summed(model: Model, source: Source[Chunk], theta: Floats) -> Floats:
    """`tally_chunk` over all the chunks, before any explicit prior is added."""
    groups = start_groups(model, source.n_rows, len(theta))
    jobs = [partial(tally_chunk, model, theta[group]) for group in groups]
    return np.concatenate(source.map_reduce(jobs, len(theta) * source.n_rows * model.cost))


class Posterior(NamedTuple):
    responsibilities: Floats  # (rows, K)
    logliks: Floats  # (rows,)


def classify(model: Model, rows: Rows, theta: Floats, workers: Workers) -> Posterior:
    """Each row's class probabilities and log-likelihood under one start, whatever its weight."""
    n_rows, (rows, order) = len(rows), rows.arranged()
    result = Posterior(np.empty((n_rows, model.n_classes)), np.empty(n_rows))
    unweighted, spans = rows.weighted(np.ones(n_rows)), chunk_spans(model, rows)

    @np.errstate(all="ignore")  # a row may lie far from every class
    def fill(position: int) -> None:
        span = spans[position]
        chunk = Chunk.of(model, unweighted, span)
        by_row = np.empty_like(chunk.weights)
        for panels, tile in Sweep(model, theta[None], chunk).expected(by_row):
            first = span.start + panels.start * PANEL
            length = min(len(tile) * PANEL, span.stop - first)
            result.responsibilities[first : first + length] = from_panels(tile)[:length]
        result.logliks[span] = by_row.ravel()[: span.stop - span.start]

    workers.run(fill, len(spans), n_rows * model.cost)
    for found in () if order is None else result:
        found[order] = found.copy()
    return result


def log_joint(model: Model, chunk: Chunk, theta: Floats) -> Floats:
    """log(share × density) of each of a chunk's rows under one start: shape (rows, K)."""
    return np.asarray(log_joints(model, chunk, theta[None])[0])


def log_joints(model: Model, chunk: Chunk, theta: Floats) -> Floats:
    """The same for some starts: shape (starts, rows, K)."""
    tile = np.empty((len(chunk.weights), len(theta) * model.n_classes, PANEL))
    Sweep(model, theta, chunk).fill_log_joint(slice(None), tile)
    model.structure.add_known(chunk.known, slice(None), tile)
    by_row = from_panels(tile)[: chunk.rows.stop - chunk.rows.start]
    return by_row.reshape(len(by_row), len(theta), -1).swapaxes(0, 1)


def counted(model: Model, chunk: Chunk, theta: Floats, by_class: Floats) -> Floats:
    """Each start's counts, if the chunk's rows count `by_class`, (rows, K), which has any sign."""
    tile, counts = to_panels(list(by_class.T), padding=0), []
    for start in theta:
        sweep = Sweep(model, start[None], chunk)
        sweep.count(slice(None), tile)
        counts.append(sweep.counts()[0])
    return np.array(counts)


def entropy(model: Model, source: Source[Chunk], theta: Floats) -> float:
    """The weighted sum of -p log p over the class probabilities of rows, or of whole units."""

    def of_chunk(chunk: Chunk) -> Floats:
        sweep = Sweep(model, theta[None], chunk.weighted(np.ones_like(chunk.weights)))
        total, weights = np.zeros(1), chunk.weights
        if model.structure.is_by_unit:
            weights = weights * chunk.packed[0][0].portions
        for panels, tile in sweep.expected():
            total -= np.sum(tile * np.log(np.maximum(tile, 1e-300)) * weights[panels])
        return total

    return float(source.map_reduce([of_chunk], source.n_rows * model.cost)[0][0])
