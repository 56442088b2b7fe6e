"""Exponential and logarithm of vectors, good to a few units in the last place.

Numba's own are scalar. Both split off a power of two and sum a short series on the rest.
"""

import math

from softcount.kernels.compile import inlined
from softcount.kernels.simd import Vector, bits_add, bits_and, bits_left, bits_right, if_less

# exp is exactly 0 below this, which keeps slow subnormal numbers out of the counts.
NEGLIGIBLE = -500.0
# log treats anything smaller as this, so that a count of 0 times log 0 is 0.
TINY = 1e-300

# ln 2 in two parts; the first has so few bits that its product with an exponent is exact.
_LN2_HIGH = 0.693145751953125
_LN2_LOW = 1.4286068203094173e-06
_LOG2_E = math.log2(math.e)
_EXP_SERIES = tuple(1 / math.factorial(power) for power in range(11, -1, -1))
_EXP_LAST = 1 / math.factorial(12)
_ATANH_SERIES = tuple(2 / power for power in range(17, 0, -2))
_ATANH_LAST = 2 / 19

# Adding 2**52 rounds a number to a whole one, and leaves that in the lowest bits.
_BIASED_ROUNDER = 2.0**52 + 1023
_BITS_OF_2_TO_52 = 0x4330000000000000
_BITS_OF_ROOT_HALF = 0x3FE6A09E667F3BCD
_ROOT_HALF_TO_ONE = 0x3FF0000000000000 - _BITS_OF_ROOT_HALF
_MANTISSA = 2**52 - 1


@inlined
def maximum(left: Vector, right: Vector) -> Vector:
    """The larger of each pair."""
    return if_less(left, right, right, left)


@inlined
def exp(x: Vector) -> Vector:
    """e**x, for x below 700."""
    biased = x * _LOG2_E + _BIASED_ROUNDER
    exponent = biased - _BIASED_ROUNDER
    rest = x - exponent * _LN2_HIGH - exponent * _LN2_LOW
    square = rest * rest  # even and odd powers make two short chains, which run side by side
    even, odd = square * _EXP_LAST + _EXP_SERIES[1], square * _EXP_SERIES[0] + _EXP_SERIES[2]
    for term in range(3, len(_EXP_SERIES) - 2, 2):
        even, odd = even * square + _EXP_SERIES[term], odd * square + _EXP_SERIES[term + 1]
    series = (even * rest + odd) * rest + 1.0
    return if_less(x, NEGLIGIBLE, 0.0, series * bits_left(biased, 52))


@inlined
def log(x: Vector) -> Vector:
    """The natural logarithm of a finite x, as 2 atanh((m - 1) / (m + 1)) with m near 1."""
    shifted = bits_add(maximum(x, TINY), _ROOT_HALF_TO_ONE)
    exponent = bits_add(bits_right(shifted, 52), _BITS_OF_2_TO_52) - _BIASED_ROUNDER
    mantissa = bits_add(bits_and(shifted, _MANTISSA), _BITS_OF_ROOT_HALF)
    ratio = (mantissa - 1.0) / (mantissa + 1.0)
    square = ratio * ratio
    series = square * _ATANH_LAST + _ATANH_SERIES[0]
    for term in range(1, len(_ATANH_SERIES)):
        series = series * square + _ATANH_SERIES[term]
    return exponent * _LN2_HIGH + (series * ratio + exponent * _LN2_LOW)
