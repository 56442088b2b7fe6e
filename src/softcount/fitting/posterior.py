"""Each parameter's variational posterior, as plain data and as a table."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from softcount.fitting.record import Belief
from softcount.priors.conjugate import Marginal


def beliefs(
    marginals: Sequence[Marginal], classes: Sequence[int]
) -> tuple[tuple[Belief, ...], ...]:
    """For each of the classes, the posterior of each slot."""
    numbers = [np.stack(np.broadcast_arrays(m.a, m.b, m.c), axis=-1) for m in marginals]
    return tuple(
        tuple(
            (marginal.distribution, a, b, c)
            for marginal, values in zip(marginals, numbers, strict=True)
            for a, b, c in values[k].tolist()
        )
        for k in classes
    )


def belief_columns(flat: Sequence[Belief], level: float) -> list[pl.Series]:
    """Standard deviations, central intervals, and the distributions themselves."""
    from scipy import stats  # slow to import, and most fits never come here

    names = np.array([belief[0] for belief in flat])
    a, b, c = np.array([belief[1:] for belief in flat]).T
    figures = np.empty((3, len(flat)))
    with np.errstate(all="ignore"):  # each distribution is read only where it applies
        for name, kind in (
            ("beta", stats.beta(a, np.maximum(b, 1e-300))),
            ("gamma", stats.gamma(a, scale=1 / b)),
            ("inverse gamma", stats.invgamma(a, scale=b)),
            ("t", stats.t(c, a, b)),
        ):
            figures[:, names == name] = np.array([kind.std(), *kind.interval(level)])[
                :, names == name
            ]
    figures[~np.isfinite(figures)] = np.nan
    summaries = zip(("sd", "low", "high"), figures, strict=True)
    return [
        *(pl.Series(name, values, nan_to_null=True) for name, values in summaries),
        pl.Series("distribution", names),
        *(pl.Series("a", a), pl.Series("b", b)),
        pl.Series("df", np.where(names == "t", c, np.nan), nan_to_null=True),
    ]
