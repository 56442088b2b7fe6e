"""Command-line text as the options of `fit`."""

import csv
import itertools
import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, cast, get_args

from softcount import limits
from softcount.data.files import read_bytes
from softcount.data.large.stream import Stream
from softcount.data.outliers import Bounds
from softcount.data.table import Table, refuse_unknown
from softcount.errors import InputError
from softcount.families.base import FamilySpec
from softcount.families.binomial import Binomial
from softcount.families.categorical import Categorical
from softcount.families.design import Numeric
from softcount.families.gaussian.spec import Gaussian, Transform
from softcount.families.joint import Joint
from softcount.families.multinomial import Multinomial
from softcount.families.ordinal import Ordinal
from softcount.families.overdispersed import BetaBinomial, DirichletMultinomial, NegativeBinomial
from softcount.families.poisson import Poisson
from softcount.families.ratings import Ratings
from softcount.families.regression import Link, Regression
from softcount.families.student import StudentT
from softcount.fitting.options import class_count, one_of
from softcount.fitting.result import load

_PLAIN: dict[str, Any] = {
    "ordinal": Ordinal,
    "joint": Joint,
    "poisson": Poisson,
    "negative-binomial": NegativeBinomial,
    "multinomial": Multinomial,
    "dirichlet-multinomial": DirichletMultinomial,
}
_MARKS: dict[str, Any] = {"categorical": Categorical, "numeric": Numeric}
FAMILY_OPTIONS = [
    "categorical",
    *_PLAIN,
    "gaussian",
    "student",
    "hurdle",
    "binomial",
    "beta-binomial",
    "regression",
]


def names(text: str, table: Table | Stream) -> list[str]:
    """Columns from "a,b", where a name with a comma is in double quotes, and "a..d" is a run."""
    if text in table:
        return [text]
    try:
        items = next(csv.reader([re.sub(r"[\r\n]", " ", text)], skipinitialspace=True), [])
    except csv.Error as error:
        raise InputError(f"{text[:40]!r} is not a list of columns: {error}.") from None
    found: list[str] = []
    for item in items:
        name = item if item in table else item.strip()
        first, _, last = name.partition("..")
        if name not in table and first in table and last in table:
            begin, end = sorted((table.names.index(first), table.names.index(last)))
            found += table.names[begin : end + 1]
        elif name:
            found.append(name)
    return found


def _with_suffix(text: str, table: Table | Stream) -> tuple[list[str], str | None]:
    """Split "x,y:diag", unless the colon belongs to a column's name."""
    columns = names(text, table)
    head, colon, suffix = text.rpartition(":")
    if not colon or all(name in table for name in columns):
        return columns, None
    return names(head, table), suffix.strip()


def _blocks(
    texts: Sequence[str] | None, table: Table | Stream, default: str | None = None
) -> Iterator[tuple[list[str], str | None]]:
    for text in texts or ():
        columns, own = _with_suffix(text, table)
        yield columns, own or default


def families(
    table: Table | Stream,
    given: Mapping[str, Sequence[str] | None],
    covariance: str | None,
    trials: str | None,
) -> list[FamilySpec]:
    """`given` has the texts of each family's option, by its name."""
    specs: list[FamilySpec] = [_categorical(text, table) for text in given["categorical"] or ()]
    for option, plain in _PLAIN.items():
        specs += [plain(names(text, table)) for text in given[option] or ()]
    for option, measured in (("gaussian", Gaussian), ("student", StudentT)):
        specs += [
            measured(columns, own or "full")
            for columns, own in _blocks(given[option], table, covariance)
        ]
    specs += [_hurdle(*block) for block in _blocks(given["hurdle"], table)]
    if trials is not None and not given["binomial"] and not given["beta-binomial"]:
        raise InputError("--trials needs --binomial, to name the columns of successes.")
    for option, tossed in (("binomial", Binomial), ("beta-binomial", BetaBinomial)):
        for columns, out_of in _blocks(given[option], table, trials):
            if out_of is None:
                raise InputError(f"--{option} needs --trials: a column, or a number such as 10.")
            is_number = out_of not in table and out_of.isdecimal()
            specs.append(tossed(columns, int(out_of[:20]) if is_number else out_of))
    return specs + [_regression(text, table) for text in given["regression"] or ()]


def _categorical(text: str, table: Table | Stream) -> Categorical:
    """From "a,b", or "a,b~age" for direct effects."""
    items, tilde, right = text.partition("~")
    if not tilde or all(name in table for name in names(text, table)):
        return Categorical(names(text, table))
    return Categorical(names(items, table), predictors=predictors(right.split("+"), table))


def equal_sets(texts: Sequence[str]) -> list[Any] | None:
    """From "1:A:yes=2:A:no", or from JSON."""
    sets: list[Any] = []
    for text in texts:
        if is_inline(text) or os.path.isfile(text):
            found = json_option(text, "--equal")
            sets += found if isinstance(found, list) else [found]
        elif ":" in text:
            sets.append([[p.strip() or None for p in m.split(":")] for m in text.split("=")])
        else:
            raise InputError(f"--equal needs the form 1:A:yes=2:A:no, or JSON, not {text!r}.")
    return sets or None


def _hurdle(columns: list[str], suffix: str | None) -> FamilySpec:
    """From "poisson", "gaussian" or a covariance; then "@0,100", for heaps other than 0."""
    kind, _, heaps = (suffix or "").partition("@")
    allowed = ["gaussian", "poisson", "full", "tied", "pooled"]
    kind = one_of("A hurdle's family", kind or "gaussian", allowed)
    if kind == "poisson" and not heaps:
        return Poisson(columns, hurdle=True)
    values = [_number(text, "A heap") for text in heaps.split(",")] if heaps else True
    return Gaussian(columns, "full" if kind == "gaussian" else kind, hurdle=values)


def _number(text: str, what: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise InputError(f"{what} must be a number, not {text!r}.") from None


def transformed(
    specs: list[FamilySpec], texts: Sequence[str], table: Table | Stream, *, is_inferring: bool
) -> tuple[list[FamilySpec], Transform]:
    """The named Gaussians with their part of --transform, and what is left for inferred columns."""

    def kind(text: str) -> str | float:
        return _number(text, "A power") if re.match(r"[-.\d]", text) else text.lower()

    for_all = [kind(text) for text in texts if ":" not in text]
    own = {
        n: kind(how)
        for some, how in _blocks([t for t in texts if ":" in t], table)
        for n in some
        if how
    }
    if len(for_all) + bool(own) > 1:
        raise InputError("--transform takes one kind for all columns, or columns with their kinds.")
    changed = list(specs)
    for i, spec in enumerate(specs):
        if type(spec) is Gaussian and texts:
            how = for_all[0] if for_all else {n: own.pop(n) for n in spec.columns if n in own}
            changed[i] = Gaussian(spec.columns, spec.covariance, hurdle=spec.hurdle, transform=how)
    if for_all:
        return changed, for_all[0] if is_inferring or changed == specs else None
    return changed, own or None


def bounds(texts: Sequence[str], table: Table | Stream) -> dict[str, Bounds]:
    found: dict[str, Bounds] = {}
    for columns, ends in _blocks(texts, table):
        low, dots, high = (ends or "").partition("..")
        if not dots:
            raise InputError("--bounds needs a column and its ends, as in age:0..110 or pay:0..")
        both = (
            _number(low, "A bound") if low else None,
            _number(high, "A bound") if high else None,
        )
        found |= dict.fromkeys(columns, both)
    return found


def _regression(text: str, table: Table | Stream) -> Regression:
    """From "y~a,b", "y~a,b:log", or "y~a+codes:categorical:logit"."""
    responses, tilde, right = text.partition("~")
    if not tilde:
        raise InputError(f"--regression needs the form y~a,b or y~a,b:log, not {text!r}.")
    head, _, link = right.rpartition(":")
    chosen: Any = link.strip() if link.strip() in get_args(Link) else None
    right = head if chosen else right
    groups = [right] if all(name in table for name in names(right, table)) else right.split("+")
    return Regression(names(responses, table), predictors(groups, table), chosen or "identity")


def with_terms(
    specs: list[FamilySpec], degree: int, random: list[str], variance: Any
) -> list[FamilySpec]:
    if (degree, random, variance) != (1, [], "varying") and not any(
        isinstance(s, Regression) for s in specs
    ):
        raise InputError("--degree, --random and --variance describe a --regression, such as y~t.")
    terms: dict[str, Any] = {"degree": degree, "random": random, "variance": variance}
    return [
        Regression(s.columns, cast(Any, s.predictors), s.link, **terms)
        if isinstance(s, Regression)
        else s
        for s in specs
    ]


def ratings(column: str | None, rater: str | None) -> list[FamilySpec]:
    if (column is None) != (rater is None):
        raise InputError("--ratings and --rater go together: the labels, and who gave each.")
    return [Ratings(column, rater)] if column and rater else []


def predictors(texts: Sequence[str], table: Table | Stream) -> list[str | Categorical | Numeric]:
    found: list[str | Categorical | Numeric] = []
    for text in texts:
        columns, kind = _with_suffix(text, table)
        if kind not in (None, *_MARKS):
            raise InputError(
                f"{text!r} may end in :categorical, for numbers that are codes; or in :numeric, "
                "for labelled answers that are numbers."
            )
        found += [_MARKS[kind](columns)] if kind else columns
    return found


def outcomes(texts: Sequence[str], table: Table | Stream) -> list[str | FamilySpec]:
    """From "a,b", "y~x", or a family's option and its text, as in "poisson=a,b"."""
    found: list[str | FamilySpec] = []
    for text in texts:
        option, equals, rest = ("regression", "=", text) if "~" in text else text.partition("=")
        if text in table or not equals:
            found += names(text, table)
        else:
            chosen = one_of("An outcome's family", option, FAMILY_OPTIONS)
            found += families(table, dict.fromkeys(FAMILY_OPTIONS) | {chosen: [rest]}, "diag", None)
    return found


def three_steps(
    table: Table | Stream, reference: str | None, **texts: Sequence[str] | None
) -> tuple[dict[str, Any], list[str]]:
    """The options of `three_step`, from --relate, --outcomes and --adjust; and the columns used."""
    asked: dict[str, Any] = {
        "covariates": predictors(texts["relate"] or (), table),
        "outcomes": outcomes(texts["outcomes"] or (), table),
        "adjust": predictors(texts["adjust"] or (), table),
    }
    used = [
        name
        for item in itertools.chain(*asked.values())
        for name in (
            [item]
            if isinstance(item, str)
            else [*item.columns, *getattr(item, "given_columns", ())]
        )
    ]
    for name in used:
        if name not in table:
            refuse_unknown(name, table.names)
    if reference is not None and not used:
        raise InputError("--reference is the class that --relate compares the others with.")
    return asked | {"reference": reference} if used else {}, list(dict.fromkeys(used))


def class_numbers(text: str) -> int | list[int]:
    """One number from "3"; several from "1-6" or "2,4"."""
    numbers: list[int] = []
    for item in text.split(","):
        if not (
            match := re.fullmatch(
                r"\s*([0-9]{1,12})\s*(?:(?:-|–|:|\.\.)\s*([0-9]{1,12})\s*)?", item
            )
        ):
            raise InputError(
                f"-k must be a number such as 3, or a range such as 1-6, not {text!r}."
            )
        ends = [class_count(int(end)) for end in match.groups() if end]
        numbers += range(min(ends), max(ends) + 1)
    return numbers[0] if text.strip().isdecimal() else numbers


def is_inline(given: str) -> bool:
    return given.lstrip().startswith(("{", "[")) or bool(
        re.fullmatch(r"\s*-?[0-9.]+(e-?[0-9]+)?\s*", given)
    )


def json_option(given: str, option: str) -> Any:
    """JSON typed in place or kept in a file, or a saved model."""
    if re.fullmatch(r"[\d., ]+,[\d., ]+", given):
        raise InputError(f"""{option} takes JSON here, such as '{{"shares": [0.5, 0.5]}}'.""")
    is_typed = is_inline(given)
    text = (
        re.sub(r"^\s*\.", "0.", given) if is_typed else read_bytes(given, limits.MODEL_FILE_BYTES)
    )
    try:
        values = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{option} is not valid JSON: {error}.") from None
    is_model = isinstance(values, dict) and isinstance(values.get("format"), str)
    return load(given) if is_model and not is_typed else values
