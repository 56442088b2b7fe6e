"""What each class is like."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from matplotlib.patches import Patch

from softcount.arrays import Floats
from softcount.errors import InputError, plural
from softcount.families.slots import AVERAGES, CHANCES, Kind, Slot, variance_positions
from softcount.fitting.result import Fit
from softcount.present.plots.style import (
    FAINT,
    colour,
    label,
    marker,
    picture,
    shortened,
    styled,
    wrapped,
)
from softcount.present.profiles import items, profile_slots
from softcount.present.words import Labels, class_header

_MOST_LINES = 80
_MOST_OVERLAID = 4
_MOST_CLASSES = 12
_MOST_SCALES = 4
_FEWEST_ON_A_SCALE = 3  # items with the same answers, which then become bars
_LABEL = 38  # characters


@dataclass
class _Lines:
    """Parameters on one scale. `values` has shape (3, lines, K): estimates, lows and highs."""

    title: str
    names: list[str]
    values: Floats
    limits: tuple[float, float] | None = None
    is_centred: bool = False
    is_joined: bool = True


@dataclass
class _Bars:
    """Items with the same answers. `values` has shape (items, answers, K)."""

    answers: tuple[str, ...]
    names: list[str]
    values: Floats

    def as_lines(self) -> _Lines:
        means = np.arange(1, len(self.answers) + 1) @ self.values
        title = (
            f"mean answer, from 1 ({label(self.answers[0], 20)}) to {len(self.answers)} "
            f"({label(self.answers[-1], 20)})"
        )
        return _Lines(
            title, self.names, np.array([means, *[means * np.nan] * 2]), (1, len(self.answers))
        )


def class_titles(fit: Fit, most: int = 24) -> list[str]:
    names = class_header(fit.classes)
    return [
        f"{label(name, most)} ({share:.0%})" for name, share in zip(names, fit.shares, strict=True)
    ]


def has_profiles(fit: Fit) -> bool:
    return any(_sections(fit, None, Labels({}), raw_units=False))


@styled
def draw_profiles(
    fit: Fit,
    errors: pl.DataFrame | None,
    name: Labels,
    *,
    sideways: bool = False,
    raw_units: bool = False,
    axes: Sequence[Axes] | None = None,
) -> Figure:
    sections = list(_sections(fit, errors, name, raw_units=raw_units))
    if not sections:
        raise InputError("This fit has no probabilities, means or slopes to draw.")
    if sideways or axes is not None:
        lines = [s.as_lines() if isinstance(s, _Bars) else s for s in sections]
        return _on_axes(fit, lines, axes, sideways=sideways)
    k, heights = min(fit.n_components, _MOST_CLASSES), []
    for section in sections:
        section.names = shortened(section.names, _LABEL, 2 if len(section.names) <= 30 else 1)
        is_overlaid = (
            isinstance(section, _Lines) and k <= _MOST_OVERLAID and len(section.names) <= 25
        )
        pitch = max(
            0.17 + 0.035 * k if is_overlaid else 0.16, 0.29 * any("\n" in n for n in section.names)
        )
        heights.append((1.15 if isinstance(section, _Bars) else 0.95) + pitch * len(section.names))
    figure = picture(6.5 if k <= _MOST_OVERLAID else max(7, 2.8 + 0.75 * k), sum(heights))
    panels = figure.subfigures(len(heights), squeeze=False, height_ratios=heights)[:, 0]
    for panel, section in zip(panels, sections, strict=True):
        if isinstance(section, _Bars):
            _draw_bars(panel, fit, section)
        elif k <= _MOST_OVERLAID:
            _draw_lines([own := panel.subplots()] * k, section)
            own.set_xlabel(section.title)
            _legend(panel, own, fit)
        else:
            _draw_lines(_side_by_side(panel, fit, k), section)
            panel.supxlabel(section.title, fontsize=8.5)
    has_intervals = any(isinstance(s, _Lines) and np.isfinite(s.values[1]).any() for s in sections)
    notes = {
        "Lines through the points are 95% intervals.": has_intervals,
        "Each bar is divided by the probabilities of the answers.": any(
            isinstance(s, _Bars) for s in sections
        ),
        f"The first {k} classes are drawn.": k < fit.n_components,
    }
    figure.set_label(" ".join(note for note, applies in notes.items() if applies))
    return figure


def _sections(
    fit: Fit, errors: pl.DataFrame | None, name: Labels, *, raw_units: bool
) -> Iterator[_Lines | _Bars]:
    slots = fit.model.reported_slots
    table = errors if errors is not None else fit.parameters().with_columns(low=np.nan, high=np.nan)
    values = table.select("estimate", "low", "high").to_numpy().T.reshape(3, fit.n_components, -1)
    values = values.swapaxes(1, 2)[..., :_MOST_CLASSES]
    by_scale: dict[tuple[str, ...], list[list[int]]] = {}
    for own in items(fit).values():
        by_scale.setdefault(tuple(slots[i].parameter for i in own), []).append(own)
    scales = [s for s, own in by_scale.items() if len(s) > 2 and len(own) >= _FEWEST_ON_A_SCALE]
    scales = sorted(scales, key=lambda scale: -len(by_scale[scale]))[:_MOST_SCALES]
    in_bars = {i for scale in scales for own in by_scale[scale] for i in own}
    shown = [i for i in profile_slots(fit) if i not in in_bars]

    def subject(slot: Slot) -> str:
        return name(slot.column) + f" ({slot.group})" * bool(slot.group)

    def names(chosen: list[int]) -> list[str]:
        own = (slots[i] for i in chosen)
        return [
            subject(s)
            if s.kind in AVERAGES or (s.kind, s.parameter) == (Kind.PROBABILITY, "probability")
            else f"{subject(s)}: {s.parameter.replace('coefficient', 'slope ')}"
            for s in own
        ]

    if chances := [i for i in shown if slots[i].kind in CHANCES][:_MOST_LINES]:
        is_joined = len({slots[i].column for i in chances}) == len(chances)
        yield _Lines(
            "probability", names(chances), values[:, chances], (-0.03, 1.03), is_joined=is_joined
        )
    for scale in scales:
        rows = by_scale[scale][:_MOST_LINES]
        yield _Bars(scale, [subject(slots[own[0]]) for own in rows], values[0][rows])
    if others := [i for i in shown if slots[i].kind in (*AVERAGES, Kind.COEFFICIENT)][:_MOST_LINES]:
        has_only_means = all(slots[i].kind in AVERAGES for i in others)
        if raw_units:
            yield _Lines(
                "class mean" if has_only_means else "estimate", names(others), values[:, others]
            )
        else:
            title = (
                "class mean, in standard deviations from the overall mean"
                if has_only_means
                else "standardised estimate"
            )
            yield _Lines(title, names(others), _standardised(fit, others, values), is_centred=True)


def _standardised(fit: Fit, chosen: list[int], values: Floats) -> Floats:
    """Against the whole mixture's mean and spread; coefficients, in their own typical units."""
    slots, theta = fit.model.reported_slots, fit.model.reported(fit.theta)
    variances = {column: theta[:, i] for column, i in variance_positions(slots).items()}
    centres, scales = [], []
    for i in chosen:
        is_mean = slots[i].kind in AVERAGES
        # A column's groups share one centre, so that their differences show.
        alike = theta[:, [j for j in chosen if slots[j][:2] == slots[i][:2]]].mean(axis=1)
        centres.append(fit.shares @ alike if is_mean else 0.0)
        within = variances.get(slots[i].column, alike)
        spread = np.sqrt(abs(fit.shares @ (within + (alike - centres[-1]) ** 2)))
        scales.append((spread if is_mean else fit.model.units[i]) or 1.0)
    return np.asarray((values[:, chosen] - np.array(centres)[:, None]) / np.array(scales)[:, None])


def _on_axes(
    fit: Fit, sections: list[_Lines], given: Sequence[Axes] | None, *, sideways: bool
) -> Figure:
    if given is None:
        width = float(np.clip(1.5 + 0.42 * max(len(s.names) for s in sections), 5, 14))
        given = list(
            picture(width, 3.9 * len(sections)).subplots(len(sections), squeeze=False)[:, 0]
        )
    if len(given) != len(sections):
        titles = "; ".join(section.title for section in sections)
        raise InputError(
            f"These profiles have {plural(len(sections), 'scale')} ({titles}). Give ax one Axes "
            f"for each."
        )
    for axes, section in zip(given, sections, strict=True):
        section.names = shortened(section.names, _LABEL, 1 if sideways else 2)
        _draw_lines([axes] * section.values.shape[2], section, sideways=sideways)
        (axes.set_ylabel if sideways else axes.set_xlabel)(
            wrapped(section.title, 40) if sideways else section.title
        )
    _legend(given[0], given[0], fit)
    figure = given[0].get_figure(root=True)
    assert figure is not None
    return figure


def _legend(owner: SubFigure | Axes, axes: Axes, fit: Fit) -> None:
    handles, titles = [line for line in axes.lines if line.get_gid() == "class"], class_titles(fit)
    place: dict[str, Any] = (
        {"loc": "lower right", "bbox_to_anchor": (1, 1)}
        if owner is axes
        else {"loc": "outside upper right"}
    )
    owner.legend(
        handles,
        titles[: len(handles)],
        ncols=min(len(handles), 2 if max(map(len, titles)) > 18 or owner is axes else 4),
        **place,
    )


def _side_by_side(panel: SubFigure, fit: Fit, k: int) -> Any:
    row = panel.subplots(1, k, sharex=True, sharey=True, squeeze=False)[0]
    for axes, name, share in zip(row, class_header(fit.classes), fit.shares, strict=False):
        axes.set_title(f"{wrapped(name, 11 if k > 5 else 16)}\n({share:.0%})", fontsize=8)
        axes.tick_params(axis="y", length=0)
    return row


def _draw_lines(row: Sequence[Axes], lines: _Lines, *, sideways: bool = False) -> None:
    """Each class on its axes, which may all be one. `sideways` puts the names along the foot."""
    k, places, is_overlaid = len(row), np.arange(len(lines.names)), row[0] is row[-1]
    turn = slice(None, None, -1 if sideways else 1)
    for c, axes in enumerate(row):
        estimates, lows, highs = lines.values[..., c]
        heights = places + (
            (0.3 if sideways else 0.6) / k * (c - (k - 1) / 2) if is_overlaid else 0
        )
        points = (estimates, heights)[turn]
        if lines.is_joined:
            axes.plot(*points, color=colour(c), alpha=0.8 if sideways else 0.3, linewidth=0.9)
        (axes.vlines if sideways else axes.hlines)(
            heights, lows, highs, color=colour(c), linewidth=1.3
        )
        axes.plot(
            *points, marker(c), color=colour(c), markersize=4.5 if is_overlaid else 3.2, gid="class"
        )
        if is_overlaid and c:
            continue
        axes.grid(axis="y" if sideways else "x")
        for place in () if sideways else places[::2]:
            axes.axhspan(place - 0.5, place + 0.5, color="#F6F6F6", zorder=0, linewidth=0)
        if lines.is_centred:
            (axes.axhline if sideways else axes.axvline)(0, color=FAINT, zorder=1)
        elif lines.limits and is_overlaid:
            (axes.set_ylim if sideways else axes.set_xlim)(lines.limits)
        elif lines.limits:
            axes.set_xlim(-0.08, 1.08)
            axes.set_xticks([0, 0.5, 1], ["0", ".5", "1"])
    if not sideways:
        _label_lines(row[0], lines.names)
        return
    slant = 40 if max(map(len, lines.names)) > 5 else 0
    row[0].set_xticks(
        places,
        lines.names,
        rotation=slant,
        ha="right" if slant else "center",
        rotation_mode="anchor",
    )
    row[0].set_xlim(-0.5, len(places) - 0.5)


def _label_lines(axes: Axes, names: list[str]) -> None:
    axes.set_yticks(range(len(names)), names)
    axes.set_ylim(len(names) - 0.5, -0.5)
    axes.tick_params(axis="y", length=0)


def _draw_bars(panel: SubFigure, fit: Fit, bars: _Bars) -> None:
    n_items, n_answers, k = bars.values.shape
    shades = colormaps["cividis_r"](np.linspace(0, 1, n_answers))
    row, lefts = _side_by_side(panel, fit, k), bars.values.cumsum(axis=1) - bars.values
    for c, axes in enumerate(row):
        for level, shade in enumerate(shades):
            spans = np.c_[lefts[:, level, c], lefts[:, level, c] + bars.values[:, level, c]]
            edges = np.add.outer(np.arange(n_items), [-0.4, 0.4, np.nan]).ravel()
            axes.fill_betweenx(edges, *spans.repeat(3, axis=0).T, color=shade, linewidth=0)
        axes.set_xlim(0, 1)
        axes.set_xticks([0, 0.5, 1], ["0", ".5", "1"])
    _label_lines(row[0], bars.names)
    named = np.unique(np.linspace(0, n_answers - 1, min(n_answers, 12)).round().astype(int))
    texts = [label(bars.answers[i], 30) for i in named]
    n_across = min(len(texts), 95 // (max(map(len, texts)) + 7))
    panel.legend(
        [Patch(color=shades[i]) for i in named],
        texts,
        loc="outside lower right",
        ncols=n_across,
        columnspacing=1.2,
        handlelength=1.2,
    )
