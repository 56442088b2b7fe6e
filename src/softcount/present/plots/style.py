"""What all the figures share: colours, fonts, and users' text kept as text."""

import functools
import io
import itertools
import textwrap
import warnings
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec

import matplotlib as mpl
from matplotlib import font_manager
from matplotlib.figure import Figure
from rich.cells import cell_len, chop_cells, set_cell_size

from softcount.errors import printable

Arguments = ParamSpec("Arguments")

# Okabe and Ito's colours, then three of Paul Tol's. Markers differ too, so colour is never alone.
COLOURS = (
    "#0072B2",
    "#D55E00",
    "#009E73",
    "#CC79A7",
    "#E69F00",
    "#56B4E9",
    "#000000",
    "#882255",
    "#999933",
    "#332288",
)
MARKERS = "os^Dv<>PXh*"
INK, FAINT = "#333333", "#DDDDDD"

_WIDE_FONTS = (
    *(
        "Noto Sans CJK SC",
        "Noto Sans CJK JP",
        "Source Han Sans SC",
        "PingFang SC",
        "Hiragino Sans GB",
    ),
    *("Microsoft YaHei", "SimHei", "WenQuanYi Zen Hei", "WenQuanYi Micro Hei", "Arial Unicode MS"),
)


def colour(k: int) -> str:
    return COLOURS[k % len(COLOURS)]


def marker(k: int) -> str:
    return MARKERS[k % len(MARKERS)]


def label(text: object, most: int = 34) -> str:
    """Short enough for an axis, keeping both ends, which is where similar names differ."""
    plain = printable(str(text))
    if cell_len(plain) > most:
        tail = set_cell_size(plain[::-1], most // 3)[::-1].lstrip()
        plain = f"{set_cell_size(plain, most - most // 3 - 1).rstrip()}…{tail}"
    return plain.replace("$", r"\$")


def shortened(texts: Sequence[str], width: int, n_lines: int = 2) -> list[str]:
    """Wrapped to fit. One that is too long first loses the words that it shares with another."""
    words = {text: printable(text).split() for text in texts}

    def fitted(text: str) -> str:
        own, others = words[text], [w for other, w in words.items() if other != text]
        if len(_lines(text, width)) <= n_lines:
            return wrapped(text, width, n_lines)
        fronts, backs = ({0, *(_n_shared(own[::s], w[::s]) for w in others)} - {1} for s in (1, -1))
        for front, back in sorted(itertools.product(fronts, backs), key=sum):
            kept = " ".join(own[front : len(own) - back])
            if front + back < len(own) and not any(
                f" {kept} " in f" {' '.join(w)} " for w in others
            ):
                text = "…" * bool(front) + kept + "…" * bool(back)
            if len(_lines(text, width)) <= n_lines:
                break
        return wrapped(text, width, n_lines)

    found = [fitted(text) for text in texts]
    clashes = {
        short
        for short in found
        if len({t for t, s in zip(texts, found, strict=True) if s == short}) > 1
    }
    return [f"{short} [{i + 1}]" if short in clashes else short for i, short in enumerate(found)]


def _n_shared(left: list[str], right: list[str]) -> int:
    return next(
        (i for i, (a, b) in enumerate(zip(left, right, strict=False)) if a != b),
        min(len(left), len(right)),
    )


def _lines(text: str, width: int) -> list[str]:
    return [
        line for part in textwrap.wrap(printable(text), width) for line in chop_cells(part, width)
    ]


def wrapped(text: str, width: int, n_lines: int = 3) -> str:
    lines = _lines(text, width)
    kept = [*lines[: n_lines - 1], " ".join(lines[n_lines - 1 :])]
    return "\n".join(label(line, width) for line in kept if line)


class Picture(Figure):
    def _repr_png_(self) -> bytes:
        """Lets a notebook show it even when pyplot has not been set up."""
        image = io.BytesIO()
        self.savefig(image, format="png", dpi=110)
        return image.getvalue()


def picture(width: float, height: float) -> Figure:
    return Picture(figsize=(width, height), dpi=150, layout="constrained")


@functools.cache
def _settings() -> dict[Any, Any]:
    installed = {font.name for font in font_manager.fontManager.ttflist}
    return {
        "font.family": [
            "DejaVu Sans",
            *(name for name in _WIDE_FONTS if name in installed),
            "sans-serif",
        ],
        "font.size": 8.5,
        "text.usetex": False,
        "text.parse_math": True,
        "axes.titlesize": 9,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.edgecolor": INK,
        "axes.linewidth": 0.7,
        "axes.axisbelow": True,
        "axes.formatter.useoffset": False,
        "grid.color": "#E8E8E8",
        "grid.linewidth": 0.6,
        "legend.frameon": False,
        "lines.linewidth": 1.3,
        "lines.markersize": 4.5,
    }


def styled[**Arguments](draw: Callable[Arguments, Figure]) -> Callable[Arguments, Figure]:
    """Draw in our style, without changing the user's own settings."""

    @functools.wraps(draw)
    def drawn(*arguments: Arguments.args, **options: Arguments.kwargs) -> Figure:
        with mpl.rc_context(_settings()):
            figure = draw(*arguments, **options)
            for axes in figure.axes:  # ticks are otherwise made later, in the user's style
                axes.tick_params(labelsize=8, labelfontfamily=_settings()["font.family"], color=INK)
        return figure

    return drawn


def as_svg(figure: Figure, name: str) -> str:
    """For a page. Text stays text, so the browser's fonts draw it in any script."""
    image = io.StringIO()
    with mpl.rc_context({"svg.fonttype": "none", "svg.hashsalt": name}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure.savefig(
            image, format="svg", metadata=dict.fromkeys(["Date", "Creator", "Format", "Type"])
        )
    return image.getvalue()[image.getvalue().index("<svg") :]
