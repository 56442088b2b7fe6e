"""The report, its tables and the lesson's page."""

import base64
import io
import os
import re
import shutil
import subprocess
from html.parser import HTMLParser
from pathlib import Path

import docx
import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyreadstat
import pytest
from helpers import answers, blobs, quiet_fit, survey, with_gaps
from test_family_contract import CASES, make_data

import softcount as sc
from softcount.flags import as_flags

ODD = ["<script>alert(1)</script>", "=1+1", "$5 to $10", "[/b]", "{=2+2}", "50% & a_b"]


def odd_data():
    """Each odd text is both a column and a level."""
    items = zip(ODD, answers().values(), strict=True)
    return {name: np.where(cells, name, " plain") for name, cells in items} | {
        "$x$": blobs(n=400)[0]["x"]
    }


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.addresses, self.text = [], [], ""
        self.feed(Path(path).read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.addresses += [value for name, value in attributes if name.endswith(("href", "src"))]

    def handle_data(self, data):
        self.text += data


def test_the_report_has_every_part_and_needs_no_network(softcount):
    data = with_gaps(survey(), 0.05, keep=["region", "vote", "age"]) | {
        "name": [f"Person{i}" for i in range(600)]
    }
    pl.DataFrame(data).write_parquet("a.parquet")
    command = "fit a.parquet --covariates age,region --seed 3 -k 2-4 --report r.html"
    assert softcount(*command.split())[0] == 0
    page = Page("r.html")
    parts = [
        "What was found",
        "Information criteria against",
        "What each class is like",
        "Odds ratio",
    ]
    parts += ["Goodness|Largest biv", "with seed 3", f"softcount {command}"]
    places = [re.search(part, page.text).start() for part in parts]
    assert places == sorted(places)
    assert page.tags.count("svg") == 7
    assert all(address.startswith(("#", "data:")) for address in page.addresses)
    assert "Person1" not in Path("r.html").read_text(encoding="utf-8")
    book = openpyxl.load_workbook(
        io.BytesIO(base64.b64decode(next(a for a in page.addresses if "base64" in a).split(",")[1]))
    )
    roles = {row[0]: row[1:3] for row in book["columns"].values}
    assert roles["pay"] == ("gaussian (inferred)", np.isnan(data["pay"]).sum())
    assert (roles["age"][0], roles["name"][0]) == (
        "covariate",
        "left out: it looks like an identifier",
    )


def test_rows_are_drawn_only_on_request_and_the_call_reproduces_the_fit(tmp_path):
    data, _ = blobs()
    fit = sc.fit(
        data,
        3,
        families=sc.StudentT(["x", "y"], "tied"),
        prior={"shares": sc.Dirichlet(2)},
        n_starts=3,
        effort="quick",
    )
    marks = []
    for show_rows in (False, True):
        sc.report(fit, data, tmp_path / "r.html", show_rows=show_rows)
        marks.append(Page(tmp_path / "r.html").tags.count("use"))
    assert marks[1] - marks[0] == pytest.approx(300, abs=15)
    imports, call = Page(tmp_path / "r.html").text.strip().splitlines()[-1].split("; ")
    exec(imports, names := {"data": data})
    assert eval(call, names).to_dict() == fit.to_dict()


@pytest.mark.parametrize(
    "name",
    [
        "binomial",
        "dirichlet-multinomial",
        "hurdle gaussian",
        "linear regression",
        "student",
        "mixed",
    ],
)
def test_other_families_get_a_report(name, tmp_path):
    data = with_gaps(make_data(150), 0.1, keep=["tosses"])
    sc.report(
        quiet_fit(data, 2, families=CASES[name][0], n_starts=3, effort="quick"),
        data,
        tmp_path / "r.html",
    )
    assert not re.search(r"\bnan\b", Page(tmp_path / "r.html").text)


@pytest.mark.parametrize(
    ("k", "options", "words"),
    [
        (1, {}, "1 class"),
        (2, {"max_iter": 1}, "Not converged"),
        (5, {"method": "variational"}, "variational posterior"),
        (2, {"columns": ["q0"]}, "Not identified"),
    ],
)
def test_odd_fits_get_a_report(k, options, words, tmp_path):
    sc.report(quiet_fit(answers(), k, **options), answers(), tmp_path / "r.html")
    assert words in Page(tmp_path / "r.html").text


def test_a_report_does_not_overwrite_its_data(survey_file):
    with pytest.raises(sc.InputError, match="would overwrite the input"):
        sc.report(sc.fit(survey_file, 1), survey_file, survey_file)


def test_users_text_stays_text_everywhere(softcount):
    pl.DataFrame(odd_data()).write_csv("a.csv")
    out = softcount(
        "fit", "a.csv", "-k", 2, "--report", "r.html", "--tables", "t.xlsx", "--save", "m.json"
    )[1]
    for name in ("t.csv", "t.tex"):
        softcount("fit", "a.csv", "-k", 2, "--tables", name)
    page, cells = (
        Page("r.html"),
        [c for row in openpyxl.load_workbook("t.xlsx")["profiles"] for c in row],
    )
    assert "script" not in page.tags
    for text in ODD:
        assert text in out
        assert text in page.text
        assert {cell.data_type for cell in cells if cell.value == text} == {"s"}
    assert "'=1+1" in pl.read_csv("t-profiles.csv")["column"]
    assert "'=1+1" in softcount("sample", "m.json")[1]
    latex = Path("t.tex").read_text(encoding="utf-8")
    for escaped in (
        r"\textless{}script\textgreater{}",
        r"\$5 to \$10",
        "{[}/b{]}",
        r"50\% \& a\_b",
    ):
        assert escaped in latex


def test_users_text_stays_text_in_plots():
    from softcount.present.plots.style import as_svg

    data = odd_data()
    fit = sc.fit(data, 2).rename(["$a$", "_b"])
    for figure in (sc.plot.profiles(fit, data), sc.plot.residuals(fit, data)):
        assert ">$5 to $10" in as_svg(figure, "test")
    for figure in (
        sc.plot.profiles(fit),
        sc.plot.densities(fit, data),
        sc.plot.certainty(fit, data),
    ):
        assert all(f">{name} (" in as_svg(figure, "test") for name in ("$a$", "_b"))


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium")
    if chromium is None and not os.environ.get("SOFTCOUNT_REQUIRE_BROWSER"):
        pytest.skip("Chromium is not installed")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        launched = playwright.chromium.launch(executable_path=chromium)
        yield launched
        launched.close()


@pytest.fixture
def visit(browser):
    """Open a file, and fail on anything in the console or any request for another address."""
    page, complaints = browser.new_page(viewport={"width": 1000, "height": 900}), []
    page.on("console", lambda message: complaints.append(message.text))
    page.on("pageerror", complaints.append)
    page.on("dialog", complaints.append)
    page.on("request", lambda r: r.url.startswith(("file:", "data:")) or complaints.append(r.url))

    def opened(name):
        page.goto(Path(name).resolve().as_uri())
        return page

    yield opened
    page.close()
    assert complaints == []


def test_the_report_in_a_browser(softcount, visit):
    pl.DataFrame(odd_data()).write_csv("a.csv")
    softcount("fit", "a.csv", "-k", "1-3", "--report", "r.html")
    page = visit("r.html")
    assert page.locator("h2").first.inner_text() == "What was found"
    assert page.evaluate("document.documentElement.scrollWidth") <= 1000
    with page.expect_download() as download:
        page.get_by_text("Excel", exact=True).click()
    assert (
        "estimates"
        in openpyxl.load_workbook(io.BytesIO(download.value.path().read_bytes())).sheetnames
    )


def long_survey(path):
    """25 six-point items with long questions, as an SPSS file."""
    rng, n = np.random.default_rng(0), 900
    income = np.round(rng.lognormal(10.5, 0.5, n))
    z = (rng.gumbel(size=(n, 3)) + np.outer(income / 2e4 - 2, [0, 1, 0]) - [0, 0.5, 0.7]).argmax(
        axis=1
    )
    names = [f"u{j}" for j in range(25)]
    chances = rng.uniform(0.15, 0.85, (3, 25))[z]
    data = dict(zip(names, 1.0 + rng.binomial(5, chances).T, strict=True))
    data |= {
        "income": income,
        "sex": 1.0 + np.arange(n) % 2,
        "bmi": rng.normal(25 + z, 3),
        "w": rng.uniform(1, 2, n),
    }
    labels = {
        name: f"How satisfied are you these days with part {name[1:]} of your working life, "
        "all things considered"
        for name in names
    }
    scale = dict(
        enumerate(
            (
                f"{how} {what}"
                for what in ("dissatisfied", "satisfied")
                for how in ("Very", "Fairly", "Slightly")
            ),
            1,
        )
    )
    pyreadstat.write_sav(
        pd.DataFrame(data),
        path,
        column_labels=labels | {"income": "Household income", "bmi": "Body mass"},
        variable_value_labels=dict.fromkeys(names, scale) | {"sex": {1: "Male", 2: "Female"}},
    )


def test_one_command_gives_a_paper_that_fits_a_laptop_and_a_phone(softcount, visit):
    long_survey("s.sav")
    command = "fit s.sav -k 2-3 --sampling-weights w --tests --relate income,sex --outcomes bmi"
    assert softcount(*command.split(), "--report", "r.html", "--tables", "t.docx")[0] == 0
    word = docx.Document("t.docx")
    methods, cells = (
        word.paragraphs[1].text,
        {cell.text for table in word.tables for row in table.rows[:9] for cell in row.cells},
    )
    for said in (
        "25 variables",
        "weighted by w",
        "Household income and sex by the two-step",
        "Body mass by the BCH",
    ):
        assert said in methods
    assert "Missing cells" not in methods
    assert {
        "Classes",
        "95% CI",
        "<0.010",
        "per 10,000",
        "Female against Male",
        "Very dissatisfied",
    } <= cells
    page = visit("r.html")
    assert page.evaluate("document.documentElement.scrollHeight") < 5 * 800
    text = page.inner_text("body")
    assert re.search(
        r"Each extra 10,000 of Household income multiplies the odds of class \d rather than",
        text,
    )
    assert (
        "95% intervals"
        not in page.locator("figure", has_text="What each class is like").inner_text()
    )
    drawn = " ".join(
        page.locator("figure", has_text="What each class is like")
        .locator("text")
        .all_text_contents()
    )
    assert all(re.search(rf"\b{j}( of your|…)", drawn) for j in range(25))
    page.set_viewport_size({"width": 390, "height": 800})
    page.evaluate("document.querySelectorAll('details').forEach(each => { each.open = true })")
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    sizes = (
        "all => all.map(text => parseFloat(getComputedStyle(text).fontSize) * "
        "text.ownerSVGElement.getScreenCTM().a)"
    )
    assert np.median(page.eval_on_selector_all("svg text", sizes)) >= 10
    hinted = (
        "all => all.filter(box => box.scrollWidth > box.clientWidth + 1).map(box => "
        "box.previousElementSibling?.checkVisibility())"
    )
    assert set(page.eval_on_selector_all(".scroll", hinted)) == {True}


@pytest.mark.skipif(
    not (shutil.which("pdflatex") or os.environ.get("SOFTCOUNT_REQUIRE_LATEX")), reason="no LaTeX"
)
def test_the_latex_compiles(tmp_path):
    data = odd_data() | {"g": np.arange(400) % 2, "age": blobs(1, 400)[0]["x"]}
    data["A question that is much too long to stand beside its answers"] = data.pop("=1+1")
    fits = [sc.fit(data, 2, exclude="age", groups="g", varying=v) for v in (None, "[/b]")]
    plain = sc.select(data, [1, 2], columns=list(data)[:5], tests=True)
    steps = sc.three_step(plain.best, data, covariates="g", outcomes="age")
    sc.export([plain, steps], data, tmp_path / "a.tex")
    sc.export(sc.compare(*fits, data), data, tmp_path / "b.tex")
    whole = r"\documentclass{article}\usepackage{booktabs,longtable}"
    whole += r"\begin{document}\input{a}\input{b}\end{document}"
    (tmp_path / "paper.tex").write_text(whole)
    done = subprocess.run(
        ["pdflatex", "-halt-on-error", "-draftmode", "paper"],
        cwd=tmp_path,
        capture_output=True,
        check=False,
    )
    assert done.returncode == 0, done.stdout[-600:]
    assert "Test of nested models" in (tmp_path / "b.tex").read_text(encoding="utf-8")


def test_the_lesson_in_a_browser(softcount, visit):
    softcount("trace", "HTHHTTHHTTH", "--start", "0.5,0.8,0.3", "--report", "l.html")
    page = visit("l.html")
    bars = page.locator(".bar")
    heights = [bars.nth(i).locator("span").first.bounding_box()["height"] for i in (0, 1)]
    assert (bars.count(), heights[0] / heights[1]) == (11, pytest.approx(0.7273 / 0.2222, rel=0.02))
    for said in (
        "0.5×0.8 / (0.5×0.8 + 0.5×0.3) = 0.7273",
        "4.3636 / 5.4747 = 0.7970",
        "π=0.5455, p=0.8333, q=0.2000",
    ):
        assert said in page.inner_text(".round")
    page.focus("#next")
    for _ in range(2):
        page.keyboard.press("Enter")
    assert (page.inner_text("#position"), page.evaluate("document.activeElement.id")) == (
        "Round 2 of 2",
        "next",
    )
    assert "fixed point" in page.inner_text("#remark")
    for dial, place in zip(page.locator(".dial").all(), "103", strict=True):
        dial.fill(place)
    start = {"shares": [0.3, 0.7], "toss": {"H": [0.1, 0.4]}}
    share, p, _, _, q, _ = next(sc.steps({"toss": list("HTHHTTHHTTH")}, 2, start=start)).parameters[
        "estimate"
    ]
    assert f"EM's answer: π={share:.4f}, p={p:.4f}, q={q:.4f}" in page.inner_text("#landing")
    page.set_viewport_size({"width": 390, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= 390


def test_the_lesson_takes_labels_rounds_and_numbers(softcount, visit):
    softcount("trace", "HTHHTTHHTTH", "--labels", "RRRRGGRRGGG", "--report", "l.html")
    assert "p = 5.0000 / 6.0000 = 0.8333" in visit("l.html").inner_text("#m")
    softcount(
        "trace",
        "HHH HHT HTT TTT HHT HTT HHH",
        "--rounds",
        60,
        "--start",
        "0.5,0.501,0.5",
        "--report",
        "l.html",
    )
    page = visit("l.html")
    page.fill("#slider", "55")
    assert page.inner_text("#position") == "Round 55 of 60"
    assert softcount("trace", "1.1 0.7 1.4 0.9 4.8 5.3 5.1 4.4", "--report", "g.html")[0] == 0
    page = visit("g.html")
    before = page.locator(".bell").first.get_attribute("points")
    page.fill("#slider", page.get_attribute("#slider", "max"))
    assert page.locator(".bell").first.get_attribute("points") != before
    assert "its mean = 4.1 / 4.0000 = 1.025" in page.inner_text("#m")


def test_a_sketch_says_that_a_class_is_all_one_sex(tmp_path):
    rng, sex = np.random.default_rng(0), np.arange(400) % 2
    data = {f"x{j}": rng.normal(6.0 * sex) for j in range(4)} | {
        "sex": np.where(sex, "male", "female")
    }
    sc.report(quiet_fit(data, 2, covariance="diag"), data, tmp_path / "r.html")
    assert "sex: male in 100%" in Page(tmp_path / "r.html").text


@pytest.mark.parametrize(
    ("python", "flags"),
    [
        (
            'Raise max_iter, or try effort="thorough".',
            "Raise --max-iter, or try --effort thorough.",
        ),
        ("Use Joint(['a b', 'c']) (--joint).", "Use --joint a b,c."),
        (
            "n_starts must be 1; 'max_iter' is a column.",
            "--starts must be 1; 'max_iter' is a column.",
        ),
        ("Declare it missing (--missing).", "Declare it missing (--missing)."),
    ],
)
def test_the_command_speaks_in_flags(python, flags):
    assert as_flags(python) == flags


def test_the_bound_touches_the_likelihood_and_stays_below_it():
    from softcount.fitting.trace import Tracer

    data = {"toss": list("HTHHTTHHTTH")}
    start, tracer = {"shares": [0.3, 0.7], "toss": {"H": [0.4, 0.1]}}, Tracer(data, 2)
    step = next(sc.steps(data, 2, start=start))
    places, logliks, bounds = tracer.along(next(tracer.rounds(tracer.start(start), 1)))
    assert (logliks - bounds).max() > (step.loglik - step.previous_loglik) / 5
    assert (bounds <= logliks + 1e-12).all()
    assert bounds[places == 0] == pytest.approx(step.previous_loglik)
    assert (places[bounds.argmax()], bounds.max()) == (1, pytest.approx(step.lower_bound))
