"""Each feature and each way in, on odd shapes, and at ten times the rows, columns and classes."""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
import synthetic
from measure import heading, peak_bytes, row, timed

import softcount as sc

N, D, K = 20_011, 7, 3
SAME_WORK = {"n_starts": 2, "max_iter": 20, "tol": 0}


def with_gaps(data):
    return np.where(np.random.default_rng(0).random(data.shape) < 0.1, np.nan, data)


def items(n, d, k):
    return synthetic.items(n, d, k, 7)


def counts(n, d, k):
    return np.random.default_rng(0).poisson(np.exp(1.5 + synthetic.measurements(n, d, k) / 3))


def gappy(make):
    return lambda *shape: with_gaps(make(*shape))


def each(family, **options):
    return lambda names: {"families": family(names, **options)}


MODELS = {
    "items": (items, each(sc.Categorical)),
    "items with gaps": (gappy(items), each(sc.Categorical)),
    "items with covariates": (items, lambda names: {"covariates": names[:2]}),
    "items with a prior": (items, lambda names: {"prior": 1.0}),
    "items, variational": (items, lambda names: {"method": "variational"}),
    "binomial": (items, each(sc.Binomial, trials=6)),
    "beta-binomial": (items, each(sc.BetaBinomial, trials=6)),
    "multinomial": (counts, each(sc.Multinomial)),
    "Poisson": (counts, each(sc.Poisson)),
    "negative binomial": (counts, each(sc.NegativeBinomial)),
    "Gaussian, diag": (synthetic.measurements, each(sc.Gaussian, covariance="diag")),
    "Gaussian, full": (synthetic.measurements, each(sc.Gaussian)),
    "Gaussian, VEV": (synthetic.measurements, each(sc.Gaussian, covariance="VEV")),
    "Gaussian, full, gaps": (gappy(synthetic.measurements), each(sc.Gaussian)),
    "regression": (
        synthetic.measurements,
        lambda names: {"families": sc.Regression(names[0], names[1:])},
    ),
}


def cost(work):
    """Tracing memory slows the work, so that run only warms it up."""
    memory = peak_bytes(work)
    return np.array([timed(work)[0], min(memory, peak_bytes(work))])


def growth_row(name, base, *larger):
    factors = ("{:.1f}x, {:.1f}x".format(*other / base) for other in larger)
    row(name, f"{1e3 * base[0]:,.0f} ms, {base[1] / 1e6:.0f} MB", *factors)


def models():
    columns = f"{N:,} × {D}, K={K}", "10x rows", "10x columns", "10x classes"
    heading("Time and memory of 2 starts of 20 iterations", "Model", *columns)
    for name, (make, options) in MODELS.items():
        costs = []
        for n, d, k in ((N, D, K), (10 * N, D, K), (N, 10 * D, K), (N, D, 10 * K)):
            chosen = options([f"x{j}" for j in range(d)])
            costs.append(cost(partial(sc.fit, make(n, d, k), k, **chosen, **SAME_WORK)))
        growth_row(name, *costs)


def features(n, folder):
    data = with_gaps(synthetic.items(n, 13, K, 3))
    frame, fit = pl.DataFrame(data, nan_to_null=True), sc.fit(data, K)
    frame.write_csv(csv := folder / "table.csv")
    frame.write_parquet(parquet := folder / "table.parquet")
    command = [sys.executable, "-m", "softcount", "fit", csv, "-k", str(K)]
    return {
        "fit, from NumPy": partial(sc.fit, data, K),
        "fit, from pandas": partial(sc.fit, frame.to_pandas(), K),
        "fit, from Polars": partial(sc.fit, frame, K),
        "fit, from CSV": partial(sc.fit, csv, K),
        "fit, from Parquet": partial(sc.fit, parquet, K),
        "`Mixture.fit`": partial(sc.Mixture(K).fit, data),
        "`softcount fit` (time only)": partial(
            subprocess.run, command, check=True, capture_output=True
        ),
        "select, K=1..4": partial(sc.select, data, range(1, 5)),
        "predict_proba": partial(fit.predict_proba, data),
        "standard errors": partial(sc.standard_errors, fit, data),
        "bootstrap, 20 replicates": partial(
            sc.standard_errors, fit, data, method="bootstrap", n_replicates=20
        ),
        "sample": partial(fit.sample, n),
        "report": partial(sc.report, fit, data, folder / "report.html"),
    }


def run(settings):
    models()
    heading("Time and memory under defaults", "Feature", f"{N:,} × 13 items with gaps", "10x rows")
    with tempfile.TemporaryDirectory() as folder:
        small, large = (
            {name: cost(work) for name, work in features(n, Path(folder)).items()}
            for n in (N, 10 * N)
        )
    for name, base in small.items():
        growth_row(name, base, large[name])
