"""Turning axes that all classes share (after Flury and Gautschi 1986)."""

import math

from softcount.arrays import Floats
from softcount.kernels.compile import inlined, kernel


@inlined
def _turn_columns(matrix: Floats, i: int, j: int, cosine: float, sine: float) -> None:
    for row in range(len(matrix)):
        left, right = matrix[row, i], matrix[row, j]
        matrix[row, i], matrix[row, j] = cosine * left + sine * right, cosine * right - sine * left


@kernel
def turn_common_axes(scatter: Floats, precisions: Floats, axes: Floats) -> None:
    """Turn each pair of axes, in place, to the least sum of scatter × precision along them.

    `scatter` is (starts, K, d, d), in those axes' coordinates; `precisions` is (starts, K, d), and
    `axes` (starts, 1, d, d).
    """
    n_starts, n_classes, d = precisions.shape
    for start in range(n_starts):
        for i in range(d):
            for j in range(i):
                along, across = 0.0, 0.0
                for k in range(n_classes):
                    weight = precisions[start, k, j] - precisions[start, k, i]
                    along += weight * (scatter[start, k, i, i] - scatter[start, k, j, j])
                    across += weight * 2 * scatter[start, k, i, j]
                angle = 0.5 * math.atan2(across, along + 0.0)
                cosine, sine = math.cos(angle), math.sin(angle)
                _turn_columns(axes[start, 0], i, j, cosine, sine)
                for k in range(n_classes):
                    _turn_columns(scatter[start, k], i, j, cosine, sine)
                    _turn_columns(scatter[start, k].T, i, j, cosine, sine)
