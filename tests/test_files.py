"""Files as people really save them."""

import io
import json
import sys
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyreadstat
import pytest
from helpers import estimates

import softcount as sc


def make_rows(words=("None", "Some", "Many")):
    rng = np.random.default_rng(0)
    z = rng.random(80) < 0.4
    return [
        ["amount", "agree", "score", "kind"],
        *(
            [
                f"{rng.normal(1500 + 900 * own, 100):.2f}",
                "Yes" if rng.random() < 0.2 + 0.6 * own else "No",
                "" if row % 9 == 4 else str(rng.integers(1, 4) + own),
                words[rng.integers(3)],
            ]
            for row, own in enumerate(z)
        ),
    ]


ROWS = make_rows()


def text(rows=ROWS, separator=",", end="\n"):
    return "".join(separator.join(row) + end for row in rows)


def changed(column, change, rows=ROWS):
    return [
        rows[0],
        *(
            [*row[:column], change(row[column], i), *row[column + 1 :]]
            for i, row in enumerate(rows[1:])
        ),
    ]


def fitted(tmp_path, content, name="a.csv", **options):
    (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return sc.fit(sc.read(tmp_path / name, **options), 2, n_starts=5, effort="quick")


def assert_same(fit, rows=ROWS):
    columns = {name: [cell or None for cell in cells] for name, *cells in zip(*rows, strict=True)}
    clean = sc.fit(
        pl.DataFrame(columns).cast({"amount": pl.Float64, "score": pl.Int64}), 2, n_starts=5
    )
    assert (fit.n, fit.columns, fit.bic) == (80, clean.columns, pytest.approx(clean.bic))
    assert set(fit.parameters()["parameter"]) == set(clean.parameters()["parameter"])


DECIMAL_COMMAS = changed(0, lambda cell, _: cell.replace(".", ","))
FORMS = {
    "semicolons and decimal commas": text(DECIMAL_COMMAS, ";"),
    "points between thousands": text(
        changed(0, lambda c, _: f"{c[0]}.{c[1:]}", DECIMAL_COMMAS), ";"
    ),
    "commas between thousands": text(changed(0, lambda c, _: f'"{c[0]},{c[1:]}"')),
    "quoted decimal commas": text(changed(0, lambda c, _: f'"{c}"', DECIMAL_COMMAS)),
    "tabs": text(separator="\t"),
    "spaces after commas": text(separator=", "),
    "a byte-order mark": text().encode("utf-8-sig"),
    "CRLF": text(end="\r\n"),
    "CR": text(end="\r"),
    "UTF-16": text(separator="\t", end="\r\n").encode("utf-16"),
    "no last newline": text()[:-1],
    "blank lines": "\n" + text(ROWS[:30]) + "\n\n" + text(ROWS[30:]) + "\n",
    "empty rows": text([*ROWS[:30], [""] * 4, *ROWS[30:], [""] * 4, [""] * 4]),
    "a title": "Survey of 2024, wave 2\n\n" + text(),
    "a padded title": text(
        [["Survey", "", "", ""], ["Date:", "2024", "", ""], [""] * 4, *ROWS], ";"
    ),
    "Excel's separator line": "sep=;\n" + text(separator=";"),
    "a separator at the end": text(end=",\n"),
    "row numbers from R": text([[f'"{i or ""}"', *row] for i, row in enumerate(ROWS)]),
    "row numbers from pandas": text(
        [[str(i - 1) if i else "", *row] for i, row in enumerate(ROWS)]
    ),
    **{
        f"{word} for missing": text(changed(2, lambda c, _, w=word: c or w))
        for word in ("NA", "N/A", ".")
    },
    "spellings of yes": text(
        changed(1, lambda c, i: [f" {c.lower()} ", c.upper(), c, c, c][i % 5])
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_resaved_file_gives_the_clean_result(form, tmp_path):
    assert_same(fitted(tmp_path, FORMS[form]))


@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        ("cp1252", ("größer", "très peu", "años – €")),
        ("gbk", ("非常同意", "一般", "不同意")),
        ("cp1251", ("согласен", "не знаю", "против")),
        ("cp932", ("そう思う", "わからない", "反対")),
        ("utf-8", ("größer", "一般", "👍")),
    ],
)
def test_encodings(encoding, words, tmp_path):
    assert_same(fitted(tmp_path, text(make_rows(words)).encode(encoding)), make_rows(words))


def test_what_comes_late_in_a_long_file(tmp_path):
    content = "x,word\n" + "1,tea\n3,coffee\n" * 25_000 + "2.5,café\n"
    (tmp_path / "a.csv").write_bytes(content.encode("cp1252"))
    table = sc.read(tmp_path / "a.csv").to_polars()
    assert table.row(-1) == (2.5, "café")


def test_short_codes_are_never_merged(tmp_path):
    rows = make_rows(("AA", "Aa", "aa"))
    fit = fitted(tmp_path, text(rows))
    assert_same(fit, rows)
    assert "kept apart" in " ".join(str(fit).split())


def test_an_empty_row_is_predicted_where_every_column_has_gaps(tmp_path):
    (tmp_path / "a.csv").write_text("a,b\n1,\n,1\n,\n0,0\n1,1\n")
    fit = sc.fit(tmp_path / "a.csv", 1)
    assert (fit.n, len(fit.predict(tmp_path / "a.csv"))) == (4, 5)


def test_the_summary_says_how_the_file_was_read_and_each_has_an_override(softcount):
    Path("a.txt").write_bytes(
        text([["a", "b", "c", "d"], *DECIMAL_COMMAS], "!").encode("utf-16-be")
    )
    overrides = "--encoding utf-16-be --separator ! --header-row 2 --decimal , --save model.json"
    summary = " ".join(softcount("fit", "a.txt", "-k", 2, *overrides.split())[1].split())
    assert "read as: UTF-16-BE; separated by '!'; header in row 2; decimal commas" in summary
    assert_same(sc.load("model.json"))
    assert softcount("errors", "model.json", "a.txt")[0] == 0
    Path("b.csv").write_text(text(ROWS[1:]))
    assert softcount("fit", "b.csv", "-k", 1, "--header-row", 0)[1].count("'x3'") == 1


def test_missing_codes_are_declared_and_remembered(softcount):
    Path("a.csv").write_text(
        text(changed(2, lambda cell, i: cell or ["99", "-9", "99.0"][i % 27 // 9]))
    )
    for declared in ("99,-9", "score:99,-9"):
        assert (
            softcount("fit", "a.csv", "-k", 2, "--missing", declared, "--save", "model.json")[0]
            == 0
        )
        assert_same(sc.load("model.json"))
    Path("b.csv").write_text(text(changed(1, lambda cell, _: cell.upper())))
    assert softcount("predict", "model.json", "a.csv") == softcount(
        "predict", "model.json", "b.csv"
    )


def test_standard_input(softcount, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text(separator=";").encode())))
    assert softcount("fit", "-", "-k", 2, "--save", "model.json", "--assign", "classes.csv")[0] == 0
    assert_same(sc.load("model.json"))
    assert len(pl.read_csv("classes.csv")) == 80


TOTAL = f"{sum(float(row[0]) for row in ROWS[1:]):.2f}"
AMBIGUOUS = {
    "a totals row": (
        text([*ROWS, ["1.5", "Total", "", ""]]),
        "row 82 of the file.*totals row.*'Total'",
    ),
    "a bare totals row": (
        text([*ROWS, [TOTAL, "", "", ""]]),
        "row 82 of the file.*'amount' is the sum",
    ),
    "a short row": (
        text([*ROWS[:9], ROWS[9][:3], *ROWS[10:]]),
        "line 10 has 3 cells where the header has 4",
    ),
    "a long row": (text([*ROWS[:9], [*ROWS[9], "x"], *ROWS[10:]]), "line 10 has 5 cells"),
    "a word among measurements": (
        text(changed(0, lambda c, i: "tbc" if i == 6 else c)),
        "'amount', row 7.*'tbc'",
    ),
    "a word among codes": (
        text(changed(2, lambda c, i: "two" if i == 6 else c)),
        "'score', row 7.*'two'",
    ),
    "units": (text(changed(0, lambda c, _: c + " kg")), "'amount', row 1.*with a unit"),
    "duplicate names": (
        text([["a", "b", "a", "c"], *ROWS[1:]]),
        "row 1, more than one column is named 'a'",
    ),
    "a comma that may be either": (
        text(changed(0, lambda c, _: f"{c[0]},{c[1:4]}"), ";"),
        "row 1.*--decimal",
    ),
    "no header": ("1.5,2.5\n3.5,1.5\n", "--header-row 0"),
    "binary": ("a,b\n1,x\0\n", "NUL"),
    "nothing": ("", "empty"),
    "only a header": ("a,b\n", "no rows"),
    "an open quote": ('a,b\n1,"x\n2,y\n', "Cannot read"),
}


@pytest.mark.parametrize("form", AMBIGUOUS)
def test_what_is_ambiguous_is_named(form, tmp_path):
    with pytest.raises(sc.InputError, match=AMBIGUOUS[form][1]):
        fitted(tmp_path, AMBIGUOUS[form][0])


def workbook(rows, first_cell=(1, 1), as_numbers=True, notes=None):
    book = openpyxl.Workbook()
    book.active.title, book.active["A1"] = "Notes", notes
    sheet = book.create_sheet("Data")
    sheet.cell(1, 1, "A title" if first_cell[0] > 1 else None)
    for i, row in enumerate(rows):
        for j, cell in enumerate(row):
            is_number = as_numbers and cell[:1].isdigit()
            sheet.cell(
                first_cell[0] + i, first_cell[1] + j, float(cell) if is_number else cell or None
            )
    book.save(content := io.BytesIO())
    return content.getvalue()


@pytest.mark.parametrize(
    "content",
    [
        workbook(ROWS),
        workbook(ROWS, (4, 3)),
        workbook(ROWS, as_numbers=False),
        workbook([*ROWS[:20], [""] * 4, *changed(2, lambda c, _: c or "#N/A")[20:]]),
        workbook(changed(1, lambda c, i: c.upper() + " " if i % 4 == 0 else c)),
    ],
    ids=["plain", "title and margins", "numbers as text", "blank row", "spellings"],
)
def test_workbooks(content, tmp_path):
    for sheet in ("Data", 2, None):
        fit = fitted(tmp_path, content, "a.xlsx", sheet=sheet)
        assert_same(fit)
    assert "sheet 'Data' (not 'Notes')" in str(fit)


def test_a_workbooks_small_numbers_keep_their_digits_and_its_faults_are_named(tmp_path):
    tiny = fitted(tmp_path, workbook(changed(0, lambda c, _: c + "e-15")), "a.xlsx", sheet=2)
    plain = fitted(tmp_path, text())
    assert estimates(tiny, "amount", "mean") * 1e15 == pytest.approx(
        estimates(plain, "amount", "mean")
    )
    for content, sheet, cause in [
        (workbook(ROWS), "Sheet9", "its sheets are 'Notes', 'Data'"),
        (workbook(ROWS, notes="Read me"), None, "any of 'Notes', 'Data'"),
        (workbook([*ROWS, [TOTAL, "", "", ""]], (4, 3)), 2, "row 85 of the file"),
        (b"not a workbook", None, "damaged"),
    ]:
        with pytest.raises(sc.InputError, match=cause):
            fitted(tmp_path, content, "a.xlsx", sheet=sheet)


@pytest.mark.parametrize("suffix", [".sav", ".dta"])
def test_value_labels_and_declared_missing_codes(suffix, tmp_path):
    frame = pd.read_csv(io.StringIO(text()), keep_default_na=False, na_values=[""])
    frame["agree"] = frame["agree"].map({"Yes": 1, "No": 2})
    labels, path = {"agree": {1: "Yes", 2: "No"}}, tmp_path / f"a{suffix}"
    if suffix == ".sav":
        frame["score"] = frame["score"].fillna(99)
        labels["score"] = {99: "Refused"}
        pyreadstat.write_sav(
            frame, path, variable_value_labels=labels, missing_ranges={"score": [99]}
        )
    else:
        frame["score"] = frame["score"].astype(object).fillna("a")
        pyreadstat.write_dta(
            frame, path, variable_value_labels=labels, missing_user_values={"score": ["a"]}
        )
    fit = sc.fit(path, 2)
    assert_same(fit)
    assert fit.parameters()["parameter"][1:3].to_list() == ["Yes", "No"]
    as_number = sc.fit(path, 1, families=sc.Poisson("agree"))
    assert estimates(as_number, "agree", "rate") == pytest.approx(frame["agree"].mean())
    path.write_bytes(b"damaged")
    with pytest.raises(sc.InputError, match="damaged"):
        sc.fit(path, 2)


def test_assignments_keep_every_row_and_identifier(softcount):
    rows = [[f"{i:03}" if i else "id", *row] for i, row in enumerate(ROWS)]
    Path("a.csv").write_text(text([*rows[:11], [""] * 5, *rows[11:]]))
    for name in ("out.csv", "out.xlsx", "out.parquet"):
        result = json.loads(softcount("fit", "a.csv", "-k", 2, "--assign", name, "--json")[1])
        read = {"csv": pd.read_csv, "xlsx": pd.read_excel}.get(name[4:])
        written = read(name, dtype={"id": str}) if read else pd.read_parquet(name)
        assert written["id"].dropna().tolist() == [row[0] for row in rows[1:]]
        assert (result["n"], np.flatnonzero(written["class"].isna()).tolist()) == (80, [10])
