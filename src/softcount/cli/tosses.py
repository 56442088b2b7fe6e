"""The strings that `softcount trace` takes, as a lesson."""

import os
import re
import unicodedata
from fractions import Fraction

import numpy as np

from softcount.arrays import Floats
from softcount.data.inputs import as_table
from softcount.errors import InputError, listing, plural
from softcount.fitting.options import generator, whole_number
from softcount.present.lesson import Lesson
from softcount.present.working import Measurements

_ALPHABETS = ("HT", "10", "正反", "123456")  # a coin's heads comes first
_SEPARATORS = re.compile(r"[\s,;、]+")
_UNKNOWN = "?-_."
_MOST_CLASSES, _MOST_VALUES = 20, 10_000
_NUMBER = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]{1,2})?")


def read_lesson(
    tosses: str, labels: str | None, k: int | None, start: str | None, seed: int
) -> Lesson:
    groups = _words(tosses.upper())
    picks = list(groups[0]) if len(groups) == 1 else groups
    faces = _alphabet("".join(picks))
    known = None if labels is None else _labels(labels, len(picks))
    if k is None:
        k = max(len(set(known or ()) - {None}), 2)
    k = whole_number("-k", k, 1, _MOST_CLASSES)
    if start is None:
        chances: Floats = generator(seed).dirichlet(np.full(len(faces), 2.0), k)[:, :-1]
        shares: Floats = np.full(k - 1, 1 / k)
    else:
        shares, chances = _start(start, k, len(faces))
    return Lesson(picks, faces, known, [*shares, max(1 - float(shares.sum()), 0)], chances)


def _words(text: str) -> list[str]:
    return [word for word in _SEPARATORS.split(unicodedata.normalize("NFKC", text)) if word]


def _alphabet(symbols: str) -> str:
    if not symbols:
        raise InputError("There are no tosses. Try: softcount trace HTHHTTHHTTH")
    alphabet = max(_ALPHABETS, key=lambda faces: sum(symbol in faces for symbol in symbols))
    for position, symbol in enumerate(symbols):
        if symbol not in alphabet:
            raise InputError(
                f"Toss {position + 1} is {symbol!r}. Use one of these throughout: H and T, "
                "1 and 0, 正 and 反, or 1 to 6 for dice."
            )
    return alphabet


def _labels(text: str, n_picks: int) -> list[str | None]:
    words = _words(text)
    if not "".join(words).isprintable():
        raise InputError(f"--labels must be plain text, not {text!r}.")
    names = words if len(words) == n_picks else list("".join(words))
    if len(names) != n_picks:
        raise InputError(
            f"--labels has {plural(len(names), 'label')} for {plural(n_picks, 'pick')}. "
            "Give one each, with ? where it is not known."
        )
    return [None if name in _UNKNOWN else name for name in names]


def _start(text: str, k: int, n_faces: int) -> tuple[Floats, Floats]:
    try:
        values = np.array([_number(word) for word in _words(text)])
    except ValueError, ZeroDivisionError, OverflowError:
        values = np.empty(0)
    wanted = k - 1 + k * (n_faces - 1)
    if len(values) != wanted or not ((values >= 0) & (values <= 1)).all():
        each = "coin's chance of heads" if n_faces == 2 else "die's chances of 1 to 5"
        shares = "the first class's share" if k == 2 else "every share but the last"
        raise InputError(
            f"--start needs {wanted} numbers from 0 to 1, with commas between: {shares}, then "
            f"each {each}. It got {text!r}."
        )
    return values[: k - 1], values[k - 1 :].reshape(k, n_faces - 1)


def _number(word: str) -> float:
    return float(Fraction(word)) if "/" in word else float(word)


def read_numbers(
    text: str, column: str | None, k: int | None, start: str | None, *, is_sure: bool
) -> Measurements | None:
    """A column of a file, or typed numbers; or None for what can only be tosses or rolls."""
    words, name = _words(text), "x"
    if column is not None or text.startswith("example:") or (os.path.isfile(text) and "." in text):
        table = as_table(text)
        if column is None and len(table.names) > 1:
            raise InputError(f"Name one of {listing(table.names)} with --column.")
        name = column or table.names[0]
        values = table[name].numbers().astype(np.float64)
    elif is_sure or (
        len(words) > 1
        and all(map(_NUMBER.fullmatch, words))
        and not any(set("".join(words)) <= set(faces) for faces in _ALPHABETS)
    ):
        if odd := [word for word in words if not _NUMBER.fullmatch(word)]:
            raise InputError(f"{odd[0]!r} is not a number.")
        values = np.array(words, float)
    else:
        return None
    values = values[~np.isnan(values)]
    means = (
        None
        if start is None
        else [float(w) if _NUMBER.fullmatch(w) else np.nan for w in _words(start)]
    )
    k = whole_number("-k", k or (len(means) if means else 2), 1, _MOST_CLASSES)
    if len(np.unique(values)) <= k or len(values) > _MOST_VALUES:
        raise InputError(
            f"The lesson needs more than {k} different numbers, and at most {_MOST_VALUES:,} in "
            f"all."
        )
    if means is not None and (len(means) != k or not np.isfinite(means).all()):
        raise InputError(f"--start needs {k} means, with commas between. It got {start!r}.")
    # A poor guess, so that there is something to watch.
    guesses = values.mean() + values.std() * np.linspace(-0.2, 0.6, k)
    return Measurements(values, name, means or [float(f"{x:.6g}") for x in guesses])
