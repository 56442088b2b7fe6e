"""Independent Gaussian columns. `theta` holds each lane's means, then its variances."""

import math

import numpy as np

from softcount.arrays import Floats
from softcount.kernels.compile import kernel
from softcount.kernels.linear import STRIP
from softcount.kernels.simd import (
    HALF,
    PANEL,
    WIDE,
    add_to,
    add_to_lines,
    full,
    if_equal,
    joined,
    line_sums,
    load,
    load_lines,
    repeated,
)


@kernel
def prepare(theta: Floats) -> Floats:
    """Shape (lanes, d, 4): mean, -1/(2 variance), log of the peak density, and its running sum."""
    lanes, d = len(theta), theta.shape[1] // 2
    terms = np.empty((lanes, d, 4))
    for lane in range(lanes):
        log_peaks = 0.0
        for j in range(d):
            variance = theta[lane, d + j]
            log_peak = -0.5 * math.log(2 * math.pi * variance)
            log_peaks += log_peak
            terms[lane, j, 0] = theta[lane, j]
            terms[lane, j, 1] = -0.5 / variance
            terms[lane, j, 2] = log_peak
            terms[lane, j, 3] = log_peaks
    return terms


@kernel
def add_log_density(values: Floats, has_gaps: bool, terms: Floats, tile: Floats) -> None:
    lanes, d, _ = terms.shape
    for panel in range(len(values)):
        for lane in range(lanes):
            for row in range(0, PANEL, WIDE):
                density = full(0.0 if has_gaps else terms[lane, d - 1, 3], WIDE)
                for j in range(d):
                    value = load(values, (panel, j, row), WIDE)
                    centred = value - terms[lane, j, 0]
                    scaled = centred * terms[lane, j, 1]
                    if has_gaps:
                        density += if_equal(value, value, scaled * centred + terms[lane, j, 2], 0.0)
                    else:
                        density += scaled * centred
                add_to(tile, (panel, lane, row), density)


@kernel
def count(values: Floats, has_gaps: bool, terms: Floats, tile: Floats, counts: Floats) -> None:
    """Add each column's rows, then first moments, then second moments about the lane's mean."""
    lanes, d, _ = terms.shape
    for begin in range(0, len(values), STRIP):
        end = begin + STRIP if begin + STRIP < len(values) else len(values)
        for lane in range(0, lanes, 2):  # two lanes share each load
            n_lanes = 2 if lane + 1 < lanes else 1
            sizes = full(0.0, 2)
            for j in range(d):
                means = joined(
                    full(terms[lane, j, 0], HALF), full(terms[lane + n_lanes - 1, j, 0], HALF)
                )
                rows, first, second = full(0.0, WIDE), full(0.0, WIDE), full(0.0, WIDE)
                recount_rows = has_gaps or j == 0
                for panel in range(begin, end):
                    for row in range(0, PANEL, HALF):
                        value = repeated(load(values, (panel, j, row), HALF), 2)
                        weight = load_lines(tile, (panel, lane, row), 2, n_lanes, HALF)
                        centred = value - means
                        if recount_rows:
                            rows += if_equal(value, value, weight, 0.0)
                            centred = if_equal(value, value, centred, 0.0)
                        weighted = weight * centred
                        first += weighted
                        second += weighted * centred
                if recount_rows:
                    sizes = line_sums(rows, 2)
                add_to_lines(counts, (lane, j), sizes, n_lanes, 1)
                add_to_lines(counts, (lane, d + j), line_sums(first, 2), n_lanes, 1)
                add_to_lines(counts, (lane, 2 * d + j), line_sums(second, 2), n_lanes, 1)
