"""From the user's priors to a conjugate for each part of a model."""

import itertools
from collections.abc import Sequence
from functools import singledispatch
from typing import NamedTuple

import numpy as np

from softcount.arrays import Floats
from softcount.errors import InputError, listing
from softcount.families import capabilities as can
from softcount.families.base import Family, Part
from softcount.families.binomial import BinomialFamily
from softcount.families.gaussian.base import GaussianFamily
from softcount.families.poisson import PoissonFamily
from softcount.families.simplex import SimplexFamily
from softcount.latent.shares import Shares
from softcount.priors import counts
from softcount.priors.conjugate import Conjugate, positive
from softcount.priors.gaussian import GaussianPrior
from softcount.priors.specs import (
    Beta,
    Dirichlet,
    DirichletProcess,
    Explicit,
    Gamma,
    NormalInverseWishart,
    PriorChoice,
)

_SPARSE = 0.01  # the default concentration of the shares in variational Bayes


def conjugates(
    parts: Sequence[Part], n_classes: int, choice: PriorChoice, *, for_all: bool
) -> list[Conjugate | None]:
    """One for each part that has a prior or, with `for_all`, a default for every other."""
    keys = [_keys(part) for part in parts]
    known = list(dict.fromkeys(key for own in keys for key in own))
    if unknown := [key for key in choice.explicit if key not in known]:
        raise InputError(
            f"prior names {listing(unknown)}, but it may name only {listing(known, 20)}."
        )
    given = [{key: choice.explicit[key] for key in own if key in choice.explicit} for own in keys]
    return [
        conjugate(part, Offer(specs, own[0], n_classes, for_all)) if specs or for_all else None
        for part, own, specs in zip(parts, keys, given, strict=True)
    ]


def _keys(part: Part) -> list[str]:
    """From the general to the particular, which overrides it."""
    return [part.name, *part.columns] if isinstance(part, Family) else ["shares"]


class Offer(NamedTuple):
    """The user's priors that bear on one part."""

    specs: dict[str, Explicit]
    general_key: str
    n_classes: int
    must_be_proper: bool  # for variational Bayes

    def chosen[Spec: Explicit](self, *kinds: type[Spec], column: str | None = None) -> Spec | None:
        """The most particular that applies to the column, or to any."""
        found = None
        for key, spec in self.specs.items():
            if not isinstance(spec, kinds):
                raise InputError(
                    f"The prior for {key!r} must be a {kinds[0].__name__}, not {spec!r}."
                )
            found = spec if column is None or key in (column, self.general_key) else found
        return found


@singledispatch
def conjugate(part: Part, offer: Offer) -> Conjugate:
    """A part's conjugate prior. `conjugate.register` gives one to a family of your own."""
    what = (
        f"The family {part.description!r}"
        if isinstance(part, Family)
        else "A fit with covariates, groups or units"
    )
    raise InputError(
        f"{what} has no conjugate prior, so it takes neither an explicit prior nor variational "
        "Bayes. A number of imaginary rows, such as prior=1, works for every model."
    )


@conjugate.register
def _of_shares(part: Shares, offer: Offer) -> Conjugate:
    spec, k = offer.chosen(Dirichlet, DirichletProcess) or Dirichlet(_SPARSE), offer.n_classes
    if isinstance(spec, DirichletProcess):
        return counts.StickBreakingPrior(float(positive("concentration", spec.concentration)), k)
    return counts.SharesPrior(_concentrations(spec, [str(i + 1) for i in range(k)])[:, None])


@conjugate.register
def _of_levels(part: SimplexFamily, offer: Offer) -> Conjugate:
    pieces = []
    for _, run in itertools.groupby(part.slots, lambda slot: slot.partner):
        columns, levels = zip(*(slot[:2] for slot in run), strict=True)
        spec = offer.chosen(Dirichlet, Beta, column=None if part.is_joint else columns[0])
        pieces.append(_concentrations(spec, list(columns if part.is_joint else levels)))
    return counts.LevelsPrior(part, np.tile(np.concatenate(pieces), (offer.n_classes, 1)))


@conjugate.register
def _of_coins(part: BinomialFamily, offer: Offer) -> Conjugate:
    betas = [offer.chosen(Beta, column=name) or Beta() for name in part.columns]
    pairs = positive("a and b", [(beta.a, beta.b) for beta in betas])
    return counts.CoinsPrior(np.tile(pairs.T.ravel(), (offer.n_classes, 1)))


@conjugate.register
def _of_rates(part: PoissonFamily, offer: Offer) -> Conjugate:
    gammas = [
        positive("shape and rate", [spec.shape, spec.rate])
        if (spec := offer.chosen(Gamma, column=name))
        else [1.0, offer.must_be_proper / max(mean, 1e-3)]
        for name, mean in zip(part.columns, part.means, strict=True)
    ]
    return counts.RatesPrior(np.tile(np.array(gammas).T.ravel(), (offer.n_classes, 1)))


@conjugate.register
def _of_gaussians(part: GaussianFamily, offer: Offer) -> Conjugate:
    if can.has_penalty(part) or (offer.must_be_proper and not part.structure.is_linear):
        return conjugate.dispatch(Part)(part, offer)
    spec = offer.chosen(NormalInverseWishart) or NormalInverseWishart()
    return GaussianPrior(part, spec, offer.n_classes)


def _concentrations(spec: Explicit | None, levels: list[str]) -> Floats:
    if isinstance(spec, Beta):
        if spec.a != spec.b or len(levels) != 2:
            raise InputError(
                f"A Beta cannot say which of {listing(levels)} is a success. Use a Dirichlet."
            )
        spec = Dirichlet(spec.a)
    given = spec.concentration if isinstance(spec, Dirichlet) else 1.0
    if isinstance(given, dict) and given.keys() <= set(levels):
        given = [given.get(level, 1.0) for level in levels]
    if isinstance(given, dict) or (isinstance(given, list) and len(given) != len(levels)):
        raise InputError(
            f"This Dirichlet needs a concentration for each of {listing(levels)}, not {given!r}."
        )
    return positive("concentration", given) * np.ones(len(levels))
