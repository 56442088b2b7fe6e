"""Bayes' rule over a tile: from log priors, through log joint densities, to soft counts."""

from softcount.arrays import Array, Floats
from softcount.kernels.compile import brief_kernel, inlined, kernel
from softcount.kernels.elementary import exp, log, maximum
from softcount.kernels.simd import PANEL, WIDE, Vector, full, if_equal, if_less, load, store, total

# Stands for log 0 where a known label rules a class out. Unlike -inf, it cannot make a NaN.
RULED_OUT = -1e300
_FACTORS = 32  # a mass is between 1 and K, so a product of this many cannot overflow
_STEPS = PANEL // WIDE


@brief_kernel
def fill_log_shares(log_shares: Floats, tile: Floats) -> None:
    """Begin a tile with each lane's log share."""
    for panel in range(len(tile)):
        for lane in range(len(log_shares)):
            store(tile, (panel, lane), full(log_shares[lane], PANEL))


@kernel
def rule_out_by_label(labels: Floats, n_classes: int, tile: Floats) -> None:
    """Leave a labelled row only its own class. Unlabelled rows are negative."""
    for panel in range(len(tile)):
        label = load(labels, (panel,), PANEL)
        for lane in range(tile.shape[1]):
            prior = load(tile, (panel, lane), PANEL)
            masked = if_equal(label, lane % n_classes, prior, RULED_OUT)
            store(tile, (panel, lane), if_less(label, 0.0, prior, masked))


@brief_kernel
def count_rows(tile: Floats, sizes: Floats) -> None:
    """Add up each lane's responsibilities, into shape (lanes, 1)."""
    for lane in range(len(sizes)):
        size = full(0.0, PANEL)
        for panel in range(len(tile)):
            size += load(tile, (panel, lane), PANEL)
        sizes[lane, 0] += total(size)


@inlined
def peak_of(tile: Floats, panel: int, row: int, lanes: range) -> Vector:
    peak = load(tile, (panel, lanes.start, row), WIDE)
    for lane in range(lanes.start + 1, lanes.stop):
        peak = maximum(peak, load(tile, (panel, lane, row), WIDE))
    return peak


@inlined
def exponentiate(tile: Floats, panel: int, row: int, lanes: range, peak: Vector) -> Vector:
    """Replace one start's logs by their sizes relative to the peak, and return the sum."""
    mass = full(0.0, WIDE)
    for lane in lanes:
        relative = exp(load(tile, (panel, lane, row), WIDE) - peak)
        store(tile, (panel, lane, row), relative)
        mass += relative
    return mass


@inlined
def _rescale(tile: Floats, panel: int, row: int, lanes: range, scale: Vector) -> None:
    for lane in lanes:
        store(tile, (panel, lane, row), load(tile, (panel, lane, row), WIDE) * scale)


@inlined
def log_or_nan(mass: Vector) -> Vector:
    return log(mass) + mass * 0.0  # log's work on bits would lose a NaN


@kernel
def normalise(
    weights: Floats,
    weightings: Array,
    is_unweighted: bool,
    tile: Floats,
    logliks: Floats,
    row_logliks: Floats,
) -> None:
    """Turn log joint densities into responsibilities times row weights, in place.

    `weights` has shape (panels, sets, 32), and `weightings` says which set each start uses. Adds
    each start's weighted log-likelihood to `logliks`. `row_logliks` is either empty, or has shape
    (panels, starts, 32) and receives each row's own. `is_unweighted` promises that every weight is
    0 or 1, so that the masses of many panels can be multiplied and share one logarithm.
    """
    n_classes = tile.shape[1] // len(logliks)
    for start in range(len(logliks)):
        lanes = range(start * n_classes, (start + 1) * n_classes)
        loglik, product = full(0.0, WIDE), full(1.0, WIDE)
        for step in range(len(tile) * _STEPS):
            panel, row = step // _STEPS, step % _STEPS * WIDE
            peak = peak_of(tile, panel, row, lanes)
            mass = exponentiate(tile, panel, row, lanes, peak)
            weight = load(weights, (panel, weightings[start], row), WIDE)
            _rescale(tile, panel, row, lanes, weight / mass)
            if is_unweighted and not len(row_logliks):
                loglik += weight * peak
                product *= weight * mass + (1.0 - weight)
                if step % _FACTORS == _FACTORS - 1:
                    loglik, product = loglik + log_or_nan(product), full(1.0, WIDE)
            else:
                row_loglik = peak + log_or_nan(mass)
                loglik += weight * row_loglik
                if len(row_logliks):
                    store(row_logliks, (panel, start, row), row_loglik)
        logliks[start] += total(loglik + log_or_nan(product) if is_unweighted else loglik)


@kernel
def log_softmax(n_classes: int, tile: Floats) -> None:
    """Turn log odds into log probabilities, in place."""
    for step in range(len(tile) * _STEPS):
        panel, row = step // _STEPS, step % _STEPS * WIDE
        for first in range(0, tile.shape[1], n_classes):
            lanes = range(first, first + n_classes)
            peak, mass = peak_of(tile, panel, row, lanes), full(0.0, WIDE)
            for lane in lanes:
                mass += exp(load(tile, (panel, lane, row), WIDE) - peak)
            excess = log(mass)
            for lane in lanes:
                place = (panel, lane, row)
                store(tile, place, load(tile, place, WIDE) - peak - excess)


@kernel
def share_out(n_classes: int, responsibilities: Floats, tile: Floats) -> None:
    """Turn log odds into probabilities times each row's total responsibility, in place."""
    for step in range(len(tile) * _STEPS):
        panel, row = step // _STEPS, step % _STEPS * WIDE
        for first in range(0, tile.shape[1], n_classes):
            lanes = range(first, first + n_classes)
            mass = exponentiate(tile, panel, row, lanes, peak_of(tile, panel, row, lanes))
            weight = full(0.0, WIDE)
            for lane in lanes:
                weight += load(responsibilities, (panel, lane, row), WIDE)
            _rescale(tile, panel, row, lanes, weight / mass)
