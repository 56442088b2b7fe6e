"""Each row's own score, from the same counters that the M step uses."""

from collections import deque
from collections.abc import Iterator

import numpy as np

from softcount.arrays import Floats
from softcount.data.rows import Rows
from softcount.em.information import slopes_along
from softcount.em.model import Model
from softcount.em.passes import Chunk, Sweep, chunk_spans, log_joint, start_groups
from softcount.kernels.layout import from_panels
from softcount.kernels.simd import PANEL

_CHUNK_ROWS = 512


def row_scores(model: Model, rows: Rows, theta: Floats) -> Iterator[Floats]:
    """The slope of each row's log-likelihood in each slot, some rows at a time: (rows, K, slots).

    Each row of a panel gets a start of its own, in which it is the only row counted.
    """
    copies, own_row = np.tile(theta, (PANEL, 1, 1)), np.eye(PANEL)[:, None, :]
    unweighted = rows.weighted(np.ones(len(rows)))
    # Short chunks, because a counter's set-up grows with its chunk, and each panel needs its own.
    for first in range(0, len(rows), _CHUNK_ROWS):
        span = slice(first, min(first + _CHUNK_ROWS, len(rows)))
        chunk = Chunk.of(model, unweighted, span)
        tile = np.concatenate(
            [tile.copy() for _, tile in Sweep(model, theta[None], chunk).expected()]
        )
        scores = []
        for panel, weights in enumerate(tile):
            sweep = Sweep(model, copies, chunk)
            sweep.count(slice(panel, panel + 1), (own_row * weights).reshape(1, -1, PANEL))
            scores.append(model.gradient(sweep.counts(), copies))
        yield np.concatenate(scores)[: span.stop - first]


def nested_scores(model: Model, rows: Rows, theta: Floats, directions: Floats) -> Floats:
    """With units, each row's part of its unit's score, by differences: shape (rows, directions)."""
    (rows, order), found = rows.weighted(np.ones(len(rows))).arranged(), []
    for span in chunk_spans(model, rows):
        chunk = Chunk.of(model, rows, span)

        def measure(points: Floats, chunk: Chunk = chunk) -> Floats:
            logliks = []
            for group in start_groups(model, len(rows), len(points)):
                by_row = np.empty((len(chunk.weights), len(points[group]), PANEL))
                deque(Sweep(model, points[group], chunk).expected(by_row), 0)
                logliks.append(from_panels(by_row)[: chunk.rows.stop - chunk.rows.start].T)
            return np.concatenate(logliks)

        found.append(
            slopes_along(model, theta, directions.reshape(-1, *theta.shape), measure, 0)[0].T
        )
    return np.concatenate(found)[slice(None) if order is None else np.argsort(order)]


def log_joint_slopes(model: Model, chunk: Chunk, theta: Floats, direction: Floats) -> Floats:
    """How each row's log(share × density) changes along one direction: shape (rows, K)."""

    def measure(points: Floats) -> Floats:
        return log_joint(model, chunk, points[0])

    # The cost does not decide here: the sums of these slopes nearly cancel, so both sides count.
    slopes, _ = slopes_along(model, theta, direction.reshape(1, *theta.shape), measure, n_rows=0)
    return slopes.reshape(-1, model.n_classes)
