"""Runs of slots that hold probabilities and must each add up to 1."""

from abc import abstractmethod
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from softcount.arrays import Floats, Integers
from softcount.errors import InputError
from softcount.families.base import Family, ratio
from softcount.families.linear import per_unit
from softcount.families.slots import SHORTEST_DIRECTION
from softcount.kernels import runs

_TYPED_ROUNDING = 1e-3  # people type a third as 0.333


class Simplices:
    """Consecutive runs along the last axis, with the given numbers of levels."""

    def __init__(self, sizes: Sequence[int]) -> None:
        self.sizes = np.array(sizes)
        self.firsts = np.cumsum(self.sizes) - self.sizes
        self.n_slots = int(self.sizes.sum())
        self.n_free = self.n_slots - len(sizes)

    @cached_property
    def _run_of_slot(self) -> Integers:
        return np.repeat(np.arange(len(self.sizes)), self.sizes)

    def totals(self, values: Floats) -> Floats:
        """Each run's sum, in every slot of the run."""
        lanes = np.array(values, np.float64, order="C").reshape(-1, self.n_slots)
        return runs.totals(lanes, self.sizes).reshape(values.shape)

    def normalised(self, counts: Floats, otherwise: Floats) -> Floats:
        return ratio(counts, self.totals(counts), otherwise)

    def random(self, rng: np.random.Generator, *shape: int) -> Floats:
        draws = rng.standard_exponential((*shape, self.n_slots))
        return self.normalised(draws, draws)

    def softened(self, theta: Floats, sizes: Floats) -> Floats:
        """Add one imaginary row, spread evenly over the levels."""
        rows = sizes[..., None]
        softened: Floats = (theta * rows + 1 / self.sizes[self._run_of_slot]) / (rows + 1)
        return softened

    def tangent(self, theta: Floats) -> Floats:
        """Within each row of `theta`, each level trades against its run's likeliest."""
        directions = np.zeros((len(theta) * self.n_free, *theta.shape))
        filled = 0
        for row, values in enumerate(theta):
            for first, size in zip(self.firsts, self.sizes, strict=True):
                likeliest = first + values[first : first + size].argmax()
                others = [slot for slot in range(first, first + size) if slot != likeliest]
                positions = filled + np.arange(size - 1)
                lengths = np.maximum(values[others], SHORTEST_DIRECTION)
                directions[positions, row, others] = lengths
                directions[positions, row, likeliest] = -lengths
                filled += size - 1
        return directions

    def complete(self, given: Floats, default: Floats, names: Sequence[str]) -> Floats:
        """Share what the given levels leave among the others. `names` has one for each run."""
        is_open = np.isnan(given)
        known, guesses = np.nan_to_num(given), np.where(is_open, default + 1e-12, 0)
        rest = np.maximum(1 - self.totals(known), 0)
        theta = known + rest * self.normalised(guesses, guesses)
        totals = self.totals(theta)
        if (off := np.abs(totals - 1) > _TYPED_ROUNDING * (1 + 1e-9)).any():
            row, slot = np.argwhere(off)[0]
            name = names[self._run_of_slot[slot]]
            raise InputError(f"The {name} add up to {totals[row, slot]:.6g}; they must make 1.")
        return np.where(np.abs(totals - 1) > 1e-12, theta / totals, theta)


class SimplexFamily(Family):
    """A family whose slots are all in simplices, and whose counts match them one to one."""

    @property
    @abstractmethod
    def simplices(self) -> Simplices: ...

    @property
    @abstractmethod
    def run_names(self) -> Sequence[str]:
        """What to call each simplex in a message."""

    def n_parameters(self, n_classes: int) -> int:
        return n_classes * self.simplices.n_free

    def update(self, counts: Floats, theta: Floats) -> Floats:
        return self.simplices.normalised(counts, theta)

    def gradient(self, counts: Floats, theta: Floats) -> Floats:
        return per_unit(counts, theta) - self.simplices.totals(counts)

    def tangent(self, theta: Floats) -> Floats:
        return self.simplices.tangent(theta)

    def restore(self, theta: Floats, safe: Floats) -> Floats:
        return self.simplices.normalised(theta, safe)

    def complete(self, given: Floats, default: Floats) -> Floats:
        return self.simplices.complete(given, default, self.run_names)

    def random(self, rng: np.random.Generator, n_starts: int, n_classes: int) -> Floats:
        return self.simplices.random(rng, n_starts, n_classes)
