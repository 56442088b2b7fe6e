"""Each class has its own covariance, shrunk toward the others' by as much as the data support.

The covariances come from one inverse-Wishart, with centre P and a strength of v rows, so the M step
is (vP + scatter) / (v + rows). P is shrunk toward its own diagonal in the same way. Each centre and
strength maximises Laplace's approximation to the marginal likelihood, and has a closed form in the
covariances. The prior is therefore a penalty on them alone, and EM climbs one objective.

A column's ties are blurred: a cell stands for the interval that was rounded to it. The objective
has the mean log-density over that interval, so no class can gain by collapsing onto a value.
"""

from abc import abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from softcount.arrays import Array, Columns, Floats
from softcount.data.frequencies import Frequencies, may_have_ties
from softcount.families.base import EMPTY, require_lengths
from softcount.families.gaussian.base import GaussianFamily
from softcount.families.gaussian.correlated import CorrelatedFamily
from softcount.families.gaussian.counters import GaussianCounter, Measurements
from softcount.families.gaussian.diagonal import DiagonalFamily
from softcount.families.slots import Slot

_STRONGEST = 16.0  # times a class's rows; that is nearly tied, and a stronger prior slows EM
_AMPLE = 30  # rows a column, from which the centre's correlations need no help
_MANY_ROWS = 2_000
_FEWEST_ROWS = 5  # the prior gives any class a spread, but fewer rows are outliers


def _price(n: Floats) -> Floats:
    """Of a parameter. Likelihood alone would charge 1, as AIC does.

    Among few rows, BIC's price keeps classes from forming around small differences of shape. Among
    many it would hide real ones, so it fades.
    """
    return np.asarray(1 + np.maximum(np.log(n) / 2 - 1, 0) * np.minimum(_MANY_ROWS / n, 1) ** 2)


class Shrinkage(NamedTuple):
    """One level of the prior, for each start."""

    strength: Floats  # in rows
    log_density: Floats
    n_spared: Floats  # the parameters that it takes away, in effect

    @classmethod
    def of(
        cls, divergence: Floats, n_shrunk: Any, rows: Floats, n: Floats, least: float, most: Any
    ) -> Shrinkage:
        """`n_shrunk` parameters, each resting on `rows`, lie `divergence` from their centre."""
        charged = n_shrunk * _price(n)
        product = charged * rows / np.maximum(divergence, 1e-30)
        best = 2 * product / (np.sqrt(rows**2 + 4 * product) + rows)
        strength = np.minimum(np.maximum(best, least), most)
        log_density = -(strength * divergence + charged * np.log1p(rows / strength)) / 2
        return cls(strength, log_density, n_shrunk * strength / (rows + strength))


class Spread(NamedTuple):
    """How far the classes' covariances lie from their centre."""

    centre: Floats  # (starts, spreads): their harmonic mean
    diagonal: Floats  # (starts, spreads): the centre's conditional variances, and zeros
    between: Floats  # (starts,): the sum of Stein's losses from the centre
    within: Floats  # (starts,): that of the centre from its diagonal


@dataclass(frozen=True)
class Pooled(GaussianFamily):
    """One more count holds the prior's rows, which bear on the spreads but not on the means."""

    has_penalty = True

    blurs: tuple[float, ...] = ()  # each column's variance within a tie

    def __post_init__(self) -> None:
        super().__post_init__()
        require_lengths(self.d, self.blurs or self.columns)
        if not all(0 <= blur < 1e260 for blur in self.blurs):
            raise ValueError("a blur is a variance")

    @abstractmethod
    def _spread(self, theta: Floats) -> Spread: ...

    @abstractmethod
    def _blurring(self, theta: Floats) -> Floats:
        """What blurring takes from each lane's log-density, by independent block of columns."""

    @property
    def count_slots(self) -> tuple[Slot, ...]:
        return (*super().count_slots, Slot(self.columns[0], "rows of the prior"))  # type: ignore[safe-super]

    @property
    def fewest_rows(self) -> int:
        return min(_FEWEST_ROWS, super().fewest_rows)

    def informs_all(self, columns: Columns) -> bool:
        return all(seen.any() for seen in self.observed(columns))

    def heaps(self, columns: Columns, weights: Floats, *, collapsed: bool) -> dict[str, str]:
        return {} if any(self.blurs) else super().heaps(columns, weights, collapsed=collapsed)

    def adapted(self, columns: Columns, weights: Floats) -> Self:
        blurs = self.blurs or tuple(map(_blur, columns, [weights] * self.d, strict=True))
        if weights.min() == weights.max():
            return replace(self, blurs=blurs)
        # The starts use these, and a weight must give what repeating its row would.
        seen = [Frequencies.of(cells, weights) for cells in columns]
        centres = tuple(each.mean(each.values) for each in seen)
        spreads = np.maximum([each.variance**0.5 for each in seen], np.divide(self.resolutions, 2))
        return replace(self, centres=centres, scales=tuple(spreads.tolist()), blurs=blurs)

    @cached_property
    def unblurred(self) -> Self:
        return replace(self, blurs=())

    def split_counts(self, counts: Floats) -> tuple[Floats, Floats, Floats]:
        return super().split_counts(counts[..., :-1])  # type: ignore[safe-super]

    def as_counts(self, *moments: Floats) -> Floats:
        return _with_one_more(super().as_counts(*moments))

    def counter(self, theta: Floats, packed: Measurements) -> Any:
        counter = super().counter(theta, packed)  # type: ignore[safe-super]
        if any(self.blurs):
            counter.shift_log_peaks(-self._blurring(theta))
        return _PooledCounter(self, counter)

    def update(self, counts: Floats, theta: Floats) -> Floats:
        (rows, first, second), imaginary = self.split_counts(counts), counts[..., -1:]
        shift = first / np.maximum(rows - imaginary, 1e-12 * imaginary + EMPTY)
        return self.moved(theta, shift, second - self.products(shift, first), rows)

    def carried(self, counts: Floats, theta: Floats, moved: Floats) -> Floats:
        real, imaginary = counts.copy(), counts[..., -1:]
        self.split_counts(real)[0][:] -= imaginary
        real[..., :-1] = super().carried(real, theta, moved)
        self.split_counts(real)[0][:] += imaginary
        return real

    def _levels(self, theta: Floats, n: Floats) -> tuple[Spread, Shrinkage, Shrinkage]:
        spread, k, width = self._spread(theta), theta.shape[1], len(self.is_variance)
        # Any weaker, and a class with fewer rows than columns could gain by going flat.
        least = (self.d if self.is_joint else 1) + 2.0
        most = np.maximum(_STRONGEST * n / k, least) if k > 1 else least
        between = Shrinkage.of(spread.between, (k - 1) * width, n / k, n, least, most)
        if not (n_doubtful := (width - self.d) * (n < _AMPLE * self.d)).any():
            return spread, between, Shrinkage(*np.zeros((3, len(n))))
        return spread, between, Shrinkage.of(spread.within, n_doubtful, n, n, 1e-12, k * least)

    def soften(self, theta: Floats, sizes: Floats) -> Floats:
        """Begin at about the shrinkage that EM would otherwise take many steps to find."""
        theta, n, k = super().soften(theta, sizes), sizes.sum(axis=1), theta.shape[1]
        if n.max() < _MANY_ROWS:  # steps are cheap, and unlike starts find more
            return theta
        charged = (k - 1) * len(self.is_variance) * _price(n)
        with np.errstate(all="ignore"):  # James and Stein's share, from the unshrunk divergence
            share = np.nan_to_num(charged / (n / k * self._spread(theta).between), posinf=1)
        share = np.clip(share, 0, _STRONGEST / (1 + _STRONGEST))[:, None, None]
        strength, rows = share / (1 - share) * (n / k)[:, None, None], sizes[..., None] + 1e-9
        spreads = theta[..., self.d :]
        centre = (rows * spreads).sum(axis=1, keepdims=True) / rows.sum(axis=1, keepdims=True)
        return self._with_spreads(theta, (rows * spreads + strength * centre) / (rows + strength))

    def penalty(self, theta: Floats, n: Floats) -> tuple[Floats, Floats]:
        spread, between, within = self._levels(theta, n)
        rows, to_diagonal = between.strength[:, None], within.strength[:, None] / theta.shape[1]
        counts = np.zeros((len(theta), self.n_counts))
        own_rows, _, scatter = self.split_counts(counts)
        own_rows[:] = counts[:, -1:] = rows
        scatter[:] = (rows - to_diagonal) * spread.centre + to_diagonal * spread.diagonal
        return between.log_density + within.log_density, counts[:, None]

    def effective_parameters(self, theta: Floats, n: float) -> float:
        _, between, within = self._levels(theta[None], np.array([n]))
        return float(theta.size - between.n_spared[0] - within.n_spared[0])


@dataclass(frozen=True)
class PooledFamily(Pooled, CorrelatedFamily):
    kind = "pooled gaussian"

    @property
    def update_cost(self) -> float:
        return super().update_cost + 40 * self.d**2

    def _spread(self, theta: Floats) -> Spread:
        whiteners = self.whiteners(theta)
        stacked = whiteners.reshape(len(theta), -1, self.d)
        mean_precision = stacked.mT @ stacked / theta.shape[1]
        # Scaled to a diagonal of ones, it can be factored whatever the columns' units.
        variances = 1 / np.einsum("sii->si", mean_precision)
        units = self.products(*2 * [np.sqrt(variances)])
        scaled = self._with_spreads(theta[:, 0], self.triangles(mean_precision) * units)
        roots = self.whiteners(scaled)
        within = 2 * np.log(np.einsum("sii->si", roots)).sum(axis=1)
        ratios = np.einsum("skii->ski", whiteners) ** 2 * variances[:, None]
        between = -np.log(ratios).sum(axis=(1, 2)) - theta.shape[1] * within
        centre = self.triangles(roots.mT @ roots) * units
        return Spread(centre, units * self.is_variance, between, within)

    def _blurring(self, theta: Floats) -> Floats:
        return np.asarray((self.whiteners(theta) ** 2).sum(axis=1) @ self.blurs)[:, None] / 2


@dataclass(frozen=True)
class PooledDiagonalFamily(Pooled, DiagonalFamily):
    kind = "pooled diagonal gaussian"

    def _spread(self, theta: Floats) -> Spread:
        variances = theta[..., self.d :]
        centre = 1 / (1 / variances).mean(axis=1)
        between = np.log(variances / centre[:, None]).sum(axis=(1, 2))
        return Spread(centre, centre, between, np.zeros(len(theta)))

    def _blurring(self, theta: Floats) -> Floats:
        return np.asarray(self.blurs / theta[:, self.d :] / 2)


class _PooledCounter(GaussianCounter):
    def __init__(self, family: Pooled, inner: GaussianCounter) -> None:
        self._family, self._inner = family, inner

    def shift_log_peaks(self, offsets: Floats) -> None:
        self._inner.shift_log_peaks(offsets)

    def add_log_density(self, panels: slice, tile: Floats) -> None:
        self._inner.add_log_density(panels, tile)

    def count(self, panels: slice, tile: Floats) -> None:
        self._inner.count(panels, tile)

    def counts(self) -> Floats:
        family, counts = self._family, _with_one_more(self._inner.counts())
        if any(family.blurs):
            rows, _, second = family.split_counts(counts)
            second[:, family.is_variance] += rows * family.blurs
        return counts


def _blur(cells: Array, weights: Floats) -> float:
    if not may_have_ties(cells):
        return 0.0
    seen = Frequencies.of(cells, weights)
    return max(seen.rounding, seen.heaping)


def _with_one_more(counts: Floats) -> Floats:
    return np.concatenate([counts, np.zeros((*counts.shape[:-1], 1))], axis=-1)
