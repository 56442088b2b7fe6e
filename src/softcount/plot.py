"""Figures fit for a paper, in colours that colour-blind readers can tell apart.

Each function returns a Matplotlib figure; save it with `figure.savefig("name.pdf")`.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from softcount.data.cases import Cases
from softcount.data.inputs import as_table
from softcount.data.source import Workers
from softcount.data.table import refuse_unknown
from softcount.data.weights import Weighting
from softcount.errors import InputError
from softcount.families.base import column_names
from softcount.fitting.result import Fit
from softcount.forks import fork_safe
from softcount.inference.diagnostics import diagnose
from softcount.inference.fit_with_data import FitWithData
from softcount.inference.selection import Selection
from softcount.inference.uncertainty import standard_errors
from softcount.present.plots import checks, longitudinal
from softcount.present.plots.densities import draw_densities
from softcount.present.plots.profiles import draw_profiles
from softcount.present.words import Labels

__all__ = [
    "certainty",
    "convergence",
    "criteria",
    "densities",
    "optima",
    "profiles",
    "raters",
    "residuals",
    "series",
    "trajectories",
    "transitions",
]


@fork_safe
def profiles(
    fit: Fit,
    data: Any = None,
    *,
    labels: Mapping[str, str] | None = None,
    sideways: bool = False,
    raw_units: bool = False,
    ax: Axes | Sequence[Axes] | None = None,
) -> Figure:
    """Each class's probabilities and means; given the fit's `data`, with 95% intervals.

    Args:
        labels: Text for columns, over any labels that the file had.
        sideways: Whether to run the columns along the foot. Items on one scale then show their mean
            answer, as they do on given axes.
        raw_units: Whether means keep their own units, instead of being standardised.
        ax: Axes to draw on: one for probabilities, one for each scale, and one for means.
    """
    errors = None if data is None else standard_errors(_fit(fit), data)
    for name in (labels or {}).keys() - _fit(fit).columns.keys():
        refuse_unknown(name, list(fit.columns))
    axes = None if ax is None else [ax] if isinstance(ax, Axes) else list(ax)
    return draw_profiles(
        fit,
        errors,
        Labels(fit.column_labels | dict(labels or {})),
        sideways=sideways,
        raw_units=raw_units,
        axes=axes,
    )


@fork_safe
def trajectories(fit: Fit, data: Any) -> Figure:
    """Each class's regression on its first predictor, with a 95% band, over the observed means."""
    return longitudinal.draw_trajectories(
        FitWithData.of(fit, data, Workers(1)), Labels(fit.column_labels)
    )


@fork_safe
def transitions(fit: Fit) -> Figure:
    """A diagram of the moves between classes; one for each step, if they differ."""
    return longitudinal.draw_transitions(_fit(fit))


@fork_safe
def series(fit: Fit, data: Any, unit: object = None) -> Figure:
    """One series, or one unit's rows (by default the first's), shaded by the likeliest path."""
    table = _fit(fit).model.cleaned(as_table(fit.record.opened(data, is_same=False)))
    return longitudinal.draw_series(fit, table, unit, True, Labels(fit.column_labels))


@fork_safe
def raters(fit: Fit) -> Figure:
    """The confusion tables of the twelve raters with the most labels."""
    return longitudinal.draw_raters(_fit(fit))


@fork_safe
def criteria(selection: Selection) -> Figure:
    """Information criteria against the number of classes."""
    if not isinstance(selection, Selection):
        raise InputError("Criteria are drawn from the result of select.")
    return checks.draw_criteria(selection)


@fork_safe
def densities(
    fit: Fit, data: Any, columns: Sequence[str] | None = None, *, show_rows: bool = False
) -> Figure:
    """Densities and 95% ellipses over the data, for `columns` or the four most telling.

    The data is shown as shaded cells, so that nobody can be read off it; `show_rows` draws points.
    """
    table, weights = _weighted(fit, data)
    names = None if columns is None else list(column_names(columns, "columns"))
    return draw_densities(fit, table, weights, names, show_rows, Labels(fit.column_labels))


@fork_safe
def certainty(fit: Fit, data: Any) -> Figure:
    """For each class, how sure the model is of the rows assigned to it."""
    table, weights = _weighted(fit, data)
    return checks.draw_certainty(fit, fit.predict_proba(table, unseen="missing"), weights)


@fork_safe
def residuals(fit: Fit, data: Any) -> Figure:
    """Bivariate residuals: what the classes leave unexplained in each pair of columns."""
    return checks.draw_residuals(
        diagnose(fit, data, n_replicates=0).residuals, list(fit.columns), Labels(fit.column_labels)
    )


@fork_safe
def optima(fit: Fit) -> Figure:
    """The optima that the starts found, and how many found each."""
    return checks.draw_optima(_fit(fit))


@fork_safe
def convergence(fit: Fit) -> Figure:
    """The winning start's climb."""
    return checks.draw_convergence(_fit(fit))


def _fit(fit: object) -> Fit:
    if not isinstance(fit, Fit):
        raise InputError(
            f"This needs a Fit, such as a selection's best, not a {type(fit).__name__}."
        )
    return fit


def _weighted(fit: Fit, data: Any) -> tuple[Any, Any]:
    table = _fit(fit).model.cleaned(as_table(fit.record.opened(data)))
    names = (
        name if name in table else None
        for name in (fit.record.weights, fit.record.sampling_weights)
    )
    weights = Cases.of(table, Weighting(*names)).weights.combined
    return table, weights * ~fit.empty_rows(table)
