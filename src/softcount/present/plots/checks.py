"""Figures for judging a model: criteria, certainty, residuals, optima and convergence."""

from typing import Any

import numpy as np
import polars as pl
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from softcount.arrays import Floats
from softcount.errors import InputError
from softcount.fitting.result import Fit
from softcount.inference.choosing import UNSOUND
from softcount.inference.selection import Selection
from softcount.present.plots.profiles import class_titles
from softcount.present.plots.style import (
    FAINT,
    INK,
    colour,
    marker,
    picture,
    shortened,
    styled,
)
from softcount.present.tables import criterion_name
from softcount.present.words import Labels

_MOST_COLUMNS = 60


@styled
def draw_criteria(selection: Selection) -> Figure:
    table, chosen = selection.table, selection.deciding_column
    if "covariance" in table.columns and table["covariance"].n_unique() > 1:
        lines = [
            (str(name), rows, chosen)
            for (name,), rows in table.group_by("covariance", maintain_order=True)
        ]
    else:
        # An adjusted criterion is on a scale of its own.
        others = ["bic", "aic", "sabic", "icl"] if chosen == selection.criterion else []
        lines = [(criterion_name(name), table, name) for name in dict.fromkeys([chosen, *others])]
    figure = picture(6.5, 3.3)
    axes = figure.subplots()
    for i, (name, rows, criterion) in enumerate(lines):
        x, y = rows["n_components"].to_numpy(), rows[criterion].to_numpy()
        unsound = rows["findings"].str.contains_any(list(UNSOUND)).to_numpy()
        style: dict[str, Any] = {"color": colour(i), "marker": marker(i)}
        axes.plot(
            x, y, label=name, linewidth=2 if criterion == chosen and rows is table else 1.1, **style
        )
        axes.plot(x[unsound], y[unsound], linestyle="", markerfacecolor="white", **style)
    if selection.best is not None:
        row = table.row(selection.fits.index(selection.best), named=True)
        axes.plot(
            row["n_components"],
            row[chosen],
            "o",
            markersize=12,
            markerfacecolor="none",
            color=INK,
            label="chosen",
        )
    if table["findings"].str.contains_any(list(UNSOUND)).any():
        axes.plot([], [], "o", color=INK, markerfacecolor="white", label="unsound")
    subject = "criterion" if lines[0][1] is table else criterion_name(chosen)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.set(
        xlabel="number of classes",
        ylabel=f"{subject} (lower is better)",
    )
    axes.grid(axis="y")
    figure.legend(loc="outside right upper")
    return figure


@styled
def draw_certainty(fit: Fit, posterior: Floats, weights: Floats) -> Figure:
    k, assigned, certainty = fit.n_components, posterior.argmax(axis=1), posterior.max(axis=1)
    n_across = min(k, 5 if k > 4 else 4)
    n_down = -(-k // n_across)
    figure = picture(max(6.5, 1.5 * n_across), 0.6 + 1.5 * n_down)
    grid = figure.subplots(n_down, n_across, sharex=True, sharey=True, squeeze=False).ravel()
    edges = np.arange(np.floor(20 / max(k, 2)), 21) / 20
    for c, (axes, title) in enumerate(zip(grid, class_titles(fit, 14), strict=False)):
        own = (assigned == c) & (weights > 0)
        shares = 100 * weights[own] / weights[own].sum()
        axes.hist(
            np.minimum(certainty[own], 1), edges, weights=shares, color=colour(c), rwidth=0.88
        )
        axes.set_title(title, fontsize=8)
        axes.text(
            0.04,
            0.95,
            f"mean {shares @ certainty[own] / 100:.2f}" if own.any() else "no rows",
            transform=axes.transAxes,
            va="top",
            fontsize=8,
        )
        axes.grid(axis="y")
        axes.tick_params(labelbottom=c + n_across >= k)
    for axes in grid[k:]:
        axes.remove()
    figure.supxlabel("probability of the assigned class", fontsize=8.5)
    figure.supylabel("% of its rows", fontsize=8.5)
    return figure


@styled
def draw_residuals(residuals: pl.DataFrame, order: list[str], title: Labels) -> Figure:
    if not len(residuals):
        raise InputError(
            "This model takes no pair of columns to be independent, so has no residuals."
        )
    worst_first = dict.fromkeys(
        name for pair in residuals.select("column", "other").rows() for name in pair
    )
    shown = set(list(worst_first)[:_MOST_COLUMNS])
    places = {name: i for i, name in enumerate(name for name in order if name in shown)}
    d, names = len(places), shortened([title(name) for name in places], 30, 1)
    sizes, limit = np.full((d, d), np.nan), 0.05 / len(residuals)
    side = float(np.clip(0.42 * d, 2.2, max(5.2, 0.125 * d)))
    margin = 0.4 + 0.07 * max(map(len, names))
    figure = picture(side + margin + 1, side + margin)
    axes = figure.subplots()
    top = max(8.0, float(np.quantile(residuals["residual"], 0.995)))
    for a, b, size, _, p in residuals.rows():
        if a in places and b in places:
            j, i = sorted((places[a], places[b]))
            sizes[i, j], shade = size, "white" if size > top / 2 else INK
            if d <= 12:
                axes.text(
                    j + 0.5,
                    i - 0.5,
                    f"{size:.1f}{'*' * (p < limit)}",
                    ha="center",
                    va="center",
                    color=shade,
                    fontsize=8,
                )
            elif p < limit:
                axes.plot(j + 0.5, i - 0.5, "*", color=shade, markersize=4, markeredgewidth=0)
    mesh = axes.pcolormesh(
        np.ma.masked_invalid(sizes[1:, :-1]),
        cmap="Blues",
        vmin=0,
        vmax=top,
        edgecolors="white",
        linewidth=0.4,
    )
    turn = 0 if max(map(len, names)) < 4 and d < 20 else 90 if d > 12 else 40
    axes.set_xticks(
        np.arange(d - 1) + 0.5,
        names[:-1],
        rotation=turn,
        ha="right" if turn == 40 else "center",
    )
    axes.set_yticks(np.arange(d - 1) + 0.5, names[1:])
    axes.set(ylim=(d - 1, 0), aspect="equal")
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    figure.colorbar(mesh, shrink=min(2.2 / side, 0.9), label="bivariate residual (* beyond chance)")
    return figure


def _objective(fit: Fit) -> str:
    if fit.evidence_bound is not None:
        return "evidence bound"
    return "log-likelihood" if fit.log_posterior is None else "log-posterior"


@styled
def draw_optima(fit: Fit) -> Figure:
    search = fit.search
    heights, counts = (
        [fit.history[-1], *search.next_optima],
        [search.n_reached, *search.next_reached],
    )
    names = [f"{height:.3f}" for height in heights]
    if (rest := search.n_starts - sum(counts)) > 0:
        names, counts = [*names, "dropped early,\nor elsewhere"], [*counts, rest]
    figure = picture(6.5, 1 + 0.27 * len(names))
    axes = figure.subplots()
    shades = [colour(0), *["#999999"] * len(search.next_optima), FAINT]
    bars = axes.barh(range(len(names)), counts, 0.7, color=shades[: len(names)])
    axes.bar_label(
        bars, [str(count) if count else "by moves only" for count in counts], padding=3, fontsize=8
    )
    axes.set_yticks(range(len(names)), names)
    axes.invert_yaxis()
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.set(
        xlabel=f"random starts that ended there, of {search.n_starts:,}", ylabel=_objective(fit)
    )
    return figure


@styled
def draw_convergence(fit: Fit) -> Figure:
    history = np.array(fit.history)
    figure = picture(6.5, 2.5)
    climb, gap = figure.subplots(1, 2, sharex=True)
    style = {"color": colour(0), "marker": "o" if len(history) < 60 else "", "markersize": 3}
    climb.plot(history, **style)
    climb.set(xlabel="iteration", ylabel=_objective(fit))
    short = history[-1] - history
    gap.plot(np.flatnonzero(short > 0), np.log10(short[short > 0]), **style)
    gap.yaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
    gap.yaxis.set_major_formatter(lambda power, _: f"$10^{{{power:.0f}}}$")
    gap.set(xlabel="iteration", ylabel="still to gain")
    climb.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    for axes in (climb, gap):
        axes.grid(axis="y")
    return figure
