"""Timing and table printing for the benchmark."""

import time
import tracemalloc

import numpy as np


def timed(work):
    """Seconds taken, and the result."""
    began = time.perf_counter()
    result = work()
    return time.perf_counter() - began, result


def peak_bytes(work):
    """The most memory that NumPy, Numba and Python held during the work, above what they had."""
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def with_spread(values, unit="", digits=3):
    low, middle, high = (
        f"{v:.{digits}g}" if v < 100 else f"{v:,.0f}" for v in np.quantile(values, [0, 0.5, 1])
    )
    return f"{middle}{unit} ({low}–{high})"


def heading(title, *columns):
    print(f"\n## {title}\n")
    row(*columns)
    row(*["---"] * len(columns))


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)
