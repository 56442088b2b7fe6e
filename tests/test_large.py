"""Data in pieces gives what the same data gives in memory."""

import contextlib
import errno
import os
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import synthetic
from helpers import (
    ITEMS,
    assert_same_fit,
    assert_same_table,
    blobs,
    codes,
    message,
    quiet_fit,
    survey,
    with_gaps,
    write_parts,
)
from hypothesis import given
from hypothesis import strategies as st
from test_family_contract import CASES, make_data

import softcount as sc
from softcount import limits
from softcount.data.large import store, stream

pytestmark = pytest.mark.usefixtures("tiny_pieces")

GIVEN = ["tosses", "u", "group"]
MIXED = pl.DataFrame(with_gaps(make_data(1200), 0.05, keep=GIVEN))
CUTS = [0, 0.01, 0.4, 0.4, 1]  # with empty parts first, in the middle and last


def people(n=1500):
    rng = np.random.default_rng(1)
    data = survey(n=n)
    return pl.DataFrame(data).with_columns(
        age=pl.Series(np.where(rng.random(n) < 0.1, np.nan, data["age"])),
        times=rng.integers(0, 4, n),
        survey_weight=rng.gamma(3, 100, n),
        known=pl.Series([["a", "b"][q] if i % 50 == 0 else None for i, q in enumerate(data["q0"])]),
        school=rng.integers(0, 40, n),
    )


@pytest.mark.parametrize("name", CASES)
def test_every_family_takes_the_same_steps(name, tmp_path):
    families = CASES[name][0]
    start = quiet_fit(MIXED, 2, families=families, n_starts=1, max_iter=2)
    options = {"families": families, "start": start, "accelerate": False, "tol": 0, "max_iter": 3}
    if isinstance(families[0], sc.Regression):  # whose steps are capped by the sample's scales
        options = {"families": families, "start": start}
    parts = write_parts(MIXED, tmp_path / "parts", CUTS)
    assert_same_fit(quiet_fit(parts, 2, **options), quiet_fit(MIXED, 2, **options))


@given(st.lists(st.floats(0, 1), max_size=6).map(sorted))
def test_the_partition_does_not_matter(cuts):
    frame, start = MIXED["c0", "c1", "g0", "g1"], {"g0": {"mean": [0, 4]}}
    options = {"start": start, "tol": 0, "max_iter": 4, "accelerate": False}
    with tempfile.TemporaryDirectory() as folder:
        parts = write_parts(frame, Path(folder) / "parts", cuts)
        assert_same_fit(quiet_fit(parts, 2, **options), quiet_fit(frame, 2, **options), 1e-9)


@pytest.mark.parametrize(
    "options",
    [
        {"weights": "times"},
        {"sampling_weights": "survey_weight", "weights": "times"},
        {"labels": "known"},
        {"covariates": ["pay", "region"]},
        {"prior": 2, "weights": "times"},
        {"fixed": {"shares": [0.5, 0.3, 0.2]}},
    ],
    ids=lambda options: "+".join(options),
)
def test_options_and_standard_errors(options, tmp_path, monkeypatch):
    # Some of these have optima within 1 of each other, which 400 rows cannot rank.
    monkeypatch.setattr("softcount.data.large.digest.SAMPLE_ROWS", 1_200)
    frame = people()
    parts = write_parts(frame, tmp_path / "parts", CUTS)
    whole, pieces = (sc.fit(data, 3, columns=ITEMS, **options) for data in (frame, parts))
    assert_same_fit(pieces, whole)
    assert pieces.findings == whole.findings
    for how in ({}, {"method": "sandwich"}, {"cluster": "school"}):
        errors = (sc.standard_errors(whole, data, **how) for data in (parts, frame))
        assert_same_table(*errors, 1e-5)


def test_missing_covariates_are_counted_over_all_rows():
    frame = people()
    whole, pieces = (sc.fit(d, 3, columns=ITEMS, covariates="age") for d in (frame, frame.lazy()))
    assert pieces.loglik == pytest.approx(whole.loglik, rel=1e-9)
    assert f" {frame['age'].is_nan().sum()} rows" in message(pieces, "missing_covariates")


def test_selection_and_variational_bayes():
    frame = pl.DataFrame(blobs(n=2000)[0])
    tables = (
        sc.select(data, range(1, 4), covariance=["full", "diag"]).table["loglik", "icl", "entropy"]
        for data in (frame, frame.lazy())
    )
    assert_same_table(*tables, 1e-6)
    assert sc.fit(frame.lazy(), 6, method="variational").n_components == 3


def test_a_sorted_file_and_a_level_in_the_last_row(tmp_path):
    data, classes = blobs(n=6000)
    frame = pl.DataFrame(data)[np.argsort(classes)].with_columns(
        id=pl.int_range(6000),
        kind=pl.Series(["a", "b"] * 2999 + ["a", "last"]),
        flag=pl.Series([0] * 5999 + [1]),
        note=pl.Series([None] * 5700 + [f"remark {i}" for i in range(300)]),
    )
    frame.write_csv(tmp_path / "rows.csv")
    frame.write_parquet(tmp_path / "rows.parquet")
    whole = sc.fit(frame, 3)
    assert list(whole.columns) == ["kind", "flag", "x", "y"]
    for data in (tmp_path / "rows.csv", tmp_path / "rows.parquet", frame.lazy()):
        pieces = sc.fit(data, 3)
        assert_same_fit(pieces, whole)
        assert 300 < pieces.search.n_rows < 1000


def test_a_predictors_rare_level_counts_though_its_first_row_has_a_gap():
    frame = people(4000)
    frame[10, "region"], frame[10, "age"] = "south", np.nan
    frame[11, "region"], frame[11, "age"] = "south", 30.0
    fit = quiet_fit(frame.lazy(), 2, columns=ITEMS, covariates=["age", "region"], max_iter=3)
    assert "coefficient(south)" in fit.parameters()["parameter"]


def test_a_row_of_weight_zero_gives_no_level_and_a_heavy_one_is_never_missed():
    data, _ = blobs(n=5000)
    frame = pl.DataFrame(data).with_columns(w=1.0, kind=pl.Series(["a", "b"] * 2500))
    frame[7, "w"], frame[7, "kind"] = 0.0, "nobody"
    far = pl.DataFrame({"x": [4.0, 4.1, 3.9, 4], "y": [4.0, 4, 4.1, 3.9], "w": 2e3, "kind": "a"})
    frame = pl.concat([frame, far])
    whole, pieces = (sc.fit(data, 4, weights="w") for data in (frame, frame.lazy()))
    assert_same_fit(pieces, whole)
    assert "nobody" not in pieces.parameters()["parameter"]


def test_a_column_unseen_in_one_class_is_found():
    data, classes = blobs(n=3000)
    frame = pl.DataFrame(data | {"z": np.where(classes == 2, np.nan, np.arange(3000) % 2)})
    fit = quiet_fit(frame.lazy(), 3)
    assert "has a value in 'z'" in message(fit, "unobserved")


def test_a_query_runs_once():
    frame, n_rows = pl.DataFrame(blobs(n=3000)[0]), []

    def counted(batch):
        n_rows.append(len(batch))
        return batch

    sc.select(
        frame.lazy().map_batches(counted, streamable=True), [1, 2], covariance=["full", "tied"]
    )
    assert sum(n_rows) == 3000


def test_the_thread_count_cannot_change_the_result():
    one, two = (sc.fit(people().lazy(), 3, columns=[*ITEMS, "pay"], n_jobs=n) for n in (1, 2))
    assert one.history == two.history


def messy(frame):
    """Each way of saving the table, as text."""
    plain = frame.write_csv()
    header, *rows = plain.splitlines()
    late = [row.replace("yes", " YES") for row in rows[1000:]]
    return {
        "title": f"My survey\n\n{plain}".encode(),
        "semicolons": frame.write_csv(separator=";", decimal_comma=True).encode(),
        "crlf and bom": plain.replace("\n", "\r\n").encode("utf-8-sig"),
        "cp1252": plain.encode("cp1252"),
        "utf-16": plain.encode("utf-16"),
        "respelled": "\n".join([header, *rows[:1000], *late]).encode(),
        "blank rows": "\n".join([header, *rows[:700], "", ",,,,", *rows[700:], ""]).encode(),
    }


TEXT = pl.DataFrame(blobs(n=1300)[0]).with_columns(
    pl.when(pl.int_range(1300) < 900).then(pl.col("x").round()).otherwise(pl.col("x").round(3)),
    vote=pl.Series(["yes", "yes", "no"] * 433 + ["très peu sûr, à vérifier"]),
    code=pl.Series(["01", "02"] * 600 + ["01", "x"] * 50),
    remark=pl.Series([f'line {i}\nand "more", here' if i % 3 else None for i in range(1300)]),
)


@pytest.mark.parametrize("kind", messy(TEXT))
def test_a_large_text_file_is_tidied_as_a_small_one_is(kind, tmp_path):
    frame = TEXT.with_columns(remark=None) if kind in ("respelled", "blank rows") else TEXT
    (tmp_path / "rows.csv").write_bytes(messy(frame)[kind])
    assert_same_fit(sc.fit(tmp_path / "rows.csv", 3), sc.fit(frame, 3))


@pytest.mark.parametrize(
    ("row", "wanted"),
    [
        ("1.5,oops", "Column 'y', row 901 (row 902 of the file): 'oops' is not a number"),
        ("1.5,2.5,3.5", "line 902 has 3 cells"),
        ("1.5", "line 902 has 1 cell"),
        ("1.5,inf", "Column 'y', row 901 (row 902 of the file): inf is infinite"),
    ],
)
def test_a_bad_row_far_down_is_named(row, wanted, softcount, tmp_path):
    lines = pl.DataFrame(blobs(n=1300)[0]).write_csv().splitlines()
    (tmp_path / "rows.csv").write_text("\n".join([*lines[:901], row, *lines[901:]]))
    status, _, errors = softcount("fit", "rows.csv", "-k", 2)
    assert (status, wanted in errors) == (2, True), errors


@pytest.mark.parametrize("label", ["Total", ""])
def test_a_totals_row_is_refused(label, tmp_path):
    frame = pl.DataFrame(blobs(n=1300)[0]).with_columns(name=pl.lit("someone"))
    total = f"{frame['x'].sum()},{frame['y'].sum()},{label}\n"
    (tmp_path / "rows.csv").write_text(frame.write_csv() + total)
    with pytest.raises(sc.InputError, match=r"row 1301 .* totals row"):
        sc.fit(tmp_path / "rows.csv", 2)


def test_missing_codes_and_types_that_differ_between_parts(tmp_path):
    frame = people()[ITEMS]
    coded = frame.with_columns(
        pl.when(pl.int_range(1500) % 9 == 0).then(99).otherwise("q0").alias("q0")
    )
    coded[:700].write_parquet(tmp_path / "a.parquet")
    coded[700:].cast(pl.Float32).select(ITEMS[::-1]).write_parquet(tmp_path / "b.parquet")
    (tmp_path / "_SUCCESS").touch()
    clean = coded.with_columns(pl.col("q0").replace(99, None))
    assert_same_fit(sc.fit(sc.read(tmp_path / "*", missing=99), 2), sc.fit(clean, 2))


def test_a_folder_gives_its_partitions_as_columns(tmp_path):
    frame = people()[[*ITEMS, "region"]]
    frame.write_parquet(tmp_path / "events", partition_by="region")
    assert sc.fit(tmp_path / "events", 2).loglik == pytest.approx(sc.fit(frame, 2).loglik, rel=1e-9)


def test_predictions_stream(softcount, tmp_path):
    frame = people().with_columns(id=pl.int_range(1500))
    parts = write_parts(frame, tmp_path / "parts", CUTS)
    fit = sc.fit(frame, 3, columns=ITEMS)
    for method in (fit.predict, fit.predict_proba, fit.score_samples):
        np.testing.assert_allclose(method(parts), method(frame))
        np.testing.assert_allclose(method(frame.lazy()), method(frame))
    arguments = ["fit", parts, "-k", 3, "--columns", "q0..q5", "--save", "model.json", "--assign"]
    for name, read in (
        ("a.csv", pl.read_csv),
        ("a.parquet", pl.read_parquet),
        ("a.xlsx", pl.read_excel),
    ):
        assert softcount(*arguments, name)[0] == 0
        assert read(name)["id", "class"].rows() == list(enumerate(fit.predict(frame)))
    predicted = pl.read_csv(softcount("predict", "model.json", parts)[1].encode())
    assert predicted.drop("log_density").equals(pl.read_csv("a.csv"))


@pytest.mark.parametrize("output", ["out.csv", "out.parquet"])
def test_a_late_error_leaves_the_earlier_output(output, softcount, tmp_path):
    frame = people()[ITEMS]
    sc.fit(frame, 2).save("model.json")
    frame[1400, "q1"] = 7
    parts = write_parts(frame, tmp_path / "parts", [0.5])
    (tmp_path / output).write_text("earlier")
    status, _, errors = softcount("predict", "model.json", parts, "-o", output)
    assert (status, "row 651 of " in errors, "part-01.parquet" in errors) == (2, True, True)
    assert (tmp_path / output).read_text() == "earlier"
    assert not list(tmp_path.glob(".*"))


def test_an_output_cannot_replace_a_part(softcount, tmp_path):
    parts = write_parts(people(), tmp_path / "parts", [0.5])
    status, _, errors = softcount("fit", parts, "-k", 2, "--assign", "parts/part-01.parquet")
    assert (status, "would overwrite the input" in errors) == (2, True)


@pytest.mark.parametrize("damage", ["cut short", "empty", "scrambled"])
def test_a_damaged_part_is_named(damage, softcount, tmp_path):
    parts = write_parts(pl.DataFrame(blobs(n=3000)[0]), tmp_path / "parts", [0.3, 0.6])
    part = tmp_path / "parts" / "part-01.parquet"
    whole = part.read_bytes()
    kinds = {
        "cut short": whole[:-50],
        "empty": b"",
        "scrambled": whole[:4] + bytes(500) + whole[504:],
    }
    part.write_bytes(kinds[damage])
    status, _, errors = softcount("fit", parts, "-k", 2)
    assert (status, errors.count("\n")) == (2, 1)
    assert f"Cannot read {str(part)!r}" in errors


def test_files_that_are_not_one_table(tmp_path):
    with pytest.raises(sc.InputError, match="no file matches"):
        sc.fit(tmp_path / "*.parquet", 2)
    people().write_parquet(tmp_path / "a.parquet")
    people().drop("pay").write_parquet(tmp_path / "b.parquet")
    with pytest.raises(sc.InputError, match=r"b\.parquet' do not both have 'pay'"):
        sc.fit(tmp_path / "*.parquet", 2)
    with pytest.raises(sc.InputError, match="no column 'q9'"):
        sc.fit(tmp_path / "a.parquet", 2, columns=["q1", "q9"])
    with pytest.raises(sc.InputError, match="no rows"):
        sc.fit(people().lazy().head(0), 2)


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
def test_a_full_disk_is_named(monkeypatch, softcount, tmp_path):
    parts = write_parts(people()[ITEMS], tmp_path / "parts", [0.5])
    for name in ("full.csv", "full.parquet"):
        os.symlink("/dev/full", name)
        status, _, errors = softcount("fit", parts, "-k", 2, "--assign", name)
        assert (status, name in errors, os.strerror(errno.ENOSPC) in errors) == (2, True, True)
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda **_: open("/dev/full", "r+b"))  # noqa: SIM115
    with pytest.raises(sc.InputError, match=r"temporary file for '\*\.parquet'.*No space.*TMPDIR"):
        sc.fit(parts, 2)


@pytest.mark.parametrize("failure", [None, KeyboardInterrupt, MemoryError])
def test_the_store_has_no_name_and_is_closed(failure, monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    files, map_reduce = set(), store.StoredSource.map_reduce

    def watched(source, *arguments):
        files.add(source.store._file)
        assert os.name == "nt" or not list(tmp_path.iterdir())
        if failure:
            raise failure
        return map_reduce(source, *arguments)

    monkeypatch.setattr(store.StoredSource, "map_reduce", watched)
    with pytest.raises(failure) if failure else contextlib.nullcontext():
        sc.fit(people().lazy(), 2, columns=ITEMS)
    assert [file.closed for file in files] == [True]


def test_what_cannot_stream_loads_the_rows_or_says_why_not(monkeypatch, softcount, tmp_path):
    frame = people()[ITEMS]
    parts, fit = write_parts(frame, tmp_path / "parts", [0.5]), sc.fit(frame, 3)
    assert_same_table(sc.diagnose(fit, parts).residuals, sc.diagnose(fit, frame).residuals, 1e-9)
    monkeypatch.setattr(limits, "LOADED_CELLS", 1000)
    for refused in (
        lambda: sc.diagnose(fit, parts),
        lambda: sc.bootstrap_lrt(fit, frame.lazy()),
        lambda: sc.standard_errors(fit, parts, method="bootstrap"),
        lambda: sc.report(fit, parts, "report.html"),
        lambda: fit.impute(parts),
    ):
        with pytest.raises(sc.InputError, match="needs all the rows in memory"):
            refused()
    assert softcount("fit", parts, "-k", 2, "--report", "report.html")[0] == 2


def test_few_passes_are_made_over_all_the_rows(monkeypatch):
    monkeypatch.setattr("softcount.data.large.digest.SAMPLE_ROWS", 20_000)
    monkeypatch.setattr(stream, "PIECE_CELLS", 200_000)
    frame = pl.DataFrame(synthetic.measurements(300_000, 3, 3))
    fit = sc.fit(frame.lazy(), 3)
    assert (fit.n_iter <= 20, codes(fit)) == (True, set())
    assert sc.fit(frame, 3, start=fit, accelerate=False).history[-1] == pytest.approx(
        fit.history[-1], abs=1e-5
    )
