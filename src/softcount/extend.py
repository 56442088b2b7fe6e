"""All that a family of your own needs. `softcount.testing` checks it; the manual has an example."""

from softcount.data.table import Table
from softcount.families.base import Counter, Family, FamilySpec, ratio, with_gaps
from softcount.families.exponential import ExponentialFamily
from softcount.families.linear import LinearCounter
from softcount.families.registry import register
from softcount.families.slots import Kind, Slot, each_column
from softcount.kernels.layout import to_panels
from softcount.priors.binding import conjugate
from softcount.priors.conjugate import Conjugate

__all__ = [
    "Conjugate",
    "Counter",
    "ExponentialFamily",
    "Family",
    "FamilySpec",
    "Kind",
    "LinearCounter",
    "Slot",
    "Table",
    "conjugate",
    "each_column",
    "ratio",
    "register",
    "to_panels",
    "with_gaps",
]
