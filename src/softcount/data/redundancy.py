"""The resolution of a column, and columns that only repeat what others say."""

import math
from collections.abc import Sequence

import numpy as np

from softcount.arrays import Array, Floats
from softcount.data.column import distinct_numbers
from softcount.errors import listing

_ROWS_EXAMINED = 2_000
_ROWS_SORTED = 100_000
_MOST_COLUMNS = 300
_ROUNDING_STEPS = 16  # how many float64 steps a few operations can be out by


def resolution(values: Array) -> float:
    """The finest difference that the column records."""
    if len(values) > 4 * _ROWS_EXAMINED:  # if these have no tie, the step is too fine to matter
        some = values[:: len(values) // _ROWS_EXAMINED]
        values = some if len(distinct_numbers(some)) == len(some) else values
    if len(values) > 2 * _ROWS_SORTED:  # so many show the step; the ends show that there is one
        ends = np.fmin.reduce(values), np.fmax.reduce(values)
        values = np.append(values[:: len(values) // _ROWS_SORTED], ends)
    distinct = distinct_numbers(values)
    typical = abs(distinct[len(distinct) // 2])
    if len(distinct) == 1:
        decimals = np.format_float_positional(float(typical), precision=6, trim="-")
        step = 10.0 ** -len(decimals.partition(".")[2])
    else:
        step = float(np.diff(distinct.astype(np.float64)).min())
    return max(step, _float_step(typical))


def _float_step(value: np.generic) -> float:
    single = float(np.spacing(value)) if isinstance(value, np.float32) else 0.0
    return max(single, _ROUNDING_STEPS * math.ulp(float(value.item())))


def linear_dependents(names: Sequence[str], columns: Sequence[Array]) -> dict[str, list[str]]:
    """Each column that is a linear function of others, up to rounding, with those others.

    Looks at complete rows, and only where they are many enough to rule out chance.
    """
    if not 2 <= len(names) <= _MOST_COLUMNS:
        return {}
    complete = np.ones(len(columns[0]), bool)
    for column in columns:
        complete &= ~np.isnan(column)
    rows = np.flatnonzero(complete)
    examined = rows[:: max(len(rows) // _ROWS_EXAMINED, 1)]
    values = np.stack([column[examined] for column in columns], axis=1, dtype=np.float64)
    if len(np.unique(values @ np.sqrt(np.arange(2, len(names) + 2)))) < len(names) + 4:
        return {}
    noise = np.array([_rounding_noise(column[examined]) for column in columns])
    centre = values.mean(axis=0)
    # QR keeps the precision that a covariance matrix would lose.
    triangle = _triangle(values - centre) / math.sqrt(len(values))

    dependents: dict[str, list[str]] = {}
    kept = [j for j in range(len(names)) if np.ptp(values[:, j]) > 0]
    while found := _first_relation(triangle[:, kept], noise[kept]):
        members, coefficients = [kept[j] for j in found[0]], found[1]
        residual = sum(
            coefficient * (columns[j][rows] - centre[j])
            for j, coefficient in zip(members, coefficients, strict=True)
        )
        odd_one = members[_odd_one_out(coefficients)]
        kept.remove(odd_one)
        if np.std(residual) <= 2 * np.linalg.norm(coefficients * noise[members]):
            dependents[names[odd_one]] = [names[j] for j in members if j != odd_one]
    return dependents


def exact_dependent(columns: Sequence[Array]) -> int | None:
    """The position of the first centred column that those before it reproduce."""
    if not columns:
        return None
    values = np.stack(columns, axis=1)
    pivots = np.zeros(len(columns))
    pivots[: len(values)] = np.abs(np.diag(_triangle(values)))
    is_dependent = pivots < 1e-7 * np.linalg.norm(values, axis=0)
    return int(is_dependent.argmax()) if is_dependent.any() else None


def dependence_reason(others: Sequence[str]) -> str:
    return f"it is a linear function of {listing(others)}, so it adds nothing to them"


def _triangle(columns: Floats) -> Floats:
    return np.asarray(np.linalg.qr(columns, mode="r"))


def _rounding_noise(values: Array) -> float:
    """The standard deviation of the error made in writing the values down."""
    step, spread = resolution(values), float(np.std(values, dtype=np.float64))
    # Coarse values, such as answer codes, are exact; only fine ones can have been rounded.
    rounded = step / math.sqrt(12) if step < spread / 5 else 0.0
    return max(rounded, _float_step(np.abs(values).max()))


def _first_relation(columns: Floats, noise: Floats) -> tuple[list[int], Floats] | None:
    """The positions and coefficients of the first combination that is zero but for noise."""
    if columns.shape[1] < 2:
        return None
    spreads = np.linalg.norm(columns, axis=0)
    triangle = _triangle(columns)
    for j in np.flatnonzero(np.abs(np.diag(triangle)) < 0.1 * spreads):
        coefficients = np.append(-np.linalg.solve(triangle[:j, :j], triangle[:j, j]), 1.0)
        limit = 1.5 * np.linalg.norm(coefficients * noise[: j + 1])
        if abs(triangle[j, j]) <= limit:
            matters = np.abs(coefficients) * spreads[: j + 1] > limit
            if np.count_nonzero(matters) >= 2:
                return np.flatnonzero(matters).tolist(), coefficients[matters]
    return None


def _odd_one_out(coefficients: Floats) -> int:
    """The total or mean, whose sign is unlike the rest; failing that, the last column."""
    for alone in (coefficients > 0, coefficients < 0):
        if len(coefficients) > 2 and np.count_nonzero(alone) == 1:
            return int(alone.argmax())
    return len(coefficients) - 1
