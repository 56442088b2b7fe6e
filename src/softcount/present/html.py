"""Blocks as HTML for a notebook."""

from collections.abc import Iterable, Sequence
from html import escape

from softcount.errors import printable
from softcount.present.blocks import Block, Code, Grid, Heading


def as_html(blocks: Iterable[Block]) -> str:
    # The classes keep a notebook from reading "$5 to $10" as mathematics.
    body = "\n".join(map(_block, blocks))
    return f'<div class="softcount tex2jax_ignore mathjax_ignore">\n{body}\n</div>'


def _safe(text: str) -> str:
    return escape(printable(text))


def _block(block: Block) -> str:
    if isinstance(block, Heading):
        return f"<h4>{_safe(block.text)}</h4>"
    if isinstance(block, Grid):
        header = _row("th", block.header, block.n_labels) if any(block.header) else ""
        rows = "\n".join(_row("td", row, block.n_labels) for row in block.rows)
        return f"<table>\n<thead>{header}</thead>\n<tbody>\n{rows}\n</tbody>\n</table>"
    if isinstance(block, Code):
        return f"<p><code>{_safe(block.text)}</code></p>"
    label = f"<b>{_safe(block.label)}:</b> " if block.label else ""
    return f"<p>{label}{_safe(block.text)}</p>"


def _row(tag: str, cells: Sequence[str], n_labels: int) -> str:
    if len(cells) == 1 and tag == "td":
        return f'<tr><th colspan="99" scope="rowgroup">{_safe(cells[0])}</th></tr>'
    aligned = (
        f'<{tag} style="text-align: {"left" if i < n_labels else "right"}">{_safe(cell)}</{tag}>'
        for i, cell in enumerate(cells)
    )
    return f"<tr>{''.join(aligned)}</tr>"
