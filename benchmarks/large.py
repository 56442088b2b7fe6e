"""Data that is not in memory: Parquet on one machine, and a local Dask cluster.

It writes 6.4 GB of Parquet to the temporary folder, and a fit needs twice that again.
"""

import json
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import dask.dataframe as dd
import distributed
import numpy as np
import pandas as pd
import polars as pl
import synthetic
from measure import heading, row, timed, with_spread

import softcount as sc

FIT = """
import json, sys, time
import polars as pl, softcount as sc
sc.fit("example:iris", 2)
pattern, how = sys.argv[1:]
data = {"files": str, "lazy": pl.scan_parquet, "memory": pl.read_parquet}[how](pattern)
began = time.perf_counter()
fit = sc.fit(data, 3)
seconds = time.perf_counter() - began
peak = next(line for line in open("/proc/self/status") if line.startswith("VmHWM"))
print(json.dumps([seconds, int(peak.split()[1]) * 1024, fit.n_iter + 1, fit.loglik]))
"""


def write_sorted(folder, millions):
    """Three overlapping classes in 8 columns, one class after another."""
    rng = np.random.default_rng(0)
    means = rng.normal(0, 2.5 / 8**0.5, (3, 8))
    for part in range(millions):
        k = (part >= 0.5 * millions) + (part >= 0.8 * millions)
        rows = rng.normal(means[k], 1 + 0.1 * k, (1_000_000, 8))
        pl.DataFrame(rows).write_parquet(Path(folder) / f"part-{part:03}.parquet")
    return str(Path(folder) / "*.parquet")


def one_machine(settings):
    title = "8 Gaussian columns sorted by class, K=3, with defaults"
    heading(title, "Rows", "From", "Seconds", "Peak MB", "Passes", "Log-likelihood")
    for millions in (10, 30) if settings.quick else (10, 30, 100):
        with tempfile.TemporaryDirectory() as folder:
            pattern = write_sorted(folder, millions)
            for how in ("files", "lazy", "memory") if millions == 30 else ("files",):
                command = [sys.executable, "-c", FIT, pattern, how]
                runs = [json.loads(subprocess.check_output(command)) for _ in range(3)]
                seconds, peaks, passes, logliks = zip(*runs, strict=True)
                figures = with_spread(seconds), f"{max(peaks) / 1e6:,.0f}", max(passes)
                row(f"{millions} million", how, *figures, f"{logliks[0]:.5f}")


def partition(seed, n_rows, d, k):
    rows = synthetic.measurements(n_rows, d, k)
    return pd.DataFrame(rows + np.random.default_rng(seed).normal(0, 0.01, rows.shape))


def cluster_of(n_workers):
    return distributed.LocalCluster(
        n_workers=n_workers, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
    )


def frame_and_start(n_partitions, n_rows, d, k):
    frame = dd.from_map(partition, range(n_partitions), args=[n_rows, d, k]).persist()
    distributed.wait(frame)
    return frame, sc.fit(partition(0, 20_000, d, k), k, n_starts=1, max_iter=2)


def passes(frame, start, n):
    return sc.fit(frame, start.n_components, start=start, tol=0, max_iter=n, accelerate=False)


def more_workers(settings):
    title = "A whole fit of 60 passes over 1,600,000 × 32, full, K=16, in 16 partitions"
    heading(title, "Workers", "Seconds", "Against one")
    times = {}
    for n_workers in (1, 2):
        with cluster_of(n_workers) as cluster, distributed.Client(cluster):
            frame, start = frame_and_start(16, 100_000, 32, 16)
            passes(frame, start, 1)
            times[n_workers] = np.array(
                [
                    timed(partial(passes, frame, start, 60))[0]
                    for _ in range(min(settings.repeats, 3))
                ]
            )
        gain = np.median(times[1]) / times[n_workers]
        row(n_workers, with_spread(times[n_workers]), with_spread(gain, "x"))


def loopback_bytes():
    return int(Path("/sys/class/net/lo/statistics/tx_bytes").read_text())


def cost_of_a_pass(settings):
    title = "One pass on two workers, 8 Gaussian columns, K=3"
    heading(title, "Partitions", "Rows in each", "ms", "ms a task", "kB sent", "kB a task")
    with cluster_of(2) as cluster, distributed.Client(cluster):
        for n_partitions, n_rows in ((16, 1_000), (128, 1_000), (16, 1_000_000)):
            frame, start = frame_and_start(n_partitions, n_rows, 8, 3)

            def cost(n, frame=frame, start=start):
                before = loopback_bytes()
                return np.array(
                    [timed(lambda: passes(frame, start, n))[0], loopback_bytes() - before]
                )

            cost(1)
            each = [(cost(55) - cost(5)) / 50 for _ in range(settings.repeats)]
            ms, kilobytes = np.median(each, axis=0) * [1e3, 1e-3]
            figures = (ms, ms / n_partitions, kilobytes, kilobytes / n_partitions)
            row(n_partitions, f"{n_rows:,}", *(f"{figure:.1f}" for figure in figures))


def run(settings):
    one_machine(settings)
    more_workers(settings)
    cost_of_a_pass(settings)
