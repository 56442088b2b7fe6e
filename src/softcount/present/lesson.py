"""The three-coin lesson, and its cousins with dice or several tosses a pick."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np
import polars as pl

from softcount.arrays import Floats
from softcount.errors import FitWarning, plural
from softcount.families.categorical import Categorical
from softcount.families.multinomial import Multinomial
from softcount.fitting.fit import fit
from softcount.fitting.trace import Step, steps
from softcount.present.blocks import Block, Heading, Paragraph
from softcount.present.rounds import rounds

_MOST_SHOWN = 12


@dataclass(frozen=True)
class Lesson:
    picks: list[str]  # the tosses that each hidden pick led to
    faces: str
    labels: list[str | None] | None
    shares: list[float]
    chances: Floats  # (K, faces but the last)

    @property
    def is_single(self) -> bool:
        return all(len(pick) == 1 for pick in self.picks)

    def problem(self) -> dict[str, Any]:
        """The arguments of `fit` and `steps`."""
        start: dict[str, Any] = {"shares": self.shares}
        given = dict(zip(self.faces, self.chances.T, strict=False))
        data: dict[str, Any]
        if self.is_single:
            column = "toss" if len(self.faces) == 2 else "roll"
            data, family = {column: self.picks}, Categorical([column], levels=self.faces)
            start[column] = given
        else:
            data = {face: [pick.count(face) for pick in self.picks] for face in self.faces}
            start |= {face: {"probability": values} for face, values in given.items()}
        if self.labels is not None:  # red comes first, and the rest as they are first named
            order = [name for name in dict.fromkeys(self.labels) if name is not None]
            order.sort(key=lambda name: name.lower() not in ("r", "red"))
            data["known"] = pl.Series(self.labels, dtype=pl.Enum(order))
        return {
            "data": data,
            "n_components": len(self.shares),
            "families": family if self.is_single else Multinomial(list(self.faces)),
            "labels": None if self.labels is None else "known",
            "start": start,
        }

    def distinct_rows(self) -> dict[str, int]:
        """The first row of each kind, by a name for it."""
        shown: dict[str, int] = {}
        for row, pick in enumerate(self.picks):
            label = self.labels[row] if self.labels else None
            shown.setdefault(pick if label is None else f"{pick}, known {label}", row)
        return dict(list(shown.items())[:_MOST_SHOWN])


def teach(lesson: Lesson, n_rounds: int) -> Iterator[list[Block]]:
    """The blocks of the lesson: the data, each round, and what it all shows."""
    problem, symbols = lesson.problem(), "".join(lesson.picks)
    taken = steps(**problem, max_iter=n_rounds)
    tallies = ", ".join(f"{symbols.count(face)} × {face}" for face in lesson.faces)
    things = "coin" if len(lesson.faces) == 2 else "die"
    yield [
        Heading(
            f"{plural(len(lesson.picks), 'pick')} of a hidden {things}, out of {len(lesson.shares)}"
        ),
        Paragraph(f"Seen: {tallies}."),
    ]
    last: list[Step] = []

    def remarks(step: Step) -> Iterator[Block]:
        last[:] = [step]
        yield from checks(lesson, step)

    yield from rounds(taken, lesson.distinct_rows(), remarks)
    if closing := closing_blocks(problem, last[0]):
        yield closing


def closing_blocks(problem: dict[str, Any], last: Step) -> list[Block]:
    closing = identification_blocks(problem)
    if not last.is_fixed_point:
        rounds_run = plural(last.round, "round")
        closing.insert(0, Paragraph(f"EM is still moving after {rounds_run}; --rounds shows more."))
    return [Heading("Findings"), *closing] if closing else []


def identification_blocks(problem: dict[str, Any]) -> list[Block]:
    with warnings.catch_warnings(action="ignore", category=FitWarning):
        findings = fit(**problem).findings
    return [
        Paragraph(f.message, f.title)
        for f in findings
        if f.code in ("not_identified", "degenerate")
    ]


def teach_numbers(
    problem: dict[str, Any], shown: dict[str, int], n_rounds: int
) -> Iterator[list[Block]]:
    taken = list(steps(**problem, max_iter=n_rounds))
    yield from rounds(taken, shown)
    if closing := closing_blocks(problem, taken[-1]):
        yield closing


def checks(lesson: Lesson, step: Step) -> Iterator[Block]:
    """The coins' parameters by their usual letters, and the identity that every step satisfies."""
    k, faces = len(step.classes), lesson.faces
    estimates = step.parameters["estimate"].to_numpy().reshape(k, -1)
    shares, chances = estimates[:, 0], estimates[:, 1:]
    is_two_coins = k == len(faces) == 2
    if is_two_coins:
        values = [f"{value:.4f}" for value in (shares[0], *chances[:, 0])]
        if lesson.labels is not None and None not in lesson.labels:
            counts = step.soft_counts["count"].to_numpy().reshape(k, -1)
            tops = counts[0, 0], *counts[:, 1]
            bottoms = counts[:, 0].sum(), *counts[:, 1:3].sum(axis=1)
            values = [
                f"{top:.0f}/{bottom:.0f} = {value}" if bottom else value
                for top, bottom, value in zip(tops, bottoms, values, strict=True)
            ]
        yield Paragraph("π = {}, p = {}, q = {}.".format(*values))
    if not lesson.is_single:
        return
    overall, n = shares @ chances, len(lesson.picks)
    seen = [Fraction(lesson.picks.count(face), n) for face in faces]
    verb = "=" if np.allclose(overall, np.array(seen, dtype=float), rtol=0, atol=1e-9) else "is not"
    if is_two_coins:
        text = f"πp + (1−π)q = {overall[0]:.4f} {verb} {seen[0]}, the share of {faces[0]} seen."
    else:
        text = (
            f"shares × chances, added over classes = {', '.join(f'{v:.4f}' for v in overall)} "
            f"{verb} {', '.join(map(str, seen))}, the share of each face seen."
        )
    yield Paragraph(text, "Check")
