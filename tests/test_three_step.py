"""Three-step estimates, against their formulas and against the truth of simulations."""

import numpy as np
import polars as pl
import pytest
from helpers import ITEMS, blobs, codes, estimates, survey, with_gaps
from scipy import optimize, special, stats

import softcount as sc

DATA, METHODS = survey(), ["bch", "ml", "two-step"]


@pytest.mark.parametrize("method", METHODS)
def test_three_steps_undo_the_bias_of_assignment(method):
    data = survey(n=40_000)
    fit = sc.fit(data, 3, columns=ITEMS)
    result = sc.three_step(
        fit, data, outcomes=["pay", "vote"], covariates=["age", "region"], method=method
    )
    assert estimates(result.estimates, "pay", "mean") == pytest.approx([10, 11, 12], abs=0.05)
    assert data["pay"][fit.predict(data) == 3].mean() < 11.85
    assert estimates(result.estimates, "vote", "yes") == pytest.approx([0.3, 0.5, 0.7], abs=0.02)
    assert result.odds_ratios["odds_ratio"].log().to_list() == pytest.approx(
        [0.06, 0, 0, 0, 0, 0.9], abs=0.08
    )
    overall = result.tests.filter(pl.col("class").is_null())
    assert overall.select("column", "df").rows() == [
        ("pay", 2),
        ("vote", 2),
        ("age", 2),
        ("region", 4),
    ]
    assert overall["p_value"].max() < 1e-9


@pytest.mark.parametrize("method", METHODS)
def test_with_certain_classes_three_steps_are_group_means(method):
    data, classes = blobs()
    data = {name: cells + 30 * classes for name, cells in data.items()}
    data["pay"] = pay = np.random.default_rng(1).normal(0.2 * classes)
    result = sc.three_step(sc.fit(data, 3, columns=["x", "y"]), data, outcomes="pay", method=method)
    means, errors = np.array(
        [(pay[classes == k].mean(), stats.sem(pay[classes == k], ddof=0)) for k in range(3)]
    ).T
    assert estimates(result.estimates, "pay", "mean") == pytest.approx(means)
    assert estimates(result.estimates, "pay", "mean", "se") == pytest.approx(errors, rel=1e-4)
    assert result.tests["wald"][1] == pytest.approx(
        (means[0] - means[1]) ** 2 / (errors[:2] ** 2).sum(), rel=1e-3
    )


def test_three_steps_honour_weights_and_gaps():
    data = with_gaps(DATA, 0.1, keep=["region", "vote"])
    times = 1 + np.arange(600) % 2
    tables = data | {"w": times}, {name: np.repeat(cells, times) for name, cells in data.items()}
    weighted, repeated = (
        sc.three_step(
            sc.fit(table, 3, columns=ITEMS, weights=w), table, outcomes="pay", covariates="age"
        )
        for table, w in zip(tables, ("w", None), strict=True)
    )
    for figure in ("estimate", "se"):
        assert weighted.estimates[figure].to_numpy() == pytest.approx(
            repeated.estimates[figure].to_numpy(), rel=1e-3, nan_ok=True
        )
    assert codes(weighted) == {"missing_covariates"}


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({}, "Name some"),
        ({"outcomes": "q1"}, "helped to define"),
        ({"outcomes": "pay", "method": "x"}, "one of"),
    ],
)
def test_three_steps_refuse(options, cause):
    with pytest.raises(sc.InputError, match=cause):
        sc.three_step(sc.fit(DATA, 3, columns=ITEMS), DATA, **options)


def test_wald_tests_do_not_depend_on_units_or_rows_of_no_weight():
    data = DATA | {"w": 1 * (np.arange(600) > 0)}
    fit, outcome = sc.fit(data, 3, columns=ITEMS, weights="w"), sc.Regression("pay", "age")
    tables = (data | {"age": age} for age in (DATA["age"], DATA["age"] * 1e6, DATA["age"] + 1e5))
    found = [sc.three_step(fit, table, outcomes=outcome).tests.row(0)[3:5] for table in tables]
    assert found == [(pytest.approx(found[0][0], rel=1e-3), 4)] * 3
    with pytest.raises(sc.InputError, match="does not vary"):
        sc.three_step(fit, data | {"one": np.ones(600)}, outcomes=np.array(["one", "pay"]))


def by_hand(fit, data):
    """The posterior, the assignments and the error matrix."""
    posterior = fit.predict_proba(data)
    assigned = posterior.argmax(axis=1)
    joint = posterior.T @ np.eye(fit.n_components)[assigned]
    return posterior, assigned, joint / joint.sum(axis=1, keepdims=True)


@pytest.mark.parametrize("method", METHODS)
def test_each_method_maximises_its_published_objective(method):
    fit = sc.fit(DATA, 3, columns=ITEMS)
    posterior, assigned, errors = by_hand(fit, DATA)
    design = np.c_[np.ones(600), DATA["age"] - 40]

    def loss(coefficients):
        priors = special.softmax(design @ np.c_[[0, 0], coefficients.reshape(2, 2)], axis=1)
        if method == "bch":
            return -(np.linalg.inv(errors)[assigned] * np.log(priors)).sum()
        given_class = errors.T[assigned] if method == "ml" else posterior / fit.shares
        return -np.log((priors * given_class).sum(axis=1)).sum()

    slopes = optimize.minimize(loss, np.zeros(4), tol=1e-9).x[2:]
    result = sc.three_step(fit, DATA, covariates="age", method=method)
    assert estimates(result.estimates, "age", "coefficient")[1:] == pytest.approx(slopes, abs=1e-5)
    assert (result.method, codes(result)) == (method, set())


def test_outcomes_and_covariates_each_have_their_default():
    fit = sc.fit(DATA, 3, columns=ITEMS)
    both = sc.three_step(fit, DATA, outcomes="pay", covariates="age")
    apart = sc.three_step(fit, DATA, outcomes="pay"), sc.three_step(fit, DATA, covariates="age")
    assert [result.method for result in (both, *apart)] == ["bch and two-step", "bch", "two-step"]
    assert both.estimates.equals(pl.concat(result.estimates for result in apart))


def short_form(n_kept, n=60_000):
    """Half of those with x = 1 answer only some items. The log odds ratio of x is 0.7."""
    rng = np.random.default_rng(n_kept)
    x = rng.integers(0, 2, n)
    classes = rng.random(n) < special.expit(-1.2 + 0.7 * x)
    answers = (rng.random((n, 6)) < np.where(classes, 0.8, 0.2)[:, None]).astype(float)
    answers[(x == 1) & (rng.random(n) < 0.5), n_kept:] = np.nan
    return dict(zip(ITEMS, answers.T, strict=True)) | {"x": x, "y": rng.normal(classes)}


@pytest.mark.parametrize("n_kept", [0, 1, 2])
@pytest.mark.parametrize("method", METHODS)
def test_gaps_that_depend_on_a_covariate_cause_no_bias(method, n_kept):
    data = short_form(n_kept)
    fit = sc.fit(data, 2, columns=ITEMS)
    result = sc.three_step(fit, data, outcomes="y", covariates="x", method=method)
    assert estimates(result.estimates, "x", "coefficient")[1] == pytest.approx(0.7, abs=0.06)
    assert estimates(result.estimates, "y", "mean") == pytest.approx([0, 1], abs=0.025)
    assert ("uneven_gaps" in codes(result)) == (n_kept > 0)


@pytest.mark.parametrize("method", METHODS)
def test_gaps_after_a_filter_question_are_ignorable(method):
    data = short_form(6)
    data |= {name: np.where(data["q0"] == 0, np.nan, data[name]) for name in ITEMS[3:]}
    result = sc.three_step(sc.fit(data, 2, columns=ITEMS), data, covariates="x", method=method)
    assert estimates(result.estimates, "x", "coefficient")[1] == pytest.approx(0.7, abs=0.06)
    assert codes(result) == set()


def test_bch_says_which_rows_it_cannot_use():
    data = survey(n=6000)
    is_short = (data["region"] == "west") & (np.arange(6000) % 2 == 0)
    data |= {name: np.where(is_short, np.nan, data[name]) for name in ITEMS[1:]}
    result = sc.three_step(sc.fit(data, 3, columns=ITEMS), data, covariates="region", method="bch")
    assert f"left out {is_short.sum():,} rows" in str(result).replace("\n   ", "")
    assert result.odds_ratios["odds_ratio"].log()[-1] == pytest.approx(0.9, abs=0.3)


@pytest.mark.parametrize("outcome", ["y", sc.Gaussian(["y", "z"]), sc.Regression("y", "z")])
def test_a_negative_weighted_variance_leaves_the_weighted_means(outcome):
    rng = np.random.default_rng(2)
    classes = rng.integers(0, 2, 800)
    data = {f"u{j}": 1 * (rng.random(800) < 0.75 - classes / 2) for j in range(5)}
    fit = sc.fit(data, 2)
    data["y"] = np.where(classes == 0, rng.normal(0, 0.1, 800), rng.normal(10, 3, 800))
    data["z"] = rng.normal(size=800)
    _, assigned, errors = by_hand(fit, data)
    weights, result = np.linalg.inv(errors)[assigned], sc.three_step(fit, data, outcomes=outcome)
    is_line = isinstance(outcome, sc.Regression)
    design = np.c_[np.ones(800), data["z"]][:, : 1 + is_line]
    expected = [
        np.linalg.solve(design.T * w @ design, design.T * w @ data["y"])[0] for w in weights.T
    ]
    found = estimates(result.estimates, "y", "intercept" if is_line else "mean")
    assert found == pytest.approx(expected, abs=1e-6)
    assert estimates(result.estimates, "y", "variance")[1] is None
    assert codes(result) == {"negative_variance"}
    assert result.tests["p_value"][0] < 1e-9
