"""The same prior for every row."""

import numpy as np

from softcount.arrays import Columns, Floats
from softcount.data.levels import Unseen
from softcount.data.table import Table
from softcount.families.base import Counter
from softcount.families.linear import floored_log, per_unit
from softcount.families.simplex import Simplices
from softcount.families.slots import Slot
from softcount.kernels import posterior
from softcount.latent.base import SHARE_SLOT, LatentStructure


class Shares(LatentStructure):
    kind = "shares"

    @property
    def slots(self) -> tuple[Slot, ...]:
        return (SHARE_SLOT,)

    @property
    def count_slots(self) -> tuple[Slot, ...]:
        return (Slot(None, "rows"),)

    @property
    def cost(self) -> float:
        return 0.7  # includes Bayes' rule

    @property
    def _simplex(self) -> Simplices:
        return Simplices([self.n_classes])

    def n_parameters(self, n_classes: int) -> int:
        return n_classes - 1

    def read(self, table: Table, unseen: Unseen = "error") -> Columns:
        return []

    def pack(self, columns: Columns) -> None:
        return None

    def counter(self, theta: Floats, packed: None) -> Counter:
        return SharesCounter(floored_log(theta[:, 0]))

    def update(self, counts: Floats, theta: Floats) -> Floats:
        return self.restore(counts, theta)

    def gradient(self, counts: Floats, theta: Floats) -> Floats:
        slopes: Floats = per_unit(counts, theta) - counts.sum(axis=-2, keepdims=True)
        return slopes

    def tangent(self, theta: Floats) -> Floats:
        return self._simplex.tangent(theta.T).mT

    def restore(self, theta: Floats, safe: Floats) -> Floats:
        shares: Floats = theta / theta.sum(axis=-2, keepdims=True)
        return shares

    def complete(self, given: Floats, default: Floats) -> Floats:
        return self._simplex.complete(given.T, default.T, ["shares"]).T

    def from_shares(self, shares: Floats) -> Floats:
        return shares[..., None]

    def priors(self, theta: Floats, columns: Columns) -> Floats:
        return theta.T


class SharesCounter(Counter):
    def __init__(self, log_shares: Floats) -> None:
        self._log_shares, self._sizes = log_shares, np.zeros((len(log_shares), 1))

    def add_log_density(self, panels: slice, tile: Floats) -> None:
        posterior.fill_log_shares(self._log_shares, tile)

    def count(self, panels: slice, tile: Floats) -> None:
        posterior.count_rows(tile, self._sizes)

    def counts(self) -> Floats:
        return self._sizes
