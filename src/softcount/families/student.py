"""Student's t: a Gaussian whose precision varies from row to row, so outliers count for less.

It needs no kernel of its own. A Gaussian counter with a vastly widened covariance gives each row's
peak log-density, and the plain one falls short of that by half its squared distance. The same pair
weights a row's moments by its expected precision, but not its missing cells' own variance.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from softcount.arrays import Array, Columns, Floats, Integers
from softcount.data.table import Table
from softcount.families import capabilities as can
from softcount.families.base import EMPTY, Counter, Family
from softcount.families.extended import Extended
from softcount.families.gaussian.base import GaussianFamily
from softcount.families.gaussian.counters import Measurements
from softcount.families.gaussian.measures import gaussian_family, measures
from softcount.families.gaussian.spec import Gaussian
from softcount.families.slots import Kind, Slot, each_column
from softcount.families.special import digamma, log_gamma, trigamma
from softcount.kernels.layout import to_panels

_WIDENING = 2.0**100
_HEAVIEST, _LIGHTEST = 1.0, 200.0  # degrees of freedom; beyond 200 it is a Gaussian


class StudentT(Gaussian):
    """Columns of measurements with outliers. Each class learns its own degrees of freedom.

    `variance` and `covariance` are those of the Gaussian that the t scales.
    """

    def __init__(self, columns: str | Sequence[str], covariance: str = "full") -> None:
        super().__init__(columns, covariance)

    def bind(self, table: Table) -> tuple[list[Family], dict[str, str]]:
        values, left_out = self.varying({name: table[name].numbers() for name in self.columns})
        found = measures(list(values), list(values.values()))
        return [StudentFamily(tuple(values), self.covariance, *found)], left_out


@dataclass(frozen=True)
class StudentFamily(Extended):
    name = kind = "student t"
    rounds_to_estimate = 6

    columns: tuple[str, ...]
    covariance: str
    centres: tuple[float, ...]
    scales: tuple[float, ...]
    resolutions: tuple[float, ...]
    blurs: tuple[float, ...] = ()

    @cached_property
    def inner(self) -> GaussianFamily:
        return gaussian_family(
            self.columns,
            self.covariance,
            self.centres,
            self.scales,
            self.resolutions,
            blurs=self.blurs,
        )

    @property
    def description(self) -> str:
        return self.inner.description.replace("gaussian", self.name)

    @property
    def is_joint(self) -> bool:
        return True  # even uncorrelated columns share a row's precision

    @property
    def own_slots(self) -> tuple[Slot, ...]:
        return (Slot(self.columns[0], "degrees of freedom", _HEAVIEST, _LIGHTEST, Kind.SHAPE),)

    @property
    def own_count_slots(self) -> tuple[Slot, ...]:
        first, blocks = self.columns[:1], self.columns[: 1 if self.inner.is_joint else None]
        return (
            *each_column(first, "all rows", "spread of precisions"),
            *each_column(blocks, "unweighted rows"),
        )

    def split_counts(self, counts: Floats, theta: Floats) -> tuple[Floats, Floats]:
        """Means are weighted by the rows' precisions, but spreads are divided by plain rows."""
        inner, own = super().split_counts(counts, theta)
        (weighted, first, second), rows = self.inner.split_counts(inner), own[..., 2:]
        spare = np.maximum(weighted - rows, 0)
        if not self.has_penalty:
            return self.inner.as_counts(theta[..., :-1], rows, spare, first, second), own[..., :2]
        imaginary = inner[..., -1:]
        spare = np.maximum(weighted - imaginary - rows, 0)
        counts = self.inner.as_counts(theta[..., :-1], rows + imaginary, spare, first, second)
        counts[..., -1:] = imaginary
        return counts, own[..., :2]

    def adapted(self, columns: Columns, weights: Floats) -> Self:
        if not self.has_penalty:
            return self
        inner = can.adapted(self.inner, columns, weights)
        return replace(self, blurs=vars(inner)["blurs"])

    @cached_property
    def unblurred(self) -> Self:
        return replace(self, blurs=())

    @property
    def cost(self) -> float:
        return 2 * self.inner.cost + 8

    def pack(self, columns: Columns) -> tuple[Measurements, Integers]:
        return self.inner.pack(columns), to_panels(
            [np.sum(self.observed(columns), axis=0)], np.intp
        )

    def counter(self, theta: Floats, packed: tuple[Measurements, Integers]) -> Counter:
        return _StudentCounter(self.inner, theta, *packed)

    def own_update(self, counts: Floats, own: Floats) -> Floats:
        """Solve log a - ψ(a) = the mean of u - log u - 1, for a = half the degrees of freedom."""
        rows, spread = counts[..., :1], counts[..., 1:]
        target = np.clip(spread / np.maximum(rows, EMPTY), 1e-4, 10)
        half = (3 - target + np.sqrt((target - 3) ** 2 + 24 * target)) / (12 * target)
        for _ in range(4):
            half -= (np.log(half) - digamma(half) - target) / (1 / half - trigamma(half))
        return np.where(rows > EMPTY, np.clip(2 * half, _HEAVIEST, _LIGHTEST), own)

    def own_gradient(self, counts: Floats, own: Floats) -> Floats:
        return (counts[..., :1] * (np.log(own / 2) - digamma(own / 2)) - counts[..., 1:]) / 2

    def restore(self, theta: Floats, safe: Floats) -> Floats:
        inner, own = self.split(theta)
        return super().restore(np.concatenate([inner, np.minimum(own, _LIGHTEST)], axis=-1), safe)

    def own_random(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Floats:
        return rng.uniform(4, 20, shape)

    def own_softened(self, own: Floats, sizes: Floats) -> Floats:
        return np.clip(own, 4, 20)

    def simulate(
        self, theta: Floats, classes: Integers, like: Columns, rng: np.random.Generator
    ) -> Columns:
        inner, freedom = self.split(theta)[0], theta[classes, -1]
        stretch = np.sqrt(freedom / rng.chisquare(freedom))
        pairs = zip(self.inner.simulate(inner, classes, like, rng), inner[classes].T, strict=False)
        return [means + (cells - means) * stretch for cells, means in pairs]

    def moments(self, theta: Floats, columns: Columns) -> list[tuple[Array, Array]]:
        widening = theta[-1] / max(theta[-1] - 2, 0.5)  # the variance itself may be infinite
        return [(mean, scale * widening) for mean, scale in self.inner.moments(theta[:-1], columns)]

    def expected(self, theta: Floats, columns: Columns) -> Columns:
        return can.expected(self.inner, theta[:-1], columns)


class _StudentCounter(Counter):
    def __init__(
        self, inner: GaussianFamily, theta: Floats, packed: Measurements, n_seen: Integers
    ):
        self._inner, self._n_seen = inner, n_seen
        self._plain = inner.counter(theta[:, :-1].copy(), packed)
        self._wide = inner.counter(
            theta[:, :-1] * np.where(np.arange(len(inner.slots)) < inner.d, 1, _WIDENING), packed
        )
        self._freedom = theta[:, -1:]
        halves = (self._freedom + np.arange(inner.d + 1)) / 2  # by the number of cells seen
        self._constants = (
            log_gamma(halves)
            - log_gamma(halves[:, :1])
            - np.arange(inner.d + 1) / 2 * np.log(halves[:, :1])
        )
        self._log_biases = np.log(halves) - digamma(halves)
        self._own = np.zeros((len(theta), 2))
        self._cached: tuple[slice, Floats, Floats] | None = None

    def _peaks_and_distances(self, panels: slice, tile: Floats) -> tuple[Floats, Floats]:
        if self._cached is None or self._cached[0] != panels:
            plain, peaks = np.zeros_like(tile), np.zeros_like(tile)
            self._plain.add_log_density(panels, plain)
            self._wide.add_log_density(panels, peaks)
            peaks += math.log(_WIDENING) / 2 * self._n_seen[panels]
            self._cached = panels, peaks, np.maximum(2 * (peaks - plain), 0)
        return self._cached[1:]

    def _by_cells_seen(self, table: Floats, panels: slice) -> Floats:
        return table[:, self._n_seen[panels, 0]].swapaxes(0, 1)

    def add_log_density(self, panels: slice, tile: Floats) -> None:
        peaks, distances = self._peaks_and_distances(panels, tile)
        tile += peaks + self._by_cells_seen(self._constants, panels)
        tile -= (self._freedom + self._n_seen[panels]) / 2 * np.log1p(distances / self._freedom)

    def count(self, panels: slice, tile: Floats) -> None:
        _, distances = self._peaks_and_distances(panels, tile)
        precisions = (self._freedom + self._n_seen[panels]) / (self._freedom + distances)
        self._plain.count(panels, tile * precisions)
        self._wide.count(panels, tile * (1 - precisions) / _WIDENING)
        spread = precisions - 1 - np.log(precisions) + self._by_cells_seen(self._log_biases, panels)
        self._own[:, 0] += tile.sum(axis=(0, 2))
        self._own[:, 1] += (tile * spread).sum(axis=(0, 2))

    def counts(self) -> Floats:
        plain, wide = self._plain.counts(), self._wide.counts()
        rows = self._inner.split_counts(plain + _WIDENING * wide)[0]
        return np.concatenate([plain + wide, self._own, rows], axis=1)
