"""Cholesky factors of each lane's covariance.

`theta` holds a lane's d means, then the lower triangle of its covariance, row by row. A pivot is a
column's variance given the columns before it.
"""

import math

import numpy as np

from softcount.arrays import Array, Floats
from softcount.kernels.compile import inlined, kernel
from softcount.kernels.layout import round_up
from softcount.kernels.simd import OCTET, full, load, store

# A pivot below this share of its own column's variance is too near rounding error to use.
PIVOT_PRECISION = 1e-10


@inlined
def _factor(theta: Floats, lane: int, floors: Floats, margin: float, upper: Floats) -> int:
    """Factor the covariance less `margin` floors. Returns the first column that fails, or -1.

    Only the upper triangle of `upper` means anything afterwards. Its lines are whole octets.
    """
    d = len(floors)
    slot = d
    for i in range(d):
        for j in range(i + 1):
            upper[j, i] = theta[lane, slot]
            slot += 1
    for i in range(d):
        noise = PIVOT_PRECISION * upper[i, i]
        for j in range(i - i % OCTET, d, OCTET):
            line = load(upper, (i, j), OCTET)
            for earlier in range(i):
                line -= load(upper, (earlier, j), OCTET) * upper[earlier, i]
            store(upper, (i, j), line)
        pivot = upper[i, i] - margin * (floors[i] if floors[i] > noise else noise)
        if not pivot > 0:
            return i
        root = math.sqrt(pivot)
        for j in range(i - i % OCTET, d, OCTET):
            store(upper, (i, j), load(upper, (i, j), OCTET) * (1 / root))
        for j in range(i - i % OCTET, i):
            upper[i, j] = 0.0
        upper[i, i] = root
    return -1


@kernel
def first_flat(theta: Floats, floors: Floats, margin: float, scratch: Floats) -> Array:
    """The column at which each covariance fails to exceed `margin` times the floors, or -1."""
    columns = np.empty(len(theta), np.int64)
    for lane in range(len(theta)):
        columns[lane] = _factor(theta, lane, floors, margin, scratch)
    return columns


@kernel
def whiten(
    theta: Floats, floors: Floats, inverses: Floats, log_peaks: Floats, scratch: Floats
) -> None:
    """Write each inverse factor into the zeroed `inverses`, and the log of each peak density."""
    d = len(floors)
    for lane in range(len(theta)):
        if _factor(theta, lane, floors, 0.0, scratch) >= 0:
            log_peaks[lane] = np.nan
            continue
        log_peak = -0.5 * d * math.log(2 * math.pi)
        for i in range(d):  # the inverse grows in the second half of the scratch space
            reciprocal = 1.0 / scratch[i, i]
            log_peak += math.log(reciprocal)
            for j in range(0, i + 1, OCTET):
                line = full(0.0, OCTET)
                for between in range(j, i):
                    line -= load(scratch, (d + between, j), OCTET) * scratch[between, i]
                store(scratch, (d + i, j), line * reciprocal)
            scratch[d + i, i] = reciprocal
            for j in range(i + 1):
                inverses[lane, i, j] = scratch[d + i, j]
        log_peaks[lane] = log_peak


def scratch_for(d: int) -> Floats:
    return np.zeros((2 * d, round_up(d, OCTET)))
