"""How results print. The presenting layer is above them, so the package connects it here."""

from collections.abc import Callable

renderers: dict[str, Callable[[object], str]] = {}


class Shown:
    """A result that prints as a summary, and as HTML in a notebook."""

    def __repr__(self) -> str:
        return renderers["text"](self)

    def _repr_html_(self) -> str:
        return renderers["html"](self)
