"""Blocks as plain text for a terminal."""

import textwrap
from collections.abc import Iterable

from rich.cells import cell_len

from softcount.errors import printable
from softcount.present.blocks import Block, Code, Grid, Heading

_WIDTH = 88


def as_text(blocks: Iterable[Block]) -> str:
    lines: list[str] = []
    previous: Block | None = None
    for block in blocks:
        follows_table = isinstance(previous, Grid) or isinstance(block, Grid)
        if previous and (
            isinstance(block, Heading) or (follows_table and not isinstance(previous, Heading))
        ):
            lines.append("")
        if isinstance(block, Heading):
            lines.append(printable(block.text))
        elif isinstance(block, Grid):
            lines += _grid(block)
        elif isinstance(block, Code):
            lines.append(f"  {printable(block.text)}")
        else:
            text = printable(f"{block.label}: {block.text}" if block.label else block.text)
            hanging = "    " if block.label else "  "
            lines += textwrap.wrap(
                text, _WIDTH, initial_indent="  ", subsequent_indent=hanging, break_on_hyphens=False
            )
        previous = block
    return "\n".join(lines)


def _grid(grid: Grid) -> list[str]:
    rows = [[printable(cell) for cell in row] for row in (grid.header, *grid.rows) if any(row)]
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    if any(grid.header):
        rows.insert(1, ["-" * w if cell else "" for cell, w in zip(rows[0], widths, strict=True)])

    def padded(position: int, cell: str) -> str:
        padding = " " * (widths[position] - cell_len(cell))
        return cell + padding if position < grid.n_labels else padding + cell

    return [("  " + "  ".join(padded(*pair) for pair in enumerate(row))).rstrip() for row in rows]
