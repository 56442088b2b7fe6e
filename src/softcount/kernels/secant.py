"""Limited-memory BFGS with the EM step as its preconditioner.

An EM step is close to the gradient times the inverse of the complete-data information. So that
inverse can be BFGS's first guess at the inverse Hessian without ever being formed (Jamshidian and
Jennrich 1997, JRSS B 59): each secant pair keeps the change in the EM step beside the change in
the gradient, and the two-loop recursion carries both.

The work is in free coordinates: a slot over its unit or, for a rooted slot, its square root, in
which a boundary at 0 is an ordinary optimum.

`memory` has shape (starts, 2 + pairs, 3, width), with the width padded to whole panels. Its entries
hold a position, an EM step and a gradient: entry HERE at the point held, entry WORK the direction
to go, and the others their changes over recent moves. `curvatures` has one number an entry, and
`n_seen` counts each start's pairs since it last forgot them, or is -1 before its first point.
"""

import math

import numpy as np

from softcount.arrays import Array, Floats, Mask
from softcount.kernels.compile import inlined, kernel
from softcount.kernels.simd import PANEL, add_to, full, load, store, total

HERE, WORK, FIRST_PAIR = range(3)
_POSITION, _STEP, _GRADIENT = range(3)
_LEAST_CURVATURE = 1e-7  # as a share of the slope along the move


@inlined
def _dot(memory: Floats, start: int, entry: int, row: int, other: int, other_row: int) -> float:
    sums = full(0.0, PANEL)
    for at in range(0, memory.shape[3], PANEL):
        left = load(memory, (start, entry, row, at), PANEL)
        sums += left * load(memory, (start, other, other_row, at), PANEL)
    return float(total(sums))


@inlined
def _add(memory: Floats, start: int, row: int, multiple: float, entry: int, from_row: int) -> None:
    """Add a multiple of another vector to one of entry WORK's."""
    for at in range(0, memory.shape[3], PANEL):
        term = multiple * load(memory, (start, entry, from_row, at), PANEL)
        add_to(memory, (start, WORK, row, at), term)


@inlined
def _copy(memory: Floats, start: int, to: int, source: int) -> None:
    for row in range(3):
        for at in range(0, memory.shape[3], PANEL):
            store(memory, (start, to, row, at), load(memory, (start, source, row, at), PANEL))


@kernel
def observe(
    starts: Array, moved: Mask, theta: Floats, proposal: Floats, gradient: Floats,
    is_rooted: Mask, units: Floats, memory: Floats, curvatures: Floats, n_seen: Array,
) -> Mask:  # fmt: skip
    """Take in the new points of the starts that moved. Returns where the move was not concave."""
    _, n_classes, n_slots = theta.shape
    is_convex = np.zeros(len(starts), np.bool_)
    for i, start in enumerate(starts):
        if not moved[i]:
            continue
        for k in range(n_classes):
            for slot in range(n_slots):
                here, there, scale = theta[i, k, slot], proposal[i, k, slot], units[slot]
                if is_rooted[slot]:
                    here, there = math.sqrt(here), math.sqrt(there)
                    position, step, scale = here, there - here, 2 * here
                else:
                    position, step = here / scale, (there - here) / scale
                memory[start, WORK, _POSITION, k * n_slots + slot] = position
                memory[start, WORK, _STEP, k * n_slots + slot] = step
                memory[start, WORK, _GRADIENT, k * n_slots + slot] = gradient[i, k, slot] * scale
        if n_seen[start] < 0:
            n_seen[start] = 0
        else:
            for row in range(3):
                for at in range(0, memory.shape[3], PANEL):
                    new = load(memory, (start, WORK, row, at), PANEL)
                    add_to(memory, (start, HERE, row, at), 0.0 - new)
            # Entry HERE now holds the old values less the new.
            curvature = -_dot(memory, start, HERE, _POSITION, HERE, _GRADIENT)
            slope = _dot(memory, start, HERE, _POSITION, WORK, _GRADIENT)
            if curvature > _LEAST_CURVATURE * abs(slope):
                pair = FIRST_PAIR + n_seen[start] % (memory.shape[1] - FIRST_PAIR)
                _copy(memory, start, pair, HERE)
                curvatures[start, pair] = curvature
                n_seen[start] += 1
            else:
                is_convex[i] = slope < 0
        _copy(memory, start, HERE, WORK)
    return is_convex


@kernel
def propose(
    starts: Array, lengths: Floats, is_rooted: Mask, units: Floats, memory: Floats,
    curvatures: Floats, n_seen: Array, theta: Floats,
) -> Floats:  # fmt: skip
    """Add `lengths` quasi-Newton steps to `theta`. Returns the gain that a whole step predicts."""
    _, n_classes, n_slots = theta.shape
    capacity = memory.shape[1] - FIRST_PAIR
    gains, multiples = np.empty(len(starts)), np.empty(capacity)
    for i, start in enumerate(starts):
        _copy(memory, start, WORK, HERE)
        n_pairs = n_seen[start] if n_seen[start] < capacity else capacity
        for age in range(n_pairs):
            pair = FIRST_PAIR + (n_seen[start] - 1 - age) % capacity
            along = _dot(memory, start, pair, _POSITION, WORK, _GRADIENT)
            multiples[age] = along / curvatures[start, pair]
            _add(memory, start, _GRADIENT, multiples[age], pair, _GRADIENT)
            _add(memory, start, _STEP, multiples[age], pair, _STEP)
        if n_pairs:  # EM's steps fall short, so stretch them by as much as the last one did
            pair = FIRST_PAIR + (n_seen[start] - 1) % capacity
            by_em = _dot(memory, start, pair, _STEP, pair, _GRADIENT)
            if 0 < by_em < curvatures[start, pair]:
                _add(memory, start, _STEP, curvatures[start, pair] / by_em - 1, WORK, _STEP)
        for age in range(n_pairs - 1, -1, -1):
            pair = FIRST_PAIR + (n_seen[start] - 1 - age) % capacity
            back = _dot(memory, start, pair, _GRADIENT, WORK, _STEP) / curvatures[start, pair]
            _add(memory, start, _STEP, multiples[age] + back, pair, _POSITION)
        gains[i] = 0.5 * _dot(memory, start, WORK, _STEP, HERE, _GRADIENT)
        if not 0 < gains[i] < 1e100:  # the pairs have gone stale, so fall back on EM's direction
            n_seen[start] = 0
            _copy(memory, start, WORK, HERE)
            gains[i] = 0.5 * _dot(memory, start, HERE, _STEP, HERE, _GRADIENT)
        for k in range(n_classes):
            for slot in range(n_slots):
                step = lengths[i] * memory[start, WORK, _STEP, k * n_slots + slot]
                if is_rooted[slot]:
                    theta[i, k, slot] = (math.sqrt(theta[i, k, slot]) + step) ** 2
                else:
                    theta[i, k, slot] += step * units[slot]
    return gains
