"""How the classes of rows go together, and what predicts them."""

from softcount.latent.base import LatentStructure
from softcount.latent.chain import Chain
from softcount.latent.group_shares import GroupShares
from softcount.latent.logit import Logit
from softcount.latent.multilevel import Multilevel
from softcount.latent.shares import Shares
from softcount.latent.units import Units

# By the name that a model file gives them.
STRUCTURES: dict[str, type[LatentStructure]] = {
    kind.kind: kind for kind in (Shares, GroupShares, Logit, Units, Chain, Multilevel)
}
