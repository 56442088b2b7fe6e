"""Arguments that several commands share, and how they all print a result."""

import contextlib
import json
import sys
import warnings
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from typing import Annotated, Any

import typer

from softcount.errors import FitWarning, printable
from softcount.flags import as_flags

command_line: ContextVar[str] = ContextVar("command line")  # as it was typed

Model = Annotated[str, typer.Argument(metavar="MODEL", help="A file that `fit --save` wrote.")]
Fitted = Annotated[str, typer.Argument(metavar="FILE", help="The data that it was fitted to.")]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
Seed = Annotated[int, typer.Option(metavar="N", help="The seed of the bootstrap.")]
Level = Annotated[float, typer.Option(help="The coverage of the intervals.")]
Relate = Annotated[
    list[str] | None,
    typer.Option(
        metavar="A,B",
        rich_help_panel="Three steps",
        help="Covariates of the classes, once those are fitted.",
    ),
]
Outcomes = Annotated[
    list[str] | None,
    typer.Option(
        metavar="A,B",
        rich_help_panel="Three steps",
        help=(
            "Distal outcomes. Name a family as fit's option does, with =: poisson=A,B or "
            "binomial=A:10; or give a regression, Y~X."
        ),
    ),
]
Adjust = Annotated[
    list[str] | None,
    typer.Option(
        metavar="A,B",
        rich_help_panel="Three steps",
        help="Columns to hold equal when outcomes are compared.",
    ),
]
Report = Annotated[
    str | None, typer.Option(metavar="FILE", help="Write a self-contained HTML report.")
]
Tables = Annotated[
    str | None,
    typer.Option(metavar="FILE", help="Write tables for a paper: .docx, .xlsx, .tex or .csv."),
]
Reference = Annotated[
    str | None, typer.Option(metavar="CLASS", help="The class that odds ratios are against.")
]
Cluster = Annotated[
    str | None,
    typer.Option(metavar="COL", help="Clusters of rows, in place of the fit's own."),
]


@contextlib.contextmanager
def warnings_afterwards(as_json: bool) -> Iterator[None]:
    """Repeat serious findings on standard error, unless a terminal has just shown them."""
    with warnings.catch_warnings(record=True, action="always", category=FitWarning) as caught:
        yield
    for warning in caught or () if as_json or not sys.stdout.isatty() else ():
        print(f"softcount: warning: {printable(as_flags(str(warning.message)))}", file=sys.stderr)


def show(result: Any, as_json: bool) -> None:
    from softcount.present.results import blocks_of

    if as_json:
        print(json.dumps(result.to_dict(), indent=1))
    else:
        show_blocks(blocks_of(result))


def show_blocks(blocks: Iterable[Any]) -> None:
    from softcount.present.blocks import for_command
    from softcount.present.text import as_text

    print(as_text(map(for_command, blocks)))


def items(texts: Iterable[str]) -> list[str]:
    return [item.strip() for text in texts for item in text.split(",") if item.strip()]
