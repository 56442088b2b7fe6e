"""`select` with no options, on real tables and on simulated shapes.

As a program, this times one version's choice on a table: python tables.py FILE
"""

import json
import os
import subprocess
import sys
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from measure import heading, row, timed
from sklearn.metrics import adjusted_rand_score

import softcount as sc

LONGEST = 120  # seconds; a version that takes longer is charged only these
SHAPES = {
    "gamma": lambda rng, n: rng.gamma(rng.choice([0.7, 2, 5]), 10, n),
    "lognormal": lambda rng, n: rng.lognormal(3, rng.choice([0.5, 1, 1.5]), n),
    "Student's t": lambda rng, n: rng.standard_t(rng.choice([3, 4, 5]), n),
    "negative binomial": lambda rng, n: rng.negative_binomial(2, rng.choice([0.03, 0.1, 0.4]), n),
    "zero-inflated amounts": lambda rng, n: rng.lognormal(5, 1, n) * (rng.random(n) < 0.6),
    "zero-inflated counts": lambda rng, n: (
        rng.poisson(rng.choice([3, 9]), n) * (rng.random(n) < 0.6)
    ),
}


def seconds_to_choose(path, source=None):
    """In a new process, after the kernels have been compiled."""
    environment = os.environ | ({"PYTHONPATH": source} if source else {})
    command = [sys.executable, __file__, path]
    try:
        return float(subprocess.check_output(command, env=environment, timeout=LONGEST + 30))
    except subprocess.TimeoutExpired:
        return LONGEST


def labelled(entries, folder, earlier):
    columns = (
        "Groups",
        "K",
        "ARI",
        "mclust's",
        "Given K",
        "mclust's",
        "Seconds",
        "Earlier version's",
    )
    heading("Tables with a known grouping", "Table", *columns)
    found = []
    for entry in entries:
        path, known = folder / entry["file"], pl.read_csv(folder / entry["groups"]).to_series()
        fits = sc.select(path).best, sc.fit(path, entry["n_groups"])
        ours = [adjusted_rand_score(known, fit.predict(path)) for fit in fits]
        theirs = [entry["mclust"][name] or np.nan for name in ("ari", "ari_given_k")]
        times = seconds_to_choose(path), seconds_to_choose(path, earlier) if earlier else np.nan
        found.append([ours[0], theirs[0], ours[1], theirs[1], *times])
        row(
            entry["name"], entry["n_groups"], fits[0].n_components, *(f"{v:.2f}" for v in found[-1])
        )
    totals = [*np.nanmean(found, axis=0)[:4], *np.sum(found, axis=0)[4:]]
    row("mean, or total time", "", "", *(f"{value:.2f}" for value in totals))


def mixed(entries, folder):
    heading(
        "Mixed tables", "Table", "K", "Smallest class", "Entropy", "Seconds", "Serious findings"
    )
    for entry in entries:
        seconds, choice = timed(partial(sc.select, folder / entry["file"]))
        best = choice.table.row(choice.fits.index(choice.best), named=True)
        figures = f"{best['smallest_share']:.0%}", f"{best['entropy'] or 0:.2f}", f"{seconds:.1f}"
        row(entry["name"], best["n_components"], *figures, best["findings"] or "none")


def simulated(runs=20):
    heading(f"Right answers in {runs} runs", "Shape", "One population", "Two groups beside it")
    for name, draw in SHAPES.items():
        one = two = 0
        for seed in range(100, 100 + runs):
            rng, n = np.random.default_rng(seed), [300, 1_000, 5_000][seed % 3]
            alone = {f"c{j}": draw(rng, n) for j in range(1 + seed % 4)}
            one += sc.select(alone).best.n_components == 1
            apart = 5 * (rng.random(n) < 0.4)
            beside = {"x": rng.normal(apart), "z": rng.normal(apart), "c": draw(rng, n)}
            two += sc.select(beside).best.n_components == 2
        row(name, one, two)


def run(settings):
    if settings.tables is not None:
        folder = Path(settings.tables)
        entries = json.loads((folder / "tables.json").read_text(encoding="utf-8"))
        labelled([entry for entry in entries if "groups" in entry], folder, settings.earlier)
        mixed([entry for entry in entries if "groups" not in entry], folder)
    simulated()


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    cells = np.random.default_rng(0).normal(size=(2500, 3))
    for warm in (cells[:99], np.where(cells > 2, np.nan, cells), cells > 0, cells[:, 0]):
        sc.fit(warm, 2)
    try:
        print(min(timed(partial(sc.select, sys.argv[1]))[0], LONGEST))
    except sc.InputError:  # a refusal costs no time
        print(0)
