"""One plain EM iteration of the structured models: beside their peers, and beside a plain model."""

from functools import partial

import numpy as np
import pandas as pd
import synthetic
from crowdkit.aggregation import DawidSkene
from hmmlearn.hmm import GaussianHMM
from iteration import per_iteration
from measure import heading, peak_bytes, row, with_spread

import softcount as sc

PLAIN = {"tol": 0, "accelerate": False}


def climbing(data, k, **options):
    start = sc.fit(data, k, n_starts=1, max_iter=1, **options)
    return lambda iterations: sc.fit(data, k, start=start, max_iter=iterations, **PLAIN, **options)


def chains(n_units, n_steps, d=5, k=4):
    rng, n = np.random.default_rng(0), n_units * n_steps
    states = np.cumsum((rng.random(n) < 0.2) * rng.integers(1, k, n)) % k
    cells = rng.normal(size=(k, d))[states] + rng.normal(size=(n, d))
    names = [f"x{j}" for j in range(d)]
    data = dict(zip(names, cells.T, strict=True))
    data["id"], data["t"] = np.divmod(np.arange(n), n_steps)

    def peer(iterations):
        model = GaussianHMM(
            k,
            n_iter=iterations,
            tol=-np.inf,
            init_params="",
            implementation="scaling",
            covars_prior=0,
        )
        model.startprob_, model.transmat_ = np.full(k, 1 / k), np.full((k, k), 1 / k)
        model.means_, model.covars_ = cells[:k], np.ones((k, d))
        return model.fit(cells, [n_steps] * n_units)

    start = {name: {"mean": cells[:k, j], "variance": [1] * k} for j, name in enumerate(names)}
    start |= {
        name: [1 / k] * k for name in ["first share", *(f"share from {i + 1}" for i in range(k))]
    }
    options = {"families": sc.Gaussian(names, "diag"), "time": "t", "start": start, **PLAIN}

    def own(iterations):
        return sc.fit(data, k, unit="id" if n_units > 1 else None, max_iter=iterations, **options)

    return peer, own, lambda: f"{own(3).loglik - peer(3).score(cells, [n_steps] * n_units):.0e}"


def labels(n, n_raters=1000, k=4):
    rng = np.random.default_rng(0)
    task, worker, truth = (
        np.arange(n) // 5,
        rng.integers(n_raters, size=n),
        rng.integers(k, size=n // 5),
    )
    is_right = rng.random(n) < rng.uniform(0.3, 0.9, n_raters)[worker]
    label = np.where(is_right, truth[task], rng.integers(k, size=n))
    frame = pd.DataFrame({"task": task, "worker": worker, "label": label})
    options = {"unit": "task", "families": sc.Ratings("label", "worker")}

    def accuracies():
        ours = (sc.fit(frame, k, **options).predict(frame)[::5] == truth).mean()
        return (
            f"accuracy {ours:.4f} against {(DawidSkene(30).fit_predict(frame) == truth).mean():.4f}"
        )

    return (
        lambda i: DawidSkene(i, tol=-np.inf).fit(frame),
        climbing(frame, k, **options),
        accuracies,
    )


def beside_peers(repeats):
    heading(
        "One iteration with units", "Data", "Peer", "Its ms", "Our ms", "Ratio", "Target", "Gap"
    )
    for name, peer_name, make, target in (
        ("20,000 units × 10 steps × 5 columns, K=4", "hmmlearn", partial(chains, 20_000, 10), 50),
        ("One series of 1,000,000 × 5, K=4", "hmmlearn", partial(chains, 1, 10**6), 10),
        ("1,000,000 labels, 1,000 raters, K=4", "crowd-kit", partial(labels, 10**6), 30),
    ):
        peer, own, gap = make()
        theirs, ours = np.array(
            [(per_iteration(peer, 4), per_iteration(own, 60)) for _ in range(repeats)]
        ).T
        times = (f"{np.median(side):.3g}" for side in (theirs, ours))
        row(name, peer_name, *times, with_spread(theirs / ours, "x"), f"{target}x", gap())


def growth():
    heading("Growth with the rows", "Data", "Rows", "ns a row and iteration", "Bytes a row")
    for name, make in (
        ("Panel", lambda n: chains(n // 10, 10)),
        ("Series", partial(chains, 1)),
        ("Labels", labels),
    ):
        for n in (250_000, 2_000_000):
            own = make(n)[1]
            row(
                name,
                f"{n:,}",
                f"{1e6 * per_iteration(own, 30) / n:.1f}",
                f"{peak_bytes(partial(own, 2)) / n:.0f}",
            )


def beside_plain(repeats):
    heading(
        "One iteration on 100,000 × 20 items of 5 levels, K=4", "Model", "Times the plain model's"
    )
    names = [f"x{j}" for j in range(20)]
    data = dict(zip(names, synthetic.items(100_000, 20, 4, 5).T, strict=True))
    data["g"] = np.arange(100_000) % 4
    plain = climbing(data, 4, families=sc.Categorical(names))
    for name, options in {
        "4 groups, invariant": {"groups": "g"},
        "4 groups, 2 items vary": {"groups": "g", "varying": names[:2]},
        "4 groups, all vary": {"groups": "g", "varying": "all"},
        "Ordinal items": {"families": sc.Ordinal(names)},
        "Ties": {"equal": [[("each", "x0"), ("each", "x1")], [("all", "x2", 0)]]},
    }.items():
        own = climbing(data, 4, **{"families": sc.Categorical(names)} | options)
        row(
            name,
            with_spread(
                [per_iteration(own, 300) / per_iteration(plain, 300) for _ in range(repeats)], "x"
            ),
        )


def run(settings):
    beside_plain(settings.repeats)
    beside_peers(settings.repeats)
    growth()
