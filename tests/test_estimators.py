import pickle
import subprocess
import sys
import warnings

import numpy as np
import pandas as pd
import pytest
from sklearn import mixture
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import softcount as sc

KINDS = ["full", "tied", "diag", "spherical"]
ATTRIBUTES = ["weights_", "means_", "covariances_", "precisions_", "precisions_cholesky_"]


def blobs(n=600, d=3, seed=0):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(n, d)) @ (np.eye(d) + 0.2) + 4 * rng.integers(3, size=(n, 1))


def assert_same_fit(ours, theirs, data):
    for name in [*ATTRIBUTES, "lower_bound_", "lower_bounds_"]:
        assert np.shape(getattr(ours, name)) == np.shape(getattr(theirs, name)), name
        np.testing.assert_allclose(
            getattr(ours, name), getattr(theirs, name), 1e-7, 1e-9, err_msg=name
        )
    assert (ours.n_iter_, ours.converged_) == (theirs.n_iter_, theirs.converged_)
    for method in ("predict", "predict_proba", "score_samples", "score", "aic", "bic"):
        results = (getattr(estimator, method)(data) for estimator in (ours, theirs))
        np.testing.assert_allclose(*results, 1e-7, 1e-9, err_msg=method)


@pytest.mark.filterwarnings("ignore")
@parametrize_with_checks(
    [
        sc.GaussianMixture(),
        sc.GaussianMixture(2, effort="quick"),
        sc.Mixture(),
        sc.BayesianGaussianMixture(2, effort="quick"),
    ]
)
@pytest.mark.slow
def test_scikit_learns_own_checks(estimator, check):
    check(estimator)


def test_it_has_every_parameter_of_scikit_learns():
    assert set(mixture.GaussianMixture().get_params()) <= set(sc.GaussianMixture().get_params())


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("d", [1, 3])
@pytest.mark.parametrize(
    ("reg_covar", "tol", "max_iter"),
    [
        (0, 0, 7),
        (0, 1e-4, 500),
        (1e-6, 1e-3, 100),
        (0.3, 1e-5, 500),
    ],
)
def test_the_same_start_gives_scikit_learns_numbers(kind, d, reg_covar, tol, max_iter):
    data = blobs(d=d)
    precisions = {
        "full": np.tile(np.eye(d), (3, 1, 1)),
        "tied": np.eye(d),
        "diag": np.ones((3, d)),
        "spherical": np.ones(3),
    }
    options = {
        "covariance_type": kind, "reg_covar": reg_covar, "tol": tol, "max_iter": max_iter,
        "weights_init": [0.2, 0.3, 0.5], "means_init": data[:3],
        "precisions_init": precisions[kind],
    }  # fmt: skip
    fits = (make(3, **options).fit(data) for make in (sc.GaussianMixture, mixture.GaussianMixture))
    assert_same_fit(*fits, data)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("init_params", ["kmeans", "random"])
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("data", [blobs(), np.column_stack([blobs().round(), np.arange(600) % 2])])
def test_its_defaults_spelled_out_give_its_numbers(init_params, kind, data):
    options = mixture.GaussianMixture(
        3, random_state=4, init_params=init_params, covariance_type=kind
    ).get_params()
    fits = (make(**options).fit(data) for make in (sc.GaussianMixture, mixture.GaussianMixture))
    assert_same_fit(*fits, data)


@pytest.mark.parametrize("kind", KINDS)
def test_defaults_do_at_least_as_well_in_any_units(kind):
    data = blobs()
    plain = sc.GaussianMixture(3, covariance_type=kind, reg_covar=0).fit(data)
    theirs = mixture.GaussianMixture(3, covariance_type=kind, random_state=0).fit(data)
    assert plain.score(data) >= theirs.score(data) - 1e-9
    ours = sc.GaussianMixture(3, covariance_type=kind).fit(data)
    tiny = sc.GaussianMixture(3, covariance_type=kind).fit(data * 1e-6)
    np.testing.assert_allclose(tiny.means_ * 1e6, ours.means_, atol=1e-3)


def test_whole_numbers_and_constant_columns_stay_gaussian():
    data = np.column_stack([blobs().round(), np.ones(600)]).astype(int)
    with warnings.catch_warnings(action="ignore"):
        fitted = sc.GaussianMixture(2).fit(data)
    assert fitted.covariances_.shape == (2, 4, 4)
    np.testing.assert_allclose(fitted.weights_ @ fitted.means_, data.mean(axis=0), atol=1e-4)


def test_a_frames_names_reach_the_fit_and_its_messages():
    frame = pd.DataFrame(blobs(d=2), columns=["height", "weight"])
    fitted = sc.GaussianMixture(3).fit(frame)
    assert list(fitted.fit_.columns) == ["height", "weight"]
    with pytest.raises(sc.InputError, match="'weight', row 1"):
        fitted.predict(frame.assign(weight=np.inf))


def test_missing_cells_are_integrated_out():
    data = blobs()
    data[::7, 1] = np.nan
    fitted = sc.GaussianMixture(3).fit(data)
    assert fitted.score(data) * len(data) == pytest.approx(sc.fit(data, 3).loglik)


@pytest.mark.parametrize("make", [sc.GaussianMixture, sc.Mixture])
def test_a_weight_repeats_its_row(make):
    data, weights = blobs(), np.random.default_rng(1).integers(4, size=600)
    weighted = make(3).fit(data, sample_weight=weights)
    repeated = make(3).fit(np.repeat(data, weights, axis=0))
    np.testing.assert_allclose(
        weighted.predict_proba(data), repeated.predict_proba(data), atol=1e-4
    )


@pytest.mark.filterwarnings("ignore")
def test_a_warm_start_goes_on_from_the_last_fit():
    data = blobs()
    options = {"init_params": "random", "n_init": 1, "tol": 0, "random_state": 0}
    stepwise = sc.GaussianMixture(3, max_iter=2, warm_start=True, **options).fit(data).fit(data)
    at_once = sc.GaussianMixture(3, max_iter=4, **options).fit(data)
    np.testing.assert_allclose(stepwise.means_, at_once.means_)


@pytest.mark.filterwarnings("ignore")
def test_stopping_early_gives_scikit_learns_warning():
    with pytest.warns(ConvergenceWarning):
        sc.GaussianMixture(3, max_iter=1).fit(blobs())


def test_samples_follow_the_fit():
    fitted = sc.GaussianMixture(3, random_state=0).fit(blobs())
    rows, labels = fitted.sample(30_000)
    means = [rows[labels == label].mean(axis=0) for label in range(3)]
    np.testing.assert_allclose(means, fitted.means_, atol=0.05)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("make", [sc.GaussianMixture, sc.Mixture])
def test_a_grid_search_over_a_pipeline_finds_the_classes(make):
    data, name = blobs(), f"{make.__name__.lower()}__n_components"
    search = GridSearchCV(make_pipeline(StandardScaler(), make()), {name: [1, 2, 3]}, cv=KFold(2))
    best = search.fit(data).best_estimator_
    assert search.best_params_ == {name: 3}
    for other in (pickle.loads(pickle.dumps(best)), clone(best).fit(data)):
        np.testing.assert_array_equal(other.predict_proba(data), best.predict_proba(data))


def test_a_mixed_frame_gives_the_fit_of_the_function():
    data = blobs(d=2)
    frame = pd.DataFrame({"size": data[:, 0], "colour": np.where(data[:, 1] > 3, "red", "blue")})
    fitted = sc.Mixture(2).fit(frame)
    assert list(fitted.feature_names_in_) == ["size", "colour"]
    np.testing.assert_allclose(fitted.predict_proba(frame), sc.fit(frame, 2).predict_proba(frame))
    unseen, missing = (frame.head(1).assign(colour=level) for level in ("green", None))
    np.testing.assert_allclose(fitted.predict_proba(unseen), fitted.predict_proba(missing))


@pytest.mark.parametrize(
    "option",
    [
        {"covariance_type": "round"},
        {"tol": -1},
        {"reg_covar": "a"},
        {"n_init": 0},
        {"init_params": "x"},
    ],
)
def test_a_bad_parameter_is_named(option):
    with pytest.raises(ValueError, match=next(iter(option))):
        sc.GaussianMixture(2, **option).fit(blobs())


def test_the_command_does_without_scikit_learn():
    command = [
        sys.executable,
        "-X",
        "importtime",
        "-m",
        "softcount",
        "fit",
        "example:carcinoma",
        "-k",
        "2",
    ]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "softcount.fitting" in imports
    assert "sklearn" not in imports


@pytest.mark.parametrize("kind", ["full", "tied", "diag", "spherical"])
def test_attributes_that_are_set_by_hand_are_used(kind):
    from sklearn.mixture import GaussianMixture

    rows = sc.example("iris")[:, :4].to_numpy()
    theirs = GaussianMixture(3, covariance_type=kind, random_state=0).fit(rows)
    fresh, fitted = (sc.GaussianMixture(3, covariance_type=kind) for _ in range(2))
    for ours in (fresh, fitted.fit(rows)):
        for name in ("weights_", "means_", "covariances_", "precisions_cholesky_"):
            setattr(ours, name, getattr(theirs, name).copy())
        assert ours.score_samples(rows) == pytest.approx(theirs.score_samples(rows), rel=1e-9)
    for each in (theirs, fitted):
        each.precisions_cholesky_ *= 2
        each.predict(rows)
        each.means_[0] += 3
    assert fitted.predict_proba(rows) == pytest.approx(theirs.predict_proba(rows), abs=1e-9)
    assert fitted.bic(rows) == pytest.approx(theirs.bic(rows))
    assert fresh.sample(5)[0].shape == (5, 4)


@pytest.mark.parametrize("init_params", ["kmeans", "k-means++", "random_from_data"])
def test_starts_respect_sample_weights(init_params):
    x = np.arange(200.0)[:, None]
    weights = np.exp(-((x - [20, 35]) ** 2) / 18).sum(axis=1)
    for scaled in (np.round(100 * weights), weights):
        model = sc.GaussianMixture(2, init_params=init_params).fit(x, sample_weight=scaled)
        assert np.sort(model.means_.ravel()) == pytest.approx([20, 35], abs=0.1)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_single_warm_steps_converge_when_scikit_learns_do():
    from sklearn.mixture import GaussianMixture

    cells = sc.example("iris")[:, :4].to_numpy()
    options = {"warm_start": True, "max_iter": 1, "tol": 1e-3, "reg_covar": 1e-6, "n_init": 1}
    models = (
        kind(3, init_params="kmeans", random_state=0, **options)
        for kind in (GaussianMixture, sc.GaussianMixture)
    )
    theirs, ours = (next(i for i in range(99) if model.fit(cells).converged_) for model in models)
    assert ours == theirs > 5


def test_setting_the_weights_of_a_mixture_changes_it():
    cells = sc.example("iris")[:, :4].to_numpy()
    model = sc.Mixture(3).fit(cells)
    odds = model.predict_proba(cells) / model.weights_ * [0.98, 0.01, 0.01]
    model.weights_ = np.array([0.98, 0.01, 0.01])
    assert model.predict_proba(cells) == pytest.approx(odds / odds.sum(axis=1, keepdims=True))
    model.weights_ = [1, -1, 1]
    with pytest.raises(sc.InputError, match="weights_ must be"):
        model.predict(cells)


def test_setting_the_precisions_changes_a_gaussian_mixture():
    model = sc.GaussianMixture(1, covariance_type="diag").fit([[-2.0], [-1], [0], [1], [2]])
    model.precisions_ = np.array([[4.0]])
    assert model.score([[0.0]]) == pytest.approx(np.log(2 / np.sqrt(2 * np.pi)))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("shares", ["dirichlet_process", "dirichlet_distribution"])
def test_the_bayesian_estimator_agrees_with_scikit_learns(kind, shares):
    from sklearn.mixture import BayesianGaussianMixture

    rng = np.random.default_rng(0)
    cells = rng.normal(size=(900, 2)) + 12 * np.eye(3, 2)[rng.choice(3, 900, p=[0.5, 0.3, 0.2])]
    options = {"covariance_type": kind, "weight_concentration_prior_type": shares}
    ours = sc.BayesianGaussianMixture(6, **options).fit(cells)
    theirs = BayesianGaussianMixture(n_components=3, random_state=0, **options).fit(cells)
    order = np.argsort(-theirs.weights_)
    assert ours.weights_ == pytest.approx([*theirs.weights_[order], 0, 0, 0], abs=0.003)
    assert ours.means_[:3] == pytest.approx(theirs.means_[order], abs=0.01)
    spreads = (
        (ours.covariances_, theirs.covariances_)
        if kind == "tied"
        else (ours.covariances_[:3], theirs.covariances_[order])
    )
    if kind in ("full", "diag"):  # it shares out the prior of a pooled spread in a way of its own
        assert spreads[0] == pytest.approx(spreads[1], abs=0.02)
    assert spreads[0].shape == spreads[1].shape
    assert ours.predict_proba(cells).shape == (900, 6)
