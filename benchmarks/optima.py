"""How often each tool's defaults reach the best known optimum, on the reference cases."""

from functools import partial

import numpy as np
import polars as pl
from measure import heading, row, timed
from reference_cases import load_cases
from sklearn.mixture import GaussianMixture
from stepmix import StepMix

import softcount as sc

SEEDS = range(20)


def peer_for(case):
    """The peer that fits this model as it stands, as a name and a function of the seed."""
    family, *others = case.options["families"]
    if others or any(value for name, value in case.options.items() if name != "families"):
        return None
    cells = pl.read_csv(case.path, infer_schema_length=None).select(family.columns)
    has_gaps = any(column.has_nulls() for column in cells)
    if isinstance(family, sc.Categorical):
        data = cells.select(pl.all().rank("dense").cast(pl.Float64) - 1).to_numpy()
        kind = "categorical_nan" if has_gaps else "categorical"
        name, make = "StepMix", partial(StepMix, measurement=kind, progress_bar=0)
    elif isinstance(family, sc.Gaussian) and not has_gaps:
        data = cells.to_numpy().astype(float)
        name, make = "scikit-learn", partial(GaussianMixture, covariance_type=family.covariance)
    else:
        return None
    return name, lambda seed: make(case.k, random_state=seed).fit(data).score(data) * len(data)


def own_loglik(case, seed):
    return sc.fit(case.path, case.k, random_state=seed, **case.options).loglik


def record(case, loglik_of):
    seconds, logliks = np.array([timed(partial(loglik_of, seed)) for seed in SEEDS]).T
    return np.sum(np.abs(logliks - case.facts["loglik"]) < 0.01), f"{1e3 * np.median(seconds):.0f}"


def run(settings):
    if settings.reference is None:
        print("\nThe part 'optima' needs --reference FOLDER.")
        return
    title = f"Seeds, of {len(SEEDS)}, that reach the best optimum under the defaults"
    heading(title, "Case", "softcount", "ms", "Peer", "Its seeds", "ms")
    for case in load_cases(settings.reference):
        peer = peer_for(case)
        theirs = ("", "", "") if peer is None else (peer[0], *record(case, peer[1]))
        row(case.name, *record(case, partial(own_loglik, case)), *theirs)
