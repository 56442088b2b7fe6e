"""Rounds of EM, laid out for a reader who is following the arithmetic."""

from collections.abc import Callable, Iterable, Iterator, Mapping

import polars as pl

from softcount.fitting.trace import Step
from softcount.present.blocks import Block, Grid, Heading, Paragraph, numbers, without_repeats
from softcount.present.tables import slot_names
from softcount.present.words import class_header

_MOST_LINES = 40


def rounds(
    steps: Iterable[Step],
    shown_rows: Mapping[str, int],
    remarks: Callable[[Step], Iterable[Block]] = lambda step: (),
) -> Iterator[list[Block]]:
    """The blocks of each round as it is run. `shown_rows` names the rows to show, by position."""
    for step in steps:
        header = class_header(step.classes)
        if step.round == 1:
            start = _lines(step.previous_parameters, len(header))
            yield [
                Heading("Start"),
                Grid(["", "", *header], start, n_labels=2),
                Paragraph(f"Log-likelihood {step.previous_loglik:z.4f}."),
            ]
        shares = [
            [name, "", *_cells(step.responsibilities[row])] for name, row in shown_rows.items()
        ]
        sections = {
            "responsibilities": shares,
            "soft counts": _lines(step.soft_counts, len(header)),
            "new parameters": _lines(step.parameters, len(header)),
        }
        lines = [[title, *line] for title, section in sections.items() for line in section]
        grid = Grid(["", "", "", *header], without_repeats(lines), n_labels=3)
        yield [Heading(f"Round {step.round}"), grid, *outcome_blocks(step, remarks(step))]


def outcome_blocks(step: Step, remarks: Iterable[Block]) -> Iterator[Block]:
    yield Paragraph(
        f"Log-likelihood {step.previous_loglik:z.4f} -> {step.loglik:z.4f}. "
        f"Jensen lower bound {step.previous_loglik:z.4f} -> {step.lower_bound:z.4f}."
    )
    yield from remarks
    if step.is_fixed_point:
        yield Paragraph("This round changed nothing: EM is at a fixed point.")


def _cells(values: Iterable[float]) -> list[str]:
    row = list(values)
    is_ordinary = 1e-3 < max(map(abs, row)) < 1e6 or max(map(abs, row)) < 1e-12
    return [f"{value:z.4f}" for value in row] if is_ordinary else numbers(row)


def _lines(table: pl.DataFrame, n_classes: int) -> list[list[str]]:
    """A long table of class, column, name and value, with the classes side by side."""
    values = table.to_series(-1).to_numpy().reshape(n_classes, -1).T
    names = table.head(min(len(values), _MOST_LINES)).rows()
    lines = [
        [*slot_names((column, name)), *_cells(row)]
        for (_, column, name, *_), row in zip(names, values, strict=False)
    ]
    if len(values) > _MOST_LINES:
        lines.append([f"({len(values) - _MOST_LINES:,} more)", *[""] * (n_classes + 1)])
    return without_repeats(lines)
