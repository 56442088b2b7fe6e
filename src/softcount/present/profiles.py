"""The table of what each class is like."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from softcount.arrays import Floats
from softcount.families.base import has_levels
from softcount.families.slots import AVERAGES, CHANCES, Kind, Slot, variance_positions
from softcount.fitting.result import Fit
from softcount.present.blocks import (
    MOST_TABLE_ROWS,
    Block,
    Grid,
    Heading,
    Paragraph,
    numbers,
    without_repeats,
)
from softcount.present.structure import structure_tables
from softcount.present.tables import slot_names
from softcount.present.words import class_header

_AFFIRMATIVE = {"yes", "y", "true", "agree", "ja", "oui", "sí", "是"}
_MOST_RATERS = 20
_MOST_LINES = 60  # a longer profile is cut to what tells the classes apart
_MOST_COVARIANCES = 6
_TELLING_COLUMNS, _TELLING_LEVELS = 20, 3


def items(fit: Fit) -> dict[tuple[str, str | None], list[int]]:
    """The reported slots of each item's answers, by column and group; but not of raters'."""
    answered = {
        n for f in fit.model.families if has_levels(f) and f.name != "ratings" for n in f.columns
    }
    found: dict[tuple[str, str | None], list[int]] = {}
    for i, slot in enumerate(fit.model.reported_slots):
        if slot.kind is Kind.LEVEL and slot.column in answered and not slot.is_transformed:
            found.setdefault((str(slot.column), slot.group), []).append(i)
    return found


def implied_answers(fit: Fit) -> set[int]:
    """Of two answers, one says it all: the yes, or else the second. These are the others."""
    slots, pairs = fit.model.reported_slots, (own for own in items(fit).values() if len(own) == 2)
    return {b if slots[a].parameter.lower() in _AFFIRMATIVE else a for a, b in pairs}


def profile_slots(fit: Fit) -> list[int]:
    """The reported slots that a paper's profiles show, in the order of the columns."""
    slots, first = fit.model.reported_slots, fit.model.structure.n_slots
    hidden, order = implied_answers(fit), {name: j for j, name in enumerate(fit.columns)}
    shown = (
        i
        for i, slot in enumerate(slots[first:], first)
        if not slot.is_transformed
        and i not in hidden
        and fit.columns[str(slot.column)] != "ratings"
    )
    return sorted(shown, key=lambda i: order[str(slots[i].column)])


def profile_blocks(fit: Fit) -> Iterator[Block]:
    slots, theta = fit.model.reported_slots, fit.model.reported(fit.theta)
    n_membership = len(fit.model.structure.slots)
    columns = {name: position for position, name in enumerate(fit.columns)}
    variances = variance_positions(slots)
    held = np.pad(fit.model.map.held, [(0, 0), (0, len(slots) - fit.model.n_slots)])
    own = [
        i
        for i in range(n_membership, len(slots))
        if not slots[i].is_transformed and fit.columns[str(slots[i].column)] != "ratings"
    ]
    order = sorted(
        (i for i in own if slots[i].kind is not Kind.COVARIANCE),
        key=lambda i: (columns[str(slots[i].column)], i < fit.model.n_slots),
    )
    is_cut = len(order) > _MOST_LINES or len(variances) > _TELLING_COLUMNS // 2
    if is_cut and (telling := _telling(slots, theta, order)):
        yield Paragraph("What tells the classes apart, the clearest first.")
        order = telling
    elif len(own) - len(order) <= _MOST_COVARIANCES:
        order += [i for i in own if slots[i].kind is Kind.COVARIANCE]
    order = order[:MOST_TABLE_ROWS]
    rows = []
    for i in [0, *order]:
        column, kind, values = slots[i].column, slots[i].kind, theta[:, i].tolist()
        if kind in CHANCES:
            cells = chances(values)
        else:
            spread = (
                math.sqrt(theta[:, variances[column]].min())
                if kind is Kind.MEAN and column in variances
                else math.inf
            )
            cells = numbers(values, resolve=spread)
        marked = [
            cell + "*" * is_held for cell, is_held in zip(cells, held[:, i].tolist(), strict=True)
        ]
        rows.append([*slot_names(slots[i].key), *marked])
    yield Grid(["", "", *class_header(fit.classes)], without_repeats(rows), n_labels=2)
    if fit.model.fixed is not None:
        yield Paragraph("* fixed")
    if (more := len(slots) - n_membership - len(order)) and "ratings" not in fit.columns.values():
        yield Paragraph(f"{more:,} more lines are in parameters(), or with --json.")
    for table in structure_tables(fit, lambda i: chances(theta[:, i].tolist())):
        yield Heading(table.title)
        shown = table.grid.rows[: _MOST_RATERS if table.name == "raters" else MOST_TABLE_ROWS]
        yield replace(table.grid, rows=without_repeats(shown))
        yield from [Paragraph(table.note)] * bool(table.note)
    if fit.model.structure.covariates and fit.n_components > 1:
        yield Heading(f"Covariates: log odds against {class_header(fit.classes)[0]}")
        # The term for a missing covariate only gives such rows shares of their own.
        effects = [
            i
            for i in range(n_membership)
            if slots[i].kind is Kind.COEFFICIENT and "missing covariate" not in slots[i].parameter
        ]
        rows = [[*slot_names(slots[i]), *numbers(theta[1:, i].tolist())] for i in effects]
        yield Grid(["", "", *class_header(fit.classes)[1:]], without_repeats(rows), n_labels=2)


def _telling(slots: Sequence[Slot], theta: Floats, offered: list[int]) -> list[int]:
    """Means and chances, by the share of their column's variance that lies between the classes."""
    shares, variances = theta[:, 0], variance_positions(slots)
    by_column: dict[str | None, list[tuple[float, int]]] = {}
    for i in offered:
        slot, values = slots[i], theta[:, i]
        if slot.kind in CHANCES:
            within: Floats = values * (1 - values) + 0.01  # a rare answer tells little
        elif slot.kind in AVERAGES:
            within = theta[:, variances[slot.column]] if slot.column in variances else values
            if i + 1 < len(slots) and slots[i + 1].kind is Kind.DISPERSION:
                within = np.asarray(within + theta[:, i + 1] * values**2)
        else:
            continue
        between = shares @ (values - shares @ values) ** 2
        found = by_column.setdefault(slot.column, [])
        found.append((float(-between / (between + shares @ within + 1e-300)), i))
    chosen = []
    for found in sorted(by_column.values(), key=min)[:_TELLING_COLUMNS]:
        is_binary = len(found) == 2 and slots[found[0][1]].kind is Kind.LEVEL
        chosen += sorted(
            i for _, i in (found[1:] if is_binary else sorted(found)[:_TELLING_LEVELS])
        )
    return chosen


def chances(values: Sequence[float]) -> list[str]:
    """Three decimals, unless that would hide a whole row of small probabilities."""
    return numbers(values, 2) if 1e-9 < max(values) < 0.005 else [f"{v:.3f}" for v in values]
