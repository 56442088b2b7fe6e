"""Every family, by the name that a model file gives it."""

from softcount.families import overdispersed, regression
from softcount.families.base import Family
from softcount.families.binomial import BinomialFamily
from softcount.families.by_group import ByGroup
from softcount.families.categorical import CategoricalFamily
from softcount.families.direct import DirectEffectFamily
from softcount.families.gaussian.correlated import CorrelatedFamily
from softcount.families.gaussian.diagonal import DiagonalFamily
from softcount.families.gaussian.hurdle import HurdleGaussianFamily
from softcount.families.gaussian.pooled import PooledDiagonalFamily, PooledFamily
from softcount.families.gaussian.transformed import TransformedFamily
from softcount.families.joint import JointFamily
from softcount.families.mixed import MixedFamily
from softcount.families.multinomial import MultinomialFamily
from softcount.families.ordinal import OrdinalFamily
from softcount.families.poisson import HurdlePoissonFamily, PoissonFamily
from softcount.families.ratings import RatingsFamily
from softcount.families.student import StudentFamily

_BUILT_IN: tuple[type[Family], ...] = (
    BinomialFamily,
    CategoricalFamily,
    DirectEffectFamily,
    JointFamily,
    OrdinalFamily,
    ByGroup,
    RatingsFamily,
    MixedFamily,
    CorrelatedFamily,
    DiagonalFamily,
    PooledFamily,
    PooledDiagonalFamily,
    TransformedFamily,
    MultinomialFamily,
    PoissonFamily,
    *regression.BY_LINK.values(),
    StudentFamily,
    HurdleGaussianFamily,
    HurdlePoissonFamily,
    overdispersed.BetaBinomialFamily,
    overdispersed.DirichletMultinomialFamily,
    overdispersed.NegativeBinomialFamily,
)
FAMILIES = {family.kind: family for family in _BUILT_IN}


def register[Registered: type[Family]](family: Registered) -> Registered:
    """Let saved models with this family be loaded. Use it as a decorator."""
    FAMILIES[family.kind] = family
    return family
