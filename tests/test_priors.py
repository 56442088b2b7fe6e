"""Posterior modes, variational Bayes, and fixed parameters."""

import json

import numpy as np
import oracle
import polars as pl
import pytest
from helpers import (
    ITEMS,
    answers,
    blobs,
    codes,
    estimates,
    quiet_fit,
    same_partition,
    survey,
    with_gaps,
)
from scipy import optimize, special, stats
from sklearn.mixture import BayesianGaussianMixture
from test_family_contract import make_data

import softcount as sc
from softcount.data.cases import Cases
from softcount.data.inputs import as_table
from softcount.data.source import Workers
from softcount.em.passes import in_memory, tally
from softcount.fitting.choices import Choices
from softcount.fitting.problem import set_up

DATA = make_data(150)
TOSSES = {"toss": list("HTHHTTHHTTH")}
NIW = sc.NormalInverseWishart(mean=[1, -2], strength=9, df=4, scale=[[2, 0.5], [0.5, 3]])


def test_imaginary_rows_are_spread_like_the_data():
    data = TOSSES | {"x": np.arange(11) + 0.5, "colour": list("RRRRGGRRGGG")}
    fit = sc.fit(data, 2, labels="colour", prior=4, covariance="full")
    red = np.array(data["colour"]) == "R"
    assert fit.shares == pytest.approx([8 / 15, 7 / 15])
    assert estimates(fit, "toss", "H") == pytest.approx([(5 + 12 / 11) / 8, (1 + 12 / 11) / 7])
    weights = red + 2 / 11
    assert estimates(fit, "x", "variance")[0] == pytest.approx(
        np.cov(data["x"], aweights=weights, ddof=0)
    )
    assert fit.loglik == pytest.approx(fit.score_samples(data, labels="colour").sum())
    assert fit.log_posterior == fit.history[-1] < fit.loglik


def test_imaginary_rows_do_not_depend_on_units_and_end_separation():
    data, _ = blobs()
    plain, scaled = (
        sc.fit({n: c * unit for n, c in data.items()}, 3, prior=3) for unit in (1, 1e-5)
    )
    assert estimates(scaled, "x", "variance") * 1e10 == pytest.approx(
        estimates(plain, "x", "variance"), rel=1e-5
    )
    split = {"x": data["x"], "club": data["x"] > 4.5}
    assert (
        abs(estimates(sc.fit(split, 2, covariates="club", prior=1), "club", "coefficient(True)")[1])
        < 15
    )


def test_one_class_has_the_textbook_modes():
    families = [
        sc.Categorical("c1"),
        sc.Binomial("b0", "tosses"),
        sc.Poisson(["p0", "p1"]),
        sc.Gaussian(["g0", "g1"]),
    ]
    prior = {
        "c1": sc.Dirichlet({2: 5}),
        "binomial": sc.Beta(3, 7),
        "p1": sc.Gamma(4, 2),
        "gaussian": NIW,
    }
    fit = sc.fit(DATA, 1, families=families, prior=prior)
    (values,), x = oracle.by_class(fit.parameters()), np.c_[DATA["g0"], DATA["g1"]]
    mean = (x.sum(axis=0) + 9 * np.array(NIW.mean)) / 159
    scatter = (x - mean).T @ (x - mean) + 9 * np.outer(mean - NIW.mean, mean - NIW.mean)
    covariance = (scatter + NIW.scale) / (150 + 4 + 2 + 2)
    chance, rate = (DATA["b0"].sum() + 2) / (DATA["tosses"].sum() + 8), (DATA["p1"].sum() + 3) / 152
    assert values["c1", "2"] == pytest.approx(((DATA["c1"] == 2).sum() + 4) / 154)
    assert (values["b0", "probability"], values["p1", "rate"]) == pytest.approx((chance, rate))
    assert values["p0", "rate"] == pytest.approx(DATA["p0"].mean())
    assert oracle.covariance_matrix(values, ["g0", "g1"]) == pytest.approx(covariance, rel=1e-5)
    log_prior = (
        stats.dirichlet.logpdf([values["c1", level] for level in "012"], [1, 1, 5])
        + stats.beta.logpdf(chance, 3, 7)
        + stats.gamma.logpdf(rate, 4, scale=1 / 2)
        + stats.invwishart.logpdf(covariance, 4, NIW.scale)
        + stats.multivariate_normal.logpdf(mean, NIW.mean, covariance / 9)
    )
    assert fit.log_posterior - fit.loglik == pytest.approx(log_prior, abs=1e-3)


def conjugate_families(covariance):
    return [
        sc.Categorical(["c0", "c1"]),
        sc.Binomial("b0", "tosses"),
        sc.Poisson("p0"),
        sc.Gaussian(["g0", "g1"], covariance),
    ]


@pytest.mark.parametrize("covariance", ["full", "tied", "diag", "spherical"])
@pytest.mark.parametrize(
    ("method", "shares"),
    [
        ("em", sc.Dirichlet(3)),
        ("variational", sc.Dirichlet(0.1)),
        ("variational", sc.DirichletProcess(2)),
    ],
)
def test_updates_climb_the_objective_and_the_gradient_is_its_slope(method, shares, covariance):
    prior = {
        "shares": shares,
        "categorical": sc.Dirichlet(2),
        "poisson": sc.Gamma(2, 1),
        "gaussian": NIW,
    }
    choices = Choices(conjugate_families(covariance), prior=prior, method=method)
    table = as_table(with_gaps(DATA, 0.15, keep=["tosses"]))
    problem = set_up(Cases.of(table, choices.weighting), 3, choices)
    model, source = problem.model, in_memory(problem.model, problem.rows, Workers(1))
    theta, objectives = model.plain.random(np.random.default_rng(0), 4), []
    theta = model.update(tally(model.plain, source, theta).counts, theta)
    for _ in range(8):
        objective, counts = tally(model, source, theta)
        moved = model.update(counts, theta)
        up, down = (
            tally(model, source, theta + step * (moved - theta)).logliks for step in (1e-5, -1e-5)
        )
        slopes = (model.gradient(counts, theta) * (moved - theta)).sum(axis=(1, 2))
        assert slopes == pytest.approx((up - down) / 2e-5, rel=1e-4, abs=1e-5)
        theta = moved
        objectives.append(objective)
    assert np.diff(objectives, axis=0).min() > -1e-9


def test_with_one_class_the_bound_is_the_evidence_and_the_posterior_exact():
    counts, x = DATA["p0"], np.c_[DATA["g0"], DATA["g1"]]
    families = [sc.Categorical("c0"), sc.Poisson("p0"), sc.Gaussian(["g0", "g1"])]
    fit = sc.fit(
        DATA, 1, families=families, method="variational", prior={"p0": sc.Gamma(2, 3), "g0": NIW}
    )
    ones, rate = DATA["c0"].sum(), stats.gamma(2 + counts.sum(), scale=1 / 153)
    mean = (x.sum(axis=0) + 9 * np.array(NIW.mean)) / 159
    scale = NIW.scale + (x - mean).T @ (x - mean) + 9 * np.outer(mean - NIW.mean, mean - NIW.mean)
    # Bayes' rule at any one point: evidence = likelihood × prior / posterior.
    evidence = special.betaln(1 + ones, 151 - ones)
    evidence += (
        stats.poisson.logpmf(counts, 4).sum()
        + stats.gamma.logpdf(4, 2, scale=1 / 3)
        - rate.logpdf(4)
    )
    at, normal = scale / 150, stats.multivariate_normal.logpdf
    evidence += (
        normal(x, mean, at).sum() + normal(mean, NIW.mean, at / 9) - normal(mean, mean, at / 159)
    )
    evidence += stats.invwishart.logpdf(at, 4, NIW.scale) - stats.invwishart.logpdf(at, 154, scale)
    assert fit.evidence_bound == pytest.approx(evidence, abs=1e-6)
    table = fit.posterior(0.9)
    for column, parameter, exact in [
        ("p0", "rate", rate),
        ("c0", "1", stats.beta(1 + ones, 151 - ones)),
        ("g1", "variance", stats.invgamma(153 / 2, scale=scale[1, 1] / 2)),
        ("g1", "mean", stats.t(153, mean[1], np.sqrt(scale[1, 1] / 159 / 153))),
    ]:
        found = [estimates(table, column, parameter, end)[0] for end in ("low", "high")]
        assert found == pytest.approx(exact.interval(0.9))


@pytest.mark.parametrize("shares", [sc.Dirichlet(0.5), sc.DirichletProcess(0.5)])
def test_variational_gaussians_agree_with_scikit_learn(shares):
    x = np.column_stack(list(blobs()[0].values())) / 3 + np.random.default_rng(1).normal(
        0, 0.8, (300, 2)
    )
    kind = (
        "dirichlet_process" if isinstance(shares, sc.DirichletProcess) else "dirichlet_distribution"
    )
    peer = BayesianGaussianMixture(
        n_components=3, weight_concentration_prior_type=kind, weight_concentration_prior=0.5,
        mean_prior=[1, 1], mean_precision_prior=0.5, degrees_of_freedom_prior=4,
        covariance_prior=NIW.scale, reg_covar=0, tol=1e-12, max_iter=5000, random_state=0,
    ).fit(x)  # fmt: skip
    start = {f"x{j}": {"mean": peer.means_[:, j].round(1), "variance": [1] * 3} for j in (0, 1)}
    prior = {"shares": shares, "gaussian": sc.NormalInverseWishart([1, 1], 0.5, 4, NIW.scale)}
    fit = sc.fit(x, 3, method="variational", prior=prior, start=start, tol=1e-11)
    expected = np.c_[peer.weights_, peer.means_, peer.covariances_[:, *np.tril_indices(2)]]
    assert fit.theta == pytest.approx(expected, abs=2e-5)


@pytest.mark.parametrize(("prior", "seed"), [(None, 0), (sc.DirichletProcess(0.5), 1)])
def test_of_ten_classes_three_remain(prior, seed):
    data, classes = blobs(seed, 500)
    fit = sc.fit(data, 10, method="variational", prior=prior)
    assert (fit.n_components, codes(fit)) == (3, {"classes_emptied"})
    assert same_partition(fit.predict(data), classes)
    assert np.diff(fit.history).min() >= 0
    items = sc.fit(survey(seed, 1500), 10, columns=ITEMS, method="variational", prior=prior)
    assert items.n_components == 3


@pytest.mark.parametrize(
    "options", [{"prior": {"rows": 1, "shares": sc.Dirichlet([9, 2])}}, {"method": "variational"}]
)
def test_priors_and_posteriors_are_saved_and_follow_a_reordering(options, tmp_path):
    data = answers()
    fit = sc.fit(data, 2, **options)
    fit.reorder([2, 1]).save(tmp_path / "model.json")
    loaded = sc.load(tmp_path / "model.json")
    ours, theirs = (
        sc.standard_errors(f, data).sort("class", maintain_order=True) for f in (loaded, fit)
    )
    assert ours["low"].to_list() == pytest.approx(theirs["low"].to_list(), rel=1e-6)
    assert (loaded.log_posterior, loaded.evidence_bound) == (fit.log_posterior, fit.evidence_bound)


def test_three_coins_with_two_of_them_fixed(tmp_path):
    fit = sc.fit(TOSSES, 2, fixed={"toss": {"H": [0.8, 0.3]}})
    assert fit.shares[0] == pytest.approx((6 / 11 - 0.3) / 0.5, abs=1e-5)
    assert (fit.n_parameters, codes(fit)) == (1, set())
    fit.save(tmp_path / "model.json")
    errors = sc.standard_errors(sc.load(tmp_path / "model.json"), TOSSES)
    assert errors["se"][0] == pytest.approx(np.sqrt(6 * 5 / 11**3) / 0.5, rel=1e-3)
    assert errors["note"].to_list()[:3] == [None, "fixed", "set by the other parameters"]
    assert (
        "only 1 of the 2"
        in quiet_fit(TOSSES, 2, fixed={"toss": {"H": [0.8, None]}}).findings[0].message
    )


def test_fixed_shares_keep_their_order_and_the_rest_share_what_is_left():
    fit = sc.fit(blobs()[0], 3, fixed={"shares": [0.1, None, None]})
    assert (fit.shares[0], fit.n_parameters) == (0.1, 16)
    sizes = np.bincount(blobs()[1])[:2]
    assert sorted(fit.shares[1:]) == pytest.approx(sorted(0.9 * sizes / sizes.sum()), abs=1e-4)


def test_fixed_entries_of_a_covariance_get_the_constrained_maximum():
    names, x = ["g0", "g1", "g2"], np.c_[DATA["g0"], DATA["g1"], DATA["g2"]]
    fixed = {"g0": {"mean": [1], "variance": [3]}, "g2": {"covariance(g1)": [0]}}
    fit = sc.fit(DATA, 1, families=sc.Gaussian(names), fixed=fixed)

    def loss(p):
        covariance = np.array([[3, p[2], p[3]], [p[2], p[4], 0], [p[3], 0, p[5]]])
        if np.linalg.eigvalsh(covariance).min() <= 0:
            return 1e9
        return -stats.multivariate_normal.logpdf(x, [1, p[0], p[1]], covariance).sum()

    direct = optimize.minimize(
        loss, [1, 1, 1, 1, 6, 6], method="Nelder-Mead", tol=1e-9, options={"maxfev": 9000}
    )
    assert (fit.loglik, fit.n_parameters) == (pytest.approx(-direct.fun, abs=1e-5), 6)
    plain = sc.fit(DATA, 1, families=sc.Gaussian(names), fixed=fixed, accelerate=False)
    assert plain.loglik == pytest.approx(fit.loglik, abs=1e-5)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"prior": -1}, "imaginary rows from 0 up"),
        ({"prior": {"z": sc.Dirichlet(2)}}, "prior names 'z'"),
        ({"prior": {"q0": sc.Gamma()}}, "must be a Dirichlet"),
        ({"prior": {"q0": sc.Dirichlet([1, 2, 3])}}, "for each of '0', '1'"),
        ({"prior": {"q0": sc.Beta(2, 3)}}, "which of"),
        ({"prior": sc.Dirichlet(0.5)}, "has no mode"),
        ({"prior": sc.Dirichlet(-1), "method": "variational"}, "above 0"),
        ({"prior": sc.DirichletProcess()}, "variational"),
        ({"prior": {"pay": sc.NormalInverseWishart(scale=-1)}}, "positive definite"),
        ({"prior": 1, "method": "variational"}, "no imaginary rows"),
        ({"method": "variational", "covariates": "age"}, "no conjugate prior"),
        ({"method": "gibbs"}, "method must be one of"),
        ({"fixed": {"shares": [0.7, 0.7]}}, "impossible"),
        ({"fixed": {"pay": {"variance": [1, 2]}}, "covariance": "tied"}, "same variances"),
        ({"fixed": {"shares": [0.5, 0.5]}, "covariates": "age"}, "With covariates"),
    ],
)
def test_what_has_no_meaning_is_refused(options, cause):
    with pytest.raises(sc.InputError, match=cause):
        sc.fit(survey(n=60), 2, columns=[*ITEMS, "pay"], **options)


def test_the_command_line_reaches_them(softcount):
    pl.DataFrame(answers()).write_csv("a.csv")
    for arguments, options in [
        (["--prior", "1"], {"prior": 1}),
        (
            ["--prior", '{"q0": {"kind": "Dirichlet", "concentration": 9}}'],
            {"prior": {"q0": sc.Dirichlet(9)}},
        ),
        (["--method", "variational"], {"method": "variational"}),
        (["--fixed", '{"shares": [0.3, null]}'], {"fixed": {"shares": [0.3, None]}}),
    ]:
        out = softcount("fit", "a.csv", "-k", 2, "--json", *arguments)[1]
        assert json.loads(out) == sc.fit(answers(), 2, **options).to_dict()


def test_fixed_values_that_rule_out_the_data_are_refused():
    with pytest.raises(sc.InputError, match="impossible in every class"):
        sc.fit(answers(), 2, fixed={"q0": {1: [0, 0]}})
    assert sc.fit(answers(), 2, fixed={"q0": {1: [None, 0]}}).n_parameters == 12
