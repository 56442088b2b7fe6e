"""The 14 covariance structures of Celeux and Govaert (1995), by mclust's codes.

A covariance is a volume times a shape (its eigenvalues, scaled to multiply to 1) in some
orientation. Each of the three is Equal across classes, Varies, or is the Identity. So a structure
is a linear constraint on log eigenvalues, together with a choice of axes; this module holds the
first. Its arrays have shape (..., K, d).
"""

from dataclasses import dataclass

import numpy as np

from softcount.arrays import Floats
from softcount.errors import InputError, listing

CODES = "EII VII EEI VEI EVI VVI EEE VEE EVE VVE EEV VEV EVV VVV".split()  # noqa: SIM905
POOLED = {"pooled": "VVV", "pooled_diag": "VVI"}  # see `pooled`
_ALIASES = {"full": "VVV", "tied": "EEE", "diag": "VVI", "spherical": "VII"} | POOLED
_ALTERNATIONS = 6


@dataclass(frozen=True)
class Structure:
    volume: str
    shape: str
    orientation: str

    @staticmethod
    def checked_name(name: object) -> str:
        if isinstance(name, str) and name.lower() in _ALIASES:
            return name.lower()
        if isinstance(name, str) and name.upper() in CODES:
            return name.upper()
        raise InputError(
            f"covariance must be one of {listing(list(_ALIASES))} or a code among "
            f"{', '.join(CODES)}, not {name!r}."
        )

    @classmethod
    def named(cls, name: str, d: int) -> Structure:
        code = _ALIASES.get(name, name)
        return cls(code[0], code[0], "I") if d == 1 else cls(*code)

    @property
    def is_correlated(self) -> bool:
        return self.orientation != "I"

    @property
    def has_axes_in_units(self) -> bool:
        """Whether its axes change with the columns' units."""
        return self.is_correlated and self.shape != self.orientation

    @property
    def is_linear(self) -> bool:
        """Whether it only makes entries of the covariances equal, or 0."""
        return self.shape in ("I", self.volume) and self.orientation in ("I", self.volume)

    def n_parameters(self, n_classes: int, d: int) -> int:
        copies = {"I": 0, "E": 1, "V": n_classes}
        turns = copies[self.orientation] * d * (d - 1) // 2
        return copies[self.volume] + copies[self.shape] * (d - 1) + turns

    def shared(self, values: Floats) -> Floats:
        """For a linear structure, add up the entries that it makes equal."""
        if self.volume == "E":
            values = values.sum(axis=-2, keepdims=True)
        if self.shape == "I":
            values = values.sum(axis=-1, keepdims=True)
        return values

    def averaged(self, values: Floats) -> Floats:
        sums = self.shared(values)
        return np.broadcast_to(sums * (sums.size / values.size), values.shape)

    def projected(self, logs: Floats) -> Floats:
        """The nearest log eigenvalues that obey the structure."""
        volumes = logs.mean(axis=-1, keepdims=True)
        shapes = logs - volumes
        if self.volume == "E":
            volumes = volumes.mean(axis=-2, keepdims=True)
        if self.shape == "E":
            shapes = shapes.mean(axis=-2, keepdims=True)
        return np.broadcast_to(volumes + shapes, logs.shape)

    def log_moves(self, n_classes: int, d: int) -> Floats:
        """A basis for changes in the log eigenvalues: shape (moves, K, d)."""
        movers = {"E": np.ones((1, n_classes)), "V": np.eye(n_classes)}
        ways = ((self.volume, np.ones((1, d))), (self.shape, np.diff(np.eye(d), axis=0)))
        moves = [np.kron(movers[letter], way).reshape(-1, n_classes, d) for letter, way in ways]
        return np.concatenate(moves).astype(np.float64)

    def eigenvalues(self, scatter: Floats, rows: Floats, previous: Floats) -> Floats:
        """Improve on `previous`, given each class's scatter along its axes and its rows."""
        if self.volume == self.shape:
            return np.broadcast_to(self.shared(scatter) / self.shared(rows), scatter.shape)
        if self.volume == "E":
            volumes = geometric_mean(scatter)
            return scatter / volumes * (self.shared(volumes) / self.shared(rows))
        volumes = geometric_mean(previous)
        for _ in range(_ALTERNATIONS):
            shape = (scatter / volumes).sum(axis=-2, keepdims=True)
            shape /= geometric_mean(shape)
            volumes = (scatter / shape).mean(axis=-1, keepdims=True) / rows
        eigenvalues: Floats = volumes * shape
        return eigenvalues


def geometric_mean(values: Floats) -> Floats:
    means: Floats = np.exp(np.log(values).mean(axis=-1, keepdims=True))
    return means
