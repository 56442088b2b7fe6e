"""The search costs what its doubt costs, and more of it is never worse."""

import numpy as np
import pytest
from helpers import answers, codes, message, quiet_fit, same_partition
from sklearn.datasets import make_blobs

import softcount as sc


@pytest.mark.parametrize(("d", "k", "covariance"), [(5, 5, "full"), (32, 60, "diag")])
def test_clear_classes_take_a_few_careful_starts(d, k, covariance):
    cells, classes = make_blobs(6000, d, centers=k, center_box=(-20, 20), random_state=0)
    fit = sc.fit(cells * np.logspace(-3, 3, d), k, covariance=covariance)
    assert same_partition(fit.predict(cells * np.logspace(-3, 3, d)), classes)
    assert (fit.search.n_starts <= 3, fit.search.n_moves, fit.converged) == (True, 0, True)


def test_many_optima_are_no_alarm_and_small_classes_are_one_finding():
    cells = np.random.default_rng(0).standard_t(3, (4000, 3))
    fit = sc.fit(cells, 16, covariance="full")
    assert codes(fit) == {"many_optima", "small_class"}
    assert "classes are small" in message(fit, "small_class")
    assert len(fit.findings) == 2


def test_a_given_tolerance_is_met_however_many_the_rows():
    rng = np.random.default_rng(0)
    cells = (
        rng.normal(size=(30_000, 12)) + rng.normal(0, 0.5, (6, 12))[rng.integers(6, size=30_000)]
    )
    eased, exact = (sc.fit(cells, 6, covariance="diag", tol=tol) for tol in (None, 1e-6))
    further = sc.fit(cells, 6, covariance="diag", start=exact, tol=1e-8)
    assert further.loglik - exact.loglik < 1e-4
    assert further.loglik - eased.loglik < 0.05 * eased.n_parameters


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.slow
def test_more_starts_or_effort_are_never_worse(seed):
    data, options = answers(seed, 150, 9), {"random_state": seed}
    quick, normal, thorough = (
        quiet_fit(data, 4, effort=e, **options) for e in ("quick", "normal", "thorough")
    )
    assert quick.loglik - 1e-6 <= normal.loglik <= thorough.loglik + 1e-6
    assert (quick.search.n_starts, quick.search.n_moves) == (10, 0)
    for n_starts in (2, 10, 400):
        more = quiet_fit(data, 4, n_starts=n_starts, **options)
        assert (more.loglik >= normal.loglik - 1e-6, more.search.n_starts >= n_starts) == (
            True,
            True,
        )


def test_effort_reaches_every_interface(softcount):
    data = sc.example("iris")[:, :4]
    fits = [
        sc.select(data, [1], effort="quick").best,
        sc.GaussianMixture(3, effort="quick").fit(data).fit_,
        sc.Mixture(3, effort="quick").fit(data).fit_,
    ]
    assert [fit.search.n_moves for fit in fits] == [0, 0, 0]
    assert " of 10 starts" in softcount("fit", "example:values", "-k", 2, "--effort", "quick")[1]
    with pytest.raises(sc.InputError, match="effort must be one of"):
        sc.fit(data, 2, effort="hard")
