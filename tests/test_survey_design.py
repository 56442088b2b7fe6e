"""Strata, clusters and weights, given once to the fit."""

import numpy as np
import polars as pl
import pytest
from helpers import ITEMS, assert_same_table, message, write_parts
from scipy import stats

import softcount as sc
from softcount.inference.vuong import chi_squared_sum_tail

DESIGN = {"sampling_weights": "w", "strata": "s", "cluster": "psu"}


def sample(seed=0, strata=12, size=40):
    rng = np.random.default_rng(seed)
    cell = np.repeat(np.arange(2 * strata), size)
    z = rng.logistic(size=len(cell)) < rng.normal(-0.5, 1, 2 * strata)[cell]
    items = {q: 1 * (rng.random(len(z)) < np.where(z, 0.85, 0.2)) for q in ITEMS}
    return items | {
        "s": cell // 2,
        "psu": cell % 2,
        "w": rng.uniform(1, 3, len(z)),
        "y": rng.normal(z + cell % 5),
    }


DATA = sample()


def error_of_mean(values, weights, strata, clusters):
    """The textbook linearisation, with a lonely cluster measured from 0."""
    terms = weights * (values - np.average(values, weights=weights)) / weights.sum()
    variance = 0
    for stratum in np.unique(strata):
        own = strata == stratum
        totals = np.array([terms[own & (clusters == c)].sum() for c in np.unique(clusters[own])])
        variance += len(totals) * totals.var(ddof=1) if len(totals) > 1 else totals[0] ** 2
    return variance**0.5


@pytest.mark.parametrize("cluster", ["psu", "lonely", None])
def test_a_mean_has_the_textbook_error_and_the_bootstrap_agrees(cluster):
    data = DATA | {"lonely": DATA["psu"] * (DATA["s"] > 0)}
    fit = sc.fit(data, 1, families=sc.Gaussian("y"), **DESIGN | {"cluster": cluster})
    known = error_of_mean(data["y"], data["w"], data["s"], data.get(cluster, np.arange(960)))
    assert sc.standard_errors(fit, data)["se"][1] == pytest.approx(known, rel=1e-5)
    drawn = sc.standard_errors(fit, data, method="bootstrap", n_replicates=1000)
    assert drawn["se"][1] == pytest.approx(known, rel=0.1)
    assert ("stratum '0'" in message(fit, "lonely_strata")) == (cluster == "lonely")


def test_everything_uses_the_design(tmp_path):
    fit = sc.fit(DATA, 2, columns=ITEMS, **DESIGN)
    fit.save(tmp_path / "m.json")
    errors = sc.standard_errors(sc.load(tmp_path / "m.json"), DATA)
    unclustered = sc.fit(DATA, 2, columns=ITEMS, sampling_weights="w")
    assert errors["df"][0] == 12
    assert errors["se"][0] > 1.5 * sc.standard_errors(unclustered, DATA)["se"][0]
    parts = write_parts(pl.DataFrame(DATA), tmp_path / "parts", [0.33, 0.7])
    assert_same_table(sc.standard_errors(fit, parts), errors, 1e-6)
    sc.export(fit, DATA, tmp_path / "t.csv")
    assert f"{errors['se'][0]:.6f}"[:-1] in (tmp_path / "t-estimates.csv").read_text(
        encoding="utf-8"
    )
    assert sc.three_step(fit, DATA, outcomes="y").estimates["df"][0] == 12
    selection = sc.select(DATA, [1, 2, 3], columns=ITEMS, **DESIGN)
    assert (
        selection.design_effect
        > 1.1 * sc.select(DATA, 2, columns=ITEMS, sampling_weights="w").design_effect
    )


def test_repeating_rows_within_clusters_adds_no_evidence():
    def test_of(data):
        options = {"columns": ITEMS, **DESIGN}
        tied = sc.fit(data, 2, equal=[[("each", "q0"), ("each", "q1")]], **options)
        return sc.compare(tied, sc.fit(data, 2, **options), data)

    once, thrice = test_of(DATA), test_of({name: np.tile(cells, 3) for name, cells in DATA.items()})
    assert (thrice.p_value, thrice.scaling) == pytest.approx(
        (once.p_value, 3 * once.scaling), rel=1e-3
    )


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"s": [None, *DATA["s"][1:].tolist()]}, "names no stratum"),
        ({"psu": np.zeros(960)}, "No stratum of 's' has two clusters"),
        ({"s": np.zeros(960)}, "names 2 clusters"),
    ],
)
def test_a_bad_design_is_refused_at_the_fit(changes, said):
    with pytest.raises(sc.InputError, match=said):
        sc.fit(DATA | changes, 2, columns=ITEMS, **DESIGN)


@pytest.mark.parametrize("value", [0.01, 1, 8, 40, 3000])
def test_imhof_s_integral(value):
    assert chi_squared_sum_tail(np.full(5, 2.0), value) == pytest.approx(
        stats.chi2.sf(value / 2, 5), abs=1e-6
    )
    # The difference of two chi-squared variables on 2 df is a Laplace variable.
    assert chi_squared_sum_tail(np.array([1.0, 1, -1, -1]), value) == pytest.approx(
        np.exp(-value / 2) / 2, abs=1e-6
    )
