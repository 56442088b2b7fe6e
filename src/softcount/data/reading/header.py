"""Which rows of a sheet or text file name and describe the columns."""

import itertools
import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from softcount.data.read_options import Reading
from softcount.data.reading.cell_text import MISSING_WORDS, NUMBER_LIKE
from softcount.data.table import check_width
from softcount.errors import InputError, listing

ROWS_EXAMINED = 60
UNNAMED = re.compile(r"unnamed \d+")
_PLACEHOLDERS = {"Response", "Open-Ended Response"}  # SurveyMonkey's, under a lone question
_FULL = 0.7  # of the fullest rows; a title has fewer cells than that

type Row = Sequence[str]


class Header(NamedTuple):
    names: list[str]
    labels: dict[str, str]
    first: int  # the position of its first row
    end: int  # and of the first row of data

    @property
    def note(self) -> str:
        if self.end - self.first > 1:
            return f"header in rows {self.first + 1} to {self.end}"
        return f"header in row {self.end}" if self.end else "no header"


def find_header(
    grid: Sequence[Sequence[str | None]], given: int | None, earlier: Reading
) -> Header:
    """From a file's first rows, the user's header row, and how the model's own file was read."""
    rows = [[" ".join((cell or "").split()) for cell in row] for row in grid]
    if not any(map(any, rows)):
        raise InputError("it is empty")
    check_width(max(map(len, rows)))
    if given is None and earlier.options.header_row is not None:
        named = (i + 1 for i, row in enumerate(rows) if earlier.columns.keys() & set(row))
        given = next(named, earlier.options.header_row)
    if given == 0:
        return Header([f"x{i}" for i in range(len(next(filter(any, rows))))], {}, 0, 0)
    if given is not None and given > len(rows):
        raise InputError(f"it has no row {given} to be the header")
    position = _first_full(rows) if given is None else given - 1
    for top in range(0 if given is None else position, min(position + 1, len(rows) - 2)):
        if _are_tiers(rows[top], rows[top + 1], rows[top + 2 :], is_lower_full=top + 1 == position):
            return _checked(*_joined(rows[top], rows[top + 1]), top, top + 2)
    if given is None and _is_data(rows[position], position):
        raise InputError(
            f"row {position + 1} holds numbers where the columns' names should be. If there is no "
            "header, use --header-row 0; otherwise give its --header-row, or the --separator"
        )
    n_extra = _describing_rows(rows[position], rows[position + 1 :])
    labels = rows[position + 1] if n_extra else []
    return _checked(rows[position], labels, position, position + 1 + n_extra)


def _first_full(rows: Sequence[Row]) -> int:
    # A column of row numbers has no name.
    filled = [(n := sum(map(bool, row))) + (0 < n < len(row) and not row[0]) for row in rows]
    fullest = sorted(filled)[-min(len(filled) // 4 + 1, 3)] or max(filled)
    return next(i for i, n in enumerate(filled) if n > _FULL * fullest)


def _is_data(row: Row, position: int) -> bool:
    """All numbers, unless they only count the columns."""
    cells = [cell for cell in row if cell]
    if not all(map(NUMBER_LIKE.fullmatch, cells)):
        return False
    start = int(cells[0]) if cells[0].isdecimal() and len(cells[0]) < 9 else -1
    is_numbering = cells == [str(start + i) for i in range(len(cells))]
    return not (position == 0 and is_numbering and (start == 0 or len(cells) > 2))


def _columns(rows: Sequence[Row], width: int) -> list[Collection[str]]:
    full = [row for row in rows if len(row) == width]
    return [{row[j] for row in full} - set(MISSING_WORDS) for j in range(width)]


def _are_tiers(upper: Row, lower: Row, body: Sequence[Row], *, is_lower_full: bool) -> bool:
    """Whether two rows are one header: merged cells, or questions above their parts."""
    if len(upper) != len(lower) or sum(map(bool, upper)) < 2:
        return False
    if not lower[0] and _PLACEHOLDERS & set(lower):
        return True
    cells = list(zip(upper, lower, _columns(body, len(upper)), strict=True))
    is_data = any(below in rest or NUMBER_LIKE.fullmatch(below) for _, below, rest in cells)
    if is_data or any(rest and not above and not below for above, below, rest in cells[1:]):
        return False
    named = list(filter(None, lower))
    spans_rows = any(above and not below and rest for above, below, rest in cells)
    spans_columns = any(below and not above for above, below, _ in cells[1:])
    return spans_columns and (spans_rows or (is_lower_full and len(set(named)) < len(named)))


def _joined(upper: Row, lower: Row) -> tuple[Row, Row]:
    """The names and the labels. A part keeps its own name where no other has it."""
    parts = ["" if cell in _PLACEHOLDERS else cell for cell in lower]
    spread: Iterator[str] = itertools.accumulate(upper, lambda before, cell: cell or before)
    labels = [
        " - ".join(filter(None, (above if own or below else "", part)))
        for above, own, below, part in zip(spread, upper, lower, parts, strict=True)
    ]
    uses = Counter([*parts, *upper])
    is_open = [part.startswith("Other (") for part in parts]
    triples = zip(parts, labels, is_open, strict=True)
    return [p if p and uses[p] == 1 and not other else label for p, label, other in triples], labels


def _describing_rows(names: Row, rows: Sequence[Row]) -> int:
    """How many rows under the names hold question texts, and then Qualtrics' import codes."""
    if len(rows) < 2 or len(rows[0]) != len(names):
        return 0
    if any(cell.startswith(('{"ImportId"', "{'ImportId'")) for cell in rows[1]):
        return 2
    if ("StartDate", "Start Date") in zip(names, rows[0], strict=True):
        return 1
    # Different words over every column of numbers. One person's refusals would be the same word.
    pairs = zip(rows[0], _columns(rows[1:], len(names)), strict=True)
    words = [cell for cell, rest in pairs if rest and all(map(NUMBER_LIKE.fullmatch, rest))]
    is_words = not any(cell in MISSING_WORDS or NUMBER_LIKE.fullmatch(cell) for cell in words)
    return int(is_words and 2 < len(words) == len(set(words)))


def _checked(row: Row, labels: Row, first: int, end: int) -> Header:
    names = [name or f"unnamed {i + 1}" for i, name in enumerate(row)]
    if repeats := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(
            f"in row {first + 1}, more than one column is named {listing(repeats)}. Rename them"
        )
    return Header(
        names, {n: text for n, text in zip(names, labels, strict=False) if text}, first, end
    )


def require_same_columns(by_file: Mapping[str, Sequence[str]]) -> None:
    (first, names), *others = by_file.items()
    for other, own in others:
        if odd := sorted(set(own) ^ set(names)):
            raise InputError(f"{first!r} and {other!r} do not both have {listing(odd)}")
