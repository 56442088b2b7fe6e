"""Stepwise EM (Cappé and Moulines 2009): an M step from a running average of batches' counts."""

from dataclasses import replace

import numpy as np

from softcount.data.cases import Cases
from softcount.data.source import Workers
from softcount.em.passes import in_memory, summed, tally
from softcount.errors import InputError
from softcount.fitting.findings import degenerate_findings
from softcount.fitting.problem import without_empty_rows
from softcount.fitting.result import Fit

# A batch's weight is its share of the rows so far, to this power. Under 1, the counts that were
# taken at early, poor parameters fade; over 0.5, the noise does.
_MEMORY = 0.7
_POOLING_STEPS = 8  # M steps for one batch, so that the learned prior keeps up with the counts


def stepped(fit: Fit, n_before: float, batch: Cases, n_jobs: int | None) -> Fit:
    """The fit after one more batch. Its `n`, log-likelihood and findings are of that batch."""
    if fit.counts is None:
        raise InputError(
            "partial_fit goes on from the soft counts of plain EM, so it cannot continue a "
            "variational fit, or one whose attributes were set by hand."
        )
    batch, rows = without_empty_rows(batch, fit.model)
    n = batch.totals.n
    model, theta = replace(fit.model, n=n_before + n), fit.theta[None]
    # EM cannot leave 0, where a small first batch may end, so count as if one row had been seen.
    least = 1 / max(model.n, 10 * len(model.slots))
    highs = model.ranges[1]
    inside = np.where(model.can_vanish, np.clip(theta, least, highs - least), theta)
    inside = model.restore(inside, theta)
    with Workers(n_jobs) as workers:
        rows = rows.collapsed()
        source = in_memory(model, rows, workers)
        (sums,) = summed(model, source, inside)
        before, new = float(sums[0]), sums[1:].reshape(1, *fit.counts.shape)
        weight = (n / model.n) ** _MEMORY
        by_row = (1 - weight) * fit.counts / fit.n + weight * new / n
        moved = inside
        for step in range(_POOLING_STEPS if model.is_pooled else 1):
            counts = model.carried(by_row * model.n, inside, moved) if step else by_row * model.n
            moved = model.update(model.with_prior(np.zeros(1), counts, moved)[1], moved)
        loglik = float(tally(model.without_prior, source, moved).logliks[0])
    findings = (
        *degenerate_findings(model, moved[0], max(model.n, rows.effective_n), fit.classes),
        *(finding for finding in fit.findings if finding.code == "column_left_out"),
    )
    record = replace(
        fit.record, n=n, loglik=loglik, converged=False, history=(before, loglik), findings=findings
    )
    return Fit(model, moved[0], record, model.carried(by_row * n, inside, moved)[0])
