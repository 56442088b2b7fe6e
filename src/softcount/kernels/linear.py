"""Log-densities that are linear in a row's features, and the matching counts."""

from softcount.arrays import Floats
from softcount.kernels.compile import kernel
from softcount.kernels.simd import (
    PANEL,
    REGISTER,
    WIDE,
    add_to,
    add_to_lines,
    full,
    line_sums,
    load,
    load_lines,
    repeated,
)

# Panels counted at a time, so that their responsibilities stay in the fastest cache.
STRIP = 2 * REGISTER
_PAIR = 2 * WIDE


@kernel
def add_products(features: Floats, coefficients: Floats, tile: Floats) -> None:
    """Add features · coefficients, for as many features as there are coefficients."""
    lanes, width = coefficients.shape
    for panel in range(len(features)):
        for lane in range(0, lanes, 2):
            # Two lanes share each load.
            other = lane + 1 if lane + 1 < lanes else lane
            for row in range(0, PANEL, WIDE):
                first, second = full(0.0, WIDE), full(0.0, WIDE)
                for feature in range(width):
                    value = load(features, (panel, feature, row), WIDE)
                    first += value * coefficients[lane, feature]
                    second += value * coefficients[other, feature]
                add_to(tile, (panel, lane, row), first)
                if other != lane:
                    add_to(tile, (panel, other, row), second)


@kernel
def count(features: Floats, tile: Floats, counts: Floats) -> None:
    """Add responsibilities × features, for as many features as there are counts."""
    lanes, width = counts.shape
    for begin in range(0, len(features), STRIP):
        end = begin + STRIP if begin + STRIP < len(features) else len(features)
        for lane in range(0, lanes, 2):
            n_lanes = 2 if lane + 1 < lanes else 1
            for feature in range(width):
                sums = full(0.0, _PAIR)
                for panel in range(begin, end):
                    for row in range(0, PANEL, WIDE):
                        value = repeated(load(features, (panel, feature, row), WIDE), 2)
                        sums += value * load_lines(tile, (panel, lane, row), 2, n_lanes, WIDE)
                add_to_lines(counts, (lane, feature), line_sums(sums, 2), n_lanes, 1)
