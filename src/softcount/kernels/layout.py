"""Moving arrays into and out of the layouts that the kernels read."""

import math
import threading
from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

from softcount.arrays import Array, Floats
from softcount.kernels.compile import brief_kernel
from softcount.kernels.simd import OCTET, PANEL

_CACHE_LINE = 64
_spaces = threading.local()


@brief_kernel
def _aligned_bytes(size: int) -> Array:
    padded = np.zeros(size + _CACHE_LINE, np.uint8)
    first = (_CACHE_LINE - np.int64(padded.ctypes.data) % _CACHE_LINE) % _CACHE_LINE
    return padded[first : first + size]


def aligned_zeros(*shape: int, dtype: DTypeLike = np.float64) -> Array:
    """Zeros that begin on a cache line: a vector that straddles two costs double."""
    return np.ndarray(shape, dtype, _aligned_bytes(math.prod(shape) * np.dtype(dtype).itemsize))


def scratch(name: str, *shape: int) -> Floats:
    """Space that this thread reuses under a name, since fresh pages are slow to touch."""
    size = math.prod(shape)
    space: Floats = getattr(_spaces, name, np.empty(0))
    if not size <= len(space) <= max(16 * size, 2**20):
        setattr(_spaces, name, space := aligned_zeros(size))
    return space[:size].reshape(shape)


def round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


def to_panels(
    columns: Sequence[Array], dtype: DTypeLike = np.float64, padding: float | None = None
) -> Array:
    """Shape (panels, columns, 32). The last panel is filled with `padding` or the last row."""
    n_rows = len(columns[0])
    whole, spare = divmod(n_rows, PANEL)
    panels = aligned_zeros(whole + (spare > 0), len(columns), PANEL, dtype=dtype)
    for position, column in enumerate(columns):
        panels[:whole, position] = column[: n_rows - spare].reshape(whole, PANEL)
        if spare:
            panels[whole, position, :spare] = column[-spare:]
    if spare:
        last_row = panels[whole, :, spare - 1 : spare]
        panels[whole, :, spare:] = last_row if padding is None else padding
    return panels


def from_panels(panels: Array) -> Array:
    """Shape (rows, columns), padding included."""
    return panels.transpose(0, 2, 1).reshape(-1, panels.shape[1])


def lane_major_zeros(lanes: int, width: int) -> Floats:
    """Shape (blocks, width, 8): eight lanes side by side in each vector."""
    return aligned_zeros(round_up(lanes, OCTET) // OCTET, width, OCTET)


def to_lane_major(values: Floats) -> Floats:
    """From shape (lanes, width). Spare lanes repeat the last one."""
    blocks = lane_major_zeros(*values.shape)
    _fill_lane_major(values, blocks)
    return blocks


@brief_kernel
def _fill_lane_major(values: Floats, blocks: Floats) -> None:
    lanes, width = values.shape
    for lane in range(len(blocks) * OCTET):
        source = lane if lane < lanes else lanes - 1
        for slot in range(width):
            blocks[lane // OCTET, slot, lane % OCTET] = values[source, slot]


def from_lane_major(blocks: Floats, lanes: int) -> Floats:
    """Back to shape (lanes, width)."""
    return from_panels(blocks)[:lanes]
