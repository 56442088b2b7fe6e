"""What ties a checkpoint to one fit: its data, its options and this version."""

import hashlib
import os
from dataclasses import replace

from softcount._version import __version__
from softcount.data.rows import Rows
from softcount.data.source import Workers
from softcount.em.journal import Journal
from softcount.errors import InputError
from softcount.fitting.call import value_text
from softcount.fitting.options import Plan
from softcount.fitting.problem import Problem


def with_checkpoint(plan: Plan, problem: Problem, others: list[object], workers: Workers) -> Plan:
    """The plan, with its journal open. `others` are the options that neither of the two holds."""
    if plan.checkpoint is None:
        return plan
    if not isinstance(plan.checkpoint, str | os.PathLike):
        raise InputError(f"checkpoint must be a file's path, not {plan.checkpoint!r}.")
    if plan.seed is None:
        raise InputError("A fit can resume only if its seed (random_state) is a whole number.")
    others = [getattr(option, "theta", option) for option in others]
    facts = {
        "another version of softcount": __version__,
        "other options": [
            vars(problem.choices),
            plan.n_starts,
            plan.effort,
            plan.controls,
            plan.seed,
            others,
        ],
        "other data": [problem.model.slots, problem.known, problem.rows.total(Rows.checksum)],
    }
    digests = {k: hashlib.sha256(value_text(v).encode()).hexdigest() for k, v in facts.items()}
    journal = Journal(plan.checkpoint, digests)
    workers.resources.callback(journal.close)
    return replace(plan, controls=replace(plan.controls, journal=journal))
