"""Categorical items by table lookup.

Several items are folded into one code, whose table line holds their summed log-probabilities for
eight lanes. Counting adds to the same lines, and unfolds them once at the end.

`items` has a row an item: its first parameter slot, its number of levels, its radix (one more, if
it has gaps), its place value in the code, and its group's first table line.
"""

from softcount.arrays import Array, Floats
from softcount.kernels.compile import brief_kernel, kernel
from softcount.kernels.elementary import log
from softcount.kernels.simd import (
    OCTET,
    PANEL,
    add_to,
    add_to_coded,
    add_to_lines,
    full,
    load,
    load_coded,
    load_lines,
    store,
    transposed,
)

SLOT, LEVELS, RADIX, PLACE, LINE = range(5)


@brief_kernel
def fold(probabilities: Floats, items: Array, table: Floats) -> None:
    """Fill a zeroed table from lane-major probabilities."""
    for block in range(len(table)):
        for item in range(len(items)):
            place, first = items[item, PLACE], items[item, LINE]
            for level in range(items[item, RADIX] - 1, -1, -1):
                term = full(0.0, OCTET)
                if level < items[item, LEVELS]:
                    term = log(load(probabilities, (block, items[item, SLOT] + level), OCTET))
                for line in range(first, first + place):
                    earlier = load(table, (block, line), OCTET)
                    store(table, (block, line + level * place), earlier + term)


@brief_kernel
def unfold(tally: Floats, items: Array, counts: Floats) -> None:
    """Turn counts by code into lane-major counts by level. The tally is used up."""
    for block in range(len(tally)):
        for item in range(len(items) - 1, -1, -1):
            place, first = items[item, PLACE], items[item, LINE]
            for level in range(items[item, RADIX]):
                count = full(0.0, OCTET)
                for line in range(first, first + place):
                    part = load(tally, (block, line + level * place), OCTET)
                    count += part
                    if level:
                        add_to(tally, (block, line), part)
                if level < items[item, LEVELS]:
                    store(counts, (block, items[item, SLOT] + level), count)


@kernel
def add_log_density(codes: Array, table: Floats, tile: Floats) -> None:
    for block in range(len(table)):
        lane = block * OCTET
        for panel in range(len(codes)):
            for row in range(0, PANEL, OCTET):
                square = load_coded(table, (block,), codes, (panel, 0, row))
                for group in range(1, codes.shape[1]):
                    square += load_coded(table, (block,), codes, (panel, group, row))
                add_to_lines(
                    tile, (panel, lane, row), transposed(square), tile.shape[1] - lane, OCTET
                )


@kernel
def count(codes: Array, tile: Floats, tally: Floats) -> None:
    for block in range(len(tally)):
        lane = block * OCTET
        for panel in range(len(codes)):
            for row in range(0, PANEL, OCTET):
                lines = load_lines(tile, (panel, lane, row), OCTET, tile.shape[1] - lane, OCTET)
                square = transposed(lines)
                for group in range(codes.shape[1]):
                    add_to_coded(tally, (block,), codes, (panel, group, row), square)
