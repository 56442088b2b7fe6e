"""Selection, standard errors, diagnostics, the bootstrap test and three steps."""

import json

import numpy as np
import polars as pl
import pytest
from helpers import ITEMS, answers, blobs, codes, message, quiet_fit, survey, with_gaps
from scipy import special, stats

import softcount as sc

SLIDES, VALUES, DATA = sc.example("carcinoma"), sc.example("values"), survey()


def as_weighted(frame):
    return frame.group_by(frame.columns, maintain_order=True).len("w")


def test_the_selection_table():
    selection = sc.select(SLIDES, range(1, 6))
    fit, row = selection.best, selection.table.row(2, named=True)
    assert (fit.n_components, fit is selection.fits[2], codes(selection)) == (3, True, set())
    deviance, doubt = 587.40996, special.entr(fit.predict_proba(SLIDES)).sum()
    expected = {
        "aic": deviance + 46,
        "bic": deviance + 23 * np.log(118),
        "sabic": deviance + 23 * np.log(5),
        "caic": deviance + 23 * (np.log(118) + 1),
        "awe": deviance + 46 * (np.log(118) + 1.5),
        "icl": fit.bic + 2 * doubt,
        "entropy": 1 - doubt / 118 / np.log(3),
        "smallest_share": fit.shares.min(),
    }
    assert {name: row[name] for name in expected} == pytest.approx(expected)
    assert selection.table["entropy"][0] is None
    weighted = sc.select(as_weighted(SLIDES), range(1, 4), weights="w").table
    assert weighted["icl"].to_list() == pytest.approx(selection.table["icl"][:3].to_list())
    assert sc.select(SLIDES, range(1, 5), criterion="awe").best.n_components == 2


def test_selection_searches_upward_and_says_when_the_range_ends():
    assert sc.select(SLIDES).table["n_components"].to_list() == [1, 2, 3, 4, 5]
    assert "Try more" in sc.select(SLIDES, [1, 2]).findings[0].message
    assert "Try fewer" in sc.select(SLIDES, [3, 4]).findings[0].message


def test_selection_never_picks_an_unsound_fit():
    rng = np.random.default_rng(0)
    debt = np.where(rng.random(200) < 0.8, 0, rng.lognormal(size=200))
    with pytest.warns(sc.FitWarning, match="One class does not describe"):
        selection = sc.select({"debt": debt}, range(1, 4), covariance="full")
    assert selection.best is None  # one class must not win by default
    with pytest.warns(sc.FitWarning, match="No fit in this range is sound"):
        assert sc.select({"toss": list("HTHHTTHHTTH")}, [2, 3]).best is None


@pytest.mark.parametrize("seed", range(5))
def test_the_likelihood_never_falls_as_classes_are_added(seed):
    data = with_gaps(answers(seed, 150, 9), 0.1)
    logliks = sc.select(data, [1, 2, 3, 4, 6, 7], n_starts=1, random_state=seed).table["loglik"]
    assert logliks.diff().min() > -1e-9


def test_selection_over_covariance_structures():
    data, _ = blobs()
    for named in ({}, {"families": sc.Gaussian(["x", "y"])}):
        selection = sc.select(data, [2, 3, 4], covariance=["full", "EII", "diag"], **named)
        best = selection.table.sort("bic").row(0, named=True)
        assert (len(selection.fits), best["covariance"], best["n_components"]) == (9, "EII", 3)


def test_one_class_has_the_textbook_errors():
    rng = np.random.default_rng(0)
    data = {"x": rng.exponential(size=500), "c": rng.integers(0, 2, 500), "n": rng.poisson(3, 500)}
    fit = sc.fit(data, 1, families=[sc.Gaussian("x"), sc.Categorical("c"), sc.Poisson("n")])
    x, c, n = data.values()
    plain = np.sqrt([x.var(), 2 * x.var() ** 2, c.var(), c.var(), n.mean()]) / np.sqrt(500)
    robust = np.sqrt([x.var(), ((x - x.mean()) ** 2).var(), c.var(), c.var(), n.var()]) / np.sqrt(
        500
    )
    for method, expected, within in [
        ("observed", plain, 1e-6),
        ("sandwich", robust, 1e-6),
        ("bootstrap", robust, 0.1),
    ]:
        errors = sc.standard_errors(fit, data, method=method)
        assert errors["se"].to_list()[1:] == pytest.approx(expected, rel=within)
        assert errors["note"].to_list() == ["set by the other parameters", *[None] * 5]


def test_errors_match_the_published_ones_and_honour_weights():
    table = as_weighted(VALUES)
    fits = sc.fit(VALUES, 2), sc.fit(table, 2, weights="w")
    for method in ("observed", "sandwich"):
        rows, weighted = (
            sc.standard_errors(f, d, method=method)
            for f, d in zip(fits, (VALUES, table), strict=True)
        )
        assert rows["se"].to_list() == pytest.approx(weighted["se"].to_list(), rel=1e-3)
    errors = sc.standard_errors(fits[0], VALUES)
    assert errors["se"][0] == pytest.approx(0.058093, rel=1e-3)
    assert errors.select(((pl.col("low") > 0) & (pl.col("high") < 1)).all()).item()


@pytest.mark.parametrize("method", ["sandwich", "bootstrap"])
def test_copies_within_a_cluster_add_no_information(method):
    data = answers(n=300)
    thrice = {
        name: np.tile(cells, 3) for name, cells in (data | {"school": np.arange(300)}).items()
    }
    once = sc.standard_errors(sc.fit(data, 2), data, method="sandwich")["se"]
    clustered = sc.standard_errors(
        sc.fit(thrice, 2, columns=ITEMS), thrice, method=method, cluster="school"
    )
    assert clustered["se"].to_list() == pytest.approx(
        once.to_list(), rel=0.003 if method == "sandwich" else 0.12
    )


def test_bootstrap_classes_are_matched_to_the_fits():
    from softcount.data.source import Workers
    from softcount.inference.fit_with_data import FitWithData
    from softcount.inference.resampling import matched

    fit = sc.fit(DATA, 3, columns=ITEMS, covariates="age")
    switched = fit.reorder([2, 3, 1]).theta
    (back,) = matched(FitWithData.of(fit, DATA, Workers(1)), [switched], np.random.default_rng(0))
    assert back == pytest.approx(fit.theta)


def test_no_number_on_a_boundary_or_a_ridge():
    errors = sc.standard_errors(sc.fit(SLIDES, 3), SLIDES)
    on_edge = (errors["estimate"] < 1e-6) | (errors["estimate"] > 1 - 1e-6)
    assert errors.filter(on_edge)["note"].to_list() == ["on the boundary"] * 20
    assert errors.filter(~on_edge)["se"].min() > 0.01
    tosses = {"toss": list("HTHHTTHHTTH")}
    notes = sc.standard_errors(quiet_fit(tosses, 2), tosses)["note"]
    assert set(notes) == {"not determined by the data"}
    assert "not determined by the data" in sc.standard_errors(quiet_fit(VALUES, 3), VALUES)["note"]


def test_other_data_is_refused():
    with pytest.raises(sc.InputError, match="not the data that the model was fitted to"):
        sc.standard_errors(sc.fit(VALUES, 2), VALUES[1:])


def test_one_class_on_two_items_is_the_test_of_independence():
    rng = np.random.default_rng(0)
    a = rng.integers(0, 3, 400)
    data = {"a": a, "b": np.where(rng.random(400) < 0.2, a, rng.integers(0, 4, 400))}
    diagnosis = sc.diagnose(sc.fit(data, 1), data)
    counts = stats.contingency.crosstab(*data.values()).count
    x2, g2 = (stats.chi2_contingency(counts, lambda_=power) for power in (1, 0))
    table = diagnosis.table_fit
    assert (table.x2, table.g2, table.df) == pytest.approx((x2.statistic, g2.statistic, 6))
    assert (table.x2_p_value, table.n_replicates) == (pytest.approx(x2.pvalue), 0)
    assert diagnosis.residuals.row(0) == (
        "a",
        "b",
        pytest.approx(x2.statistic / 6),
        6,
        pytest.approx(x2.pvalue),
    )
    assert codes(diagnosis) == {"poor_fit", "local_dependence"}


def test_a_sparse_table_gets_a_bootstrap_p_value():
    good, poor = (sc.diagnose(sc.fit(SLIDES, k), SLIDES).table_fit for k in (3, 2))
    assert (good.is_sparse, good.df, good.g2) == (True, 104, pytest.approx(15.2617, abs=1e-3))
    assert poor.g2_p_value == 1 / (poor.n_replicates + 1) < 0.05 < good.g2_p_value


def test_local_dependence_is_found_only_where_it_is():
    data = with_gaps(answers(n=1500) | {"x": np.random.default_rng(5).normal(size=1500)}, 0.1)
    clean = sc.diagnose(sc.fit(data, 2), data)
    assert (codes(clean), clean.table_fit) == (set(), None)
    data["x"] = data["x"] + 0.7 * np.nan_to_num(data["q3"] - answers(n=1500)["q2"])
    diagnosis = sc.diagnose(sc.fit(data, 2), data)
    assert codes(diagnosis) == {"local_dependence"}
    assert {diagnosis.residuals.row(i)[:2] for i in (0, 1)} == {("q2", "x"), ("q3", "x")}


def test_gaps_make_tables_of_their_own():
    data = answers(items=4)
    data["q0"] = np.where(np.arange(400) < 150, np.nan, data["q0"])
    table = sc.diagnose(sc.fit(data, 2), data).table_fit
    assert table.df == 15 + 7 - 9
    assert table.g2_p_value > 0.05


def test_the_classification_tables():
    fit = sc.fit(VALUES, 2)
    posterior, diagnosis = fit.predict_proba(VALUES), sc.diagnose(fit, VALUES)
    assigned = np.eye(2)[posterior.argmax(axis=1)]
    joint = posterior.T @ assigned
    assert diagnosis.error_matrix == pytest.approx(joint / posterior.sum(axis=0)[:, None])
    assert diagnosis.average_posteriors == pytest.approx((joint / assigned.sum(axis=0)).T)
    right = np.diag(diagnosis.average_posteriors)
    odds = np.exp(special.logit(right) - special.logit(fit.shares))
    assert diagnosis.classification["odds_correct"].to_list() == pytest.approx(odds, rel=1e-4)


@pytest.mark.parametrize(
    ("data", "k", "options"),
    [
        (with_gaps(answers(), 0.1), 2, {}),
        (blobs()[0], 3, {"transform": "none"}),
        (DATA, 3, {"columns": ITEMS, "covariates": "age"}),
        (answers() | {"w": 1 + np.arange(400) % 3}, 2, {"sampling_weights": "w"}),
    ],
    ids=["gaps", "gaussian", "covariates", "sampling weights"],
)
def test_the_bootstrap_test_finds_the_true_number(data, k, options):
    real, spare = (sc.bootstrap_lrt(quiet_fit(data, n, **options), data) for n in (k, k + 1))
    assert (real.n_replicates, real.p_value) == (100, 1 / 101)
    assert real.null_loglik == pytest.approx(sc.fit(data, k - 1, **options).loglik, abs=1e-4)
    assert real.statistic == 2 * (real.loglik - real.null_loglik)
    assert spare.p_value > 0.05
    assert spare.n_replicates < 999


def test_replicates_side_by_side_match_separate_fits():
    from softcount.data.source import Workers
    from softcount.inference.fit_with_data import FitWithData
    from softcount.inference.replicates import Replicates, simulated

    for data in (with_gaps(answers(items=4), 0.05), blobs()[0]):
        fit = sc.fit(data, 2)
        people = FitWithData.of(fit, data, Workers(1)).people()
        sets = simulated(fit.model, fit.theta, people, 9, np.random.default_rng(0))
        gaps = fit.model.families[0].observed(people.parts[1])[0].sum()
        assert {
            rows.weights @ fit.model.families[0].observed(rows.parts[1])[0] for rows in sets
        } == {gaps}

        def logliks(sets, fit=fit):
            return Replicates.of(fit.model, sets, Workers(1)).fit(fit.model, fit.theta[None], 1e-9)[
                1
            ]

        assert logliks(sets) == pytest.approx([logliks([rows])[0] for rows in sets], abs=1e-6)


def test_the_bootstrap_test_can_run_in_full_and_refuses_one_class():
    test = sc.bootstrap_lrt(quiet_fit(SLIDES, 4), SLIDES, n_replicates=70, stop_early=False)
    assert test.p_value == (sum(r >= test.statistic - 0.01 for r in test.replicates) + 1) / 71
    with pytest.raises(sc.InputError, match="at least 2"):
        sc.bootstrap_lrt(sc.fit(SLIDES, 1), SLIDES)


def test_the_commands_match_the_library(softcount):
    pl.DataFrame(DATA).write_csv("a.csv")
    status, out, _ = softcount(
        *["fit", "a.csv", "-k", "1-4", "--columns", "q0..q5", "--json", "--save", "first.json"]
    )
    assert (status, json.loads(out)) == (0, sc.select(DATA, range(1, 5), columns=ITEMS).to_dict())
    assert "3*" in softcount("fit", "a.csv", "--columns", "q0..q5")[1]
    softcount(
        *[
            "rename",
            "first.json",
            "--order",
            "2,1,3",
            "--names",
            "low,high,mixed",
            "-o",
            "model.json",
        ]
    )
    fit = sc.load("model.json")
    assert fit.shares[1] == sc.load("first.json").shares[0]
    expected = {
        "errors": {"parameters": sc.standard_errors(fit, DATA).to_dicts(), "odds_ratios": None},
        "diagnose": sc.diagnose(fit, DATA).to_dict(),
        "lrt --replicates 20": sc.bootstrap_lrt(fit, DATA, n_replicates=20).to_dict(),
        "three-step --outcomes pay,vote --covariates region": sc.three_step(
            fit, DATA, outcomes=["pay", "vote"], covariates="region"
        ).to_dict(),
    }
    for command, result in expected.items():
        assert json.loads(softcount(*command.split(), "model.json", "a.csv", "--json")[1]) == result
        assert ("mixed" in softcount(*command.split(), "model.json", "a.csv")[1]) != (
            "lrt" in command
        )


def test_uneven_sampling_weights_do_not_add_classes(tmp_path):
    data = answers(n=1000) | {"w": np.random.default_rng(1).lognormal(0, 1.5, 1000)}
    selection = sc.select(data, [1, 2, 3, 4], sampling_weights="w", n_starts=10, effort="quick")
    assert selection.table["bic"].arg_min() > 1
    assert selection.best.n_components == 2
    assert "design_effect" in codes(selection)
    weights, table = data["w"], selection.table
    effect = 1000 * (weights**2).sum() / weights.sum() ** 2
    expected = -2 * table["loglik"] / effect + table["n_parameters"] * np.log(1000)
    assert table["adjusted_bic"].to_list() == pytest.approx(expected.to_list())
    assert "by adjusted BIC" in str(selection)
    sc.report(selection, data, tmp_path / "r.html")
    page = (tmp_path / "r.html").read_text()
    assert "chosen by adjusted BIC" in page
    assert "compared by adjusted BIC" in page


def test_a_selection_says_why_it_passed_a_fit_over():
    rng = np.random.default_rng(0)
    tosses = {"heads": rng.binomial(4, rng.choice([0.02, 0.5, 0.98], 3000))}
    selection = sc.select(tosses, [1, 2, 3], families=sc.Binomial("heads", 4))
    assert selection.best.n_components == 2
    assert "determine only 4 of the 5" in message(selection, "passed_over")


def test_ties_do_not_disqualify_a_fit_that_has_not_collapsed():
    rng = np.random.default_rng(0)
    means = 2.5 + 1.5 * rng.integers(0, 2, 400)
    data = {f"q{j}": np.clip(np.round(rng.normal(means)), 1, 5) for j in range(5)}
    with pytest.warns(sc.FitWarning, match="too many ties"):
        best = sc.select(data, range(1, 4), families=sc.Gaussian(list(data), "diag")).best
    assert (best.n_components, codes(best)) == (2, {"ties"})
