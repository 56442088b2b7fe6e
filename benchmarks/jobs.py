"""Whole jobs, through the interfaces that users call."""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
import synthetic
from measure import heading, peak_bytes, row, timed, with_spread
from sklearn.mixture import GaussianMixture
from stepmix import StepMix

import softcount as sc


def compare(name, target, peer, own, repeats, peer_repeats=None):
    """Each side returns its log-likelihoods, or None."""
    own()
    theirs = [timed(peer) for _ in range(peer_repeats or repeats)]
    ours = [timed(own) for _ in range(repeats)]
    their_time, our_times = np.median([t for t, _ in theirs]), np.array([t for t, _ in ours])
    gap = "" if ours[0][1] is None else f"{np.min(np.subtract(ours[0][1], theirs[0][1])):+z.2f}"
    times = (
        f"{1e3 * seconds:,.4g}" if seconds < 1 else f"{1e3 * seconds:,.0f}"
        for seconds in (their_time, np.median(our_times))
    )
    row(name, *times, with_spread(their_time / our_times, "x"), target, gap)


def survey_job(repeats):
    data = synthetic.items(2000, 12, 4, 4).astype(float)
    data[np.random.default_rng(0).random(data.shape) < 0.05] = np.nan

    def peer():
        make = partial(
            StepMix, measurement="categorical_nan", n_init=50, random_state=0, progress_bar=0
        )
        return [make(k).fit(data).score(data) * len(data) for k in range(2, 7)]

    def own():
        return sc.select(data, range(2, 7), n_starts=50, effort="quick").table["loglik"].to_list()

    compare(
        "2,000 × 12 items with gaps, K=2..6, 50 starts; StepMix", "1,000x", peer, own, repeats, 1
    )


def both(data, ks, **options):
    """The peer's job and ours."""

    def job(estimator):
        fits = [estimator(k, random_state=0, **options).fit(data) for k in ks]
        return Lazy(lambda: [fit.score(data) * len(data) for fit in fits])

    return partial(job, GaussianMixture), partial(job, sc.GaussianMixture)


class Lazy:
    """Log-likelihoods that are worked out after the clock has stopped."""

    def __init__(self, work):
        self.work = work

    def __array__(self, dtype=None, copy=None):
        return np.array(self.work())


def faithful_job(folder, repeats):
    data = pl.read_csv(Path(folder) / "data" / "faithful.csv").to_numpy()
    jobs = both(data, range(1, 10), n_init=10, tol=1e-8, max_iter=10_000)
    compare("Old Faithful, K=1..9, 10 starts, tol 1e-8", "100x", *jobs, repeats, 1)


def prediction_jobs(repeats):
    data = synthetic.measurements(400_000, 8, 8)
    fitted = [
        make(8, random_state=0, n_init=1).fit(data[:5000])
        for make in (GaussianMixture, sc.GaussianMixture)
    ]

    def predict(estimator, rows, times):
        for _ in range(times):
            estimator.predict_proba(rows)

    compare(
        "predict_proba, 400,000 × 8, K=8",
        "10x",
        *(partial(predict, e, data, 1) for e in fitted),
        repeats,
    )
    compare(
        "predict_proba, one row, 1,000 times",
        "1x",
        *(partial(predict, e, data[:1], 1000) for e in fitted),
        repeats,
    )


def process_job(repeats):
    def python(*arguments):
        subprocess.run([sys.executable, *arguments], check=True, capture_output=True)

    own = partial(python, "-m", "softcount", "fit", "example:carcinoma", "-k", "1-3")
    compare(
        "`softcount fit`, K=1..3; `import stepmix`",
        "0.5x",
        partial(python, "-c", "import stepmix"),
        own,
        repeats,
    )


def reading_jobs(repeats):
    def read(reader, path):
        reader(path)

    answers = pl.DataFrame(synthetic.items(1_000_000, 30, 3, 5))
    kinds = {
        "codes": answers,
        "decimals": pl.DataFrame(synthetic.measurements(1_000_000, 30, 3).round(4)),
        "words": answers.select(
            pl.all().replace_strict(range(5), ["never", "seldom", "some", "often", "always"])
        ),
    }
    with tempfile.TemporaryDirectory() as folder:
        for kind, frame in kinds.items():
            frame.write_csv(path := Path(folder) / "table.csv")
            jobs = (partial(read, reader, path) for reader in (pl.read_csv, sc.read))
            compare(f"Reading 1,000,000 × 30 {kind}; `polars.read_csv`", "0.33x", *jobs, repeats)


def memory():
    heading("Peak memory above the input, in a fit", "Shape", "Input MB", "Ours MB", "Allowed MB")
    for name, data, k, options in (
        ("100,000 × 30 binary items, K=5", synthetic.items(100_000, 30, 5, 2), 5, {}),
        ("200,000 × 8, full, K=8", synthetic.measurements(200_000, 8, 8), 8, {}),
        (
            "200,000 × 64, diag, K=64",
            synthetic.measurements(200_000, 64, 64),
            64,
            {"covariance": "diag", "n_starts": 2, "effort": "quick", "max_iter": 20},
        ),
        ("1,000,000 × 1, K=3", synthetic.measurements(1_000_000, 1, 3), 3, {}),
    ):
        sc.fit(data[:2000], 2, **options)
        peak = peak_bytes(partial(sc.fit, data, k, **options))
        row(name, *(f"{size / 1e6:.0f}" for size in (data.nbytes, peak, data.nbytes + 1e8)))


def run(settings):
    title = "Whole jobs, against scikit-learn unless another peer is named"
    heading(title, "Job", "Its ms", "Our ms", "Ratio", "Target", "Least gain in log-likelihood")
    if not settings.quick:
        survey_job(settings.repeats)
    if settings.reference is not None:
        faithful_job(settings.reference, settings.repeats)
    prediction_jobs(settings.repeats)
    process_job(settings.repeats)
    reading_jobs(settings.repeats)
    memory()
