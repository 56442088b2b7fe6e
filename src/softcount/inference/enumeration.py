"""The tests of each number of classes against one fewer, as journals print them."""

from collections.abc import Sequence
from typing import Any

import polars as pl

from softcount import progress
from softcount.data.table import Table
from softcount.errors import InputError
from softcount.fitting.options import Plan
from softcount.fitting.record import Finding
from softcount.fitting.result import Fit
from softcount.inference.lrt import bootstrap_lrt
from softcount.inference.vuong import vlmr

_SCHEMA = {
    "bootstrap_p_value": pl.Float64,
    "n_replicates": pl.Int64,
    "vlmr_p_value": pl.Float64,
    "adjusted_vlmr_p_value": pl.Float64,
    "vuong_p_value": pl.Float64,
}


def class_tests(
    fits: Sequence[Fit], table: Table, plan: Plan
) -> tuple[pl.DataFrame, list[Finding]]:
    """A row for each fit; and why any test could not be made."""
    how: dict[str, Any] = {"n_jobs": plan.n_jobs, "random_state": plan.seed}
    rows = []
    reasons: dict[str, int] = {}
    with progress.task("Testing") as task:
        for fit in fits:
            row: list[float | None] = [None] * len(_SCHEMA)
            try:
                if fit.n_components > 1:
                    drawn = bootstrap_lrt(fit, table, **how)
                    row[:2] = drawn.p_value, drawn.n_replicates
                    test = vlmr(fit, table, **how)
                    row[2:] = test.p_value, test.adjusted_p_value, test.vuong_p_value
            except InputError as error:
                reasons.setdefault(str(error), fit.n_components)
            rows.append(row)
            task.reach(len(rows) / len(fits))
    findings = [
        Finding("untested", f"A test is missing for {k} classes. {why}")
        for why, k in reasons.items()
    ]
    return pl.DataFrame(rows, schema=_SCHEMA, orient="row"), findings
