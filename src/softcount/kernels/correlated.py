"""Correlated Gaussian columns. A missing cell sits at its lane's mean here; see `conditional`.

`theta` holds a lane's d means, then the lower triangle of its covariance, row by row.
"""

from softcount.arrays import Floats
from softcount.kernels.compile import brief_kernel, inlined, kernel
from softcount.kernels.simd import (
    OCTET,
    PANEL,
    REGISTER,
    WIDE,
    Vector,
    add_to,
    full,
    if_equal,
    line_sums,
    load,
    load_lines,
    repeated,
    store,
    total,
)

SIDE = 4  # the scatter matrix is summed in blocks of SIDE × _ACROSS, which fill the registers
_ACROSS = 4 if REGISTER == 8 else 2
_BLOCK_LINE = _ACROSS * REGISTER
STRIP = 8  # panels centred at a time
# The extra octet keeps successive lines of the scratch space out of the same cache set.
SCRATCH_LINE = STRIP * PANEL + OCTET


@inlined
def _centred(value: Vector, mean: float) -> Vector:
    return if_equal(value, value, value - mean, 0.0)


@inlined
def _squared_length(scratch: Floats, inverses: Floats, lane: int, d: int) -> Vector:
    """Of the centred rows after whitening. Two lines of the matrix share each load."""
    distance = full(0.0, WIDE)
    for i in range(0, d, 2):
        first, second = full(0.0, WIDE), full(0.0, WIDE)
        for j in range(i + 2):
            centred = load(scratch, (0, j), WIDE)
            first += centred * inverses[lane, i, j]
            second += centred * inverses[lane, i + 1, j]
        distance += first * first + second * second
    return distance


@kernel
def add_log_density(
    values: Floats, theta: Floats, inverses: Floats, log_peaks: Floats, scratch: Floats,
    tile: Floats,
) -> None:  # fmt: skip
    """`inverses` and `scratch` are padded with zeros to a multiple of SIDE columns."""
    d = values.shape[1]
    for panel in range(len(values)):
        for lane in range(len(theta)):
            for row in range(0, PANEL, WIDE):
                for j in range(d):
                    value = load(values, (panel, j, row), WIDE)
                    store(scratch, (0, j), _centred(value, theta[lane, j]))
                distance = _squared_length(scratch, inverses, lane, d)
                add_to(tile, (panel, lane, row), log_peaks[lane] - 0.5 * distance)


@inlined
def _add_scatter(scratch: Floats, rows: int, lane: int, scatter: Floats) -> None:
    for i in range(0, scatter.shape[1], SIDE):
        for j in range(0, i + SIDE, _ACROSS):
            a = b = c = d = full(0.0, _BLOCK_LINE)
            for row in range(0, rows, REGISTER):
                centred = load_lines(scratch, (0, j, row), _ACROSS, _ACROSS, REGISTER)
                a += centred * repeated(load(scratch, (1, i, row), REGISTER), _ACROSS)
                b += centred * repeated(load(scratch, (1, i + 1, row), REGISTER), _ACROSS)
                c += centred * repeated(load(scratch, (1, i + 2, row), REGISTER), _ACROSS)
                d += centred * repeated(load(scratch, (1, i + 3, row), REGISTER), _ACROSS)
            add_to(scatter, (lane, i, j), line_sums(a, _ACROSS))
            add_to(scatter, (lane, i + 1, j), line_sums(b, _ACROSS))
            add_to(scatter, (lane, i + 2, j), line_sums(c, _ACROSS))
            add_to(scatter, (lane, i + 3, j), line_sums(d, _ACROSS))


@kernel
def count(
    values: Floats, theta: Floats, tile: Floats, scratch: Floats, counts: Floats, scatter: Floats
) -> None:
    """Add rows and first moments to `counts`, and second moments to `scatter`'s lower blocks."""
    for begin in range(0, len(values), STRIP):
        end = begin + STRIP if begin + STRIP < len(values) else len(values)
        for lane in range(len(theta)):
            size = full(0.0, PANEL)
            for panel in range(begin, end):
                size += load(tile, (panel, lane), PANEL)
            counts[lane, 0] += total(size)
            for j in range(values.shape[1]):
                mean, moment = theta[lane, j], full(0.0, WIDE)
                for panel in range(begin, end):
                    for row in range(0, PANEL, WIDE):
                        centred = _centred(load(values, (panel, j, row), WIDE), mean)
                        weighted = centred * load(tile, (panel, lane, row), WIDE)
                        moment += weighted
                        store(scratch, (0, j, (panel - begin) * PANEL + row), centred)
                        store(scratch, (1, j, (panel - begin) * PANEL + row), weighted)
                counts[lane, 1 + j] += total(moment)
            _add_scatter(scratch, (end - begin) * PANEL, lane, scatter)


@brief_kernel
def pack_scatter(scatter: Floats, d: int, counts: Floats) -> None:
    """Put each lower triangle after the rows and first moments in `counts`."""
    for lane in range(len(counts)):
        slot = 1 + d
        for i in range(d):
            for j in range(i + 1):
                counts[lane, slot] = scatter[lane, i, j]
                slot += 1
