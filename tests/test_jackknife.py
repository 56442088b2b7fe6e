"""Every kind of standard error, against the jackknife of its estimate.

The jackknife only refits without each row or cluster, so it shares no code with the errors.
"""

import itertools

import numpy as np
import polars as pl
import pytest
from scipy import special, stats

import softcount as sc

ITEMS = ["a", "b", "c", "d"]


def patterns(n=20_000, *, short_form=False):
    """Each pattern, as often as a true model expects it. Classes overlap, so every step matters."""
    lines = []
    for x, y, *answers in itertools.product([0, 1], repeat=6):
        second = special.expit(3 * x - 2)
        by_class = [
            share * stats.bernoulli.pmf([y, *answers], [of_y, *[of_items] * 4]).prod()
            for share, of_y, of_items in [(1 - second, 0.3, 0.25), (second, 0.7, 0.75)]
        ]
        count, is_halved = n / 2 * sum(by_class), short_form and x
        lines.append((x, y, *answers, count / (1 + is_halved)))
        if is_halved:
            lines.append((x, y, answers[0], None, None, None, count / 2))
    frame = pl.DataFrame(lines, ["x", "y", *ITEMS, "n"], orient="row")
    return frame.group_by("x", "y", *ITEMS, maintain_order=True).agg(pl.col("n").sum().round())


def jackknife(estimate, data, cluster=None):
    """Without one person of each pattern, or without each cluster."""
    counts = data["n"].to_numpy()
    if cluster is None:
        removed, times = np.eye(len(data)), counts
    else:
        removed = [counts * (data[cluster] == name).to_numpy() for name in data[cluster].unique()]
        times = np.ones(len(removed))
    found = np.array([estimate(data.with_columns(n=counts - gone)) for gone in removed])
    spread = times @ (found - np.average(found, axis=0, weights=times)) ** 2
    return np.sqrt(spread * (1 - 1 / times.sum()))


def refitter(data, **options):
    options = {"columns": ITEMS, "weights": "n", "tol": 1e-12} | options
    fit = sc.fit(data, 2, **options)
    return fit, lambda table: sc.fit(table, 2, start=fit, **options)


def assert_agree(table, expected, within):
    has_error = table["se"].is_not_null().to_numpy()
    assert has_error.sum() >= 4
    assert table["se"].to_numpy()[has_error] == pytest.approx(expected[has_error], rel=within)


def in_clusters(data, n_clusters=80):
    """Each cluster has a mix of patterns of its own."""
    rng, shares = np.random.default_rng(0), data["n"].to_numpy() / data["n"].sum()
    return pl.concat(
        data.with_columns(n=rng.multinomial(2000, rng.dirichlet(400 * shares)), school=school)
        for school in range(n_clusters)
    )


@pytest.mark.parametrize("covariates", [None, "x"])
def test_errors_of_one_step(covariates):
    data = patterns()
    fit, refit = refitter(data, covariates=covariates)
    expected = jackknife(lambda table: refit(table).theta.ravel(), data)
    for method, within in [("observed", 0.01), ("sandwich", 0.01), ("bootstrap", 0.1)]:
        assert_agree(sc.standard_errors(fit, data, method=method), expected, within)


def test_errors_with_sampling_weights():
    data = patterns().with_columns(w=1 + 3 * pl.col("y") + pl.col("x"))
    fit, refit = refitter(data, covariates="x", sampling_weights="w")
    expected = jackknife(lambda table: refit(table).theta.ravel(), data)
    assert_agree(sc.standard_errors(fit, data), expected, 0.01)


def test_errors_with_clusters():
    data = in_clusters(patterns())
    fit, refit = refitter(data, covariates="x")
    expected = jackknife(lambda table: refit(table).theta.ravel(), data, "school")
    for method, within in [("sandwich", 0.02), ("bootstrap", 0.1)]:
        assert_agree(
            sc.standard_errors(fit, data, method=method, cluster="school"), expected, within
        )


@pytest.mark.parametrize("design", ["complete", "short form", "clusters"])
@pytest.mark.parametrize("method", ["bch", "ml", "two-step"])
@pytest.mark.slow
def test_errors_of_three_steps(method, design):
    data, cluster = patterns(short_form=design == "short form"), None
    if design == "clusters":
        data, cluster = in_clusters(data, 40), "school"
    fit, refit = refitter(data)
    options = {"outcomes": sc.Gaussian("y") if method == "bch" else "y", "covariates": "x"}

    def estimate(table):
        return sc.three_step(refit(table), table, method=method, **options).estimates["estimate"]

    result = sc.three_step(fit, data, method=method, cluster=cluster, **options)
    assert_agree(result.estimates, jackknife(estimate, data, cluster), 0.02)


def test_clusters_use_t_and_must_be_five():
    data = in_clusters(patterns(), 6)
    fit, _ = refitter(data, covariates="x")
    row = sc.standard_errors(fit, data, cluster="school").filter(column="x").row(1, named=True)
    assert row["df"] == 5
    assert row["high"] - row["estimate"] == pytest.approx(stats.t.ppf(0.975, 5) * row["se"])
    (p_value,) = sc.odds_ratios(fit, data, cluster="school")["p_value"]
    assert p_value == pytest.approx(2 * stats.t.sf(abs(row["estimate"] / row["se"]), 5), rel=1e-6)
    result = sc.three_step(refitter(data)[0], data, covariates="x", cluster="school")
    assert result.tests["p_value"][0] == pytest.approx(result.odds_ratios["p_value"][0], rel=1e-6)
    assert "t with the design's 5 df" in str(result)
    for method in ("sandwich", "bootstrap"):
        with pytest.raises(sc.InputError, match=r"names 2 clusters.*within strata"):
            sc.standard_errors(fit, data, cluster="y", method=method)
