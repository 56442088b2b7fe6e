"""Filling the HTML templates. Everything is escaped unless it is marked as markup here."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup
from matplotlib.figure import Figure

from softcount.errors import printable
from softcount.present.blocks import Block
from softcount.present.html import as_html
from softcount.present.plots.style import as_svg


def page(template: str, **values: Any) -> bytes:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent / "templates"),
        autoescape=True,
        trim_blocks=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    return environment.get_template(template).render(values).encode()


def markup(blocks: Iterable[Block]) -> Markup:
    return Markup(as_html(blocks))


def inline(figure: Figure, name: str) -> Markup:
    # Within HTML, an SVG needs no namespaces; and its groups' names would repeat across figures.
    svg = re.sub(r' xmlns(:xlink)?="[^"]*"', "", as_svg(figure, name), count=2)
    # Its text stays readable: on a narrow screen it scrolls rather than shrinks.
    svg = svg.replace("<svg ", f'<svg style="min-width: {figure.get_figwidth() * 0.95:.2f}in" ', 1)
    return Markup(re.sub(r'<g id="[^"]*"', "<g", svg))
