"""What the families around a Gaussian share: those that transform its cells, or set some apart."""

from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

from softcount.arrays import Columns, Floats
from softcount.families import capabilities as can
from softcount.families.base import Family
from softcount.families.extended import Extended
from softcount.families.gaussian.curve import Curve

type Transforms = tuple[Curve | None, ...]


@dataclass(frozen=True)
class Shaped(Extended):
    """The centres, scales, resolutions and blurs are those of the innermost Gaussian's cells."""

    name = "gaussian"

    columns: tuple[str, ...]
    covariance: str
    centres: tuple[float, ...]
    scales: tuple[float, ...]
    resolutions: tuple[float, ...]
    transforms: Transforms = ()
    blurs: tuple[float, ...] = ()

    @abstractmethod
    def inner_cells(self, columns: Columns) -> Columns:
        """As the inner family sees them."""

    @abstractmethod
    def with_transforms(self, transforms: Transforms, columns: Columns) -> Family: ...

    def untransformed_cells(self, columns: Columns) -> Columns:
        """Those that the transforms apply to."""
        return columns

    def adapted(self, columns: Columns, weights: Floats) -> Self:
        if not self.has_penalty:
            return self
        inner = can.adapted(self.inner, self.inner_cells(columns), weights)
        return replace(self, blurs=vars(inner)["blurs"])

    @cached_property
    def unblurred(self) -> Self:
        return replace(self, blurs=())


def curves_of(families: Iterable[Family]) -> dict[str, Curve]:
    """The transform of each column that has one."""
    shaped = (family for family in families if isinstance(family, Shaped))
    return {n: c for f in shaped for n, c in zip(f.columns, f.transforms, strict=False) if c}
