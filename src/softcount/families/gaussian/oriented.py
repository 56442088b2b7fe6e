"""The structures that constrain whole matrices through their axes: VEE, EVE, VVE, EEV, VEV, EVV.

Matrices have shape (..., K, d, d).
"""

import numpy as np

from softcount.arrays import Floats
from softcount.families.gaussian.structure import Structure, geometric_mean
from softcount.kernels import rotation

_ALTERNATIONS = 3


class Oriented:
    def __init__(self, structure: Structure, scales: Floats) -> None:
        self._structure = structure
        # VEE and EVV do not depend on the columns' units, so they can work in standard ones, where
        # an eigenvalue is not lost beside a far larger one.
        common = np.full_like(scales, scales.max()) if structure.has_axes_in_units else scales
        self._units = np.outer(common, common)

    def _decomposed(self, covariances: Floats) -> tuple[Floats, Floats]:
        """Eigenvalues, and axes as columns, of matrices in working units."""
        blend = covariances
        if self._structure.orientation == "E":  # any blend has the common axes
            weights = 1 + np.sqrt(np.arange(covariances.shape[-3]))[:, None, None]
            traces = np.einsum("...ii", covariances)[..., None, None]
            blend = (covariances / traces * weights).sum(axis=-3, keepdims=True)
        axes = np.linalg.eigh(np.where(np.isfinite(blend), blend, 0))[1]
        return _along(covariances, axes), axes

    def _composed(self, eigenvalues: Floats, axes: Floats) -> Floats:
        matrices: Floats = (axes * eigenvalues[..., None, :]) @ axes.mT * self._units
        return matrices

    def estimate(self, scatter: Floats, rows: Floats, previous: Floats) -> Floats:
        """Covariances that are likelier than `previous`. `rows` has shape (..., K, 1)."""
        structure, scatter = self._structure, scatter / self._units
        eigenvalues, axes = self._decomposed(previous / self._units)
        for _ in range(1 if structure.orientation == "V" else _ALTERNATIONS):
            if structure.orientation == "V":
                axes = self._decomposed(scatter)[1]
            elif structure.shape == "E":
                blend = (scatter / geometric_mean(eigenvalues)[..., None]).sum(
                    axis=-3, keepdims=True
                )
                axes = self._decomposed(blend)[1]
            else:
                rotation.turn_common_axes(
                    np.ascontiguousarray(axes.mT @ scatter @ axes), 1 / eigenvalues, axes
                )
            eigenvalues = structure.eigenvalues(_along(scatter, axes), rows, eigenvalues)
        return self._composed(eigenvalues, axes)

    def projected(self, covariances: Floats) -> Floats:
        eigenvalues, axes = self._decomposed(covariances / self._units)
        return self._composed(np.exp(self._structure.projected(np.log(eigenvalues))), axes)

    def _turns(self, eigenvalues: Floats) -> Floats:
        """Entry (i, j) is how fast each class's covariance changes as axes i and j turn."""
        if self._structure.shape == "E":
            return geometric_mean(eigenvalues)[..., None] * np.ones(2 * eigenvalues.shape[-1:])
        return eigenvalues[..., :, None] - eigenvalues[..., None, :]

    def projected_slopes(self, slopes: Floats, covariances: Floats) -> Floats:
        """The part of a gradient that lies along the structure."""
        eigenvalues, axes = self._decomposed(covariances / self._units)
        turned, diagonal = axes.mT @ (slopes * self._units) @ axes, np.arange(slopes.shape[-1])
        by_log = self._structure.projected(turned[..., diagonal, diagonal] * eigenvalues)
        if self._structure.orientation == "E":
            turns = self._turns(eigenvalues)
            size = np.maximum((turns**2).sum(axis=-3, keepdims=True), 1e-300)
            turned = turns * ((turned * turns).sum(axis=-3, keepdims=True) / size)
        turned[..., diagonal, diagonal] = by_log / eigenvalues
        projected: Floats = axes @ turned @ axes.mT / self._units
        return projected

    def moves(self, covariances: Floats) -> Floats:
        """A basis for changes in one start's covariances: shape (moves, K, d, d)."""
        eigenvalues, axes = self._decomposed(covariances / self._units)
        k, d = eigenvalues.shape
        moves = list(self._composed(self._structure.log_moves(k, d) * eigenvalues, axes))
        for i, j in zip(*np.tril_indices(d, -1), strict=True):
            plane = axes[:, :, i, None] * axes[:, None, :, j]
            sizes = np.sqrt(eigenvalues[:, i] * eigenvalues[:, j])
            speeds = np.diag(sizes)
            if self._structure.orientation == "E":
                turns = self._turns(eigenvalues)[:, i, j]
                speeds = turns[None] / max(np.abs(turns / sizes).max(), 1e-300)
            moves += list(speeds[:, :, None, None] * (plane + plane.mT) * self._units)
        return np.array(moves)


def _along(matrices: Floats, axes: Floats) -> Floats:
    """The variance along each axis, kept positive in spite of rounding."""
    variances = ((matrices @ axes) * axes).sum(axis=-2)
    kept: Floats = np.maximum(
        variances, 1e-15 * np.abs(variances).max(axis=-1, keepdims=True) + 1e-290
    )
    return kept
