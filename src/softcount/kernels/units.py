"""Between a tile of rows and a tile of their units. `owners` has each row's unit, in panels.

Places are flat and unsigned, which spares each a check for a negative index.
"""

import numpy as np

from softcount.arrays import Floats, Integers
from softcount.kernels.compile import inlined, kernel
from softcount.kernels.simd import PANEL


@inlined
def _find(owners: Integers, panel: int, lanes: int, places: Integers) -> None:
    for row in range(PANEL):
        unit = owners[panel, 0, row]
        places[row] = (unit >> 5) * lanes * PANEL + (unit & 31)


@kernel
def add_up(owners: Integers, tile: Floats, by_unit: Floats) -> None:
    flat, places = by_unit.ravel(), np.empty(PANEL, np.uint64)
    for panel in range(len(tile)):
        _find(owners, panel, tile.shape[1], places)
        for lane in range(tile.shape[1]):
            # Rows far apart seldom share a unit, so their additions need not wait for each other.
            for row in range(PANEL // 4):
                for far in range(row, PANEL, PANEL // 4):
                    flat[places[np.uint64(far)] + np.uint64(lane * PANEL)] += tile[
                        panel, lane, np.uint64(far)
                    ]


@kernel
def spread(owners: Integers, by_unit: Floats, tile: Floats) -> None:
    flat, places = by_unit.ravel(), np.empty(PANEL, np.uint64)
    for panel in range(len(tile)):
        _find(owners, panel, tile.shape[1], places)
        for lane in range(tile.shape[1]):
            for row in range(PANEL):
                tile[panel, lane, row] = flat[places[row] + np.uint64(lane * PANEL)]
