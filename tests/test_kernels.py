import numpy as np
import oracle
import pytest
from helpers import quiet_fit, with_gaps
from hypothesis import given
from hypothesis import strategies as st
from scipy import special

import softcount as sc
from softcount.kernels import elementary, simd
from softcount.kernels.compile import kernel
from softcount.kernels.simd import PANEL, load, store


@kernel
def exp_and_log(x, y):
    for first in range(0, len(x), PANEL):
        store(x, (first,), elementary.exp(load(x, (first,), PANEL)))
        store(y, (first,), elementary.log(load(y, (first,), PANEL)))


def test_exp_and_log_are_good_to_a_few_ulp():
    rng = np.random.default_rng(0)
    x = np.r_[rng.uniform(-500, 0, 32_000), -rng.random(32_000), np.zeros(32)]
    y = np.r_[10 ** rng.uniform(-299, 300, 32_000), rng.uniform(0.5, 2, 32_000), np.ones(32)]
    expected = np.exp(x), np.log(y)
    exp_and_log(x, y)
    for got, wanted in zip((x, y), expected, strict=True):
        assert (np.abs(got - wanted) <= 3 * np.spacing(np.abs(wanted))).all()


def test_exp_and_log_at_the_edges():
    x, y = np.resize([-501, -1e300, -np.inf], PANEL), np.zeros(PANEL)
    exp_and_log(x, y)
    assert not x.any()
    assert y == pytest.approx(np.log(1e-300))


@given(
    n=st.integers(12, 70),
    d=st.integers(1, 10),
    k=st.integers(1, 11),
    gaps=st.sampled_from([0, 0.3]),
    covariance=st.sampled_from(["full", "diag"]),
)
def test_odd_shapes_agree_with_the_oracle(n, d, k, gaps, covariance):
    rng = np.random.default_rng([n, d, k])
    data = {f"g{j}": rng.normal(size=n) for j in range(d)}
    data |= {f"c{j}": rng.integers(0, 2 + j, n) for j in range(d)}
    data = with_gaps(data, gaps)
    specs = [sc.Gaussian(list(data)[:d], covariance), sc.Categorical(list(data)[d:])]
    fit = quiet_fit(data, k, families=specs, n_starts=1, max_iter=0)
    data = {name: cells[:15] for name, cells in data.items()}
    if len(fit.columns) == 2 * d:
        expected = special.logsumexp(oracle.log_joint(specs, fit.parameters(), data), axis=1)
        assert fit.score_samples(data) == pytest.approx(expected, rel=1e-7, abs=1e-9)


def test_3000_items_do_not_underflow():
    rng = np.random.default_rng(0)
    classes = rng.integers(0, 2, 120)
    data = rng.random((120, 3000)) < rng.uniform(0.3, 0.7, (2, 3000))[classes]
    fit = sc.fit(data, 2)
    found = fit.predict(data)
    assert len(set(zip(found, classes, strict=True))) == 2
    expected = 0.0
    for members in (data[classes == 0], data[classes == 1]):
        chances, size = members.mean(axis=0), len(members)
        expected += size * (np.log(size / 120) - (special.entr([chances, 1 - chances])).sum())
    assert fit.loglik == pytest.approx(expected, rel=1e-10)


def test_many_chunks_and_tiles_agree_with_a_direct_sum():
    rng = np.random.default_rng(0)
    x = rng.normal(size=700_001) + 3 * (rng.random(700_001) < 0.3)
    start = {"shares": [0.6, 0.4], "x": {"mean": [0, 2], "variance": [1, 2]}}
    (step,) = sc.steps({"x": x}, 2, start=start, max_iter=1)
    joint = np.array([0.6 * np.exp(-(x**2) / 2), 0.4 * np.exp(-((x - 2) ** 2) / 4) / np.sqrt(2)])
    weights = joint / joint.sum(axis=0)
    means = weights @ x / weights.sum(axis=1)
    variances = (weights * (x - means[:, None]) ** 2).sum(axis=1) / weights.sum(axis=1)
    expected = np.c_[weights.mean(axis=1), means, variances].ravel()
    assert step.parameters["estimate"].to_numpy() == pytest.approx(expected, rel=1e-11)


@pytest.mark.parametrize(
    ("features", "width"),
    [
        ("+avx,+avx2,+avx512f", 8),
        ("+avx,+avx2,-avx512f", 4),
        ("+neon", 4),
        ("-avx,+sse2", 2),
        ("", 2),
    ],
)
def test_vectors_follow_the_processor(features, width, monkeypatch):
    monkeypatch.setattr(simd.config, "CPU_FEATURES", features)
    assert simd._register_width() == width
