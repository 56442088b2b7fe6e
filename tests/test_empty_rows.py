"""Rows with no modelled cell change no figure, and still get a prediction."""

import numpy as np
import polars as pl
import pytest
from helpers import ITEMS, assert_same_fit, assert_same_table, message, survey, write_parts

import softcount as sc

FULL = pl.DataFrame(survey()).with_columns(w=1.0 + pl.int_range(600) % 3)
EMPTY = FULL[:250].with_columns(
    pl.col(ITEMS) + pl.lit(None, pl.Int64), region=pl.lit("abroad"), w=9.0
)
BOTH = pl.concat([EMPTY, FULL])
OPTIONS = [{}, {"covariates": ["age", "region"]}, {"sampling_weights": "w"}, {"weights": "w"}]


@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_they_change_no_figure(options):
    full, both = (sc.select(data, [2, 3], columns=ITEMS, **options) for data in (FULL, BOTH))
    assert_same_table(full.table.drop("n_reached"), both.table.drop("n_reached"), 1e-5)
    assert_same_fit(full.best, both.best)
    assert ("2,250 rows" if "weights" in options else "250 rows") in message(
        both.best, "empty_rows"
    )
    errors = sc.standard_errors(full.best, FULL), sc.standard_errors(both.best, BOTH)
    assert_same_table(*errors, 1e-3)
    assert both.best.predict_proba(BOTH)[:250].sum(axis=1) == pytest.approx(1)


@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_nor_do_they_in_pieces(options, tmp_path, tiny_pieces):
    files = write_parts(BOTH, tmp_path / "parts", [0.2, 0.5])
    full, both = (sc.fit(data, 3, columns=ITEMS, **options) for data in (FULL, files))
    assert_same_fit(full, both, 1e-3)
    assert_same_table(sc.standard_errors(full, FULL), sc.standard_errors(both, files), 1e-2)


def test_nor_in_the_other_analyses(tmp_path):
    full, both = (sc.fit(data, 3, columns=ITEMS, weights="w") for data in (FULL, BOTH))
    assert sc.diagnose(both, BOTH).error_matrix == pytest.approx(
        sc.diagnose(full, FULL).error_matrix, abs=1e-4
    )
    steps = (
        sc.three_step(f, d, covariates="region").estimates for f, d in ((full, FULL), (both, BOTH))
    )
    assert_same_table(*steps, 1e-3)
    sc.export(both, BOTH, tmp_path / "t.csv")
    assert_same_table(
        pl.read_csv(tmp_path / "t-estimates.csv")[["se"]],
        sc.standard_errors(full, FULL)[["se"]],
        1e-3,
    )
    assert both.predict_proba(BOTH)[0] == pytest.approx(both.shares)


def test_a_label_alone_is_information():
    data = BOTH.with_columns(known=pl.when(pl.int_range(850) < 10).then(1))
    assert sc.fit(data, 2, columns=ITEMS, labels="known").n == 610


def test_an_estimator_leaves_them_out_of_its_bic():
    cells = FULL[["age", "pay"]].to_numpy()
    padded = np.vstack([cells, np.full((100, 2), np.nan)])
    model = sc.GaussianMixture(1).fit(padded)
    assert model.bic(padded) == pytest.approx(model.bic(cells)) == model.fit_.bic
