"""The bootstrap test beside StepMix's, and standard errors beside the fit that they belong to."""

import contextlib
import io
from functools import partial

import numpy as np
import synthetic
from measure import heading, row, timed, with_spread
from stepmix import StepMix
from stepmix.bootstrap import blrt

import softcount as sc

REPLICATES = 100
STARTS = 12


def peer_test(data, k):
    model = partial(StepMix, measurement="binary", n_init=STARTS, random_state=0, progress_bar=0)
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        return blrt(model(k - 1), model(k), data, n_repetitions=REPLICATES, random_state=0)


def own_test(data, k):
    fit = sc.fit(data, k, n_starts=STARTS, effort="quick")
    return sc.bootstrap_lrt(
        fit, data, n_replicates=REPLICATES, stop_early=False, n_starts=STARTS
    ).p_value


def run(settings):
    title = f"Bootstrap test, {REPLICATES} replicates of {STARTS} starts, with the fits"
    heading(title, "Data", "StepMix s", "Our s", "Ratio", "Its p", "Our p")
    cases = (
        ("carcinoma, 3 against 2", sc.example("carcinoma").to_numpy() - 1, 3),
        ("1,000 × 12 binary items, 3 against 2", synthetic.items(1000, 12, 3, 2), 3),
    )
    for name, data, k in cases[: 1 if settings.quick else None]:
        theirs, their_p = timed(partial(peer_test, data.astype(float), k))
        own_test(data, k)
        ours, our_p = np.array(
            [timed(partial(own_test, data, k)) for _ in range(settings.repeats)]
        ).T
        times = f"{theirs:.3g}", f"{np.median(ours):.3g}"
        row(name, *times, with_spread(theirs / ours, "x"), f"{their_p:.2f}", f"{our_p[0]:.2f}")

    heading("Standard errors", "Data", "Parameters", "Fit s", "Errors s", "Errors / fit")
    for n in (2_000, 100_000):
        data = synthetic.items(n, 39, 5, 2)
        times = []
        for _ in range(settings.repeats):
            fitting, fit = timed(partial(sc.fit, data, 5))
            times.append((fitting, timed(partial(sc.standard_errors, fit, data))[0]))
        fitting, errors = np.transpose(times)
        medians = (f"{np.median(side):.3g}" for side in (fitting, errors))
        row(
            f"{n:,} × 39 binary items, K=5",
            fit.n_parameters,
            *medians,
            with_spread(errors / fitting),
        )
