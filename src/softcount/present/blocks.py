"""The pieces that every summary is made of. All their text is plain; renderers escape it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from softcount.flags import as_flags

MOST_TABLE_ROWS = 200


@dataclass(frozen=True)
class Heading:
    text: str


@dataclass(frozen=True)
class Paragraph:
    text: str
    label: str = ""  # stands out before the text


@dataclass(frozen=True)
class Grid:
    """A table whose first `n_labels` columns are names, and the rest numbers.

    A row of one cell is a heading across the whole table.
    """

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    n_labels: int = 1


@dataclass(frozen=True)
class Code:
    """Text to copy, which must not be broken into lines."""

    text: str


type Block = Heading | Paragraph | Grid | Code


class Number(str):
    """A cell's text, with the value behind it for a spreadsheet."""

    value: float

    @classmethod
    def of(cls, value: float | None, text: str) -> str:
        if value is None or not math.isfinite(value):
            return ""
        cell = cls(text)
        cell.value = value
        return cell


def shown(value: float | None, style: str) -> str:
    return "" if value is None else Number.of(value, format(value, style).removesuffix("."))


def for_command(block: Block) -> Block:
    return replace(block, text=as_flags(block.text)) if isinstance(block, Paragraph) else block


def numbers(values: Sequence[float], digits: int = 4, resolve: float = math.inf) -> list[str]:
    """A row of numbers with common decimals, enough to show differences the size of `resolve`."""
    sizes = [abs(value) for value in values if value and math.isfinite(value)]
    if not sizes:
        return [f"{value:g}" for value in values]
    largest, finest = max(sizes), min(max(min(sizes), max(sizes) / 1e3), resolve or math.inf)
    if not 1e-4 <= largest < 1e13:
        return [f"{value:.{digits}g}" for value in values]
    decimals = max(digits - 1 - math.floor(math.log10(largest)), 1 - math.floor(math.log10(finest)))
    return [f"{value:z.{min(max(decimals, 0), 10)}f}" for value in values]


def without_repeats(rows: Sequence[Sequence[str]]) -> list[list[str]]:
    """Blank each first cell that repeats the one above."""
    above = [None, *(row[0] for row in rows)]
    return [
        ["" if row[0] == last else row[0], *row[1:]] for row, last in zip(rows, above, strict=False)
    ]
