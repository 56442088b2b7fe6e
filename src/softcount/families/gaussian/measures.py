"""The Gaussian family that a covariance's name stands for, and what it takes from its columns."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from softcount.arrays import Array
from softcount.data.redundancy import resolution
from softcount.errors import InputError
from softcount.families.gaussian.base import GaussianFamily
from softcount.families.gaussian.correlated import CorrelatedFamily
from softcount.families.gaussian.diagonal import DiagonalFamily
from softcount.families.gaussian.pooled import PooledDiagonalFamily, PooledFamily
from softcount.families.gaussian.structure import POOLED, Structure

_FINEST_SCALE = 1e-100


def gaussian_family(
    columns: tuple[str, ...], covariance: str, *measures: Any, blurs: tuple[float, ...] = ()
) -> GaussianFamily:
    is_correlated = Structure.named(Structure.checked_name(covariance), len(columns)).is_correlated
    if covariance in POOLED:
        pooled = PooledFamily if is_correlated else PooledDiagonalFamily
        return pooled(columns, covariance, *measures, blurs=blurs)  # type: ignore[misc]
    return (CorrelatedFamily if is_correlated else DiagonalFamily)(columns, covariance, *measures)


def measures(names: Sequence[str], columns: Sequence[Array]) -> list[tuple[float, ...]]:
    """The columns' centres, their scales and their resolutions."""
    return list(zip(*map(measure, names, columns, strict=True), strict=True))


def measure(name: str, values: Array) -> tuple[float, float, float]:
    step, gaps = resolution(values), np.isnan(values)
    seen = values[~gaps] if gaps.any() else values
    scale = max(float(seen.std(dtype=np.float64)), step / 2)
    if scale < _FINEST_SCALE:
        raise InputError(f"Column {name!r} varies by under {_FINEST_SCALE}. Rescale it.")
    return float(seen.mean(dtype=np.float64)), scale, max(step, _FINEST_SCALE**1.25)
