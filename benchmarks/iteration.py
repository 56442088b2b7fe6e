"""One plain EM iteration: the difference between a long fit and a short one, through public calls.

Both sides climb from the same parameters, so the last column shows that they do the same work.
"""

import time
from functools import partial

import numpy as np
import synthetic
from measure import heading, row, timed, with_spread
from sklearn.mixture import GaussianMixture
from stepmix import StepMix

import softcount as sc

PEER_ITERATIONS = 8
OWN_ITERATIONS = 100
EXPONENTIAL = 30  # operations to turn a log-density into a responsibility


class Items:
    peer_name = "StepMix"

    def __init__(self, n, d, k, levels):
        self.data, self.k, self.levels = synthetic.items(n, d, k, levels), k, levels
        self.name = f"{n:,} × {d} items of {levels} levels, K={k}"
        self.family = sc.Categorical([f"x{j}" for j in range(d)])
        self.peer_data = self.data.astype(float)
        self.operations = (
            n * k * (2 * d + EXPONENTIAL)
        )  # an addition to weigh a cell, one to count it
        self.bytes = n * d

    def peer(self, iterations):
        measurement = "binary" if self.levels == 2 else "categorical"
        options = {"max_iter": iterations, "abs_tol": 0, "random_state": 0, "progress_bar": 0}
        return StepMix(self.k, measurement=measurement, **options).fit(self.peer_data)

    def start(self, peer):
        found = peer.get_parameters()
        chances = found["measurement"]["pis"].reshape(self.k, self.data.shape[1], -1).T
        last = range(self.levels - len(chances), self.levels)
        columns = enumerate(chances.swapaxes(0, 1))
        return {"shares": found["weights"]} | {
            f"x{j}": dict(zip(last, c, strict=True)) for j, c in columns
        }


class Measurements:
    peer_name = "scikit-learn"

    def __init__(self, n, d, k, covariance):
        self.data = self.peer_data = synthetic.measurements(n, d, k)
        self.k, self.covariance = k, covariance
        self.name = f"{n:,} × {d}, {covariance}, K={k}"
        self.family = sc.Gaussian([f"x{j}" for j in range(d)], covariance)
        # Centre, whiten, square and add; then centre, weigh, and add both moments.
        per_class = 8 * d if covariance == "diag" else 2 * d * (d + 1) + 4 * d
        self.operations, self.bytes = n * k * (per_class + EXPONENTIAL), self.data.nbytes

    def peer(self, iterations):
        options = {"max_iter": iterations, "tol": 0, "reg_covar": 0, "random_state": 0}
        return GaussianMixture(
            self.k, covariance_type=self.covariance, init_params="random",
            means_init=self.data[: self.k], **options,
        ).fit(self.data)  # fmt: skip

    def start(self, peer):
        start = {"shares": peer.weights_}
        for j, means in enumerate(peer.means_.T):
            spreads = peer.covariances_[:, j]
            if self.covariance == "diag":
                start[f"x{j}"] = {"mean": means, "variance": spreads}
            else:
                others = {f"covariance(x{i})": spreads[:, i] for i in range(j)}
                start[f"x{j}"] = {"mean": means, "variance": spreads[:, j], **others}
        return start


SHAPES = [
    partial(Items, 100_000, 30, 5, 2),
    partial(Items, 100_000, 20, 8, 5),
    partial(Measurements, 200_000, 8, 8, "full"),
    partial(Measurements, 50_000, 32, 16, "full"),
    partial(Measurements, 200_000, 64, 64, "diag"),
    partial(Measurements, 1_000_000, 1, 3, "full"),
    *(partial(Measurements, 200_000, d, 8, "full") for d in (3, 7, 13)),
]
TARGETS = [25, 60, 40, 12, 5, 60, 40, 40, 40]


def per_iteration(fit, iterations):
    time.sleep(0.3)  # the other side's idle threads spin for a while
    longer, shorter = (timed(partial(fit, count))[0] for count in (1 + iterations, 1))
    return 1e3 * (longer - shorter) / iterations


def own_fit(case, start, iterations):
    plain = {"max_iter": iterations, "tol": 0, "accelerate": False}
    return sc.fit(case.data, case.k, families=case.family, start=start, **plain)


def machine_limits():
    """Operations a second in a matrix product, and bytes a second in reading memory, by BLAS."""
    square, long = np.ones((2000, 2000)), np.ones((2, 30_000_000))
    product = min(timed(lambda: square @ square)[0] for _ in range(5))
    reading = min(timed(lambda: long[0] @ long[1])[0] for _ in range(5))
    return 2 * len(square) ** 3 / product, long.nbytes / reading


def run(settings):
    arithmetic, memory = machine_limits()
    print(f"Limits: {arithmetic / 1e9:.0f} GFLOP/s, and {memory / 1e9:.0f} GB/s from memory.")
    columns = "Its ms", "Our ms", "Ratio", "Target", "Log-likelihood gap", "Share of limit"
    heading("One EM iteration", "Shape", "Peer", *columns)
    for make, target in zip(SHAPES, TARGETS, strict=True):
        case = make()
        own = partial(own_fit, case, case.start(case.peer(1)))
        peer_loglik = case.peer(1 + PEER_ITERATIONS).score(case.peer_data) * len(case.data)
        gap = own(PEER_ITERATIONS).loglik - peer_loglik
        theirs, ours = np.array(
            [
                (per_iteration(case.peer, PEER_ITERATIONS), per_iteration(own, OWN_ITERATIONS))
                for _ in range(settings.repeats)
            ]
        ).T
        times = (f"{np.median(side):.3g}" for side in (theirs, ours))
        least, limit = max(
            (case.operations / arithmetic, "arithmetic"), (case.bytes / memory, "memory")
        )
        share = f"{1e3 * least / np.median(ours):.0%} of {limit}"
        ratio = with_spread(theirs / ours, "x")
        row(case.name, case.peer_name, *times, ratio, f"{target}x", f"{gap:.0e}", share)
