"""Rising factorials, in the form that stays accurate as overdispersion vanishes."""

import math

import numpy as np

from softcount.arrays import Floats
from softcount.kernels.compile import inlined, kernel

_SERIES_FROM = 16.0  # where Stirling's series is good to rounding


@inlined
def _stirling(z: float) -> tuple[float, float]:
    """What log Γ(z) has beyond (z - 1/2) log z - z + const, and what ψ(z) lacks of log z."""
    w = 1 / (z * z)
    log_gamma = (1 / 12 - w * (1 / 360 - w * (1 / 1260 - w * (1 / 1680 - w / 1188)))) / z
    return log_gamma, 0.5 / z + w * (
        1 / 12 - w * (1 / 120 - w * (1 / 252 - w * (1 / 240 - w / 132)))
    )


@kernel
def rising(counts: Floats, sizes: Floats) -> tuple[Floats, Floats]:
    """The sums over k < count of log(1 + k / size), and of k / (size + k).

    `sizes` has shape (lanes, entries), and `counts` a whole number for each entry.
    """
    logs, repeats = np.empty(sizes.shape), np.empty(sizes.shape)
    for lane in range(len(sizes)):
        for entry in range(len(counts)):
            x, size = counts[entry], sizes[lane, entry]
            k, log_sum, repeat = 0.0, 0.0, 0.0
            while k < x and (x <= 4 or size + k < _SERIES_FROM):
                log_sum += math.log1p(k / size)
                repeat += k / (size + k)
                k += 1
            if k < x:
                low, rest = size + k, x - k
                growth = math.log1p(rest / low)
                (gamma_low, psi_low), (gamma_high, psi_high) = _stirling(low), _stirling(size + x)
                log_sum += rest * math.log1p(k / size) + (size + x - 0.5) * growth - rest
                log_sum += gamma_high - gamma_low
                if x < 1e-4 * size:  # the difference below would cancel
                    pairs = x * (x - 1) / (2 * size)
                    repeat = pairs * (1 - (2 * x - 1) / (3 * size) + pairs / size)
                else:
                    repeat += rest - size * (growth + psi_low - psi_high)
            logs[lane, entry], repeats[lane, entry] = log_sum, repeat
    return logs, repeats
