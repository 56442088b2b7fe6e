"""Covariates of class, sampling weights, and renaming."""

import numpy as np
import pytest
from helpers import ITEMS, codes, estimates, message, quiet_fit, survey, with_gaps
from scipy import optimize, special

import softcount as sc

DATA = survey()
OPTIONS = {"columns": ITEMS, "covariates": ["age", "region"]}


@pytest.fixture(scope="module")
def fit():
    return sc.fit(DATA, 3, **OPTIONS)


def coefficients(fit):
    names = [(None, "intercept"), ("age", "coefficient")]
    names += [("region", f"coefficient({level})") for level in ("north", "west")]
    return np.array([estimates(fit, *name) for name in names])


def features(data):
    return np.c_[
        np.ones(len(data["age"])), data["age"], data["region"] == "north", data["region"] == "west"
    ]


def test_the_likelihood_and_shares_are_the_logits(fit):
    priors = special.softmax(features(DATA) @ coefficients(fit), axis=1)
    joint = priors.copy()
    for item in ITEMS:
        joint *= np.where(DATA[item][:, None], *(estimates(fit, item, level) for level in "10"))
    assert fit.loglik == pytest.approx(np.log(joint.sum(axis=1)).sum(), rel=1e-12)
    assert fit.shares == pytest.approx(priors.mean(axis=0), abs=1e-5)
    assert (fit.n_parameters, coefficients(fit)[:, 0].tolist()) == (18 + 8, [0] * 4)


def test_with_known_classes_it_is_a_multinomial_regression(fit):
    known = fit.predict(DATA)
    counted = sc.fit(DATA | {"known": known}, 3, labels="known", **OPTIONS).reorder([1, 2, 3])
    design = features(DATA)

    def loss(flat):
        logs = special.log_softmax(design @ np.c_[np.zeros(4), flat.reshape(4, 2)], axis=1)
        slopes = design.T @ (np.exp(logs) - np.eye(3)[known - 1])
        return -logs[np.arange(600), known - 1].sum(), slopes[:, 1:].ravel()

    direct = optimize.minimize(loss, np.zeros(8), jac=True).x
    assert coefficients(counted)[:, 1:].ravel() == pytest.approx(direct, abs=1e-4)
    hessian = optimize.approx_fprime(direct, lambda flat: loss(flat)[1], 1e-7)
    odds = sc.odds_ratios(counted, DATA | {"known": known})
    expected = np.sqrt(np.diag(np.linalg.inv(hessian))).reshape(4, 2)[1:].T.ravel()
    assert log_margins(odds).to_numpy() == pytest.approx(1.959964 * expected, rel=1e-3)
    assert odds["odds_ratio"].log().to_numpy() == pytest.approx(
        direct.reshape(4, 2)[1:].T.ravel(), abs=1e-4
    )


def log_margins(odds):
    return (odds["high"] / odds["odds_ratio"]).log()


def test_a_covariates_units_and_coding_do_not_matter(fit):
    other = DATA | {
        "age": DATA["age"] * 1e4 + 1e9,
        "region": np.unique(DATA["region"], return_inverse=True)[1],
    }
    again = sc.fit(other, 3, columns=ITEMS, covariates=["age", sc.Categorical("region")])
    assert again.loglik == pytest.approx(fit.loglik, abs=1e-6)
    errors = log_margins(sc.odds_ratios(again, other)) / log_margins(sc.odds_ratios(fit, DATA))
    assert errors.to_list() == pytest.approx([1e-4, 1, 1] * 2, rel=1e-3)


def test_missing_covariates_keep_their_rows_and_are_reported(fit):
    gappy = with_gaps(DATA, 0.1, keep=[*ITEMS, "region", "vote"])
    again, lacking = sc.fit(gappy, 3, **OPTIONS), np.isnan(gappy["age"])
    assert (again.n, again.n_parameters) == (600, fit.n_parameters + 2)
    assert f"missing in {lacking.sum()} rows" in message(again, "missing_covariates")
    # A fit that saw no such row gives it the overall shares.
    nothing = {name: [None] for name in [*ITEMS, "age"]} | {"region": ["west"]}
    assert fit.predict_proba(nothing)[0] == pytest.approx(fit.shares)


def test_separation_is_reported_and_gets_no_interval():
    rng = np.random.default_rng(0)
    member = np.arange(300) < 100
    data = {
        "x": rng.normal(12 * member),
        "club": member & (np.arange(300) % 2 == 0),
        "age": DATA["age"][:300],
    }
    with pytest.warns(sc.FitWarning, match="'club' rules a class in or out"):
        fit = sc.fit(data, 2, covariates=["club", "age"])
    club, age = sc.odds_ratios(fit, data).to_dicts()
    assert (club["low"], club["note"]) == (None, "not determined by the data")
    assert age["low"] < age["odds_ratio"] < age["high"]


@pytest.mark.parametrize(
    ("extra", "cause"),
    [
        (np.ones(600), "is constant"),
        (DATA["age"] * 12, "linear function"),
        ([None] * 600, "No row"),
    ],
)
def test_useless_covariates_are_refused(extra, cause):
    with pytest.raises(sc.InputError, match=cause):
        sc.fit(DATA | {"z": extra}, 2, columns=ITEMS, covariates=["age", "z"])


def test_it_is_saved_and_recovered_from_its_own_samples(fit, tmp_path):
    fit.save(tmp_path / "model.json")
    loaded = sc.load(tmp_path / "model.json")
    assert np.array_equal(loaded.predict_proba(DATA), fit.predict_proba(DATA))
    again = sc.fit(loaded.sample(60_000, 0), 3, start=fit, **OPTIONS)
    assert coefficients(again) == pytest.approx(coefficients(fit), rel=0.1, abs=0.08)


def test_every_table_follows_a_renaming_and_reordering(fit):
    changed = fit.reorder([3, 1, 2]).rename({3: "mixed", 1: "high", 2: "low"})
    assert changed.classes == ("mixed", "high", "low")
    assert changed.predict_proba(DATA) == pytest.approx(fit.predict_proba(DATA)[:, [2, 0, 1]])
    assert changed.predict(DATA).tolist() == [
        ["high", "low", "mixed"][k - 1] for k in fit.predict(DATA)
    ]
    assert changed.to_dict()["parameters"][0]["class"] == "mixed"
    assert sc.diagnose(changed, DATA, n_replicates=0).classification["class"][0] == "mixed"
    ours, theirs = sc.odds_ratios(changed, DATA), sc.odds_ratios(fit, DATA, reference=3)
    assert ours["class"].unique(maintain_order=True).to_list() == ["high", "low"]
    assert ours["odds_ratio"].to_list() == pytest.approx(theirs["odds_ratio"].to_list())
    assert estimates(changed, "age", "coefficient")[1] == -estimates(fit, "age", "coefficient")[2]


def test_findings_follow_a_renaming():
    fit = quiet_fit([0] * 200 + [1] * 4 + [40] * 3, 2, families=sc.Poisson("x0"))
    assert "Class 'rare' holds" in message(fit.rename(["common", "rare"]), "small_class")
    for bad in (["a", "a"], ["a"], {7: "b"}):
        with pytest.raises(sc.InputError):
            fit.rename(bad)
    with pytest.raises(sc.InputError, match="each of 1, 2 once"):
        fit.reorder([1, 1])


def test_sampling_weights_have_no_scale_and_get_sandwich_errors():
    weights = np.random.default_rng(0).integers(1, 5, 600)
    tables = [DATA | {"w": weights * scale} for scale in (1, 1234.5)]
    fits = [sc.fit(table, 3, columns=ITEMS, sampling_weights="w") for table in tables]
    assert (fits[0].n, fits[0].bic, codes(fits[0])) == (600, pytest.approx(fits[1].bic), set())
    first, second = (sc.standard_errors(*pair)["se"] for pair in zip(fits, tables, strict=True))
    assert first.to_list() == pytest.approx(second.to_list(), rel=1e-3)
    repeated = sc.fit(tables[0], 3, columns=ITEMS, weights="w")
    assert repeated.theta == pytest.approx(fits[0].theta, abs=1e-4)
    assert (first > 1.3 * sc.standard_errors(repeated, tables[0])["se"]).all()
    with pytest.raises(sc.InputError, match="wrong with sampling weights"):
        sc.standard_errors(fits[0], tables[0], method="observed")


def test_selection_with_covariates_begins_at_one_class():
    selection = sc.select(DATA, range(1, 5), **OPTIONS)
    assert selection.table["n_parameters"].to_list() == [6, 16, 26, 36]
    assert selection.best.n_components == 3
