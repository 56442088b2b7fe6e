"""Real data with known answers. SOFTCOUNT_REFERENCE and SOFTCOUNT_STRUCTURED name the folders."""

import os

import numpy as np
import pytest
from helpers import codes, estimates, message, quiet_fit
from reference_cases import load_cases, load_structured_cases

import softcount as sc

FOLDER = os.environ.get("SOFTCOUNT_REFERENCE")
CASES = load_cases(FOLDER) if FOLDER else []
STRUCTURED_FOLDER = os.environ.get("SOFTCOUNT_STRUCTURED")
STRUCTURED = load_structured_cases(STRUCTURED_FOLDER) if STRUCTURED_FOLDER else []


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_the_defaults_reach_the_best_known_optimum(case):
    fits = [quiet_fit(case.path, case.k, random_state=seed, **case.options) for seed in range(20)]
    reached = [fit for fit in fits if abs(fit.loglik - case.facts["loglik"]) < 0.01]
    if case.facts["hit_rate"] < 0.005:  # the tone data, where either of the best two will do
        assert all(fit.loglik > case.facts["extra"]["next_optima"][0] - 0.01 for fit in fits)
        assert fits[0].n_parameters == case.facts["n_parameters"]
        return
    assert len(reached) >= 19
    fit, extra = reached[0], case.facts["extra"]
    assert (fit.n_parameters, fit.n) == (case.facts["n_parameters"], case.facts["n"])
    assert fit.bic == pytest.approx(case.facts["bic"], abs=0.02)
    if extra.get("jacobian_rank", fit.n_parameters) < fit.n_parameters:
        assert f"only {extra['jacobian_rank']} of the" in message(fit, "not_identified")
    else:
        assert fit.shares == pytest.approx(case.facts["weights"], abs=1e-3)
        assert all(codes(fit) <= {"boundary", "small_class"} for fit in reached)


def cases_with(key):
    chosen = [case for case in CASES if key in case.facts["extra"]]
    return pytest.mark.parametrize("case", chosen, ids=lambda case: case.name)


@cases_with("G2")
def test_goodness_of_fit(case):
    fit, extra = quiet_fit(case.path, case.k, **case.options), case.facts["extra"]
    table = sc.diagnose(fit, case.path, n_replicates=0).table_fit
    assert (table.g2, table.x2) == pytest.approx((extra["G2"], extra["X2"]), abs=2e-3)
    assert table.df == extra["df"]


@cases_with("standard_errors")
def test_standard_errors(case):
    errors = sc.standard_errors(sc.fit(case.path, case.k, **case.options), case.path)
    known = case.facts["extra"]["standard_errors"]["observed_information"]
    if "probabilities" in known:
        rest = np.hstack(list(known["probabilities"].values()))
    else:
        rest = np.c_[known["means"], np.array(known["covariances"])[:, *np.tril_indices(2)]]
    assert errors["se"].to_numpy() == pytest.approx(np.c_[known["weights"], rest].ravel(), rel=1e-3)


@cases_with("three_step")
def test_three_step(case):
    fit, known = sc.fit(case.path, case.k, **case.options), case.facts["extra"]["three_step"]
    for method in ("BCH", "ML"):
        result = sc.three_step(fit, case.path, outcomes=known["outcome"], method=method)
        assert result.error_matrix == pytest.approx(
            np.array(known["classification_matrix"]), abs=1e-4
        )
        for name in ("mean", "variance"):
            found = estimates(result.estimates, known["outcome"], name)
            assert found == pytest.approx(known[method][f"{name}s"], abs=2e-3)


@pytest.mark.parametrize(
    "case", [c for c in CASES if c.options["covariates"]], ids=lambda c: c.name
)
def test_covariates(case):
    fit = sc.fit(case.path, case.k, **case.options)
    found = [estimates(fit, None, "intercept")]
    found += [estimates(fit, name, "coefficient") for name in case.options["covariates"]]
    known = case.facts["extra"]["parameters"]["class_coefficients"]
    assert np.transpose(found) == pytest.approx(np.array(known), abs=1e-3)


@cases_with("mclust_models")
def test_the_14_covariance_structures(case):
    (family,) = case.options["families"]
    for code, known in case.facts["extra"]["mclust_models"].items():
        fit = sc.fit(case.path, case.k, families=sc.Gaussian(family.columns, code))
        assert (code, fit.loglik) == (code, pytest.approx(known["loglik"], abs=0.01))
        assert fit.n_parameters == known["n_parameters"]


@pytest.mark.parametrize("case", [c for c in CASES if c.name == "gss82_k3"], ids=lambda c: c.name)
def test_one_imaginary_row(case):
    fit = sc.fit(case.path, case.k, prior=1, **case.options)
    assert fit.loglik == pytest.approx(-2754.643, abs=1e-3)


def structured(*kinds):
    chosen = [case for case in STRUCTURED if not kinds or case.facts["kind"] in kinds]
    return pytest.mark.parametrize("case", chosen, ids=lambda case: case.name)


@structured()
def test_the_defaults_reach_the_optimum_of_structured_models(case):
    fits = [quiet_fit(case.path, case.k, random_state=seed, **case.options) for seed in range(20)]
    reached = [fit for fit in fits if abs(fit.loglik - case.facts["loglik"]) < 0.01]
    assert len(reached) >= 19
    assert reached[0].n_parameters == case.facts["n_parameters"]


@structured("survey")
def test_design_based_errors(case):
    errors = sc.standard_errors(sc.fit(case.path, case.k, **case.options), case.path)
    known = case.facts["extra"]["standard_errors"]["design"]
    assert estimates(errors, None, "share", "se") == pytest.approx(known["shares"], rel=1e-3)
    for name, values in known["probabilities"].items():
        assert estimates(errors, name, "1", "se") == pytest.approx(values, rel=1e-3)
    assert errors["df"][0] == 31 - 14


@structured("vlmr")
def test_vlmr_gives_the_published_figures(case):
    test = sc.vlmr(sc.fit(case.path, case.k, **case.options), case.path)
    known, vuong = case.facts["extra"]["published"], case.facts["extra"]["test"]["vuong"]
    for name in ("statistic", "mean", "sd", "adjusted_statistic"):
        assert getattr(test, name) == pytest.approx(known[name], abs=2e-3)
    found = test.p_value, test.adjusted_p_value, test.vuong_p_value
    assert found == pytest.approx((known["p"], known["adjusted_p"], vuong["p"]), abs=1e-4)
