"""One file, opened: its header, and its rows in blocks that can be read in any order, anywhere."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import polars as pl

from softcount.data.reading.header import Header

type Types = Mapping[str, Any]  # a Polars type for each column


class Cells(NamedTuple):
    frame: pl.DataFrame
    first_row: int | None  # the file's own number for its first row of data, if that is known


# Given the columns' types, it raises MisfitError unless the cells bear them out.
type Block = Callable[[Types], Cells]


class MisfitError(Exception):
    pass


@dataclass(frozen=True)
class Sheet:
    name: str  # as the user wrote it
    header: Header
    blocks: Callable[[], Iterator[Block]]  # at least one
    notes: Sequence[str]
    is_whole: bool = True  # whether it is one block that fits in memory
    first_rows: Sequence[Sequence[str]] = ()  # as text, where parsing them by type saves time
    missing_words: Sequence[str] = ()  # that this format adds
    encoding: str | None = None
    separator: str | None = None

    @property
    def prefers_comma(self) -> bool:
        """As a decimal mark."""
        return self.separator is not None and (self.separator != "," or len(self.header.names) == 1)
