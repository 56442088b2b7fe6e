"""A table is the same whether it comes whole, in blocks, in parts, as a stream or from Dask."""

import csv
import gzip
import io
import itertools
import tempfile
from pathlib import Path
from random import Random
from unittest import mock

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from helpers import answers, assert_same_fit, message
from hypothesis import given
from hypothesis import strategies as st

import softcount as sc
from softcount.data.inputs import as_table
from softcount.data.reading import delimited


def spelled(value, mark, is_grouped):
    text = f"{value:,}" if is_grouped else str(value)
    return text.translate(str.maketrans(".,", ",.")) if mark == "," else text


def messy_column(random, n, mark):
    """The cells as typed, and what they mean. Its late rows differ from its early ones."""
    late, kind = random.randrange(n), random.randrange(8)
    numbers = [random.randrange(1000, 9000) + 0.25 * (i >= late) for i in range(n)]
    numbers = [int(number) if number % 1 == 0 else number for number in numbers]
    pools = {
        2: ({"1": 1, "2": 2}, {"99.0": None, "99": None, "3": 3}),
        3: ({"1": "1", "2.0": "2"}, {"DK": "DK", "1.0": "1", "99.0": None}),
        4: ({"01": "01", "02": "02"}, {"X": "X", "1": "1"}),
        5: ({"TRUE": "TRUE", "FALSE": "FALSE"}, {"maybe": "maybe"}),
        6: ({"Yes": "Yes", "No": "No"}, {" Yes ": "Yes", "NA": None, "é, ü": "é, ü"}),
        7: ({"": None}, {'6" nail': '6" nail', "two\nlines": "two\nlines", "a;b": "a;b"}),
    }
    if kind < 2:
        return [spelled(number, mark, kind) for number in numbers], numbers
    early, later = ({k.replace(".", mark): v for k, v in pool.items()} for pool in pools[kind])
    typed = [random.choice(list(early | later if i >= late else early)) for i in range(n)]
    typed[-3:] = [*later, *later, *later][:3]
    return typed, [(early | later)[cell] for cell in typed]


def written(rows, separator):
    text = io.StringIO()
    csv.writer(text, delimiter=separator, lineterminator="\n").writerows(rows)
    return text.getvalue().encode()


def contents(path):
    table = as_table(sc.read(path, missing=99))
    return {n: (table.series(n).to_list(), table[n].levels()[0]) for n in table.names}


@given(st.integers(0, 2**32))
def test_random_pieces_equal_the_whole(seed):
    random = Random(seed)
    n, (separator, mark) = random.randrange(20, 150), random.choice([",.", ";,", "\t.", ";."])
    columns = [messy_column(random, n, mark) for _ in range(random.randrange(1, 5))]
    columns.insert(0, ([str(i % 7) for i in range(n)], [i % 7 for i in range(n)]))
    names = [f"column {j}" for j in range(len(columns))]
    rows = list(zip(*(typed for typed, _ in columns), strict=True))
    edges = [0, *sorted(random.randrange(n + 1) for _ in range(random.randrange(4))), n]
    with tempfile.TemporaryDirectory() as name:
        folder, whole = Path(name), written([names, *rows], separator)
        (folder / "whole.csv").write_bytes(whole)
        (folder / "whole.csv.gz").write_bytes(gzip.compress(whole))
        for i, (first, last) in enumerate(itertools.pairwise(edges)):
            (folder / f"part{i}.csv").write_bytes(written([names, *rows[first:last]], separator))
        expected = contents(folder / "whole.csv")
        assert [cells for cells, _ in expected.values()] == [meant for _, meant in columns]
        assert contents(folder / "part*.csv") == expected
        sizes = {"LARGE_TEXT_BYTES": 600, "BLOCK_BYTES": random.randrange(200, 600)}
        with mock.patch.multiple(delimited, **sizes):
            assert contents(folder / "whole.csv") == expected
            assert contents(folder / "whole.csv.gz") == expected


def test_streams_leave_out_the_same_columns(tiny_pieces, tmp_path):
    rng, n = np.random.default_rng(0), 9000
    frame = pl.DataFrame(answers(n=n)).with_columns(
        account=rng.choice(2_000_000, n, replace=False),
        pay=rng.integers(2_000_000, size=n),
        rare=pl.Series(["a", "b"] * (n // 2 - 3) + ["c", "d", "seen only a few times"] * 2),
        remark=pl.Series([None] * (n - 3) + ["fine", "too long", "thanks"]),
    )
    frame.write_csv(tmp_path / "a.csv")
    whole = sc.fit(frame, 1)
    assert set(frame.columns) - set(whole.columns) == {"account", "remark"}
    for data in (
        frame.lazy(),
        tmp_path / "a.csv",
        dd.from_pandas(frame.to_pandas(), npartitions=3),
    ):
        fit = sc.fit(data, 1)
        assert_same_fit(fit, whole)
        assert fit.findings == whole.findings


def test_a_dask_column_of_numbers_and_words():
    frame = pd.DataFrame(answers()).assign(
        t=pd.Series([1, 2] * 100 + [1, "a", 2, None] * 50, dtype=object)
    )
    with dask.config.set({"dataframe.convert-string": False}):
        assert_same_fit(sc.fit(dd.from_pandas(frame, npartitions=2), 2), sc.fit(frame, 2))


@pytest.mark.parametrize(
    ("first", "later", "meant"),
    [
        ("2.513,40", "2.513", 2513),
        ("2.513,40", "2,513", 2.513),
        ("2.513,40", "2.51", 2.51),  # which is plainly not grouped
        ("2,513.40", "2,513", 2513),
        ("2513.4", "2513,4", 2513.4),
        ("2,5", "2.513", None),
        ("2.5", "2,513", None),
    ],
)
def test_a_model_reads_a_later_file_as_it_read_its_own(first, later, meant, tmp_path):
    (tmp_path / "a.csv").write_text("q;x\n" + f"a;{first}\nb;7\n" * 10)
    (tmp_path / "b.csv").write_text(f"q;x\na;{later}\n")
    sc.fit(tmp_path / "a.csv", 1, families=sc.Gaussian("x")).save(tmp_path / "m.json")
    fit = sc.load(tmp_path / "m.json")
    if meant is None:
        with pytest.raises(sc.InputError, match="--decimal"):
            fit.score_samples(tmp_path / "b.csv")
    else:
        assert fit.score_samples(tmp_path / "b.csv") == fit.score_samples({"x": [meant]})


def test_a_model_remembers_the_rest_of_its_files_form(tmp_path):
    rows = "".join(
        f"{word}!{code}\n" for word in ("tak", "żółty") for code in ("01", "1", "01", "X")
    )
    (tmp_path / "a.csv").write_bytes(rows.encode("cp1250"))
    fit = sc.fit(sc.read(tmp_path / "a.csv", encoding="cp1250", separator="!", header_row=0), 1)
    expected = fit.score_samples({"x0": ["żółty"], "x1": ["01"]})
    for content in ("żółty!01\n".encode("cp1250"), "x0,x1\nżółty,01\n".encode()):
        (tmp_path / "b.csv").write_bytes(content)
        assert fit.score_samples(tmp_path / "b.csv") == expected


def test_several_files_are_one_table(softcount):
    frame = pl.DataFrame(answers())
    frame[:100].write_csv("a.csv")
    frame[100:].write_csv("b.csv")
    assert "400 rows" in softcount("fit", "a.csv", "b.csv", "-k", 2)[1]


def test_undeclared_codes_are_missing_or_remarked(tmp_path):
    rng = np.random.default_rng(0)
    clean = pl.DataFrame(answers()).with_columns(
        age=rng.integers(18, 70, 400), pay=rng.normal(50, 9, 400), rating=rng.integers(1, 6, 400)
    )
    codes = {"age": 999, "pay": -99, "rating": -9}
    is_gap = {name: pl.Series(rng.random(400) < 0.06) for name in codes}
    coded = clean.with_columns(pl.when(~is_gap[n]).then(n).otherwise(c) for n, c in codes.items())
    gapped = clean.with_columns(pl.when(~is_gap[name]).then(name) for name in codes)
    sc.fit(coded, 2).save(tmp_path / "m.json")
    fit = sc.load(tmp_path / "m.json")
    assert_same_fit(fit, sc.fit(gapped, 2))
    assert [f.column for f in fit.findings if f.code == "missing_codes"] == ["rating", "age", "pay"]
    assert fit.predict_proba(coded) == pytest.approx(fit.predict_proba(gapped))
    assert fit.impute(coded)["age"].max() < 70
    with pytest.warns(sc.FitWarning, match="--missing=999"):
        named = sc.fit(coded, 1, families=sc.Gaussian("age"))
    assert "'age'" in message(named, "undeclared_codes")


@pytest.mark.parametrize(
    "values",
    [[-1, 0, 1], [-2, -1, 1, 2], [-1, 1], [0, 99], [0, 50, 99], [0, 1, 2, 9], range(18, 100)],
)
def test_plain_values_are_no_codes(values):
    assert sc.fit({"x": list(values) * 20}, 1).findings == ()
