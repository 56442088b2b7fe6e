"""A row of totals at the foot of a sheet, which is no case."""

import re
from collections import Counter
from collections.abc import Callable, Iterable

import numpy as np
import polars as pl

from softcount.data.large.pieces import Piece
from softcount.errors import InputError

_TOTAL = re.compile(
    r"((grand|overall) )?(totals?|sum|mean|average)\W*|gesamt|summe|合计|总计|合計|итого", re.I
)
_FOOT = 3  # rows that may be totals
_GLIMPSE = 50  # rows whose sum alone rules most columns out
_ROUNDING = 1e-4


def refuse_totals(last: Piece, pieces: Callable[[], Iterable[Piece]]) -> None:
    """`pieces` gives all the rows, `last` among them. It is called only for a suspect."""
    frame = last.frame
    rows = np.arange(frame.height) if last.blank is None else np.flatnonzero(~last.blank)
    for row in rows[-_FOOT:].tolist():
        cells = frame.row(row, named=True)
        words = {n: c for n, c in cells.items() if isinstance(c, str) and _TOTAL.fullmatch(c)}
        numbers = {n: c for n, c in cells.items() if frame[n].dtype.is_numeric() and c is not None}
        early = frame.head(min(row, _GLIMPSE))
        sums = {n: c for n, c in numbers.items() if 1.001 * abs(c) >= max(abs(_sum(early[n])), 3)}
        if not words and not 2 * len(sums) >= len(numbers) > 0:
            continue
        below, n_rows = frame[row:], row - frame.height
        uses, above = Counter[str](), {name: -_sum(below[name]) for name in sums}
        for piece in pieces():
            n_rows += piece.frame.height
            uses.update({n: int((piece.frame[n] == c).sum()) for n, c in words.items()})
            uses.update({n: int((piece.frame[n] != 0).sum()) for n in sums})
            above = {n: above[n] + _sum(piece.frame[n]) for n in sums}
        added = [
            n for n, c in sums.items() if abs(above[n] - c) <= _ROUNDING * abs(c) and uses[n] > 3
        ]
        causes = [f"column {n!r} says {word!r}" for n, word in words.items() if uses[n] == 1]
        # Among a few rows, one column can add up by chance.
        if 2 * len(added) >= len(numbers) > 0 and (len(added) > 1 or n_rows >= 10):
            causes.append(f"its {added[0]!r} is the sum of those above")
        if causes and n_rows >= 3:
            raise InputError(
                f"{last.row_name(row)} looks like a totals row, since {causes[0]}. Delete it, or "
                "it would be fitted as a case"
            )


def _sum(cells: pl.Series) -> float:
    return float(cells.cast(pl.Float64).sum())
