"""Seeded data with overlapping classes."""

import numpy as np


def items(n, d, k, levels, seed=0):
    rng = np.random.default_rng(seed)
    edges = rng.dirichlet(np.full(levels, 3.0), (k, d)).cumsum(axis=2)[..., :-1]
    return (rng.random((n, d, 1)) > edges[rng.integers(k, size=n)]).sum(axis=2)


def measurements(n, d, k, seed=0):
    rng = np.random.default_rng(seed)
    classes = rng.integers(k, size=n)
    means, deviations = rng.normal(0, 2.5 / d**0.5, (k, d)), rng.uniform(0.85, 1.15, (k, d))
    return means[classes] + deviations[classes] * rng.normal(size=(n, d))
