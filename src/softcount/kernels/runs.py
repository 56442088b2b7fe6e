"""Sums over short runs of slots, where NumPy's `reduceat` spends its time on setting each up."""

import numpy as np

from softcount.arrays import Floats, Integers
from softcount.kernels.compile import brief_kernel


@brief_kernel
def totals(values: Floats, sizes: Integers) -> Floats:
    """For shape (lanes, slots): each run's sum, in every slot of the run."""
    sums = np.empty(values.shape)
    for lane in range(len(values)):
        first = 0
        for size in sizes:
            total = 0.0
            for slot in range(first, first + size):
                total += values[lane, slot]
            for slot in range(first, first + size):
                sums[lane, slot] = total
            first += size
    return sums
