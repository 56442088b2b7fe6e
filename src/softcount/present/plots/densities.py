"""Classes over the data, for the measured columns."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from scipy import stats

from softcount.arrays import Array, Floats
from softcount.data.table import Table
from softcount.errors import InputError, listing
from softcount.families.gaussian.shaped import curves_of
from softcount.families.slots import Kind, of_kind
from softcount.fitting.result import Fit
from softcount.present.plots.profiles import class_titles
from softcount.present.plots.style import INK, colour, marker, picture, shortened, styled
from softcount.present.words import Labels

_MOST_COLUMNS = 4
_MOST_POINTS = 3_000
_COVERED = 0.95


def measured_columns(fit: Fit) -> list[str]:
    """Those with a mean and a variance, the ones that best tell the classes apart first."""
    fit = fit.in_group(None)
    values = _by_name(fit)
    names = [
        name for name in fit.columns if (name, "mean") in values and (name, "variance") in values
    ]

    def separation(name: str) -> float:
        means = values[name, "mean"]
        return float(
            fit.shares @ (means - fit.shares @ means) ** 2 / (fit.shares @ values[name, "variance"])
        )

    return sorted(names, key=separation, reverse=True)


def _by_name(fit: Fit) -> dict[tuple[str | None, str], Floats]:
    """Means, variances and covariances are on the scales on which the classes are normal."""
    first, found = len(fit.model.structure.slots), {}
    for slot, values in zip(fit.model.slots[first:], fit.theta.T[first:], strict=True):
        name = slot.kind.value[0] if slot.is_transformed else slot.parameter
        if slot.kind is not Kind.LEVEL:
            found[slot.column, f"covariance({slot.partner})" if slot.partner else name] = values
    return found


def _heaps(fit: Fit, name: str) -> tuple[tuple[float, ...], Floats]:
    """A column's heaps, and each class's chance of any other value."""
    family, span = next(pair for pair in fit.model.family_spans if name in pair[0].columns)
    chances = fit.theta[:, span][:, of_kind(family.slots, Kind.PROBABILITY)]
    return getattr(family, "heap_values", ()), (1 - chances).prod(axis=1)


def _as_given(fit: Fit, name: str, values: Floats) -> Floats:
    curve = curves_of(fit.model.families).get(name)
    return curve.backward(values) if curve else values


@styled
def draw_densities(
    fit: Fit,
    table: Table,
    weights: Floats,
    columns: list[str] | None,
    show_rows: bool,
    title: Labels,
) -> Figure:
    classes = fit.predict_proba(table, unseen="missing").argmax(axis=1) if show_rows else None
    fit = fit.in_group(None)
    measured = measured_columns(fit)
    names = columns or [name for name in fit.columns if name in measured[:_MOST_COLUMNS]]
    if not names or set(names) - set(measured):
        raise InputError(
            "Densities are drawn for Gaussian or t columns; this fit has "
            f"{listing(measured) or 'none'}."
        )
    d = len(names)
    cells = [np.where(weights > 0, table[name].numbers(), np.nan) for name in names]
    cells = [
        np.where(np.isin(c, _heaps(fit, name)[0]), np.nan, c)
        for name, c in zip(names, cells, strict=True)
    ]
    titles = shortened([title(name) for name in names], 26)
    side = min(2.7 * d, 7.5)
    figure = picture(max(side, 5.5), max(side, 3) + 0.4)
    grid: Any = figure.subplots(d, d, sharex="col", squeeze=False)
    for i, j in np.ndindex(d, d):
        axes = grid[i, j]
        if j > i:
            axes.remove()
        elif i == j:
            _draw_margin(axes, fit, names[i], cells[i], weights)
        else:
            _draw_pair(axes, fit, (names[j], names[i]), (cells[j], cells[i]), weights, classes)
            axes.tick_params(labelleft=j == 0)
        if j == 0:
            axes.set_ylabel(titles[i] if i else "density")
        if i == d - 1:
            axes.set_xlabel(titles[j])
    keys = [Line2D([], [], color=colour(k), marker=marker(k)) for k in range(fit.n_components)]
    figure.legend(keys, class_titles(fit), loc="upper right" if d > 1 else "outside right upper")
    shown = "the rows" if show_rows else "the data's density"
    figure.set_label(
        "Curves are each class's density."
        + f" Outlines hold 95% of each class, over {shown}." * (d > 1)
    )
    return figure


def _freedom(fit: Fit, name: str) -> Floats:
    (first,) = (family.columns[0] for family in fit.model.families if name in family.columns)
    return _by_name(fit).get((first, "degrees of freedom"), np.full(fit.n_components, 1e6))


def _draw_margin(axes: Axes, fit: Fit, name: str, cells: Array, weights: Floats) -> None:
    values, seen = _by_name(fit), ~np.isnan(cells)
    distinct = np.unique(cells[seen])
    curve, variances = curves_of(fit.model.families).get(name), values[name, "variance"]
    narrowest = np.sqrt(
        curve.moments(values[name, "mean"], variances)[1] if curve else variances
    ).min()
    wanted = np.clip(
        np.ptp(distinct) / narrowest, np.sqrt(seen.sum()) * 1.3, np.sqrt(seen.sum()) * 3
    )
    n_bins = int(np.clip(wanted, 8, 60))
    # Bins of whole steps, or rounded data would look like a comb.
    step = np.diff(distinct).min() if len(distinct) > 1 else 1.0
    width = step * np.ceil((np.ptp(distinct) + step) / n_bins / step)
    edges = distinct[0] - step / 2 + width * np.arange(np.ptp(distinct) // width + 2)
    axes.hist(cells[seen], edges.tolist(), weights=weights[seen], density=True, color="#E0E0E0")
    x = np.linspace(edges[0] - width, edges[-1] + width, 300)[:, None]
    shares = fit.shares * _heaps(fit, name)[1]
    bent, slopes = (curve.forward(x), np.exp(curve.log_slopes(x))) if curve else (x, 1.0)
    spreads = np.sqrt(values[name, "variance"])
    curves = slopes * stats.t.pdf(bent, _freedom(fit, name), values[name, "mean"], spreads)
    curves *= shares / shares.sum()
    top = axes.get_ylim()[1]
    axes.plot(x, curves.sum(axis=1), color=INK, linewidth=0.7, linestyle=":")
    for k, heights in enumerate(curves.T):
        axes.plot(
            x,
            heights,
            color=colour(k),
            marker=marker(k),
            markevery=[int(heights.argmax())],
            markersize=3.5,
        )
    axes.set_ylim(0, min(axes.get_ylim()[1], 3 * top))
    axes.set_yticks([])


def _draw_pair(
    axes: Axes,
    fit: Fit,
    names: tuple[str, str],
    cells: tuple[Array, Array],
    weights: Floats,
    classes: Array | None,
) -> None:
    (a, b), values = names, _by_name(fit)
    seen = np.flatnonzero(~np.isnan(cells[0] + cells[1]))
    if classes is None and len(seen):
        # Coarse cells, and none for a lone row, so that nobody can be read off the page.
        size = int(np.clip(np.sqrt(len(seen)) / 1.3, 6, 30))
        counts, *edges = np.histogram2d(cells[0][seen], cells[1][seen], size, weights=weights[seen])
        axes.pcolormesh(
            *edges,
            np.ma.masked_less(counts.T, 2),
            cmap="Greys",
            vmin=0,
            vmax=max(2.2 * counts.max(), 3),
            rasterized=True,
        )
        axes.use_sticky_edges = False
    seen = seen[:: len(seen) // _MOST_POINTS + 1]
    across = values.get(
        (b, f"covariance({a})"), values.get((a, f"covariance({b})"), 0 * fit.shares)
    )
    circle = np.array([f(np.linspace(0, 2 * np.pi, 100)) for f in (np.cos, np.sin)])
    for k, freedom in enumerate(_freedom(fit, a)):
        if classes is not None:
            own = seen[classes[seen] == k]
            axes.plot(
                cells[0][own],
                cells[1][own],
                marker(k),
                color=colour(k),
                markersize=2.2,
                alpha=0.5,
                markeredgewidth=0,
            )
        matrix = [[values[a, "variance"][k], across[k]], [across[k], values[b, "variance"][k]]]
        radius = np.sqrt(2 * stats.f.ppf(_COVERED, 2, freedom))
        centre = np.array([[values[a, "mean"][k]], [values[b, "mean"][k]]])
        outline = centre + radius * np.linalg.cholesky(matrix) @ circle
        outline, centre = (
            np.array([_as_given(fit, a, x), _as_given(fit, b, y)]) for x, y in (outline, centre)
        )
        axes.plot(*outline, color=colour(k))
        axes.plot(*centre, marker(k), color=colour(k), markeredgecolor="white", markersize=6)
