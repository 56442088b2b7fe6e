"""Users' own families: the shortest form, and the longest, which version 0.1.0's manual showed."""

from dataclasses import dataclass

import numpy as np
import pytest
from helpers import estimates
from scipy import stats

import softcount as sc
from softcount import extend, testing

RNG = np.random.default_rng(0)
WAITS = {"wait": np.r_[RNG.exponential(1, 200), RNG.exponential(30, 100), np.nan]}
SIZES = {"size": np.r_[RNG.lognormal(1, 0.3, 200), RNG.lognormal(3, 0.5, 100), np.nan]}


class Exponential(extend.FamilySpec):
    def bind(self, table):
        """Learn what is needed from the data. Returns families, and columns left out."""
        means = [float(np.nanmean(table[name].numbers())) for name in self.columns]
        return [
            ExponentialFamily((name,), mean) for name, mean in zip(self.columns, means, strict=True)
        ], {}


@extend.register
@dataclass(frozen=True)
class ExponentialFamily(extend.Family):
    name = kind = "waiting time"

    columns: tuple[str]
    mean: float

    @property
    def slots(self):
        return (extend.Slot(self.columns[0], "rate", 0, 1e100),)

    @property
    def count_slots(self):
        return extend.each_column(self.columns, "rows", "time")

    def n_parameters(self, n_classes):
        return n_classes

    def read(self, table, unseen="error"):
        column = table[self.columns[0]]
        column.refuse(column.numbers() < 0, "is negative, and a time cannot be.")
        return [column.numbers()]

    def pack(self, columns):
        """A row's features, then the constant in its log-density."""
        (times,) = columns
        return extend.to_panels([~np.isnan(times), np.nan_to_num(times), np.zeros(len(times))])

    def counter(self, theta, packed):
        """The log-density is log(rate) × 1 − rate × time, and the same features are counted."""
        return extend.LinearCounter([np.log(theta), -theta], packed)

    def update(self, counts, theta):
        return extend.ratio(counts[..., :1], counts[..., 1:], otherwise=theta)

    def gradient(self, counts, theta):
        return counts[..., :1] / theta - counts[..., 1:]

    def random(self, rng, n_starts, n_classes):
        return rng.lognormal(size=(n_starts, n_classes, 1)) / self.mean

    def coordinates(self, columns):
        return [np.sqrt(columns[0])]

    def soften(self, theta, sizes):
        return theta

    def simulate(self, theta, classes, like, rng):
        return [extend.with_gaps(rng.exponential(1 / theta[classes, 0]), like[0])]

    def moments(self, theta, columns):
        return [(1 / theta[0], 1 / theta[0] ** 2)]


@extend.register
class LogNormal(extend.ExponentialFamily):
    """Its two parameters depend on each other, so fixing one takes the map's own M step."""

    name = kind = "log-normal"

    @property
    def slots(self):
        return tuple(
            kind.slot(self.columns[0]) for kind in (extend.Kind.MEAN, extend.Kind.VARIANCE)
        )

    def statistics(self, sizes):
        return {"rows": 1.0, "log": np.log(sizes), "squared log": np.log(sizes) ** 2}

    def log_base(self, sizes):
        return -np.log(sizes * np.sqrt(2 * np.pi))

    def coefficients(self, theta):
        mean, variance = theta[..., :1], theta[..., 1:]
        return [-(mean**2 / variance + np.log(variance)) / 2, mean / variance, -0.5 / variance]

    def update(self, counts, theta):
        mean, square = np.split(extend.ratio(counts[..., 1:], counts[..., :1], theta), 2, axis=-1)
        return np.concatenate([mean, np.maximum(square - mean**2, 1e-3)], axis=-1)

    def simulate(self, theta, classes, like, rng):
        mean, variance = theta[classes].T
        return [extend.with_gaps(rng.lognormal(mean, np.sqrt(variance)), like[0])]


def of_waits(found, row):
    return np.nan_to_num(stats.expon.logpdf(row["wait"], scale=1 / found["wait", "rate"]))


def of_sizes(found, row):
    spread, median = np.sqrt(found["size", "variance"]), np.exp(found["size", "mean"])
    return np.nan_to_num(stats.lognorm.logpdf(row["size"], spread, scale=median))


CASES = {
    "longest": testing.Case([Exponential("wait")], WAITS, of_waits),
    "shortest": testing.Case([LogNormal("size")], SIZES, of_sizes),
}


@pytest.mark.parametrize("check", testing.CHECKS, ids=lambda check: check.__name__)
@pytest.mark.parametrize("form", CASES)
def test_it_meets_the_contract(form, check):
    check(CASES[form])


def test_the_maps_own_step_agrees_with_a_closed_form():
    own = sc.fit(SIZES, 2, families=LogNormal("size"), fixed={"size": {"mean": [1.2, None]}})
    logs = {"size": np.log(SIZES["size"])}
    exact = sc.fit(logs, 2, families=sc.Gaussian("size"), fixed={"size": {"mean": [1.2, None]}})
    assert estimates(own, "size", "variance") == pytest.approx(
        estimates(exact, "size", "variance"), rel=1e-4
    )


def test_the_contract_catches_counts_that_are_not_carried(monkeypatch):
    case = testing.Case([sc.Gaussian("size")], {"size": np.log(SIZES["size"])}, None)
    monkeypatch.setattr(type(case.best.model.families[0]), "carried", extend.Family.carried)
    with pytest.raises(AssertionError):
        testing.counts_can_be_carried_to_other_parameters(case)


def test_a_family_stays_small():
    assert len([name for name in dir(extend.Family) if not name.startswith("_")]) <= 25
    assert (
        max(len(kind.__abstractmethods__) for kind in (extend.Family, extend.ExponentialFamily))
        <= 6
    )
