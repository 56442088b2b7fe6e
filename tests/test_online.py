"""partial_fit, as stepwise EM."""

import pickle

import numpy as np
import polars as pl
import pytest
import synthetic
from helpers import ITEMS, quiet_fit, survey, with_gaps
from test_family_contract import CASES, make_data

import softcount as sc
from softcount.fitting import online

pytestmark = pytest.mark.filterwarnings("ignore::softcount.FitWarning")

MIXED = pl.DataFrame(with_gaps(make_data(6000), 0.05, keep=["tosses", "u", "group"]))


def shortfall(estimator, frame, size, **options):
    """How far below the best log-likelihood the first batch leaves it, and then all of them."""
    first, *rest = frame.iter_slices(size)
    scores = [estimator.partial_fit(first).score(frame)]
    for batch in rest:
        estimator.partial_fit(batch)
    best = quiet_fit(frame, estimator.n_components, **options)
    return best.loglik - len(frame) * np.array([*scores, estimator.score(frame)]), best.n_parameters


@pytest.mark.parametrize("name", CASES)
@pytest.mark.slow
def test_every_family_nears_the_full_fit(name):
    families = CASES[name][0]
    (at_first, at_last), p = shortfall(
        sc.Mixture(2, families=families), MIXED, 200, families=families
    )
    assert -1e-6 < at_last < min(at_first, 2 * p + 5)


@pytest.mark.parametrize(
    "options",
    [{"covariates": ["age", "region"]}, {"prior": 2}, {"prior": {"categorical": sc.Dirichlet(2)}}],
    ids=["covariates", "imaginary rows", "explicit prior"],
)
def test_options_near_the_full_fit(options):
    options = {"columns": ITEMS, **options}
    (at_first, at_last), p = shortfall(
        sc.Mixture(3, **options), pl.DataFrame(survey(n=20_000)), 400, **options
    )
    assert at_last < min(at_first / 5, 2 * p)


def test_with_no_forgetting_one_class_is_counted_exactly(monkeypatch):
    """So counts around one mean, or one line, are rightly restated around the next."""
    monkeypatch.setattr(online, "_MEMORY", 1.0)
    frame = pl.DataFrame(make_data(900)).sort("g0")
    families = [
        sc.Gaussian(["g0", "g1"]),
        sc.Gaussian(["g2", "g3"], "diag"),
        sc.Regression("line", "u"),
    ]
    estimator = sc.Mixture(1, families=families)
    for batch in (frame[:100], frame[100:150], frame[150:]):
        estimator.partial_fit(batch)
    np.testing.assert_allclose(
        estimator.fit_.theta, sc.fit(frame, 1, families=families).theta, 1e-7
    )


def test_gaussian_mixture_goes_on_from_fit_with_weights_and_after_pickling():
    X = synthetic.measurements(900, 2, 2)
    weights = np.random.default_rng(0).integers(0, 3, 400)
    begun = sc.GaussianMixture(2).fit(X[:500])
    copy, means = pickle.loads(pickle.dumps(begun)), begun.means_
    begun.partial_fit(X[500:], sample_weight=weights)
    copy.partial_fit(np.repeat(X[500:], weights, axis=0))
    np.testing.assert_allclose(begun.covariances_, copy.covariances_, rtol=1e-9)
    assert begun.n_samples_seen_ == copy.n_samples_seen_ == 500 + weights.sum()
    assert np.abs(begun.means_ - means).max() > 1e-3
    assert np.isfinite(begun.partial_fit(X[:1]).score(X))


def test_a_new_level_is_refused_unless_it_was_declared():
    first, later = {"a": ["x", "y"] * 20}, {"a": ["x", "z"] * 20}
    with pytest.raises(sc.InputError, match="'z' is not among"):
        sc.Mixture(1).partial_fit(first).partial_fit(later)
    declared = sc.Mixture(1, families=sc.Categorical("a", levels="xyz"))
    assert declared.partial_fit(first).partial_fit(later).fit_.theta[0, -1] > 0.2


def test_variational_bayes_is_refused():
    estimator = sc.Mixture(2, method="variational", columns=["g0"]).partial_fit(MIXED[:300])
    with pytest.raises(sc.InputError, match="variational"):
        estimator.partial_fit(MIXED[300:600])
