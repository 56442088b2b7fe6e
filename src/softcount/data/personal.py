"""Columns of text that must not become a model's levels, since those are saved word for word."""

import re
from collections.abc import Sequence

import numpy as np

from softcount.arrays import Floats
from softcount.data.scales import is_on_a_scale

_CONTACT = re.compile(
    r"[^@\s]+@[^@\s]+\.\w+|https?://|\b\d{1,3}(\.\d{1,3}){3}\b"  # mail, web and IP addresses
    r"|(\+\d{1,3}[ .-]?)?\(?\d{3}\)?[ .-]\d{3}[ .-]\d{4}\b|^\+\d[\d ()./-]{7,}$"  # telephones
    r"|(?i:\b\d+\w? [\w' ]+ (street|st|road|rd|avenue|ave|lane|ln|drive|dr|blvd|way|court|close)\b)"
    r"|(?i:(stra(ss|ß)e|str\.|weg|gasse) \d+|^\d+,? (rue|avenue|calle|via) )"
)
_PEOPLE = (
    "patient|doctor|client|customer|employee|interviewer|student|teacher|respondent|participant"
)
_NAMED_PERSONAL = re.compile(
    rf"^((your|first|last|middle|full|sur|fore|given|family|nick|user|contact|person|{_PEOPLE}) ?)?"
    r"name$|\b(e ?mail|address|street|phone|telephone)( \d| line \d| number)?$"
)
_NAMED_REMARK = re.compile(r"\b(comments?|remarks?|notes?|feedback|specify|text)$")
_PERSON = re.compile(r"[^\W\d_a-z][\w'\u2019.-]*(,? [^\W\d_a-z][\w'\u2019.-]*){1,3}")
_FEW = 12  # levels that any question may have
_ROWS_A_LEVEL = 10  # below this, many levels name people or places, and are no answers
_FEWEST_ROWS = 20  # in fewer, any answer may occur once
_SENTENCE = 3  # words

_DETAILS = "it looks like names or addresses, which a model would save word for word"
_REMARKS = "it holds one-off remarks, which a model would save word for word"


def why_private(
    name: str, levels: Sequence[str], sizes: Floats, n: float, *, is_chosen: bool
) -> str | None:
    """`sizes` are the levels' rows among `n`. A column that the user chose needs plainer signs."""
    if any(_CONTACT.search(level) for level in levels):
        return _DETAILS
    is_once = sizes <= 1
    lengths = np.array([len(level.split()) for level in levels])
    is_long = is_once & (lengths >= _SENTENCE) & (lengths > lengths[~is_once].max(initial=0))
    is_scale = is_on_a_scale(levels)
    if n >= _FEWEST_ROWS and is_long.any() and not is_scale:
        return _REMARKS
    if is_chosen or is_scale:
        return None
    words = " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()))
    are_people = np.mean([bool(_PERSON.fullmatch(level)) for level in levels]) > 0.8
    is_many = len(levels) > _FEW
    if (len(levels) > 2 and _NAMED_PERSONAL.search(words)) or (
        are_people and (is_many or re.search(rf"({_PEOPLE}|name)$", words))
    ):
        return _DETAILS
    if is_many and sizes.mean() < _ROWS_A_LEVEL:
        return f"it has {len(levels)} different values with few rows each, like names"
    is_mostly_once = n >= _FEWEST_ROWS and is_once.sum() >= max(len(levels) / 2, 2)
    return _REMARKS if is_mostly_once or (is_once.any() and _NAMED_REMARK.search(words)) else None
