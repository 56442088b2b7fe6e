"""After each guarded step of the EM loop: how long the next should be, and whether to stop."""

import numpy as np

from softcount.arrays import Floats, Integers, Mask
from softcount.kernels.compile import brief_kernel

_SHORTEST, _LONGEST = 1 / 20, 1e6  # in quasi-Newton steps
_CALM_ITERATIONS = 3
_CAUTION = 4.0  # the prediction knows only the directions that it has tried
_ROUNDING = 4 * float(np.finfo(np.float64).eps)


@brief_kernel
def settle(
    ids: Integers,
    is_plain: Mask,
    kept: Mask,
    is_convex: Mask,
    remaining: Floats,
    before: Floats,
    tol: float,
    logliks: Floats,
    lengths: Floats,
    n_seen: Integers,
    calm: Integers,
) -> Mask:
    """Which running starts have converged. The arrays after `tol` cover every start.

    Steps lengthen on a convex slope, and shorten when refused.
    """
    converged = np.empty(len(ids), np.bool_)
    for i in range(len(ids)):
        start = ids[i]
        if is_plain[i]:
            lengths[start] = 1.0
        elif kept[i]:
            longest = _LONGEST if is_convex[i] else 1.0
            lengths[start] = lengths[start] * 4 if lengths[start] * 4 < longest else longest
        else:
            lengths[start] /= 4
        if lengths[start] < _SHORTEST:
            lengths[start], n_seen[start] = 0.0, 0

        noise = _ROUNDING * abs(before[i])
        limit = tol + _CAUTION * noise
        is_small = remaining[i] * _CAUTION < limit and logliks[start] - before[i] < limit
        is_calm = is_small and not (is_convex[i] and remaining[i] > noise)
        calm[start] = calm[start] + 1 if is_calm else 0
        # An M step can only be refused by rounding, so nothing more can be gained.
        converged[i] = calm[start] >= _CALM_ITERATIONS or (is_plain[i] and not kept[i])
    return converged
