"""The transforms that make some classes most nearly normal, with each row's classes held still."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from softcount.arrays import Array, Floats, Mask
from softcount.data.frequencies import Frequencies
from softcount.families.gaussian.curve import HIGHEST, LOWEST, Curve
from softcount.families.gaussian.shaped import Transforms
from softcount.families.gaussian.structure import POOLED, Structure

_LADDER = -1.0, -0.5, -0.25, 0.0, 0.15, 0.33, 0.5, 0.75, 1.0, 1.5, 2.0, 3.0  # after Tukey's
_FINER = 0.05, 0.01  # the steps by which a power that the user asked for is then refined
_WIDTHS = 0.25, 0.5, 1.0, 2.0  # of the interquartile range
_HEAVY = 2.9  # a normal's middle 95% is this many interquartile ranges wide
_SWEEPS = 3
_WORTHWHILE = 0.02  # in log-likelihood; about what a skewness of 0.5 costs a normal
_PREFERENCE = 1.0  # in log-likelihood, for the logarithm, which people can read


def price(n: float) -> float:
    """What an optional transform must gain: BIC's charge, and enough in each row to matter."""
    return max(math.log(max(n, 2)) / 2, _WORTHWHILE * n)


class Candidates(NamedTuple):
    """One column under several curves. Each is scaled to a Jacobian of 1, so variances compare."""

    curves: Transforms
    values: Floats  # (curves, rows), with 0 in the gaps
    seen: Mask
    costs: Floats  # in log-likelihood

    @classmethod
    def of(cls, cells: Array, weights: Floats, curves: Transforms, charge: float) -> Candidates:
        seen, values = ~np.isnan(cells), np.zeros((len(curves), len(cells)))
        cells, shares = cells[seen], weights[seen] / max(float(weights[seen].sum()), 1e-300)
        for line, curve in zip(values, curves, strict=True):
            found = cells.astype(np.float64)
            if curve:
                found = curve.forward(cells) / np.exp((curve.log_slopes(cells) * shares).sum())
            line[seen] = found - (found * shares).sum()
        costs = [
            charge + _PREFERENCE * bool(c.power) if c and charge and not c.is_straight else 0.0
            for c in curves
        ]
        return cls(curves, values, seen, np.array(costs))


class Block:
    """The columns of one family. An `optional` transform must gain its `price`."""

    def __init__(
        self,
        covariance: str,
        curves: Transforms,
        columns: Sequence[Array],
        weights: Floats,
        optional: Sequence[bool],
    ) -> None:
        self._columns, self._weights, self._optional = columns, weights, optional
        self._first = list(map(self._first_candidates, range(len(curves)), curves, strict=True))
        structure = Structure.named(covariance, len(columns))
        self._is_joint = structure.is_correlated
        # The rows that each class borrows from the others.
        self._borrowed = 1e6 if structure.volume == "E" else 1e-3
        if covariance in POOLED:
            self._borrowed = 10.0 + 2 * len(columns) * self._is_joint

    def _first_candidates(self, j: int, curve: Curve | None) -> Candidates:
        cells, weights = self._columns[j], self._weights
        if curve is None or not curve.is_learned or np.isnan(cells).all():
            return Candidates.of(cells, weights, (curve,), 0)
        curves = [curve, *(replace(curve, power=power) for power in _LADDER if power != 1)]
        low, first, third, high = Frequencies.of(cells, weights).quantiles(0.025, 0.25, 0.75, 0.975)
        if self._optional[j] and high - low > _HEAVY * (third - first) > 0:
            curves += [replace(curve, width=float(f"{w * (third - first):.2g}")) for w in _WIDTHS]
        charge = price(float(weights[~np.isnan(cells)].sum())) * self._optional[j]
        return Candidates.of(cells, weights, tuple(curves), charge)

    def best(self, by_class: Floats) -> Transforms:
        """`by_class` has each row's weight in each class: shape (K, rows)."""
        choice = _Choice(self._first, by_class + 1e-12, self._borrowed)
        chosen = choice.best(is_joint=self._is_joint)
        is_fine = [
            len(each.curves) > 1 and not is_optional
            for each, is_optional in zip(self._first, self._optional, strict=True)
        ]
        for step in _FINER * any(is_fine):
            near = [
                Candidates.of(cells, self._weights, _around(curve, step * fine), 0)
                for cells, curve, fine in zip(self._columns, chosen, is_fine, strict=True)
            ]
            chosen = _Choice(near, by_class + 1e-12, self._borrowed).best(is_joint=self._is_joint)
        return chosen


def _around(curve: Curve | None, step: float) -> Transforms:
    if curve is None or not step:
        return (curve,)
    powers = np.clip(curve.power + step * np.arange(-10, 11), LOWEST, HIGHEST).round(2) + 0.0
    return (curve, *(replace(curve, power=power) for power in powers.tolist()))


class _Choice:
    """Picks one candidate for each column. A gap stands at its class's mean."""

    def __init__(self, columns: list[Candidates], by_class: Floats, borrowed: float) -> None:
        self._columns, self._by_class, self._borrowed = columns, by_class, borrowed
        self._sizes = [by_class @ column.seen + 1e-12 for column in columns]
        self._means, self._squares = [], []  # each (K, curves)
        for column, sizes in zip(columns, self._sizes, strict=True):
            means = by_class @ column.values.T / sizes[:, None]
            self._means.append(means)
            self._squares.append(by_class @ (column.values**2).T - sizes[:, None] * means**2)

    def best(self, *, is_joint: bool) -> Transforms:
        """Columns that go closely together can bend only together, so start from two places."""
        positions = range(len(self._columns))
        picks = [
            self._pick(j, self._shrunk(self._squares[j], self._sizes[j]), 0) for j in positions
        ]
        if is_joint:
            starts = {tuple(picks), (0,) * len(picks)}
            picks = max(self._swept(list(start)) for start in sorted(starts))[1]
        return tuple(column.curves[pick] for column, pick in zip(self._columns, picks, strict=True))

    def _centred(self, j: int, pick: int) -> Floats:
        column = self._columns[j]
        return np.asarray((column.values[pick] - self._means[j][:, [pick]]) * column.seen)

    def _swept(self, picks: list[int]) -> tuple[float, list[int]]:
        """Each column's best given the others, in turn; and the log-likelihood at the end."""
        centred = np.stack([self._centred(j, pick) for j, pick in enumerate(picks)], axis=1)
        weighted = centred * self._by_class[:, None]
        scatter, sizes = weighted @ centred.mT, self._by_class.sum(axis=1)
        precisions = _inverse(self._shrunk(scatter, sizes))
        for _ in range(_SWEEPS):
            before = list(picks)
            for j, column in enumerate(self._columns):
                if len(column.curves) == 1:
                    continue
                across = weighted @ column.values.T
                across -= (weighted @ column.seen)[..., None] * self._means[j][:, None]
                across[:, j], shrunk = 0, self._shrunk(self._squares[j], self._sizes[j])
                pulls = precisions @ (with_others := self._shrunk(across, self._sizes[j]))
                # What a regression on the other columns accounts for.
                accounted = (pulls * with_others).sum(axis=1) - pulls[:, j] ** 2 / precisions[
                    :, j, [j]
                ]
                if (pick := self._pick(j, shrunk - accounted, picks[j])) != picks[j]:
                    picks[j], across[:, j] = pick, self._squares[j]
                    weighted[:, j] = self._centred(j, pick) * self._by_class
                    scatter[:, j] = scatter[:, :, j] = across[..., pick]
                    precisions = _inverse(self._shrunk(scatter, sizes))
            if picks == before:
                break
        log_dets = np.linalg.slogdet(self._shrunk(scatter, sizes))[1]
        cost = sum(column.costs[pick] for column, pick in zip(self._columns, picks, strict=True))
        return float(self._loglik(log_dets, sizes)) - cost, picks

    def _shrunk(self, scatter: Floats, sizes: Floats) -> Floats:
        """Each class's (co)variances; then, as one more class, those of all together."""
        pooled = scatter.sum(axis=0, keepdims=True) / sizes.sum()
        rows = sizes.reshape(-1, *[1] * (scatter.ndim - 1)) + self._borrowed
        return np.concatenate([(scatter + self._borrowed * pooled) / rows, pooled])

    def _loglik(self, log_variances: Floats, sizes: Floats) -> Floats:
        own, pooled = log_variances[:-1], log_variances[-1]
        return np.asarray(-(sizes @ own + self._borrowed * (own - pooled).sum(axis=0)) / 2)

    @np.errstate(all="ignore")  # a variance lost to rounding rules its curve out
    def _pick(self, j: int, variances: Floats, otherwise: int) -> int:
        scores = self._loglik(np.log(variances), self._sizes[j]) - self._columns[j].costs
        is_valid = np.isfinite(scores)
        return int(np.where(is_valid, scores, -np.inf).argmax()) if is_valid.any() else otherwise


def _inverse(matrices: Floats) -> Floats:
    spreads = np.sqrt(np.abs(np.einsum("kii->ki", matrices)))[..., None] + 1e-100
    units = spreads * spreads.mT
    return np.asarray(np.linalg.inv(matrices / units + 1e-10 * np.eye(units.shape[1])) / units)
