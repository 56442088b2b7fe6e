"""What Gaussian families have in common."""

from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from softcount.arrays import Array, Columns, Floats, Integers, Mask
from softcount.errors import InputError, listing
from softcount.families.base import EMPTY, Family, Flaw, ratio, require_lengths
from softcount.families.gaussian import flaws as rules
from softcount.families.gaussian.counters import GaussianCounter, Measurements
from softcount.families.gaussian.structure import Structure
from softcount.families.slots import Kind, Slot


@dataclass(frozen=True)
class GaussianFamily(Family):
    """Slots are the d means, then the spreads: the entries of the covariance that `pairs` lists."""

    name = "gaussian"

    columns: tuple[str, ...]
    covariance: str
    centres: tuple[float, ...]
    scales: tuple[float, ...]
    resolutions: tuple[float, ...]
    ridge: float = 0.0  # scikit-learn's reg_covar: added to each variance, in place of the floor

    def __post_init__(self) -> None:
        require_lengths(len(self.columns), self.centres, self.scales, self.resolutions)
        if not all(1e-130 < size < 1e130 for size in self.scales + self.resolutions):
            raise ValueError("scales and resolutions must be positive")
        if (
            Structure.checked_name(self.covariance) != self.covariance
            or self.structure.is_correlated != self.is_joint
        ):
            raise ValueError(f"a {self.kind} cannot have a {self.covariance} covariance")

    @property
    @abstractmethod
    def pairs(self) -> tuple[Integers, Integers]:
        """The row and the column of the covariance matrix that each spread slot holds."""

    @abstractmethod
    def counter(self, theta: Floats, packed: Measurements) -> GaussianCounter: ...

    @abstractmethod
    def split_counts(self, counts: Floats) -> tuple[Floats, Floats, Floats]:
        """Rows, first moments and second moments."""

    @abstractmethod
    def first_flat(self, theta: Floats, margin: float) -> Integers:
        """The column at which each class's covariance is under `margin` floors, or -1."""

    @abstractmethod
    def floored(self, theta: Floats) -> Floats:
        """The parameters, with any covariance that is under the floor raised."""

    @abstractmethod
    def _structured(self, scatter: Floats, rows: Floats, previous: Floats) -> Floats:
        """The M step for the spreads of a structure that is not linear."""

    @abstractmethod
    def _projected(self, spreads: Floats) -> Floats:
        """The nearest spreads that obey a structure that is not linear."""

    @abstractmethod
    def _own_moves(self, theta: Floats) -> Floats:
        """A basis for one class's slots, of the size of its own spread: (slots, slots)."""

    @abstractmethod
    def _structured_moves(self, spreads: Floats) -> Floats:
        """A basis for the spreads of a structure that is not linear: (moves, K, spreads)."""

    @abstractmethod
    def _thinness(self, theta: Floats, pooled: Floats) -> tuple[Floats, Integers]:
        """Each class's least variance as a share of the pooled one, and the column most in it."""

    @property
    def d(self) -> int:
        return len(self.columns)

    @cached_property
    def structure(self) -> Structure:
        return Structure.named(self.covariance, self.d)

    @property
    def description(self) -> str:
        is_plain = self.d == 1 and self.structure.volume == "V"
        return "gaussian" if is_plain else f"gaussian, {self.covariance} covariance"

    @cached_property
    def floors(self) -> Floats:
        floors = (np.array(self.resolutions) * rules.FLOOR_IN_STEPS) ** 2
        return np.full(self.d, floors.min()) if self.structure.shape == "I" else floors

    @cached_property
    def is_variance(self) -> Mask:
        return np.equal(*self.pairs)

    @cached_property
    def slots(self) -> tuple[Slot, ...]:
        names = self.columns
        spreads = (
            Kind.VARIANCE.slot(names[i])
            if i == j
            else Kind.COVARIANCE.slot(names[i], f"covariance({names[j]})", names[j])
            for i, j in zip(*self.pairs, strict=True)
        )
        return (*(Kind.MEAN.slot(name) for name in names), *spreads)

    @cached_property
    def units(self) -> Floats:
        scales = np.array(self.scales)
        if self.structure.shape == "I":
            scales[:] = np.sqrt(np.mean(scales**2))
        return np.concatenate([scales, self.products(scales, scales)])

    def products(self, left: Floats, right: Floats) -> Floats:
        """The entries of an outer product that the spreads hold."""
        return left.take(self.pairs[0], axis=-1) * right.take(self.pairs[1], axis=-1)

    def _with_spreads(self, theta: Floats, spreads: Floats) -> Floats:
        return np.concatenate([theta[..., : self.d], spreads], axis=-1)

    def n_parameters(self, n_classes: int) -> int:
        return n_classes * self.d + self.structure.n_parameters(n_classes, self.d)

    def pack(self, columns: Columns) -> Measurements:
        return Measurements.of(columns)

    def update(self, counts: Floats, theta: Floats) -> Floats:
        rows, first, second = self.split_counts(counts)
        shift = first / np.maximum(rows, EMPTY)
        return self.moved(theta, shift, second - self.products(shift, first), rows)

    def carried(self, counts: Floats, theta: Floats, moved: Floats) -> Floats:
        (rows, first, second), shift = self.split_counts(counts), (moved - theta)[..., : self.d]
        left = first - rows * shift
        second = second - self.products(shift, first) - self.products(left, shift)
        return np.concatenate([rows, left, second], axis=-1)

    def as_counts(
        self, theta: Floats, rows: Floats, spare: Floats, first: Floats, second: Floats
    ) -> Floats:
        """Counts for when more rows bear on the mean than on the spread.

        The `spare` ones count as rows with every cell missing, which leave the gradient as it is.
        """
        second = second + spare * theta[..., self.d :]
        return np.concatenate([rows + spare, first, second], axis=-1)

    def moved(self, theta: Floats, shift: Floats, scatter: Floats, rows: Floats) -> Floats:
        """Shift the means, and estimate the spreads from the scatter around the new ones."""
        previous, structure = theta[..., self.d :], self.structure
        if structure.is_linear:
            spreads = ratio(structure.shared(scatter), structure.shared(rows), previous)
        else:  # a trace of the old spreads keeps an empty or collapsed class in shape
            trace = 1e-14 * rows.max(axis=-1, keepdims=True) + 1e-30
            spreads = self._structured(scatter + trace * previous, rows + trace, previous)
        means = theta[..., : self.d] + shift
        if self.ridge:
            return np.concatenate([means, spreads + self.ridge * self.is_variance], axis=-1)
        return self.floored(np.concatenate([means, spreads], axis=-1))

    def tangent(self, theta: Floats) -> Floats:
        own, d = np.zeros((*theta.shape, *theta.shape)), self.d
        for k, values in enumerate(theta):
            own[k, :, k] = self._own_moves(values)
        if self.structure.is_linear:
            shared = self.structure.shared(np.moveaxis(own[:, d:], (0, 1), (-2, -1)))
            spreads = np.moveaxis(shared, (-2, -1), (0, 1))
        else:
            spreads = np.pad(self._structured_moves(theta[:, d:]), [(0, 0), (0, 0), (d, 0)])
        return np.concatenate([moves.reshape(-1, *theta.shape) for moves in (own[:, :d], spreads)])

    def _conformed(self, theta: Floats) -> Floats:
        spreads = theta[..., self.d :]
        conform = self.structure.averaged if self.structure.is_linear else self._projected
        return self._with_spreads(theta, conform(spreads))

    def restore(self, theta: Floats, safe: Floats) -> Floats:
        is_proper = (self.first_flat(theta, rules.AT_FLOOR) < 0)[..., None]
        return self._conformed(np.where(is_proper, theta, safe))

    def complete(self, given: Floats, default: Floats) -> Floats:
        d = self.d
        if not np.isnan(given).all():  # the whole data's correlations would not suit the classes
            default = self._with_spreads(default, default[:, d:] * self.is_variance)
        theta = super().complete(given, default)
        spreads, structure = theta[:, d:], self.structure
        if structure.is_linear and not np.allclose(
            spreads, structure.averaged(spreads), rtol=1e-9, atol=0
        ):
            across = "classes" if structure.volume == "E" else "columns"
            raise InputError(
                f"A {self.covariance} covariance needs the same variances in all {across}: "
                f"check those of {listing(self.columns)}."
            )
        if (self.first_flat(theta, 0) >= 0).any():
            raise InputError(
                f"The variances of {listing(self.columns)} must be above 0, and their "
                "correlations possible (a positive definite matrix)."
            )
        return theta if self.ridge else self.floored(theta)

    def make_room(self, theta: Floats, before: Floats, held: Mask) -> Floats:
        if not self.structure.is_linear and held[:, self.d :].any():
            raise InputError(
                f"In a {self.covariance} covariance the variances constrain each other, so only "
                "means can be fixed."
            )
        return theta

    def random(self, rng: np.random.Generator, n_starts: int, n_classes: int) -> Floats:
        means = self.centres + self.scales * rng.standard_normal((n_starts, n_classes, self.d))
        spreads = np.tile(self.units[self.d :] * self.is_variance, (n_starts, n_classes, 1))
        return np.concatenate([means, spreads], axis=-1)

    def generic(self, rng: np.random.Generator, n_classes: int) -> Floats:
        theta, (below, beside) = self.random(rng, 1, n_classes)[0], self.pairs
        wobble = rng.uniform(-0.4, 0.4, (n_classes, len(below))) / np.where(
            below == beside, 1, self.d
        )
        return self._conformed(
            self._with_spreads(theta, theta[:, self.d :] + wobble * self.units[self.d :])
        )

    def soften(self, theta: Floats, sizes: Floats) -> Floats:
        spreads, pooled = theta[..., self.d :], _pooled(theta, sizes)
        # A little of the whole data's spread keeps a partition by tied values from collapsing.
        is_flat = (self.first_flat(pooled, rules.AT_FLOOR) >= 0)[..., None]
        target = pooled[..., self.d :] + 0.1 * is_flat * self.units[self.d :] * self.is_variance
        weight = (self.d + 1) / (sizes[..., None] + self.d + 1)
        return self.floored(
            self._conformed(self._with_spreads(theta, spreads + weight * (target - spreads)))
        )

    def moments(self, theta: Floats, columns: Columns) -> list[tuple[Array, Array]]:
        return list(zip(theta[: self.d], theta[self.d :][self.is_variance], strict=True))

    def conditional_moments(self, theta: Floats, columns: Columns) -> tuple[Floats, Floats]:
        """Each gap's mean and variance, given its row's other cells: both (d, rows or 1)."""
        return theta[: self.d, None], theta[self.d :, None]

    def expected(self, theta: Floats, columns: Columns) -> Columns:
        return list(self.conditional_moments(theta, columns)[0][..., None])

    @property
    def fewest_rows(self) -> int:
        # Only axes of its own make a class need more rows for more columns.
        return 2 * (self.d + 1) if self.structure.orientation == "V" else min(2 * (self.d + 1), 10)

    def flaws(self, theta: Floats, sizes: Floats) -> tuple[Integers, Integers]:
        flaws = np.where(sizes < self.fewest_rows - 1e-6, Flaw.TOO_FEW_ROWS, Flaw.NONE)
        blamed = self.first_flat(theta, rules.AT_FLOOR)
        collapsed = blamed >= 0
        is_heap = self.first_flat(theta, rules.NEAR_RESOLUTION) >= 0
        doubtful = (is_heap | (sizes < rules.CONVINCING * self.fewest_rows)) & ~collapsed
        if doubtful.any():
            pooled = np.broadcast_to(_pooled(theta, sizes), theta.shape)
            thinness, blamed[doubtful] = self._thinness(theta[doubtful], pooled[doubtful])
            flaws[doubtful] = np.where(thinness < rules.THIN, Flaw.THIN, flaws[doubtful])
        return np.where(collapsed, Flaw.COLLAPSED, flaws), np.maximum(blamed, 0)

    def explain_flaw(self, flaw: Flaw, column: int, theta: Floats) -> str:
        name, (mean, variance) = self.columns[column], self.moments(theta, [])[column]
        if flaw == Flaw.COLLAPSED and variance < rules.AT_FLOOR * self.floors[column]:
            return rules.explain_spike(
                name, float(mean * (abs(mean) > self.resolutions[column] / 1e3))
            )
        simpler = "Fit fewer classes"
        if self.covariance == "full":
            simpler += ', or use covariance="tied"' + (' or "diag"' if self.d > 1 else "")
        return rules.explain(flaw, name, self.columns, self.fewest_rows, simpler)

    def heaps(self, columns: Columns, weights: Floats, *, collapsed: bool) -> dict[str, str]:
        can_collapse = self.structure.volume == self.structure.shape == "V"
        return (
            rules.heaps(self.columns, columns, weights, collapsed=collapsed) if can_collapse else {}
        )


def _pooled(theta: Floats, sizes: Floats) -> Floats:
    shares = sizes / sizes.sum(axis=1, keepdims=True)
    pooled: Floats = (theta * shares[..., None]).sum(axis=1, keepdims=True)
    return pooled
