"""With one class, each family is a model that SciPy or statsmodels can fit."""

import io
import json
import math

import numpy as np
import oracle
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm
from helpers import blobs, codes, estimates, message, quiet_fit, same_partition, with_gaps
from scipy import optimize, stats
from test_family_contract import make_data

import softcount as sc
from softcount.kernels.rising import rising

DATA = make_data(400)
PREDICTORS = sm.add_constant(np.c_[DATA["u"], DATA["group"] == 1, DATA["group"] == 2])
ONES = np.ones((400, 1))


def one_class(family):
    return sc.fit(DATA, 1, families=family)


def maximum(log_density, start):
    found = optimize.minimize(
        lambda p: -log_density(np.exp(p)).sum(), start, method="Nelder-Mead", tol=1e-10
    )
    return -found.fun


def test_rising_factorials_are_accurate_at_every_size():
    counts, sizes = np.array([0.0, 1, 2, 5, 17, 300, 20_000]), 10.0 ** np.arange(-12, 31, 0.5)
    logs, repeats = rising(counts, np.tile(sizes[:, None], len(counts)))
    for i, size in enumerate(sizes):
        steps = [np.arange(count) for count in counts]
        assert logs[i] == pytest.approx(
            [math.fsum(np.log1p(k / size)) for k in steps], rel=1e-12, abs=1e-11
        )
        assert repeats[i] == pytest.approx(
            [math.fsum(k / (size + k)) for k in steps], rel=1e-10, abs=0
        )


@pytest.mark.parametrize(
    ("column", "link", "peer"),
    [("line", "identity", sm.OLS), ("events", "log", sm.Poisson), ("yes", "logit", sm.Logit)],
)
def test_regressions(column, link, peer):
    fit = one_class(sc.Regression(column, ["u", sc.Categorical("group")], link))
    known = peer(DATA[column], PREDICTORS).fit(**({} if link == "identity" else {"disp": 0}))
    assert fit.loglik == pytest.approx(known.llf, abs=1e-7)
    assert fit.theta[0, 1:5] == pytest.approx(known.params, abs=1e-4)
    unbiased = np.sqrt(400 / 396) if link == "identity" else 1
    assert sc.standard_errors(fit, DATA)["se"][1:5].to_numpy() * unbiased == pytest.approx(
        known.bse, rel=1e-4
    )


def test_negative_binomial():
    fit, known = (
        one_class(sc.NegativeBinomial("visits")),
        sm.NegativeBinomial(DATA["visits"], ONES).fit(disp=0),
    )
    assert fit.loglik == pytest.approx(known.llf, abs=1e-6)
    assert fit.theta[0, 1:] == pytest.approx([np.exp(known.params[0]), known.params[1]], rel=1e-4)


def test_beta_binomial_and_dirichlet_multinomial():
    known = maximum(lambda p: stats.betabinom.logpmf(DATA["b0"], DATA["tosses"], *p), [0, 0])
    assert one_class(sc.BetaBinomial("b0", "tosses")).loglik == pytest.approx(known, abs=1e-6)
    faces = np.c_[DATA["d0"], DATA["d1"], DATA["d2"]]
    known = maximum(
        lambda p: stats.dirichlet_multinomial.logpmf(faces, p, faces.sum(axis=1)), [0, 0, 0]
    )
    assert one_class(sc.DirichletMultinomial(["d0", "d1", "d2"])).loglik == pytest.approx(
        known, abs=1e-6
    )


def test_without_overdispersion_they_are_the_plain_families():
    data = {"x": [2, 3, 4] * 30}
    for varying, plain in [
        (sc.NegativeBinomial("x"), sc.Poisson("x")),
        (sc.BetaBinomial("x", 8), sc.Binomial("x", 8)),
    ]:
        fit = sc.fit(data, 1, families=varying)
        assert (fit.loglik, codes(fit)) == (
            pytest.approx(sc.fit(data, 1, families=plain).loglik),
            {"boundary"},
        )


def test_student_t():
    x = stats.t.rvs(3, 5, 2, size=500, random_state=0)
    fit, (freedom, centre, scale) = sc.fit(x, 1, families=sc.StudentT("x0")), stats.t.fit(x)
    assert fit.theta[0, 1:] == pytest.approx([centre, scale**2, freedom], rel=1e-3)
    light = sc.fit(np.linspace(0, 1, 300), 1, families=sc.StudentT("x0"))
    assert (light.converged, light.theta[0, -1]) == (True, 200)


def test_student_classes_shrug_off_outliers():
    data, classes = blobs()
    wild = np.random.default_rng(0).uniform(-80, 80, (2, 12))
    spoilt = {
        name: np.r_[cells, more] for (name, cells), more in zip(data.items(), wild, strict=True)
    }
    assert same_partition(
        sc.fit(spoilt, 3, families=sc.StudentT(["x", "y"])).predict(data), classes
    )
    assert not same_partition(quiet_fit(spoilt, 3, covariance="full").predict(data), classes)


def test_hurdles():
    def of_zeros(cells):
        return stats.bernoulli.logpmf(cells == 0, np.mean(cells == 0)).sum()

    debt, claims = DATA["debt"][DATA["debt"] != 0], DATA["claims"][DATA["claims"] != 0]
    known = of_zeros(DATA["debt"]) + stats.norm.logpdf(debt, *stats.norm.fit(debt)).sum()
    assert one_class(sc.Gaussian("debt", hurdle=True)).loglik == pytest.approx(known)
    known = (
        of_zeros(DATA["claims"])
        + sm.TruncatedLFPoisson(claims, ONES[: len(claims)]).fit(disp=0).llf
    )
    assert one_class(sc.Poisson("claims", hurdle=True)).loglik == pytest.approx(known, abs=1e-6)


@pytest.mark.parametrize("seed", range(4))
def test_the_hurdle_that_a_finding_recommends_cures_it(seed):
    data, classes = blobs(seed)
    rng = np.random.default_rng(seed)
    data["debt"] = rng.normal(50, 10, 300) * (rng.random(300) < np.array([0, 0.3, 0.8])[classes])
    plain = quiet_fit(data, 3, covariance="full")
    assert "hurdle=True" in message(plain, "ties") + message(plain, "degenerate")
    fit = sc.fit(data, 3, families=[sc.Gaussian(["x", "y"]), sc.Gaussian("debt", hurdle=True)])
    assert same_partition(fit.predict(data), classes)
    assert estimates(fit, "debt", "zero")[0] == pytest.approx(1)


def test_what_these_families_cannot_determine():
    for family in (sc.Gaussian("debt", hurdle=True), sc.BetaBinomial("c2", 3)):
        assert "not_identified" in codes(quiet_fit(DATA, 2, families=family))


def test_imputation_is_the_conditional_expectation():
    data = with_gaps({name: DATA[name] for name in ("g0", "g1", "g2", "c1")}, 0.25)
    frame = pd.DataFrame(data).assign(
        id=[f"r{i}" for i in range(400)], day=np.datetime64("2024-01-01")
    )
    fit = sc.fit(frame, 2)
    filled, posterior, classes = (
        fit.impute(frame),
        fit.predict_proba(frame),
        oracle.by_class(fit.parameters()),
    )
    assert (filled.columns, filled["id"][7], filled["day"][0].year) == (list(frame), "r7", 2024)
    names = ["g0", "g1", "g2"]
    for row, cells in enumerate(frame[names].to_numpy()):
        gaps, expected = np.isnan(cells), 0
        for chance, values in zip(posterior[row], classes, strict=True):
            mean, matrix = (
                np.array([values[n, "mean"] for n in names]),
                oracle.covariance_matrix(values, names),
            )
            pull = np.linalg.solve(matrix[np.ix_(~gaps, ~gaps)], (cells - mean)[~gaps])
            expected += chance * (mean + matrix[:, ~gaps] @ pull)
        assert filled.select(names).row(row) == pytest.approx(expected)
    likeliest = (posterior @ np.array([estimates(fit, "c1", level) for level in "012"]).T).argmax(
        axis=1
    )
    assert filled["c1"].to_list() == np.where(np.isnan(data["c1"]), likeliest, data["c1"]).tolist()


def test_the_command_line_reaches_them_all(softcount):
    data = with_gaps(DATA, 0.05, keep=["tosses", "group"])
    pl.DataFrame(data).fill_nan(None).write_csv("a.csv")
    arguments = (
        "--student t0,t1:VEE --hurdle debt --hurdle claims:poisson --negative-binomial visits "
    )
    arguments += "--beta-binomial b0 --trials tosses --dirichlet-multinomial d0..d2 --starts 3 "
    arguments += "--regression line~u+group:categorical --regression yes~u:logit --save model.json"
    result = json.loads(softcount("fit", "a.csv", "-k", 2, "--json", *arguments.split())[1])
    families = [
        sc.StudentT(["t0", "t1"], "VEE"),
        sc.Gaussian("debt", hurdle=True),
        sc.Poisson("claims", hurdle=True),
        sc.NegativeBinomial("visits"),
        sc.BetaBinomial("b0", "tosses"),
        sc.DirichletMultinomial(["d0", "d1", "d2"]),
        sc.Regression("line", ["u", sc.Categorical("group")]),
        sc.Regression("yes", "u", "logit"),
    ]
    assert result["bic"] == pytest.approx(
        sc.fit(data, 2, families=families, n_starts=3, effort="quick").bic
    )
    filled = pl.read_csv(io.StringIO(softcount("impute", "model.json", "a.csv")[1]))
    assert (filled["debt"].null_count(), filled["g0"].null_count()) == (
        0,
        np.isnan(data["g0"]).sum(),
    )


@pytest.mark.parametrize("mean", [1e2, 1e5, 1e9])
def test_dispersion_is_found_for_large_counts(mean):
    rng = np.random.default_rng(0)
    counts, chances = rng.poisson(mean * rng.gamma(50, 1 / 50, 600)), rng.beta(20, 30, 600)
    assert sc.fit(counts, 1, families=sc.NegativeBinomial("x0")).theta[0, 2] == pytest.approx(
        0.02, rel=0.15
    )
    fit = sc.fit(rng.binomial(int(mean), chances), 1, families=sc.BetaBinomial("x0", mean))
    assert fit.theta[0, 2] == pytest.approx(0.02, rel=0.15)


def test_a_fixed_slope_does_not_depend_on_the_predictors_origin():
    families = [sc.Regression("yes", "u", "logit"), sc.Gaussian("g0")]
    options = {"families": families, "fixed": {"yes": {"coefficient(u)": [0.6, None]}}}
    near, far = (sc.fit(DATA | {"u": DATA["u"] + origin}, 2, **options) for origin in (0, 1e6))
    assert far.loglik == pytest.approx(near.loglik, abs=1e-5)


def test_imputation_of_a_wholly_missing_die_and_a_far_prediction():
    fit = one_class(sc.Multinomial(["m0", "m1", "m2"]))
    filled = fit.impute({"m0": [None], "m1": [None], "m2": [None]})
    assert sum(filled.row(0)) == pytest.approx(np.median(DATA["tosses"]), abs=1)
    fit = one_class(sc.Regression("events", "u", "log"))
    assert fit.impute({"events": [None] * 2, "u": [1e5, -1e5]})["events"].sort().to_list() == [
        0,
        2**53,
    ]
