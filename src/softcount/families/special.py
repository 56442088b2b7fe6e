"""Special functions from SciPy, imported on first use: most fits need none, and it loads slowly."""

from softcount.arrays import Floats


def log_gamma(values: Floats) -> Floats:
    from scipy import special

    return special.gammaln(values)


def digamma(values: Floats) -> Floats:
    from scipy import special

    return special.digamma(values)


def trigamma(values: Floats) -> Floats:
    from scipy import special

    return special.zeta(2, values)
