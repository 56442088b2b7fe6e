"""Checks on the numbers that users pass."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, cast, get_args

import numpy as np

from softcount import limits
from softcount.em.optima import Controls
from softcount.em.search import Effort
from softcount.errors import InputError, listing

MAX_ITER = 10_000
TOL = 1e-8


def whole_number(name: str, value: object, low: int, high: float = math.inf) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= int(value) <= high:
        allowed = f"from {low} up" if high == math.inf else f"from {low} to {high:,}"
        raise InputError(f"{name} must be a whole number {allowed}, not {value!r}.")
    return int(value)


def class_count(value: object) -> int:
    return whole_number("The number of classes", value, 1, limits.CLASSES)


def from_zero(name: str, value: object) -> float:
    if not isinstance(value, Real) or not 0 <= cast(float, value) < 1e300:
        raise InputError(f"{name} must be a number from 0 up, not {value!r}.")
    return float(value)


@dataclass(frozen=True)
class Plan:
    """How to search; see `fit`."""

    n_starts: int | None
    controls: Controls
    n_jobs: int | None
    rng: np.random.Generator
    seed: int | None
    checkpoint: Any = None
    effort: Effort = "normal"

    @classmethod
    def of(
        cls,
        n_starts: object = None,
        max_iter: object = MAX_ITER,
        tol: object = None,
        accelerate: bool = True,
        n_jobs: object = None,
        random_state: object = 0,
        checkpoint: object = None,
        effort: object = "normal",
    ) -> Plan:
        controls = Controls(
            whole_number("max_iter", max_iter, 0, 10**9),
            TOL if tol is None else from_zero("tol", tol),
            bool(accelerate),
            may_ease=tol is None and bool(accelerate),
        )
        chosen = cast(Effort, one_of("effort", effort, get_args(Effort)))
        starts = None if n_starts is None else whole_number("n_starts", n_starts, 1, limits.STARTS)
        seed = int(random_state) if isinstance(random_state, Integral) else None
        return cls(
            starts,
            controls,
            thread_count(n_jobs),
            generator(random_state),
            seed,
            checkpoint,
            chosen,
        )


def one_of(name: str, value: object, allowed: Sequence[str]) -> str:
    if not isinstance(value, str) or value.lower() not in allowed:
        raise InputError(f"{name} must be one of {listing(allowed)}, not {value!r}.")
    return value.lower()


def fraction(name: str, value: object) -> float:
    if not isinstance(value, Real) or not 0 < cast(float, value) < 1:
        raise InputError(f"{name} must lie between 0 and 1, not {value!r}.")
    return float(value)


def thread_count(n_jobs: object) -> int | None:
    if n_jobs is not None and (not isinstance(n_jobs, Integral) or n_jobs == 0):
        raise InputError(f"n_jobs must be a number of threads, or -1 for all, not {n_jobs!r}.")
    return None if n_jobs is None else int(n_jobs)


def generator(random_state: Any) -> np.random.Generator:
    try:
        return np.random.default_rng(random_state)
    except TypeError, ValueError:
        raise InputError(
            f"The seed (random_state) must be a whole number from 0 up, not {random_state!r}."
        ) from None
