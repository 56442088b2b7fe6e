"""Known groups, ties, and the test of nested fits."""

import numpy as np
import polars as pl
import pytest
from helpers import (
    ITEMS,
    assert_same_fit,
    codes,
    estimates,
    message,
    quiet_fit,
    survey,
    write_parts,
)
from scipy import optimize, special, stats

import softcount as sc


def countries(seed=0, n=1500, shift=0.0):
    """Two classes with other shares in each of three groups. `shift` moves q0 in the last."""
    rng = np.random.default_rng(seed)
    group = rng.integers(3, size=n)
    z = rng.random(n) < np.array([0.2, 0.4, 0.7])[group]
    odds = np.where(z, 1.5, -1.5)
    items = {
        q: 1 * (rng.logistic(size=n) < odds + shift * (q == "q0") * (group == 2)) for q in ITEMS
    }
    x = rng.normal(3.0 * z + shift * (group == 2))
    return items | {
        "g": np.array(list("abc"))[group],
        "x": x,
        "y": rng.normal(x / 2 + z),
        "age": rng.normal(z),
    }


DATA = countries(shift=1.5)
ANSWERS = {"families": sc.Categorical(ITEMS)}


@pytest.fixture(scope="module")
def invariant():
    return sc.fit(DATA, 2, groups="g", **ANSWERS)


@pytest.fixture(scope="module")
def partial():
    return sc.fit(DATA, 2, groups="g", varying="q0", **ANSWERS)


def test_invariant_groups_are_a_categorical_covariate(invariant):
    logit = sc.fit(DATA, 2, covariates="g", **ANSWERS)
    assert (invariant.loglik, invariant.n_parameters) == (pytest.approx(logit.loglik), 15)
    errors = [
        sc.standard_errors(fit, DATA).filter(pl.col("parameter") != "share")
        for fit in (invariant, logit)
    ]
    assert estimates(errors[0], "q1", "1", "se") == pytest.approx(
        estimates(errors[1], "q1", "1", "se"), rel=1e-3
    )
    assert sc.standard_errors(invariant, DATA)["se"][0] == pytest.approx(
        sc.standard_errors(logit, DATA)["se"][0], rel=1e-3
    )


def test_free_groups_are_separate_fits_with_matched_classes():
    free, frame = sc.fit(DATA, 2, groups="g", varying="all", **ANSWERS), pl.DataFrame(DATA)
    apart = [sc.fit(frame.filter(g=name), 2, **ANSWERS) for name in "abc"]
    assert free.loglik == pytest.approx(sum(fit.loglik for fit in apart))
    # The larger class is another one in the last group.
    assert [estimates(free.in_group(name), "q1", "1").argmax() for name in "abc"] == [1, 1, 1]
    assert free.in_group("c").shares == pytest.approx(apart[2].shares[::-1], abs=1e-4)


def test_a_partly_free_fit_has_the_likelihood_of_its_table(partial):
    total = 0
    for name in "abc":
        own, rows = partial.in_group(name), DATA["g"] == name
        chances = [stats.bernoulli.pmf(DATA[q][rows, None], estimates(own, q, "1")) for q in ITEMS]
        total += np.log(np.prod(chances, axis=0) @ own.shares).sum()
    assert (partial.loglik, partial.n_parameters) == (pytest.approx(total), 19)


def test_compare_and_diagnose_name_the_item_that_differs(invariant, partial):
    result = sc.compare(invariant, partial, DATA)
    statistic = 2 * (partial.loglik - invariant.loglik)
    assert (result.statistic, result.df) == (pytest.approx(statistic), 4)
    assert result.p_value == pytest.approx(stats.chi2.sf(statistic, 4))
    assert result.columns["statistic"].to_list() == pytest.approx([statistic], rel=0.2)
    assert "'q0' varying by group" in " ".join(str(result).split())
    assert "'q0'" in message(sc.diagnose(invariant, DATA, n_replicates=0), "not_invariant")
    assert "not_invariant" not in codes(sc.diagnose(partial, DATA, n_replicates=0))


def test_one_column_of_a_gaussian_block_can_vary():
    options = {"families": sc.Gaussian(["x", "y"]), "groups": "g"}
    fits = [sc.fit(DATA, 2, varying=varying, **options) for varying in (None, "x", "all")]
    assert [fit.n_parameters for fit in fits] == [13, 25, 33]
    assert fits[0].loglik < fits[1].loglik < fits[2].loglik
    assert np.ptp(estimates(fits[1], "y", "mean").reshape(2, 3), axis=1).tolist() == [0, 0]
    assert sc.compare(fits[1], fits[2], DATA).df == 8


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"data": {name: cells[:900] for name, cells in DATA.items()}}, "different rows"),
        ({"n_components": 3}, "different numbers of classes"),
        ({"families": sc.Categorical(ITEMS[1:])}, "Only one of the fits models 'q0'"),
        ({"groups": None, "covariates": ["age", "x", "y"]}, "not nested"),
        ({"prior": 1, "varying": "all"}, "no prior"),
    ],
)
def test_compare_refuses(invariant, options, said):
    other = quiet_fit(**{"data": DATA, "n_components": 2, "groups": "g", **ANSWERS} | options)
    with pytest.raises(sc.InputError, match=said):
        sc.compare(invariant, other, DATA)


def test_groups_work_with_everything_else(partial, tmp_path):
    options = {"groups": "g", "varying": "q0", **ANSWERS}
    parts = write_parts(pl.DataFrame(DATA), tmp_path / "parts", [0.3, 0.6])
    assert_same_fit(sc.fit(parts, 2, **options), partial)
    selection = sc.select(DATA, [1, 2], tests=True, **options)
    assert selection.best.loglik == pytest.approx(partial.loglik)
    assert "<0.010" in str(selection)
    partial.save(tmp_path / "m.json")
    assert sc.load(tmp_path / "m.json").to_dict() == partial.to_dict()
    drawn = partial.sample(30_000, 0)
    assert sc.fit(drawn, 2, start=partial, **options).theta == pytest.approx(
        partial.theta, abs=0.03
    )
    assert sc.fit(DATA, 2, covariates="age", **options).n_parameters == 20
    by_bootstrap = sc.standard_errors(partial, DATA, method="bootstrap", n_replicates=200)
    assert by_bootstrap["se"].to_numpy() == pytest.approx(
        sc.standard_errors(partial, DATA)["se"].to_numpy(), rel=0.25
    )
    sc.report(partial, DATA, tmp_path / "r.html")
    assert "Class shares in each group" in (tmp_path / "r.html").read_text(encoding="utf-8")


def test_rows_with_no_group_are_left_out_and_still_predicted(partial):
    data = DATA | {"g": [None] * 10 + DATA["g"][10:].tolist()}
    fit = sc.fit(data, 2, groups="g", varying="q0", **ANSWERS)
    assert (fit.n, "10 rows" in message(fit, "missing_groups")) == (1490, True)
    assert fit.predict_proba(data)[:10] == pytest.approx(
        fit.in_group(None).predict_proba(data)[:10]
    )
    assert sc.standard_errors(fit, data)["se"].null_count() == 0
    with pytest.raises(sc.InputError, match=r"'z'.* is not among the model's levels"):
        partial.predict(DATA | {"g": ["z"] * 1500})


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"groups": sc.Categorical("g", list("abcd"))}, "group 'd' of 'g' has no rows"),
        ({"groups": "x"}, "2 to 200 groups"),
        ({"groups": "q0"}, "two roles"),
        ({"varying": "q0"}, "needs groups"),
        ({"groups": "g", "varying": "age"}, "'age', which is not modelled"),
        ({"groups": "g", "method": "variational"}, "no groups"),
        ({"equal": [[(1, "q0", "1"), (3, "q0", "1")]]}, "names class 3"),
        ({"equal": [[(1, "q0", "yes"), (2, "q0", "1")]]}, "names 'yes' of 'q0'"),
        ({"equal": [[(1, "q9", "1"), (2, "q0", "1")]]}, "'q9', which is not modelled"),
        ({"equal": [[(1, "q0", "1")]]}, "set of one"),
        ({"equal": [(1, "q0", "1"), (2, "q0", "1")]}, "list of sets"),
        ({"equal": [[(1, "q0", "1"), (1, "share")]]}, "another kind"),
        ({"equal": [[("all", "q0", "1")]], "fixed": {"q0": {"1": [0.2, 0.3]}}}, "both 0.2 and 0.3"),
        ({"equal": [[("all", "q0", "1")]], "fixed": {"q0": {"0": [0.2, 0.3]}}}, "contradict"),
        ({"families": sc.Ordinal("g")}, "no known order"),
        ({"families": sc.Joint("q0")}, "two items or more"),
    ],
)
def test_bad_options_are_named(options, said):
    with pytest.raises(sc.InputError, match=said):
        sc.fit(DATA, 2, **ANSWERS | options)


def test_ties_reach_the_optimum_that_a_general_optimiser_finds():
    equal = [
        [(1, "q0", "1"), (2, "q1", "0"), (1, "q2", "0")],
        [("all", "x", "variance")],
        [(1, "x", "mean"), (1, "y", "mean")],
    ]
    families = [sc.Categorical(ITEMS[:3]), sc.Gaussian(["x", "y"], "diag")]
    fit = sc.fit(DATA, 2, families=families, equal=equal, fixed={"q2": {"1": [None, 0.8]}})

    def loss(free):
        share, e, a, b = special.expit(free[:4])
        chances = {"q0": [e, a], "q1": [b, 1 - e], "q2": [1 - e, 0.8]}
        logs = sum(stats.bernoulli.logpmf(DATA[q][:, None], p) for q, p in chances.items())
        logs += stats.norm.logpdf(DATA["x"][:, None], free[[4, 5]], np.exp(free[7]))
        logs += stats.norm.logpdf(DATA["y"][:, None], free[[4, 6]], np.exp(free[8:]))
        return -special.logsumexp(logs + np.log([share, 1 - share]), axis=1).sum()

    found = [optimize.minimize(loss, [0, 0, 0, 0, a, b, b, 0, 0, 0]) for a, b in ((0, 3), (3, 0))]
    assert (fit.loglik, fit.n_parameters) == (
        pytest.approx(-min(f.fun for f in found), abs=1e-4),
        10,
    )
    errors = sc.standard_errors(fit, DATA)
    assert estimates(errors, "q0", "1", "se")[0] == pytest.approx(
        estimates(errors, "q1", "0", "se")[1]
    )


def test_plain_em_moves_the_covariates_beside_a_tie():
    options = {"families": sc.Gaussian(["x", "y"], "diag"), "equal": [[("all", "x", "variance")]]}
    fast, plain = (
        sc.fit(DATA, 2, covariates="age", accelerate=a, n_starts=1, **options)
        for a in (True, False)
    )
    assert plain.loglik == pytest.approx(fast.loglik)
    assert abs(estimates(plain, "age", "coefficient")[1]) == pytest.approx(1, abs=0.2)


def test_a_tie_can_identify_a_model_and_can_spoil_one():
    two = {name: DATA[name] for name in ITEMS[1:3]}
    assert "not_identified" in codes(quiet_fit(two, 2))
    assert "not_identified" not in codes(
        sc.fit(two, 2, equal=[[(1, "q1", 1), (1, "q2", 1), (2, "q1", 0), (2, "q2", 0)]])
    )
    three = {name: DATA[name] for name in ITEMS[1:4]}
    assert "not_identified" in codes(quiet_fit(three, 2, equal=[[("all", "q1")]]))


def test_local_dependence_names_its_cure():
    data = survey(n=2000)
    data["q1"] = np.where(np.random.default_rng(1).random(2000) < 0.6, data["q0"], data["q1"])
    data = {name: data[name] for name in ITEMS}
    fit = sc.fit(data, 2, columns=["q0", "q1", "q2", "q3", "q4"])
    assert "Joint(['q" in message(sc.diagnose(fit, data, n_replicates=0), "local_dependence")


@pytest.mark.parametrize("method", ["bch", "two-step", "ml"])
def test_adjusted_outcomes_have_the_class_difference_that_was_drawn(method):
    data, rng = survey(n=6000), np.random.default_rng(5)
    data["pay"] = data["pay"] + 0.2 * (data["age"] - 40)
    data["visits"] = rng.poisson(np.exp(0.03 * data["age"]))
    fit = sc.fit(data, 3, columns=ITEMS)
    outcomes = ["pay", "vote", sc.Poisson("visits")]
    result = sc.three_step(fit, data, outcomes=outcomes, adjust="age", method=method)
    means, errors = (
        estimates(result.estimates, "pay", "adjusted mean", of) for of in ("estimate", "se")
    )
    assert (np.abs(np.sort(means) - [10, 11, 12]) < 3 * errors.max()).all()
    assert errors.max() < 0.1
    assert estimates(result.estimates, "pay", "coefficient(age)") == pytest.approx(
        [0.2] * 3, abs=0.01
    )
    overall = result.tests.filter(pl.col("class").is_null())
    assert overall["df"].to_list() == [2, 2, 2]
    assert (overall["p_value"] < 0.001).to_list() == [True, True, False]
    assert len(result.tests) == 12


def test_the_reference_class_can_be_chosen():
    data = survey()
    fit = sc.fit(data, 3, columns=ITEMS)
    first, second = (
        sc.three_step(fit, data, covariates="age", reference=k).odds_ratios for k in (1, 2)
    )
    assert second["class"].to_list() == [1, 3]
    assert second["odds_ratio"][0] == pytest.approx(1 / first["odds_ratio"][0])
