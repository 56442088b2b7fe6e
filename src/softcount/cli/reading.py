"""The options of every command that reads a data file."""

import functools
import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any

import typer

from softcount.cli.common import items

if TYPE_CHECKING:
    from softcount.data.read_options import ReadOptions

_OPTIONS = {
    "missing": (list[str], "99,-9", "Codes that mean a missing cell. COL:99 is for one column."),
    "order": (list[str], "A,B,C", "Answers in their order. COL:A,B,C is for one column."),
    "sheet": (str, "NAME|N", "A workbook's sheet; the first that is visible by default."),
    "header_row": (int, "N", "The row with the columns' names; 0 if there is none."),
    "encoding": (str, "NAME", "Such as utf-8, cp1252 or gbk; detected by default."),
    "separator": (str, "CHAR", "One character, tab or space; detected by default."),
    "decimal": (str, "MARK", "A point or a comma; detected by default."),
}


def reads_a_file(command: Callable[..., None]) -> Callable[..., None]:
    """Put those options in the place of the command's last parameter, `reading`."""

    @functools.wraps(command)
    def with_options(**arguments: Any) -> None:
        command(reading=read_options({name: arguments.pop(name) for name in _OPTIONS}), **arguments)

    *own, _ = inspect.signature(command).parameters.values()
    added = (
        inspect.Parameter(
            name,
            inspect.Parameter.KEYWORD_ONLY,
            default=None,
            annotation=Annotated[
                kind | None, typer.Option(metavar=metavar, help=text, rich_help_panel="File")
            ],
        )
        for name, (kind, metavar, text) in _OPTIONS.items()
    )
    signature = inspect.Signature([*own, *added])
    vars(with_options).update(__signature__=signature)
    with_options.__annotations__ = {name: p.annotation for name, p in signature.parameters.items()}
    return with_options


def read_options(given: dict[str, Any]) -> ReadOptions:
    from softcount.data.read_options import EVERY_COLUMN, ReadOptions

    for option in ("missing", "order"):
        by_column: dict[str, list[str]] = {}
        for text in given.get(option) or ():
            column, _, values = text.rpartition(":")
            by_column.setdefault(column or EVERY_COLUMN, []).extend(items([values]))
        given[option] = by_column
    return ReadOptions.of(**given)
