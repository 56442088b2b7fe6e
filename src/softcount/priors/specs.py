"""Priors as users write them. Each is plain data, and is saved with the model."""

from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any, cast

import msgspec

from softcount.data.column import level_text
from softcount.errors import InputError


class _Prior(msgspec.Struct, frozen=True, tag=True, tag_field="kind", forbid_unknown_fields=True):
    pass


class Beta(_Prior, frozen=True):
    """For a binomial's probability: `a` imaginary successes and `b` failures, less one each."""

    a: float = 1.0
    b: float = 1.0


class Dirichlet(_Prior, frozen=True):
    """For shares, or levels' probabilities: one number, a list in order, or a dict by level."""

    concentration: float | list[float] | dict[str, float] = 1.0


class DirichletProcess(_Prior, frozen=True):
    """Stick-breaking shares, for variational Bayes. A lower concentration uses fewer classes."""

    concentration: float = 1.0


class Gamma(_Prior, frozen=True):
    """For a Poisson's rate: `shape` imaginary events, less one, in `rate` imaginary rows."""

    shape: float = 1.0
    rate: float = 1.0


class NormalInverseWishart(_Prior, frozen=True):
    """For a block of Gaussian columns. What is left as None follows the data's own scale.

    The covariance is inverse Wishart with `df` degrees of freedom and the matrix `scale` (or its
    diagonal). The mean is normal around `mean`, as if from `strength` rows.
    """

    mean: float | list[float] | None = None
    strength: float = 0.01
    df: float | None = None
    scale: float | list[float | list[float]] | None = None


type Explicit = Beta | Dirichlet | DirichletProcess | Gamma | NormalInverseWishart


class PriorChoice(msgspec.Struct, frozen=True):
    rows: float = 0.0  # imaginary rows, distributed like the data
    explicit: dict[str, Explicit] = {}  # by "shares", a family's name or a column

    def reordered(self, order: Sequence[int]) -> PriorChoice:
        """Only a prior on the shares can differ between classes."""
        shares = self.explicit.get("shares")
        if not isinstance(shares, Dirichlet) or isinstance(given := shares.concentration, float):
            return self
        values = [
            given[k] if isinstance(given, list) else given.get(str(k + 1), 1.0) for k in order
        ]
        return PriorChoice(self.rows, self.explicit | {"shares": Dirichlet(values)})

    @classmethod
    def of(cls, prior: object) -> PriorChoice:
        """From a number, a prior on the shares, or a dict of priors in which "rows" is a number."""
        given: dict[str, Any]
        if isinstance(prior, Mapping):
            given = {str(key): value for key, value in prior.items()}
        else:
            given = (
                {} if prior is None else {"shares" if isinstance(prior, _Prior) else "rows": prior}
            )
        rows = 0.0 if isinstance(given.get("rows", {}), _Prior | Mapping) else given.pop("rows")
        if (
            isinstance(rows, bool)
            or not isinstance(rows, Real)
            or not 0 <= cast(float, rows) <= 1e12
        ):
            raise InputError(
                f"prior must be a number of imaginary rows from 0 up, or a dict such as "
                f'{{"shares": Dirichlet(2)}}, not {prior!r}.'
            )
        try:
            explicit = msgspec.convert(
                {k: _plain(v) for k, v in given.items()}, dict[str, Explicit]
            )
        except msgspec.ValidationError as error:
            raise InputError(f"A prior is not valid: {error}.") from None
        return cls(float(rows), explicit)


def _plain(value: Any) -> Any:
    if isinstance(value, _Prior):
        return {"kind": type(value).__name__} | _plain(msgspec.structs.asdict(value))
    if isinstance(value, Mapping):
        return {level_text(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return value.tolist() if hasattr(value, "tolist") else value
