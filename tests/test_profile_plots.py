"""The figure of the classes' profiles."""

import re

import numpy as np
import polars as pl
import pytest
from helpers import ITEMS, answers, blobs, estimates, quiet_fit, survey
from matplotlib.figure import Figure
from matplotlib.text import Text

import softcount as sc


def test_profiles_show_the_estimates_and_their_intervals():
    data = survey()
    fit = sc.fit(data, 3, columns=ITEMS)
    axes, errors = (
        sc.plot.profiles(fit, data).axes[0],
        sc.standard_errors(fit, data).filter(parameter="1"),
    )
    points = [line.get_xdata() for line in axes.lines if line.get_linestyle() == "None"]
    ends = np.concatenate([bars.get_segments() for bars in axes.collections])[..., 0]
    assert np.ravel(points) == pytest.approx(errors["estimate"].to_numpy())
    assert ends == pytest.approx(errors.select("low", "high").to_numpy())


@pytest.mark.filterwarnings("ignore:Glyph")  # where no font has Chinese
def test_labels_do_not_collide_with_60_items_and_10_classes():
    rng = np.random.default_rng(0)
    chances = rng.random((10, 60))[rng.integers(10, size=800)]
    data = {
        f"第{j}题 How satisfied are you with your work these days": rng.random(800) < chances[:, j]
        for j in range(60)
    }
    fit = quiet_fit(data, 10, n_starts=2, effort="quick").rename(
        [f"类别{k} with a long name" for k in range(10)]
    )
    for figure in (
        sc.plot.profiles(fit),
        sc.plot.residuals(fit, data),
        sc.plot.certainty(fit, data),
    ):
        figure.draw_without_rendering()
        texts = {
            text
            for text in figure.findobj(Text)
            if text.get_visible() and re.search("题|类别", text.get_text())
        }
        boxes = [text.get_window_extent().shrunk(0.9, 0.85) for text in texts]
        assert len(boxes) >= 10
        assert all(box.count_overlaps(boxes) == 1 for box in boxes)
        assert all(
            figure.bbox.padded(1).contains(*corner) for box in boxes for corner in box.corners()
        )


def test_profiles_turn_take_labels_and_keep_their_units():
    data, _ = blobs()
    fit, axes = sc.fit(data, 3, covariance="full"), Figure().subplots()
    assert (
        sc.plot.profiles(fit, labels={"x": "Height"}, sideways=True, raw_units=True, ax=axes)
        is axes.figure
    )
    assert [text.get_text() for text in axes.get_xticklabels()] == ["Height", "y"]
    points = [line.get_ydata()[0] for line in axes.lines if line.get_linestyle() == "None"]
    assert points == pytest.approx(estimates(fit, "x", "mean"))


def test_profiles_show_the_yes_of_two_answers():
    order = pl.Enum(["Yes", "No"])
    data = {
        name: pl.Series(np.where(cells, "Yes", "No"), dtype=order)
        for name, cells in answers().items()
    }
    (axes,) = sc.plot.profiles(sc.fit(data, 2)).axes
    assert [text.get_text() for text in axes.get_yticklabels()] == [f"q{j}: Yes" for j in range(6)]
