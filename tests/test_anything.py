"""Whatever the table and the options, the outcome is a valid result or an InputError."""

import json
import math
import warnings

import numpy as np
import polars as pl
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import softcount as sc
from softcount.families.gaussian.structure import CODES

NAMES = ["a", "b", "c", "d", "e", "class", "shares", "x y", "=1+1", "名", "covariance(a)", ""]
WORDS = ["yes", "no", "None", "1", "01", " ", "<b>", "\x1b[31m", "正"]
ODD_NUMBERS = [0, -1, 0.5, 1e-300, 1e-30, 1e15, 1e99, 1e308, math.inf]
COVARIANCES = ["full", "tied", "diag", "spherical", *CODES]


class Draws:
    """Mostly sensible choices, so that most examples get past the checks and into the fit."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.n = self.one([1, 2, 3, 5, 8, 13, 31, 33, 60, 60, 100])
        self.k = self.one([1, 2, 2, 2, 3, 3, 5])
        self.classes = self.rng.integers(self.k, size=self.n)
        self.table = {}

    def one(self, choices):
        return choices[self.rng.integers(len(choices))]

    def by_chance(self, chance):
        return self.rng.random() < chance

    def cells(self, kind):
        rng, n, z = self.rng, self.n, self.classes
        if self.by_chance(0.02):
            kind = self.one(["words", "codes", "counts", "numbers", "flags"])
        if kind == "words":
            return rng.choice(WORDS[: rng.integers(1, len(WORDS))], n).tolist()
        if kind == "flags":
            return (rng.random(n) < 0.2 + 0.6 * (z % 2)).tolist()
        if kind == "codes":
            return rng.binomial(self.one([1, 1, 2, 5]), 0.1 + 0.8 * (z % 2)).tolist()
        if kind == "counts":
            return rng.poisson(self.one([0.1, 1, 5, 1e3, 1e12]) * (1 + z)).tolist()
        values = self.one([rng.normal, rng.normal, rng.exponential, rng.standard_cauchy])(size=n)
        values = (values + self.one([0, 3, 1e6]) * z).round(self.one([0, 1, 12]))
        values *= self.one([1, 1, 1, 1e-40, 1e40]) * (rng.random(n) > self.one([0, 0, 0.6]))
        return (values + self.one([0, 0, 0, 1e9])).tolist()

    def column(self, kind, gaps=(0, 0, 0.1, 0.6)):
        cells = self.cells(kind)
        if self.table and self.by_chance(0.03):
            cells = list(self.one(list(self.table.values())))
        if self.by_chance(0.03):
            cells = [cells[0]] * self.n
        if self.by_chance(0.04):
            cells[self.rng.integers(self.n)] = self.one(ODD_NUMBERS)
        share = self.one(gaps)
        return self.added([None if self.by_chance(share) else cell for cell in cells])

    def added(self, cells):
        name = self.one(NAMES)
        name += str(len(self.table)) * (name in self.table)
        self.table[name] = cells
        return name

    def columns(self, kind):
        return [self.column(kind) for _ in range(self.one([1, 1, 2, 3, 4]))]

    def predictors(self):
        kinds = ["numbers", "numbers", "flags", "words"]
        return [self.column(self.one(kinds), (0, 0, 0.1)) for _ in range(self.one([1, 1, 2]))]

    def trials(self):
        return (
            self.one([5, 20])
            if self.by_chance(0.5)
            else self.added(self.rng.integers(5, 9, self.n))
        )

    def family(self):
        one, columns = self.one, self.columns
        makers = [
            lambda: sc.Categorical(columns(one(["words", "codes", "flags"]))),
            lambda: sc.Gaussian(columns("numbers"), one(COVARIANCES)),
            lambda: sc.Gaussian(columns("numbers"), one(COVARIANCES), hurdle=self.by_chance(0.5)),
            lambda: sc.StudentT(columns("numbers"), one(COVARIANCES)),
            lambda: sc.Poisson(columns("counts"), hurdle=self.by_chance(0.5)),
            lambda: sc.NegativeBinomial(columns("counts")),
            lambda: one([sc.Binomial, sc.BetaBinomial])(columns("codes"), self.trials()),
            lambda: one([sc.Multinomial, sc.DirichletMultinomial])(
                [self.column("counts"), *columns("codes")]
            ),
            self.regression,
        ]
        return one(makers)()

    def regression(self):
        kind, link = self.one([("numbers", "identity"), ("counts", "log"), ("flags", "logit")])
        return sc.Regression(self.column(kind), self.predictors(), link)

    def weights(self):
        values = self.one([self.rng.poisson(2, self.n), self.rng.exponential(1, self.n)])
        return self.added(values * self.one([1, 1, 1e-9, 1e9]))

    def labels(self):
        known = self.rng.random(self.n) < self.one([0.2, 1])
        names = self.one([[1, 2, 3, 4, 5], ["r", "g", "b", "other 1", "é"], [0.5, -1, 7, 0, 2]])
        return self.added(
            [names[k] if seen else None for k, seen in zip(self.classes, known, strict=True)]
        )

    def shares(self):
        return {"shares": self.rng.dirichlet(np.full(self.k, self.one([0.05, 5])))}

    def options(self):
        one = self.one
        options = {"n_starts": one([1, 2, 4]), "max_iter": one([0, 1, 5, 30, 30, 200])}
        if self.by_chance(0.03):
            options = {"max_iter": 200}
        if self.by_chance(0.8):
            options["families"] = [self.family() for _ in range(one([1, 1, 2, 3]))]
        else:
            for _ in range(one([1, 2, 3])):
                self.columns(one(["words", "codes", "counts", "numbers", "flags"]))
        optional = {
            "covariates": self.predictors,
            "weights": self.weights,
            "sampling_weights": self.weights,
            "labels": self.labels,
            "prior": lambda: one([1e-9, 1, 1e6, sc.Dirichlet(2), {"poisson": sc.Gamma(2, 1)}]),
            "method": lambda: "variational",
            "start": self.shares,
            "fixed": self.shares,
            "tol": lambda: one([0, 1e-3, 10]),
            "accelerate": lambda: False,
        }
        return options | {name: make() for name, make in optional.items() if self.by_chance(0.12)}

    def named_from(self, fit):
        """One of a fit's parameters, with other values, as `start` and `fixed` take it."""
        _, column, parameter, estimate = self.one(fit.parameters().rows())
        values = [self.one([estimate, estimate, None, 0, 1, 1e-9, 1e9]) for _ in range(self.k)]
        return {"shares": values} if column is None else {column: {parameter: values}}


def assert_valid(fit, table, path):
    estimates = fit.parameters()["estimate"].to_numpy()
    assert np.isfinite([fit.loglik, fit.aic, fit.bic, *estimates]).all()
    assert fit.shares.min() >= 0
    assert fit.shares.sum() == pytest.approx(1)
    assert (np.diff(fit.history) >= 0).all()
    json.dumps(fit.to_dict(), allow_nan=False)
    assert "\x1b" not in str(fit)

    fit.save(path)
    try:
        loaded = sc.load(path)
    except sc.InputError as error:
        pytest.fail(f"A saved model must open. {error}")
    assert loaded.to_dict() == fit.to_dict()

    probabilities = loaded.predict_proba(table, unseen="missing")
    assert np.array_equal(probabilities, fit.predict_proba(table, unseen="missing"))
    assert probabilities.min() >= 0
    assert probabilities.sum(axis=1) == pytest.approx(1)
    assert set(loaded.predict(table, unseen="missing").tolist()) <= set(fit.classes)
    assert np.isfinite(loaded.score_samples(table, unseen="missing")).all()
    drawn = loaded.sample(5, 0)
    assert all(cells.is_finite().all() for cells in drawn if cells.dtype == pl.Float64)


def analyse(draws, fit, options):
    """One of the things that take a fit back to its data."""
    table, few = draws.table, {"n_replicates": 3}
    of_range = {name: value for name, value in options.items() if name not in ("start", "fixed")}
    analyses = [
        lambda: fit.impute(table, unseen="missing"),
        lambda: fit.reorder(fit.classes[::-1]),
        lambda: sc.standard_errors(fit, table),
        lambda: sc.standard_errors(fit, table, method=draws.one(["sandwich", "bootstrap"]), **few),
        lambda: sc.diagnose(fit, table, **few),
        lambda: sc.bootstrap_lrt(fit, table, n_starts=2, **few),
        lambda: sc.select(table, [draws.k, draws.k + 1], **of_range),
        lambda: sc.three_step(fit, table, outcomes=draws.columns(draws.one(["numbers", "codes"]))),
        lambda: sc.three_step(fit, table, covariates=draws.predictors()),
    ]
    result = draws.one(analyses)()
    if hasattr(result, "to_dict") and not isinstance(result, pl.DataFrame):
        json.dumps(result.to_dict(), allow_nan=False)
        assert "\x1b" not in str(result)


def try_anything(seed, path):
    """Returns whether there was a fit."""
    draws, fit = Draws(seed), None
    options = draws.options()
    with warnings.catch_warnings(action="ignore", category=sc.FitWarning):
        try:
            fit = sc.fit(draws.table, draws.k, **options)
            assert_valid(fit, draws.table, path)
            if draws.by_chance(0.3):
                again = draws.one([fit, draws.named_from(fit), draws.named_from(fit)])
                options["start" if again is fit else draws.one(["start", "fixed"])] = again
                assert_valid(fit := sc.fit(draws.table, draws.k, **options), draws.table, path)
            analyse(draws, fit, options)
        except sc.InputError:
            pass
    return fit is not None


@given(st.integers(0, 2**32))
@example(641)  # axes in columns of very different units
@example(7759)  # counts so large that rounding moves the likelihood
@example(8413)  # fixed values at which it overflows
@example(11173)  # a rate extrapolated out of its range
@example(110232)  # errors for covariates when nothing is free
@example(119325)  # scores whose squares overflow
def test_any_table_and_options(tmp_path, seed):
    try_anything(seed, tmp_path / "model.json")


@pytest.mark.slow
def test_most_examples_reach_a_fit(tmp_path):
    assert sum(try_anything(seed, tmp_path / "model.json") for seed in range(10)) > 5
