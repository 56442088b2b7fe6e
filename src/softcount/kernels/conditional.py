"""What missing cells add to correlated Gaussians, for eight lanes at a time.

`correlated` puts a missing cell at its lane's mean. With precision P, missing columns M, and that
centred row z, let g = (P z)[M]. The missing cells then have covariance C = inv(P[M, M]) and
centred mean -C g, and the observed cells' log-density is higher than the one computed by
(g'C g + log det C + |M| log 2π) / 2. A row costs about |M| d + |M|³, whatever its pattern.

`means` and `precisions` are lane-major. `scratch` has shape (d + 3, max(d, 32), 8): C, then the
three vectors named below.
"""

import math

import numpy as np

from softcount.arrays import Array, Floats
from softcount.kernels.cholesky import PIVOT_PRECISION
from softcount.kernels.compile import inlined, kernel
from softcount.kernels.elementary import log, maximum
from softcount.kernels.simd import (
    OCTET,
    PANEL,
    Vector,
    add_to,
    add_to_lines,
    full,
    load,
    load_lines,
    store,
    transposed,
)

_CENTRED, _FILLED, _BY_ROW = range(3)
SPARE_LINES = 3
_LOG_2PI = math.log(2 * math.pi)


@inlined
def _find_gaps(values: Floats, panel: int, row: int, gaps: Array) -> int:
    found = 0
    for j in range(values.shape[1]):
        gaps[found] = j
        found += values[panel, j, row] != values[panel, j, row]
    return found


@inlined
def _condition(
    values: Floats, panel: int, row: int, means: Floats, precisions: Floats, block: int,
    gaps: Array, n_gaps: int, scratch: Floats,
) -> Vector:  # fmt: skip
    """Leave z, -C g and -C in the scratch space, and return twice the gain in log-density."""
    d = values.shape[1]
    centred, filled = d + _CENTRED, d + _FILLED
    for j in range(d):
        store(scratch, (centred, j), values[panel, j, row] - load(means, (block, j), OCTET))
    for a in range(n_gaps):
        store(scratch, (centred, gaps[a]), full(0.0, OCTET))
    for a in range(n_gaps):
        pull = full(0.0, OCTET)
        for j in range(d):
            precision = load(precisions, (block, gaps[a] * d + j), OCTET)
            pull -= precision * load(scratch, (centred, j), OCTET)
        store(scratch, (filled, a), pull)
        for b in range(n_gaps):
            store(scratch, (a, b), load(precisions, (block, gaps[a] * d + gaps[b]), OCTET))

    # Sweeping each pivot in turn inverts the block and solves for the filled cells together.
    gain = full(n_gaps * _LOG_2PI, OCTET)
    for p in range(n_gaps):
        noise = load(precisions, (block, gaps[p] * (d + 1)), OCTET) * (PIVOT_PRECISION / 1000)
        pivot = maximum(load(scratch, (p, p), OCTET), noise)
        reciprocal = 1.0 / pivot
        pull = load(scratch, (filled, p), OCTET)
        gain += pull * pull * reciprocal - log(pivot)
        for a in range(n_gaps):
            if a != p:
                multiple = load(scratch, (a, p), OCTET) * reciprocal
                for b in range(n_gaps):
                    add_to(scratch, (a, b), 0.0 - multiple * load(scratch, (p, b), OCTET))
                add_to(scratch, (filled, a), 0.0 - multiple * pull)
                store(scratch, (a, p), multiple)
        for b in range(n_gaps):
            store(scratch, (p, b), load(scratch, (p, b), OCTET) * reciprocal)
        store(scratch, (p, p), 0.0 - reciprocal)
        store(scratch, (filled, p), pull * reciprocal)
    return gain


@kernel
def add_log_density(
    values: Floats, means: Floats, precisions: Floats, scratch: Floats, tile: Floats
) -> None:
    d = values.shape[1]
    gaps = np.empty(d + 1, np.int64)
    for block in range(len(means)):
        lane = block * OCTET
        for panel in range(len(values)):
            for row in range(PANEL):
                gain = full(0.0, OCTET)
                n_gaps = _find_gaps(values, panel, row, gaps)
                if n_gaps:
                    gain = _condition(
                        values, panel, row, means, precisions, block, gaps, n_gaps, scratch
                    )
                store(scratch, (d + _BY_ROW, row), 0.5 * gain)
            for row in range(0, PANEL, OCTET):
                square = transposed(load_lines(scratch, (d + _BY_ROW, row), OCTET, OCTET, OCTET))
                add_to_lines(tile, (panel, lane, row), square, tile.shape[1] - lane, OCTET)


@inlined
def _slot(d: int, i: int, j: int) -> int:
    return 1 + d + (i * (i + 1) // 2 + j if j < i else j * (j + 1) // 2 + i)


@kernel
def count(
    values: Floats, means: Floats, precisions: Floats, tile: Floats, scratch: Floats, counts: Floats
) -> None:
    """Add the missing cells' expected moments to lane-major counts."""
    d = values.shape[1]
    gaps = np.empty(d + 1, np.int64)
    for block in range(len(means)):
        lane = block * OCTET
        for panel in range(len(values)):
            for row in range(0, PANEL, OCTET):
                lines = load_lines(tile, (panel, lane, row), OCTET, tile.shape[1] - lane, OCTET)
                store(scratch, (d + _BY_ROW, row), transposed(lines))
            for row in range(PANEL):
                n_gaps = _find_gaps(values, panel, row, gaps)
                if not n_gaps:
                    continue
                _condition(values, panel, row, means, precisions, block, gaps, n_gaps, scratch)
                weight = load(scratch, (d + _BY_ROW, row), OCTET)
                for a in range(n_gaps):
                    weighted = weight * load(scratch, (d + _FILLED, a), OCTET)
                    add_to(counts, (block, 1 + gaps[a]), weighted)
                    for j in range(d):
                        product = weighted * load(scratch, (d + _CENTRED, j), OCTET)
                        add_to(counts, (block, _slot(d, gaps[a], j)), product)
                    for b in range(a + 1):
                        product = weighted * load(scratch, (d + _FILLED, b), OCTET)
                        product -= weight * load(scratch, (a, b), OCTET)
                        add_to(counts, (block, _slot(d, gaps[a], gaps[b])), product)
