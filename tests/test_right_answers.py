"""Inputs that some popular tool gets silently wrong."""

import multiprocessing
import re
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pytest
from helpers import answers, blobs, codes, estimates, message, quiet_fit, same_partition, with_gaps
from hypothesis import given
from hypothesis import strategies as st

import softcount as sc

BLOBS, CLASSES = blobs()
STRUCTURES = ["full", "tied", "diag", "spherical"]


@pytest.mark.parametrize("covariance", STRUCTURES)
@pytest.mark.parametrize(
    ("scale", "shift", "dtype", "precision"),
    [(1e-6, 0, float, 1e-5), (1, 1e9, float, 1e-5), (1e40, 0, float, 1e-5), (1, 1e4, "f4", 1e-3)],
)
def test_units_do_not_matter(covariance, scale, shift, dtype, precision):
    plain = sc.fit(BLOBS, 3, covariance=covariance)
    data = {name: (cells * scale + shift).astype(dtype) for name, cells in BLOBS.items()}
    fit = sc.fit(data, 3, covariance=covariance)
    assert np.array_equal(fit.predict(data), plain.predict(BLOBS))
    variances = estimates(fit, "x", "variance") / scale**2
    assert variances == pytest.approx(estimates(plain, "x", "variance"), rel=precision)


def test_a_huge_noise_column():
    data = BLOBS | {"noise": np.random.default_rng(1).normal(0, 1000, 300)}
    assert same_partition(sc.fit(data, 3).predict(data), CLASSES)


@pytest.mark.parametrize("covariance", STRUCTURES)
@pytest.mark.parametrize("d", [1, 3])
def test_tight_classes_far_apart(covariance, d):
    data = np.random.default_rng(0).normal(0, 0.1, (2000, d))
    data[1200:] += 1e7
    fit = sc.fit(data, 2, covariance=covariance)
    assert (len(fit.columns), codes(fit)) == (d, set())
    assert estimates(fit, "x0", "variance") == pytest.approx([0.01, 0.01], rel=0.12)


def test_a_well_filled_tight_class_is_no_spike():
    rng = np.random.default_rng(0)
    fit = sc.fit(np.r_[rng.normal(0, 1, 600), rng.normal(0.5, 0.001, 400)], 2)
    assert estimates(fit, "x0", "variance") == pytest.approx([1, 1e-6], rel=0.2)


@pytest.mark.parametrize(
    ("extra", "reason"),
    [
        (np.full(300, 2.5), "constant"),
        (["same"] * 300, "constant"),
        (BLOBS["x"] + BLOBS["y"], "linear function of 'x', 'y'"),
        ((BLOBS["x"] + BLOBS["y"]).round(3), "linear function of 'x', 'y'"),
        ((BLOBS["x"] + BLOBS["y"]).astype("f4"), "linear function of 'x', 'y'"),
        (np.arange(300), "identifier"),
        (np.random.default_rng(0).permutation(900)[:300] + 1000.0, "identifier"),
        ([f"P{i}" for i in range(300)], "identifier"),
        ([f"2024-01-{1 + i % 9:02}" for i in range(300)], "dates"),
        (np.datetime64("2024-01-01") + np.arange(300) % 3, "dates"),
        ([None] * 300, "empty"),
    ],
)
def test_useless_columns_are_left_out(extra, reason):
    fit = sc.fit({"extra": extra} | BLOBS, 3)
    assert fit.loglik == pytest.approx(sc.fit(BLOBS, 3).loglik, abs=1e-6)
    (finding,) = fit.findings
    assert (finding.code, finding.column) == ("column_left_out", "extra")
    assert reason in finding.message


def test_named_gaussian_columns_are_also_checked():
    data = BLOBS | {"sum": BLOBS["x"] + BLOBS["y"], "one": np.ones(300)}
    assert list(sc.fit(data, 3, families=sc.Gaussian(list(data))).columns) == ["x", "y"]


def test_a_total_score_is_left_out():
    data = answers()
    fit = sc.fit(data | {"total": sum(data.values())}, 2)
    assert list(fit.columns) == list(data)


def test_measurements_in_whole_numbers_are_not_identifiers():
    incomes = np.random.default_rng(0).choice(np.arange(20_000, 90_000), 300, replace=False)
    assert sc.fit(BLOBS | {"income": incomes}, 3).columns["income"] == "gaussian"
    table = {"value": np.arange(40), "n": 1 + np.arange(40) % 7}
    assert quiet_fit(table, 1, weights="n").columns == {"value": "gaussian"}


@pytest.mark.parametrize(
    "coding", [[1, 2], [10, 20], [2.0, 1.0], ["no", "yes"], ["None", "Some"], [False, True]]
)
def test_the_coding_of_answers_does_not_matter(coding):
    plain = sc.fit(answers(), 2)
    fit = sc.fit({name: np.array(coding)[cells] for name, cells in answers().items()}, 2)
    assert fit.n_parameters == plain.n_parameters == 13
    assert fit.bic == pytest.approx(plain.bic, abs=1e-6)
    assert fit.shares == pytest.approx(plain.shares, abs=1e-5)


def test_a_weighted_table_is_its_repeated_rows():
    rows = sc.example("carcinoma")
    table = rows.group_by(rows.columns).len("count")
    never_seen = table.head(1).with_columns(
        A=pl.lit(9, pl.Int64), count=pl.lit(0, table["count"].dtype)
    )
    weighted, repeated = sc.fit(pl.concat([table, never_seen]), 3, weights="count"), sc.fit(rows, 3)
    assert (weighted.n, weighted.n_parameters) == (118, 23)
    assert weighted.bic == pytest.approx(repeated.bic, abs=1e-6)


@pytest.mark.parametrize("scale", [1e-9, 1e9])
def test_the_scale_of_weights_does_not_change_the_estimates(scale):
    data, options = BLOBS | {"w": np.full(300, scale)}, {"n_starts": 5, "effort": "quick"}
    fit = sc.fit(data, 3, weights="w", covariance="full", **options)
    assert fit.theta == pytest.approx(sc.fit(BLOBS, 3, covariance="full").theta, abs=1e-4)


def test_a_row_with_every_cell_missing_gets_the_shares():
    data = {name: np.append(cells, np.nan) for name, cells in (BLOBS | answers(n=300)).items()}
    fit = sc.fit(data, 3)
    assert fit.n == 300
    assert fit.predict_proba(data)[-1] == pytest.approx(fit.shares, abs=1e-12)
    assert fit.predict_proba({name: [None] for name in data})[0] == pytest.approx(fit.shares)


def test_prediction_matches_columns_and_levels_by_name():
    iris = sc.example("iris")
    fit = sc.fit(iris, 3)
    some = iris.select(reversed(iris.columns)).with_columns(other=1)[100:]
    assert np.array_equal(fit.predict_proba(some), fit.predict_proba(iris)[100:])
    assert fit.predict_proba(iris[:0]).shape == (0, 3)


def test_an_unseen_level():
    fit = sc.fit(answers(), 2)
    new = {name: [1, 1] for name in answers()}
    with pytest.raises(sc.InputError, match=r"'q2', row 2: 7 is not among"):
        fit.predict(new | {"q2": [1, 7]})
    ignored = fit.predict_proba(new | {"q2": [1, 7]}, unseen="missing")
    assert np.array_equal(ignored, fit.predict_proba(new | {"q2": [1, None]}))


def test_more_classes_than_distinct_rows():
    with pytest.warns(sc.FitWarning, match="3 classes but only 2 different rows"):
        fit = sc.fit({name: [0, 1] * 20 for name in "abcdef"}, 3)
    assert fit.loglik == pytest.approx(40 * np.log(0.5))


def test_a_class_that_empties():
    with pytest.warns(sc.FitWarning):
        fit = sc.fit(BLOBS, 2, start={"x": {"mean": [0, 1e6], "variance": [1, 1]}})
    assert "Class 2 is empty" in message(fit, "not_identified")
    assert np.isfinite(fit.theta).all()


def test_twin_classes():
    counts = {"visits": [2, 3, 4] * 30}  # less spread than one Poisson has
    with pytest.warns(sc.FitWarning, match="are alike|is empty"):
        sc.fit(counts, 2, families=sc.Poisson("visits"))


def test_iris_is_not_fitted_with_a_spike():
    iris = sc.example("iris").drop("Species")
    for seed in range(5):
        assert sc.fit(iris, 3, covariance="full", random_state=seed).loglik == pytest.approx(
            -180.185, abs=1e-3
        )


RNG = np.random.default_rng(0)


@pytest.mark.parametrize("k", [2, 3])
@pytest.mark.parametrize(
    "data",
    [
        {"bad": np.where(RNG.random(300) < 0.8, 0, RNG.lognormal(3, 1, 300)), "x": BLOBS["x"]},
        {"bad": RNG.integers(1, 6, 300), "x": BLOBS["x"]},
        {"bad": np.full(30, 1.5), "x": np.full(30, 2.5)},
        {
            "bad": np.r_[RNG.normal(size=200), [0.5] * 30],
            "x": np.r_[RNG.normal(size=200), [0] * 30],
        },
    ],
    ids=["zeros", "ratings", "only copies", "copies"],
)
def test_no_proper_solution(data, k):
    with pytest.warns(sc.FitWarning):
        fit = sc.fit(data, k, families=sc.Gaussian(list(data)))
    assert np.isfinite(fit.theta).all()
    assert np.isfinite(fit.loglik)
    said = message(fit, "degenerate") + message(fit, "ties")
    assert "'bad'" in said or "'x'" in said
    assert re.search("Categorical|hurdle", said)


def test_the_variance_floor_follows_the_columns_resolution():
    zeros = np.r_[np.zeros(240), np.arange(10, 70)]
    small, large = (quiet_fit(zeros * unit, 2, covariance="full") for unit in (1e-6, 1e3))
    floors = estimates(small, "x0", "variance")[0], estimates(large, "x0", "variance")[0]
    assert floors[1] / floors[0] == pytest.approx(1e18)
    assert floors[1] < 1e3**2 / 12


def test_a_class_of_half_a_percent_is_found_in_large_sorted_data():
    rng = np.random.default_rng(0)
    means = np.repeat([[0, 0, 0], [4, 0, 0], [0, 5, 3]], [60_000, 39_500, 500], axis=0)
    fit = sc.fit(means + rng.normal(size=means.shape), 3)
    assert fit.search.n_rows == 10_000
    assert fit.shares == pytest.approx([0.6, 0.395, 0.005], rel=0.04)
    assert codes(fit) == {"small_class"}


def test_slow_em_is_not_mistaken_for_convergence():
    # Geissler's 6,115 families of 12 in Saxony, from Sokal and Rohlf (1969), Biometry.
    families = [3, 24, 104, 286, 670, 1033, 1343, 1112, 829, 478, 181, 45, 7]
    data = {"boys": range(13), "n": families}
    options = {"families": sc.Binomial("boys", 12), "weights": "n"}
    options["start"] = {"boys": {"probability": [0.4, 0.7]}}
    plain, fast = sc.fit(data, 2, accelerate=False, **options), sc.fit(data, 2, **options)
    assert plain.n_iter > 1000 > 100 > fast.n_iter
    assert [plain.loglik, fast.loglik] == pytest.approx([-12492.406222] * 2, abs=2e-6)


@pytest.mark.parametrize("accelerate", [True, False])
def test_reaching_max_iter_is_not_convergence(accelerate):
    for options in ({"max_iter": 2}, {"max_iter": 150, "tol": 0}):
        with pytest.warns(sc.FitWarning, match="without converging"):
            fit = sc.fit(answers(), 2, accelerate=accelerate, n_starts=1, **options)
        assert (fit.converged, fit.n_iter) == (False, options["max_iter"])
        assert fit.loglik == pytest.approx(fit.score_samples(answers()).sum(), rel=1e-13)


def test_an_optimum_reached_once_is_not_replicated():
    noise = np.random.default_rng(0).integers(0, 2, (200, 30))
    with pytest.warns(sc.FitWarning, match="Only one of 3 starts"):
        sc.fit(noise, 5, n_starts=3, effort="quick")


def test_the_search_reports_its_starts_and_other_optima():
    search = sc.fit(sc.example("carcinoma"), 4).search
    assert 5 <= search.n_reached < search.n_starts
    assert search.next_optima[0] == pytest.approx(-289.7889, abs=2e-3)


def seeded_fit(n_jobs):
    data = with_gaps(blobs(n=30_000)[0] | answers(n=30_000), 0.05)
    data["word"] = ["yes", "no", None] * 10_000
    fit, from_file = (
        sc.fit(data, 3, n_starts=6, effort="quick", n_jobs=n_jobs),
        sc.fit("example:iris", 2),
    )
    return fit.to_dict(), fit.predict(data).tolist(), fit.sample(9, 0).rows(), str(from_file)


def test_a_seed_gives_one_result_on_any_threads_and_after_a_fork():
    expected = seeded_fit(1)
    assert seeded_fit(2) == seeded_fit(5) == expected
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(seeded_fit, [1, 2, None])) == [expected] * 3
    if "fork" in multiprocessing.get_all_start_methods():
        # Python warns of any fork in a process that has had threads.
        with (
            warnings.catch_warnings(action="ignore", category=DeprecationWarning),
            multiprocessing.get_context("fork").Pool(1) as pool,
        ):
            assert pool.apply_async(seeded_fit, [2]).get(timeout=60) == expected


@given(seed=st.integers(0, 10**6), k=st.integers(1, 4), accelerate=st.booleans())
def test_the_objective_never_falls(seed, k, accelerate):
    data = with_gaps(blobs(seed, 80)[0] | answers(seed, 80, 3), 0.1, seed)
    fit = quiet_fit(data, k, n_starts=2, effort="quick", accelerate=accelerate, random_state=seed)
    assert np.diff(fit.history).min() > -1e-9
    assert fit.history[-1] == (fit.log_posterior or fit.loglik)
    assert fit.loglik == pytest.approx(fit.score_samples(data).sum(), rel=1e-9)


@given(seed=st.integers(0, 10**6), k=st.integers(2, 3))
def test_row_order_does_not_change_the_optimum(seed, k):
    data = with_gaps(blobs(seed, 90)[0] | answers(seed, 90, 3), 0.05, seed)
    order = np.random.default_rng(seed).permutation(90)
    shuffled = {name: cells[order] for name, cells in data.items()}
    assert quiet_fit(shuffled, k).loglik == pytest.approx(quiet_fit(data, k).loglik, abs=1e-5)


def test_a_small_tight_class_that_is_real_is_kept():
    rng = np.random.default_rng(0)
    values = np.r_[rng.normal(0, 0.05, 40), rng.normal(50, 10, 200), rng.normal(100, 10, 200)]
    assert sc.fit(values, 3).shares[2] == pytest.approx(40 / 440)


def test_a_far_group_too_small_for_a_class_is_reported():
    centres = np.repeat([0, 3, -15], [150, 150, 10])[:, None]
    fit = quiet_fit(
        centres + np.random.default_rng(0).normal(size=(310, 6)),
        3,
        covariance="full",
        n_starts=60,
        effort="quick",
    )
    assert "About 10 rows lie far from the rest" in message(fit, "degenerate")


@pytest.mark.parametrize("shape", [(30, 30), (25, 40), (5, 60)])
def test_more_columns_than_rows_stays_finite(shape, tmp_path):
    data = np.random.default_rng(0).normal(size=shape)
    fit = quiet_fit(data, 2, covariance="full", n_starts=10, effort="quick")
    assert "degenerate" in codes(fit)
    fit.save(tmp_path / "model.json")
    assert sc.load(tmp_path / "model.json").score_samples(data).sum() == pytest.approx(fit.loglik)


def test_an_identifier_with_a_repeat_is_still_one():
    assert "no" not in sc.fit(BLOBS | {"no": [*range(299), 298]}, 3).columns


def test_a_ridge_in_these_particular_data():
    with pytest.warns(sc.FitWarning, match="only 2 of the 3 parameters"):
        sc.fit({"toss": list("HTHHTTHHTTH"), "known": ["R", *[None] * 10]}, 2, labels="known")


@pytest.mark.parametrize("seed", [0, 1])
def test_spare_classes_never_make_the_fit_far_worse(seed):
    from sklearn.datasets import make_blobs

    rows = make_blobs(400, centers=3, random_state=1)[0]
    three, five = (quiet_fit(rows, k, covariance="tied", random_state=seed) for k in (3, 5))
    assert five.loglik > three.loglik - 0.01


def test_a_surveys_weights_are_not_taken_for_a_measurement():
    uneven = np.random.default_rng(0).lognormal(size=400)
    fit = sc.fit(answers() | {"wt": uneven / uneven.mean(), "weight": 70 + uneven}, 1)
    assert list(fit.columns)[6:] == ["weight"]
    assert "sampling_weights" in message(fit, "column_left_out")
