"""The forward and backward recursions of a hidden Markov chain, for all the units of a chunk.

Steps follow each other, unit after unit, and a skipped wave is a step with no row. `ends[r + 1]` is
row r's step, and `ends[0]` is -1. `kinds[s]` is the matrix that leads into step s or, as -1 - u,
says that unit u begins there. States lie along vectors of four, padded with zeros. The
length of the tuple `blocks` is the number of those vectors, so that the loops over them unroll.

The backward pass needs only the filtered probabilities (Rauch, Tung and Striebel's form), so no
density is kept or computed twice.
"""

import numpy as np

from softcount.arrays import Floats, Integers
from softcount.kernels.compile import inlined, kernel
from softcount.kernels.posterior import exponentiate, log_or_nan, peak_of
from softcount.kernels.simd import PANEL, WIDE, Vector, add_to, full, load, store, total

STATES = 4
_FAINT = 1e-30  # filtered probabilities are rescaled only when their sum falls under this


type Blocks = tuple[int, ...]


@inlined
def _mixed(
    weights: Floats, line: int, matrices: Floats, kind: int, block: int, blocks: Blocks
) -> Vector:
    """One block of a line of weights times a matrix."""
    even, odd = full(0.0, STATES), full(0.0, STATES)
    for state in range(0, STATES * len(blocks), 2):
        even += load(matrices, (kind, state, block), STATES) * weights[np.uint64(line), state]
        odd += (
            load(matrices, (kind, state + 1, block), STATES) * weights[np.uint64(line), state + 1]
        )
    return even + odd


@kernel
def forward(
    tile: Floats,
    start: int,
    k: int,
    blocks: Blocks,
    ends: Integers,
    kinds: Integers,
    firsts: Floats,
    matrices: Floats,
    chances: Floats,
    logliks: Floats,
) -> None:
    """Filter one start through a tile of log-densities, into `chances` of shape (steps, states).

    `logliks`, of shape (panels, 32), gets each row's log-likelihood given those before it.
    """
    width, n_rows = STATES * len(blocks), len(ends) - 1
    lanes, masses = range(start * k, (start + 1) * k), np.ones(PANEL)
    before = 0.0
    for state in range(k if ends[0] >= 0 else 0):
        before += chances[ends[0], state]
    for panel in range(len(tile)):
        for row in range(0, PANEL, WIDE):
            peak = peak_of(tile, panel, row, lanes)
            exponentiate(tile, panel, row, lanes, peak)
            store(logliks, (panel, row), peak)
        first = panel * PANEL
        length, own = min(PANEL, n_rows - first), ends[first:]
        for step in range(ends[first] + 1, ends[first + length] + 1):
            for block in range(0, width, STATES):
                store(chances, (step, block), full(1.0, STATES))
        for state in range(k):
            for row in range(length):
                chances[np.uint64(own[row + 1]), state] = tile[
                    panel, np.uint64(start * k + state), row
                ]
        for row in range(length):
            for step in range(own[row] + 1, own[row + 1] + 1):
                kind, mass = kinds[np.uint64(step)], full(0.0, STATES)
                for block in range(0, width, STATES):
                    if kind < 0:
                        prior, before = load(firsts, (-1 - kind, block), STATES), 1.0
                    else:
                        prior = _mixed(chances, step - 1, matrices, kind, block, blocks)
                    joint = prior * load(chances, (step, block), STATES)
                    store(chances, (step, block), joint)
                    mass += joint
                after = total(mass)
                masses[row], before = after / before, after
                if after < _FAINT:
                    for block in range(0, width, STATES):
                        store(chances, (step, block), load(chances, (step, block), STATES) / after)
                    before = 1.0
        for row in range(0, PANEL, WIDE):
            add_to(logliks, (panel, row), log_or_nan(load(masses, (row,), WIDE)))


@inlined
def _begin_unit(chances: Floats, step: int, weight: float) -> None:
    """At a unit's last step, the filtered probabilities are the smoothed ones."""
    mass = full(0.0, STATES)
    for block in range(0, chances.shape[1], STATES):
        mass += load(chances, (step, block), STATES)
    scale = weight / total(mass)
    for block in range(0, chances.shape[1], STATES):
        store(chances, (step, block), load(chances, (step, block), STATES) * scale)


@kernel
def backward(
    tile: Floats,
    start: int,
    k: int,
    blocks: Blocks,
    ends: Integers,
    kinds: Integers,
    weights: Floats,
    matrices: Floats,
    reverses: Floats,
    chances: Floats,
    first_counts: Floats,
    pairs: Floats,
) -> None:
    """Fill one start's lanes of a tile with smoothed probabilities times the units' weights.

    Tiles come last first. `pairs`, times the matrices, are the soft counts of transitions.
    """
    width, n_rows = STATES * len(blocks), len(ends) - 1
    ratios = np.zeros((1, width))
    if ends[n_rows] == len(kinds) - 1:
        _begin_unit(chances, len(kinds) - 1, weights[len(first_counts) - 1])
    for panel in range(len(tile) - 1, -1, -1):
        first = panel * PANEL
        length, own = min(PANEL, n_rows - first), ends[first:]
        for step in range(ends[first + length], ends[first], -1):
            kind = kinds[np.uint64(step)]
            if kind < 0:
                for block in range(0, width, STATES):
                    store(first_counts, (-1 - kind, block), load(chances, (step, block), STATES))
                if step:
                    _begin_unit(chances, step - 1, weights[-2 - kind])
                continue
            for block in range(0, width, STATES):
                inverse = 1.0 / (_mixed(chances, step - 1, matrices, kind, block, blocks) + 1e-300)
                ratio = load(chances, (step, block), STATES) * inverse
                store(ratios, (0, block), ratio)
                for state in range(width):
                    add_to(pairs, (kind, state, block), ratio * chances[np.uint64(step - 1), state])
            for block in range(0, width, STATES):
                later = _mixed(ratios, 0, reverses, kind, block, blocks)
                store(chances, (step - 1, block), load(chances, (step - 1, block), STATES) * later)
        for state in range(k):
            for row in range(length):
                tile[panel, np.uint64(start * k + state), row] = chances[
                    np.uint64(own[row + 1]), state
                ]
            for row in range(length, PANEL):
                tile[panel, np.uint64(start * k + state), row] = 0.0


@kernel
def likeliest_path(
    densities: Floats, kinds: Integers, firsts: Floats, matrices: Floats
) -> Integers:
    """Viterbi's, from each step's log-densities and the logs of the chain's probabilities."""
    n_steps, k = densities.shape
    best, origins = np.empty((n_steps, k)), np.zeros((n_steps, k), np.int16)
    for step in range(n_steps):
        kind = kinds[step]
        for state in range(k):
            most = firsts[-1 - kind, state] if kind < 0 else -np.inf
            for origin in range(k if kind >= 0 else 0):
                score = best[step - 1, origin] + matrices[kind, origin, state]
                if score > most:
                    most, origins[step, state] = score, origin
            best[step, state] = most + densities[step, state]
    path = np.empty(n_steps, np.int64)
    for step in range(n_steps - 1, -1, -1):
        is_last = step == n_steps - 1 or kinds[step + 1] < 0
        path[step] = best[step].argmax() if is_last else origins[step + 1, path[step + 1]]
    return path


@kernel
def drawn_path(
    draws: Floats, k: int, kinds: Integers, firsts: Floats, matrices: Floats
) -> Integers:
    path = np.zeros(len(kinds), np.int64)
    for step in range(len(kinds)):
        kind, left = kinds[step], draws[step]
        for state in range(k - 1):
            left -= firsts[-1 - kind, state] if kind < 0 else matrices[kind, path[step - 1], state]
            path[step] += left >= 0
    return path
