"""What each covariate does to the classes' odds, in a unit that a reader can picture."""

import math
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import polars as pl

from softcount.families.design import Term
from softcount.fitting.record import ClassName
from softcount.fitting.result import Fit
from softcount.latent.logit import Logit
from softcount.present.blocks import Grid, Number, without_repeats
from softcount.present.tables import p_text
from softcount.present.words import Labels, class_header

_PARAMETER = re.compile(
    r"(first )?coefficient(?:\((.*)\))?(?: from (.*)| (in unit class \d+))?", re.S
)


class Effect(NamedTuple):
    covariate: str
    change: str  # such as "per 10", or "north against east"
    subject: str  # the same, to begin a sentence
    outcome: str  # the class, and where in the model
    against: str
    odds: tuple[float, float | None, float | None]  # with its interval
    p_value: float | None
    note: str | None

    @property
    def interval(self) -> str:
        _, low, high = self.odds
        return "" if low is None or high is None else f"{_ratio(low)} to {_ratio(high)}"

    @property
    def sentence(self) -> str:
        odds = f"the odds of {self.outcome} rather than {self.against}"
        if self.note:
            return f"How {self.covariate} ({self.change}) changes {odds} is {self.note}."
        return f"{self.subject} multiplies {odds} by {_ratio(self.odds[0])} ({self.interval})."


def _ratio(value: float) -> str:
    return format(value, ".2f" if 0.095 < value < 1000 else ".2g")


def readable_unit(spread: float) -> float:
    """1, unless that is a tiny or a huge step for a covariate; then a power of ten."""
    return 1.0 if 0.2 <= spread < 10 else 10.0 ** math.floor(math.log10(spread))


def covariate_terms(fit: Fit) -> list[Term]:
    structure = fit.model.structure
    laws = (structure.first_law[0], getattr(structure, "moves", None))
    return [term for law in laws if isinstance(law, Logit) for term in law.design.terms]


def effects(
    odds: pl.DataFrame, terms: Sequence[Term], reference: ClassName, label: Labels
) -> Iterator[Effect]:
    by_column = {term.column: term for term in terms}
    for row in sorted(odds.to_dicts(), key=lambda row: list(by_column).index(row["column"])):
        term, name, parts = (
            by_column[row["column"]],
            label(row["column"]),
            _PARAMETER.fullmatch(row["parameter"]),
        )
        is_first, level, origin, within = parts.groups() if parts else [None] * 4
        unit = 1.0 if term.levels else readable_unit(term.scale)
        if term.levels:
            change = f"{level} against {term.levels[0]}"
            subject = f"In {name}, {level} rather than {term.levels[0]}"
        else:
            change = f"per {unit:,.10g}"
            subject = f"Each extra {'unit' if unit == 1 else f'{unit:,.10g}'} of {name}"
        own, against = class_header([row["class"], reference])
        if origin is not None:
            own = f"moving from {f'class {origin}' if origin.isdecimal() else origin} to {own}"
        own = f"starting in {own}" if is_first else own + f" {within}" * bool(within)
        ratio, low, high = (
            None if row[key] is None else math.exp(min(unit * math.log(max(row[key], 1e-300)), 700))
            for key in ("odds_ratio", "low", "high")
        )
        yield Effect(
            name,
            change,
            subject,
            own,
            against,
            (ratio or 0.0, low, high),
            row["p_value"],
            row["note"],
        )


def effects_grid(found: Sequence[Effect], level: float) -> Grid:
    rows = [
        [
            e.covariate,
            e.change,
            e.outcome,
            "" if e.note else Number.of(e.odds[0], _ratio(e.odds[0])),
            e.note or e.interval,
            Number.of(e.p_value, p_text(e.p_value)),
        ]
        for e in found
    ]
    return Grid(
        ["Covariate", "Change", "Odds of", "Odds ratio", f"{100 * level:g}% CI", "p"],
        without_repeats(rows),
        3,
    )
