"""Known groups in a tile. `codes` has each row's, and `whole` each panel's, or -1 if mixed."""

import numpy as np

from softcount.arrays import Floats, Integers, Mask
from softcount.kernels.compile import brief_kernel, inlined
from softcount.kernels.simd import PANEL, full, load, store, total


@brief_kernel
def fill_log_shares(codes: Integers, whole: Integers, log_shares: Floats, tile: Floats) -> None:
    for panel in range(len(tile)):
        for lane in range(len(log_shares)):
            if whole[panel] >= 0:
                store(tile, (panel, lane), full(log_shares[lane, whole[panel]], PANEL))
                continue
            for row in range(PANEL):
                tile[panel, lane, row] = log_shares[lane, codes[panel, 0, row]]


@brief_kernel
def count_rows(codes: Integers, whole: Integers, tile: Floats, sizes: Floats) -> None:
    for panel in range(len(tile)):
        for lane in range(len(sizes)):
            if whole[panel] >= 0:
                sizes[lane, whole[panel]] += total(load(tile, (panel, lane), PANEL))
                continue
            for row in range(PANEL):
                sizes[lane, codes[panel, 0, row]] += tile[panel, lane, row]


@inlined
def _n_others(is_member: Mask, panel: int) -> int:
    n_members = 0
    for row in range(PANEL):
        n_members += is_member[panel, row]
    return PANEL - n_members


@brief_kernel
def set_aside(is_member: Mask, tile: Floats) -> Floats:
    """Zero the other groups' rows, and return what they held."""
    n_others = 0
    for panel in range(len(tile)):
        n_others += _n_others(is_member, panel)
    others, taken = np.empty((n_others, tile.shape[1])), 0
    for panel in range(len(tile) if n_others else 0):
        for row in range(PANEL if _n_others(is_member, panel) else 0):
            if not is_member[panel, row]:
                for lane in range(tile.shape[1]):
                    others[taken, lane], tile[panel, lane, row] = tile[panel, lane, row], 0.0
                taken += 1
    return others


@brief_kernel
def put_back(is_member: Mask, others: Floats, tile: Floats) -> None:
    taken = 0
    for panel in range(len(tile) if len(others) else 0):
        for row in range(PANEL if _n_others(is_member, panel) else 0):
            if not is_member[panel, row]:
                for lane in range(tile.shape[1]):
                    tile[panel, lane, row] = others[taken, lane]
                taken += 1
