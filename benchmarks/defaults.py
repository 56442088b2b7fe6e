"""Whole default fits beside scikit-learn's, scored on a fifth of the rows that neither saw."""

import time
from functools import cache, partial

import numpy as np
import synthetic
from measure import heading, row, timed, with_spread
from sklearn import datasets
from sklearn.decomposition import PCA
from sklearn.feature_extraction.image import extract_patches_2d
from sklearn.mixture import GaussianMixture

import softcount as sc


@cache
def image(name):
    """Dithered, since a class could otherwise collapse onto one exact colour."""
    cells = datasets.load_sample_image(f"{name}.jpg")
    return cells + np.random.default_rng(0).random(cells.shape)


def pixels(name):
    return image(name).reshape(-1, 3)


def patches(name, side, n):
    found = extract_patches_2d(
        image(name).mean(axis=2), (side, side), max_patches=n, random_state=0
    )
    return found.reshape(n, -1)


def digits(d):
    return PCA(d, random_state=0).fit_transform(datasets.load_digits().data)


def separated(n, d, k):
    return datasets.make_blobs(n, d, centers=k, random_state=1)[0]


# A name, the rows, K and the covariance. Those marked † were kept aside while the search was tuned.
LARGE = [
    ("Pixels of a temple", partial(pixels, "china"), 16, "full"),
    ("Its grey levels", lambda: pixels("china").mean(axis=1, keepdims=True), 4, "full"),
    ("Its 4 × 4 patches", partial(patches, "china", 4, 60_000), 20, "full"),
    ("Its 8 × 8 patches", partial(patches, "china", 8, 50_000), 256, "diag"),
    ("Separated", partial(separated, 125_000, 8, 8), 8, "full"),
    ("Separated", partial(separated, 12_500, 64, 64), 64, "diag"),
    ("Separated", partial(separated, 12_500, 2, 2), 2, "full"),
    ("Overlapping", partial(synthetic.measurements, 500_000, 9, 7), 7, "full"),
    ("Overlapping", partial(synthetic.measurements, 125_000, 2, 3), 3, "full"),
    ("Overlapping", partial(synthetic.measurements, 62_500, 32, 64), 64, "diag"),
    ("Pixels of a flower", partial(pixels, "flower"), 8, "full"),
    ("Its 6 × 6 patches", partial(patches, "flower", 6, 40_000), 10, "full"),
    ("Its 5 × 5 patches", partial(patches, "flower", 5, 80_000), 50, "diag"),
    ("Separated", partial(separated, 30_000, 128, 30), 30, "diag"),
    ("Overlapping", partial(synthetic.measurements, 50_000, 24, 6), 6, "full"),
    ("The flower's 3 × 3 patches †", partial(patches, "flower", 3, 30_000), 12, "full"),
    ("The temple's 7 × 7 patches †", partial(patches, "china", 7, 25_000), 32, "diag"),
    ("Overlapping †", partial(synthetic.measurements, 30_000, 14, 10, seed=3), 10, "full"),
]
SMALL = [
    ("Separated", partial(separated, 6_250, 5, 5), 5, "full"),
    ("Digits, 20 components", partial(digits, 20), 10, "full"),
    ("Iris", lambda: datasets.load_iris().data, 3, "full"),
    ("Wine", lambda: datasets.load_wine().data, 3, "diag"),
    ("Breast cancer", lambda: datasets.load_breast_cancer().data, 2, "full"),
    ("Overlapping", partial(synthetic.measurements, 4_000, 6, 4), 4, "full"),
]


def compare(case, repeats, **peer_options):
    name, make, k, covariance = case
    rows = np.random.default_rng(0).permutation(make())
    fresh, seen = np.split(rows, [len(rows) // 5])
    times, scores = np.empty((2, 2, repeats))
    sc.GaussianMixture(2, covariance_type=covariance).fit(seen[:2500])  # loads the kernels
    for seed in range(repeats):
        for side, kind in enumerate((partial(GaussianMixture, **peer_options), sc.GaussianMixture)):
            time.sleep(0.1)  # the other side's idle threads spin for a while
            model = kind(k, covariance_type=covariance, random_state=seed)
            times[side, seed] = timed(partial(model.fit, seen))[0]
            scores[side, seed] = model.score(fresh)
    shape = f"{len(seen):,} × {seen.shape[1]}, {covariance}, K={k}"
    medians = (f"{1e3 * seconds:,.0f}" for seconds in np.median(times, axis=1))
    ratios, gain = times[0] / times[1], np.diff(scores.mean(axis=1))[0]
    row(name, shape, *medians, with_spread(ratios, "x", 2), f"{gain:+z.4f}")
    return np.median(ratios)


def run(settings):
    columns = "Data", "Shape", "Its ms", "Our ms", "Ratio", "Gain a fresh row"
    for title, cases, options in (
        ("10,000 rows or more, against scikit-learn's default", LARGE, {}),
        ("Smaller tables, against scikit-learn with n_init=10", SMALL, {"n_init": 10}),
    ):
        heading(title, *columns)
        ratios = [compare(case, settings.repeats, **options) for case in cases]
        print(f"\nGeometric mean {np.exp(np.mean(np.log(ratios))):.1f}x.")
