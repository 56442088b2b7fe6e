"""What survey platforms and statistics packages write, and the order of answers."""

import datetime as dt
from random import Random

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyreadstat
import pytest
import xlsxwriter
from helpers import answers, assert_same_fit, estimates

import softcount as sc

FRAME = pl.DataFrame(answers(n=100, items=4))
BODY = FRAME.write_csv(include_header=False)


def table_of(tmp_path, content, name="a.csv", **options):
    (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return sc.read(tmp_path / name, **options)


@pytest.mark.parametrize("has_codes", [True, False])
def test_qualtrics(has_codes, tmp_path):
    own = ["StartDate", "Progress", "Duration (in seconds)", "LocationLatitude"]
    lines = [
        ",".join([*own, *FRAME.columns]),
        'Start Date,Progress,Duration,Latitude,"Do you\ntrust?",Vote?,Pay?,Care?',
        *[",".join(['"{""ImportId"":""x""}"'] * 8)] * has_codes,
        *(f"2026-01-01,100,{i * i},{40 + i / 7},{row}" for i, row in enumerate(BODY.split())),
    ]
    fit = sc.fit(table_of(tmp_path, "\n".join(lines)), 2)
    assert_same_fit(fit, sc.fit(FRAME, 2))
    fit.save(tmp_path / "m.json")
    labels = sc.load(tmp_path / "m.json").column_labels
    assert labels == {"q0": "Do you trust?", "q1": "Vote?", "q2": "Pay?", "q3": "Care?"}


def test_surveymonkey(tmp_path):
    top = "Respondent ID,Trust?,Rate these,,Why?\n,Response,Price,Speed,Open-Ended Response\n"
    table = table_of(tmp_path, top + "".join(f"{i},{row}\n" for i, row in enumerate(BODY.split())))
    assert (table.n_rows, table.names) == (
        100,
        ("Respondent ID", "Trust?", "Price", "Speed", "Why?"),
    )
    assert table.labels["Speed"] == "Rate these - Speed"


def test_a_first_row_of_refusals_is_a_case(tmp_path):
    assert table_of(tmp_path, "a,b,c,d\nDK,DK,DK,DK\n" + BODY).n_rows == 101


def test_merged_headers_a_hidden_sheet_and_durations(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "a.xlsx") as book:
        old, sheet = book.add_worksheet("old"), book.add_worksheet("data")
        old.write_column(0, 0, range(150))
        sheet.activate()
        old.hide()
        for cells, text in {"A1:B1": "Before", "C1:D1": "After", "E1:E2": "Time"}.items():
            sheet.merge_range(cells, text)
        sheet.write_row(1, 0, ["q1", "q2", "q1", "q3"])
        for i, row in enumerate(FRAME.rows(), start=2):
            sheet.write_row(i, 0, row)
            sheet.write(i, 4, 53.5 / 24, book.add_format({"num_format": "[h]:mm"}))
    frame = sc.read(tmp_path / "a.xlsx").to_polars()
    assert frame.columns == ["Before - q1", "q2", "After - q1", "q3", "Time"]
    assert frame.rows() == [(*row, "53:30:00") for row in FRAME.rows()]


@pytest.mark.parametrize("options", [{}, {"header_row": 0}, {"header_row": 0, "separator": " "}])
def test_mplus(options, tmp_path):
    text = "".join(f"   {i % 2}   {i % 3 or '*'}  {i * 0.25:8.3f}\r\n" for i in range(50))
    rows = table_of(tmp_path, text, "a.dat", **options).to_polars().rows()
    assert rows == [(i % 2, i % 3 or None, i / 4) for i in range(50)]


def test_sas_transport(tmp_path):
    pyreadstat.write_xport(
        FRAME.cast(pl.Float64), tmp_path / "a.xpt", column_labels={"q1": "Vote?"}
    )
    fit = sc.fit(tmp_path / "a.xpt", 2)
    assert_same_fit(fit, sc.fit(FRAME, 2))
    assert fit.column_labels == {"q1": "Vote?"}
    with pytest.raises(sc.InputError, match="not a SAS file"):
        table_of(tmp_path, BODY, "a.sas7bdat")


@pytest.mark.parametrize("header", ["a,b,c", 'a,size",c'])
@pytest.mark.parametrize("n_marks", [0, 1, 2])
def test_bare_quotation_marks_lose_no_row(header, n_marks, tmp_path):
    rows = "1,0,x\n" * 100
    frame = table_of(tmp_path, f"{header}\n{rows}" + f'1,0,6" nail\n{rows}' * n_marks).to_polars()
    assert (frame.height, (frame["c"] == '6" nail').sum()) == (100 + 101 * n_marks, n_marks)


@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        ("cp932", ["はい", "いいえ"]),
        ("cp949", ["남", "여"]),
        ("gbk", ["是", "否"]),
        ("cp1252", ["café", "no"]),
    ],
)
def test_an_encoding_from_a_few_words(encoding, words, tmp_path):
    text = "age,q\n" + "".join(f"{20 + i},{words[i % 2]}\n" for i in range(300))
    assert table_of(tmp_path, text.encode(encoding)).to_polars()["q"][:2].to_list() == words


def test_an_unsure_encoding_is_refused_with_a_cell(tmp_path):
    with pytest.raises(sc.InputError, match=r"one cell would read '.*d.*'.*--encoding"):
        table_of(tmp_path, "town,q\nŁódź,1\n".encode("cp1250"))


def test_labels_of_scales_answers_and_refusals(softcount):
    rng = np.random.default_rng(0)
    frame = pl.DataFrame(answers()).with_columns(
        scale=rng.integers(0, 11, 400),
        age=rng.integers(72, 81, 400),
        grade=rng.choice([1, 2, 3, 9], 400),
    )
    labels = {
        "scale": {0: "Not at all", 10: "Fully"},
        "age": {80: "80 and over"},
        "grade": {1: "Low", 2: "Fair", 3: "High", 9: "Refused"},
    }
    pyreadstat.write_sav(frame.cast(pl.Float64), "a.sav", variable_value_labels=labels)
    table = sc.read("a.sav", missing=["refused"])
    assert table["grade"].levels()[0] == ("Low", "Fair", "High")
    options = {"columns": list(answers()), "n_starts": 5}
    fit = sc.fit(table, 2, covariates=["scale", "age", sc.Numeric("grade")], **options)
    bare = frame.with_columns(pl.col("grade").replace(9, None))
    assert_same_fit(fit, sc.fit(bare, 2, covariates=["scale", "age", "grade"], **options))
    command = (
        "fit a.sav -k 2 --columns q0..q5 --missing Refused --covariates grade:numeric --save m.json"
    )
    assert softcount(*command.split())[0] == 0
    assert len(estimates(sc.load("m.json"), "grade", "coefficient")) == 2


SCALES = [
    "Strongly disagree,Disagree,Somewhat disagree,Neither agree nor disagree,Somewhat agree,Agree,"
    "Strongly agree",
    "Disagree strongly,Disagree a little,Neutral,Agree a little,Agree strongly,Don't know",
    "Never,Rarely,Sometimes,Often,Always",
    "Never,Monthly,Weekly,Daily",
    "Very dissatisfied,Dissatisfied,Satisfied,Very satisfied,Prefer not to say",
    "Not at all satisfied,Slightly satisfied,Moderately satisfied,Very satisfied,"
    "Extremely satisfied",
    "Very unlikely,Unlikely,Likely",
    "Poor,Fair,Good,Very good,Excellent",
    "Under 18,18-24,25-99,100+",
    "1 - Low,2,10 - High",
    "Apple,No,Pear,Yes",
    "No,Yes",
]


@pytest.mark.parametrize("scale", SCALES)
def test_worded_answers_keep_their_order(scale):
    levels = scale.split(",")
    cells = Random(0).sample(levels * 3, 3 * len(levels))
    for data in ({"q": cells}, pd.DataFrame({"q": pd.Categorical(cells)})):
        fit = sc.fit(data, 1, families=sc.Categorical("q"))
        assert fit.parameters()["parameter"][1:].to_list() == levels


def test_an_order_can_be_given(softcount, tmp_path):
    order = ["seed", "sprout", "flower"]
    table = table_of(tmp_path, "a,b\n" + "flower,x\nseed,y\nsprout,y\n" * 9, order=order)
    assert (table["a"].levels()[0], table["b"].levels()[0]) == (tuple(order), ("x", "y"))
    summary = softcount("fit", "a.csv", "-k", 1, "--order", "b:y,x", "--order", ",".join(order))[1]
    assert (
        summary.rindex("seed")
        < summary.rindex("flower")
        < summary.rindex(" y ")
        < summary.rindex(" x ")
    )
    assert (
        "'sprout' is not in the order" in softcount("fit", "a.csv", "--order", "a:seed,flower")[2]
    )
    data = answers() | {"stage": np.resize(order, 400)}
    fit = sc.fit(data, 2, covariates=sc.Categorical("stage", order))
    assert fit.parameters()["parameter"][2:4].to_list() == [
        "coefficient(sprout)",
        "coefficient(flower)",
    ]


def test_cells_come_back_as_they_went_in(softcount):
    sc.fit(FRAME, 2).save("m.json")
    others = {"id": 2**53 + 1, "time": dt.timedelta(hours=53), "day": dt.date(1, 1, 1)}
    FRAME.with_columns(**others).write_parquet("a.parquet")
    assert softcount("predict", "m.json", "a.parquet", "-o", "a.xlsx")[0] == 0
    row = [cell.value for cell in openpyxl.load_workbook("a.xlsx").active[2][:3]]
    assert row == [str(2**53 + 1), others["time"], "0001-01-01"]
    assert f"{2**53 + 1},53:00:00,0001-01-01," in softcount("predict", "m.json", "a.parquet")[1]
    status, _, errors = softcount("predict", "m.json", "a.parquet", "-o", "a.json")
    assert (status, "tables are written as" in errors) == (2, True)


@pytest.mark.parametrize(
    ("suffix", "form", "stored", "shown"),
    [
        ("sav", "TIME10", [191379.0, 60], ["53:09:39", "0:01:00"]),
        ("sav", "DATE11", [86400.0, 2 * 86400], ["1582-10-15", "1582-10-16"]),
        ("dta", "%td", [99999999.0, 366], ["99999999", "1961-01-01"]),
    ],
)
def test_a_packages_file_is_written_back_with_its_labels(suffix, form, stored, shown, softcount):
    write, read = (getattr(pyreadstat, f"{verb}_{suffix}") for verb in ("write", "read"))
    frame = FRAME.with_columns(t=pl.Series(stored * 50), sex=pl.Series([1, 2, 1, 9] * 25))
    about = {
        "variable_value_labels": {"sex": {1: "man", 2: "woman"}},
        "column_labels": {"sex": "Sex?"},
    }
    about |= {"missing_ranges": {"sex": [9]}} if suffix == "sav" else {}
    write(frame, f"a.{suffix}", variable_format={"t": form}, **about)
    sc.fit(FRAME, 2).rename(["low income", "high"]).save("m.json")
    for name in ("b.csv", "b.sav", "b.dta"):
        assert softcount("predict", "m.json", f"a.{suffix}", "-o", name)[0] == 0
    assert pl.read_csv("b.csv")["t"][:2].to_list() == shown
    options = {"output_format": "polars", "disable_datetime_conversion": True, "user_missing": True}
    back, found = read(f"b.{suffix}", **options)
    assert back["t", "sex"].rows() == frame["t", "sex"].rows()
    assert (found.variable_value_labels, found.original_variable_types["t"]) == (
        about["variable_value_labels"],
        form,
    )
    assert found.column_names_to_labels["sex"] == "Sex?"
    assert found.column_names_to_labels["probability_low_income"] == "probability_low income"
