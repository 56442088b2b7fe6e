"""The user's `fixed` and `equal`, checked against each other and against the model."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from softcount.arrays import Floats
from softcount.data.column import level_text
from softcount.em.model import Model
from softcount.em.parameter_map import reordered
from softcount.errors import InputError, listing
from softcount.families.slots import Kind
from softcount.fitting.named import SlotNames, named_values

type Place = tuple[int, int]  # a class and a slot
type Tags = tuple[object, object, object]  # the class, parameter and group that it must agree in

_FORM = (
    'equal must be a list of sets of (class, column, parameter), such as [[(1, "A", "yes"), '
    '(2, "A", "no")]]'
)


def constrained(model: Model, fixed: object, equal: object, implied: list[list[Place]]) -> Model:
    """`implied` are the ties that other options ask for."""
    if fixed is None and equal is None and not implied:
        return model
    model.check_size_for_constraints()
    values = named_values(model, {} if fixed is None else fixed, "fixed")
    free, sets = model.generic(np.random.default_rng(0)), [*_named_sets(model, equal), *implied]
    ties = []
    for members, value in _closed(model, free, sets):
        at = tuple(np.transpose(members))
        wanted = np.append(values[at], value)
        if np.isnan(wanted).all():
            ties.append(tuple(members))
        elif np.nanmax(wanted) > np.nanmin(wanted):
            raise InputError(
                f"equal ties {_name(model, members[0])} to values that are fixed at both "
                f"{np.nanmin(wanted):g} and {np.nanmax(wanted):g}. Drop one of the constraints."
            )
        elif np.isnan(value) or not np.allclose(free[at], value):
            values[at] = np.nanmax(wanted)
    held = model.holding(None if np.isnan(values).all() else values, reordered(tuple(ties)))
    model.check_ranges(values)
    try:
        with np.errstate(all="ignore"):
            model.complete(held.map.hold(free.copy()), free)
    except InputError as error:
        lead = (
            "These constraints contradict each other"
            if sets
            else "These fixed values are impossible"
        )
        raise InputError(f"{lead}. {error}") from None
    return held


def _name(model: Model, place: Place) -> str:
    column, parameter = model.slots[place[1]].key
    return f"class {model.classes[place[0]]}'s {parameter!r}" + f" of {column!r}" * bool(column)


def _closed(
    model: Model, theta: Floats, sets: list[list[Place]]
) -> Iterator[tuple[list[Place], float]]:
    """Sets that overlap are merged, with the slots that the model itself keeps equal to theirs.

    Each comes with the value of a member that cannot move, or NaN.
    """
    if not sets:
        return
    directions = model.tangent(theta)
    moves = np.tensordot(np.random.default_rng(0).random(len(directions)), directions, 1)
    merged: dict[Place, set[Place]] = {}
    for members in sets:
        kinds = {model.slots[i].kind: (k, i) for k, i in members}
        if len(kinds) > 1:
            a, b, *_ = (_name(model, place) for place in kinds.values())
            raise InputError(f"equal ties {a} to {b}, which is another kind of parameter.")
        whole = set(members)
        for place in members:
            whole |= merged.get(place, set())
            if moves[place]:
                is_same = np.isclose(moves, moves[place], 1e-9, 0) & np.isclose(
                    theta, theta[place], 1e-9, 0
                )
                whole |= {(k, i) for k, i in np.argwhere(is_same).tolist()}
        merged |= dict.fromkeys(whole, whole)
    for whole in {id(whole): whole for whole in merged.values()}.values():
        yield sorted(whole), next((float(theta[at]) for at in whole if not moves[at]), np.nan)


def _named_sets(model: Model, equal: Any) -> Iterator[list[Place]]:
    if equal is None:
        return
    if not _is_list(equal) or not all(_is_list(s) and s and all(map(_is_list, s)) for s in equal):
        raise InputError(f"{_FORM}, not {equal!r}.")
    names = SlotNames(model, "equal")
    for members in equal:
        each = [list(_places(model, names, tuple(member))) for member in members]
        if len({frozenset(tags[1] for tags, _ in found) for found in each}) > 1:
            raise InputError(
                f"equal ties whole columns whose parameters differ, in {members!r}. Name each "
                "parameter."
            )
        tagged = list(itertools.chain.from_iterable(each))
        if len({place for _, place in tagged}) == 1 and model.n_classes > 1:
            raise InputError(f"equal has a set of one parameter, {members!r}. Name two or more.")
        axes = ({tags[j] for tags, _ in tagged} - {None} or {None} for j in range(3))
        for wanted in itertools.product(*axes):
            yield [
                place
                for tags, place in tagged
                if all(tag in (None, want) for tag, want in zip(tags, wanted, strict=True))
            ]


def _is_list(value: object) -> bool:
    return isinstance(value, list | tuple | set | frozenset)


def _places(model: Model, names: SlotNames, member: Sequence[Any]) -> Iterator[tuple[Tags, Place]]:
    if not 2 <= len(member) <= 4:
        raise InputError(f"{_FORM}, not {member!r}.")
    name, column, parameter, group = (*member, None, None)[:4]
    name, slots = level_text(name), model.slots
    if name not in (*model.classes, "each", "all"):
        raise InputError(
            f"equal names class {name}, but the classes are {listing(model.classes)}. It may also "
            'say "each" or "all".'
        )
    is_whole = False
    if column is None or (parameter is None and str(column) not in names.by_column):
        found = names.of_no_column(column or parameter) or names.positions(column or parameter, "")
    elif is_whole := parameter is None:
        own = set(itertools.chain.from_iterable(names.of_column(column).values()))
        found = [i for i in sorted(own) if slots[i].kind is not Kind.COVARIANCE]
    else:
        found = names.positions(column, parameter)
    if group not in (None, "all"):
        known = [slots[i].group for i in found if slots[i].group]
        if not (found := [i for i in found if slots[i].group == level_text(group)]):
            why = (
                f"the groups are {listing(list(dict.fromkeys(known)))}"
                if known
                else "that does not vary by group"
            )
            raise InputError(f"equal names the group {group!r} in {member!r}, but {why}.")
    classes = [model.classes.index(name)] if name in model.classes else range(model.n_classes)
    for k, i in itertools.product(classes, found):
        is_open = group is None and len(found) > 1
        tags = (
            k if name == "each" and name not in model.classes else None,
            slots[i].parameter if is_whole else None,
            slots[i].group if is_open else None,
        )
        yield tags, (k, i)
