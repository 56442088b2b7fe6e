"""Pooled covariances, and transforms that the user names."""

import numpy as np
import pytest
from helpers import blobs, codes, estimates, quiet_fit, same_partition
from scipy import stats
from sklearn import datasets, mixture
from sklearn.metrics import adjusted_rand_score

import softcount as sc


def classes_of(rng, n, d, k, unlike):
    mixing = np.eye(d) + unlike * rng.normal(size=(k, d, d)) / np.sqrt(d)
    centres, classes = rng.normal(size=(k, d)) * 3.5 / np.sqrt(d), rng.integers(k, size=n)
    return centres[classes] + np.einsum("nij,nj->ni", mixing[classes], rng.normal(size=(n, d)))


@pytest.mark.parametrize(("d", "k", "unlike"), [(5, 4, 0), (10, 3, 0), (5, 4, 1)])
def test_the_estimator_holds_up_on_fresh_rows(d, k, unlike):
    gains = []
    for seed in range(6):
        seen, fresh = np.split(classes_of(np.random.default_rng(seed), 3300, d, k, unlike), [300])
        theirs = mixture.GaussianMixture(k, random_state=0).fit(seen)
        gains.append(sc.GaussianMixture(k).fit(seen).score(fresh) - theirs.score(fresh))
    assert np.mean(gains) > 0.03


def test_it_is_tied_for_like_classes_and_full_for_unlike():
    data, classes = blobs(n=900)
    like, tied = (sc.fit(data, 3, covariance=kind) for kind in ("pooled", "tied"))
    assert like.theta == pytest.approx(tied.theta, abs=0.03)
    assert like.n_parameters == tied.n_parameters
    data["x"] = data["x"] * np.array([0.2, 1, 2])[classes]
    unlike, full = (sc.fit(data, 3, covariance=kind) for kind in ("pooled", "full"))
    assert estimates(unlike, "x", "variance") == pytest.approx(
        estimates(full, "x", "variance"), rel=0.1
    )
    assert tied.n_parameters < unlike.n_parameters <= full.n_parameters


def test_the_units_of_a_column_do_not_matter():
    cells, units = classes_of(np.random.default_rng(0), 90, 4, 2, 0.5), [1e-8, 1, 1e3, 1e9]
    plain, scaled = (sc.fit(c, 2, covariance="pooled") for c in (cells, cells * units))
    assert scaled.loglik == pytest.approx(plain.loglik - 90 * np.log(units).sum(), abs=1e-3)


def test_wine_and_a_wide_table():
    wine = datasets.load_wine()
    assert adjusted_rand_score(wine.target, sc.select(wine.data).best.predict(wine.data)) > 0.9
    rng, classes = np.random.default_rng(0), np.arange(90) % 3
    wide = rng.normal(size=(3, 400))[classes] * 0.6 + rng.normal(size=(90, 400))
    best = sc.select(wide).best
    assert same_partition(best.predict(wide), classes)
    assert len(str(best).splitlines()) < 60


def test_no_class_collapses_onto_a_rating():
    rng = np.random.default_rng(0)
    fit = quiet_fit(
        {"a": rng.integers(1, 6, 500), "b": rng.normal(size=500)},
        4,
        families=sc.Gaussian(["a", "b"], "pooled"),
    )
    assert min(estimates(fit, "a", "variance")) > 1 / 13
    assert not {"degenerate", "ties"} & codes(fit)


def test_a_logarithm_gives_the_lognormal_in_the_cells_own_units():
    cells = np.random.default_rng(0).lognormal(3, 0.8, 500)
    fit = sc.fit({"pay": cells}, 1, families=sc.Gaussian("pay", transform="log"))
    known = stats.lognorm(np.log(cells).std(), scale=np.exp(np.log(cells).mean()))
    assert fit.loglik == pytest.approx(known.logpdf(cells).sum())
    assert estimates(fit, "pay", "mean") == pytest.approx([known.mean()])
    assert estimates(fit, "pay", "variance") == pytest.approx([known.var()])
    assert fit.impute({"pay": [np.nan, 1.0]})["pay"].to_list() == pytest.approx([known.mean(), 1])
    assert stats.kstest(fit.sample(5000, 0)["pay"], known.cdf).pvalue > 0.01
    errors, spread = sc.standard_errors(fit, {"pay": cells}), np.log(cells).var()
    error = errors.filter(parameter="mean")["se"].item()
    assert error == pytest.approx(known.mean() * np.sqrt((spread + spread**2 / 2) / 500), rel=1e-4)


def test_a_learned_power_is_box_and_coxs():
    cells = np.random.default_rng(0).gamma(2, 5, 800)
    fit = sc.fit({"x": cells}, 1, families=sc.Gaussian("x", transform="power"))
    bent, power = stats.boxcox(cells)
    best = (
        stats.norm.logpdf(bent, bent.mean(), bent.std()).sum() + (power - 1) * np.log(cells).sum()
    )
    assert (fit.loglik, fit.n_parameters) == (pytest.approx(best, abs=0.02), 3)


@pytest.mark.parametrize("transform", ["log", -1, -0.5, 0.33, 2, "asinh=1.5"])
def test_a_transformed_density_integrates_to_one_and_scores_any_number(transform):
    cells = np.random.default_rng(0).gamma(9, 1, 300)
    fit = sc.fit({"x": cells}, 1, families=sc.Gaussian("x", transform=transform))
    grid = np.sinh(np.linspace(-12, 12, 400_001))
    assert np.trapezoid(np.exp(fit.score_samples({"x": grid})), grid) == pytest.approx(1, abs=2e-3)
    assert fit.sample(20_000, 0)["x"].min() > 0


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"transform": "log"}, r"'x', row \d+: -.* has no logarithm"),
        ({"transform": "sqrt"}, "A transform is"),
        ({"transform": {"z": "log"}}, "transform names 'z'"),
        ({"bounds": {"x": 3}}, "bounds must be like"),
        ({"bounds": {"z": (0, 1)}}, "no column 'z'"),
        ({"bounds": {"x": (90, 99)}}, "No cell of 'x'"),
        ({"exclude": "z"}, "no column 'z'"),
        ({"rest": True, "columns": "x"}, "cannot go with columns"),
        ({"covariance": "pooled", "method": "variational"}, "no conjugate prior"),
    ],
)
def test_bad_options_name_their_cause(options, cause):
    with pytest.raises(sc.InputError, match=cause):
        sc.fit(blobs()[0], 2, **options)


def test_many_rows_keep_the_small_differences_that_they_show():
    rng = np.random.default_rng(0)
    classes, means, spreads = (
        rng.integers(4, size=25_000),
        rng.normal(size=(4, 20)),
        rng.uniform(0.85, 1.15, (4, 20)),
    )
    fresh, seen = np.split(rng.normal(means[classes], spreads[classes]), [5_000])
    pooled, plain = (
        sc.GaussianMixture(4, reg_covar=ridge, random_state=0).fit(seen) for ridge in (None, 0)
    )
    assert pooled.score(fresh) > plain.score(fresh)
