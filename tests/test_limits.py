"""Past a limit, the refusal names it, and comes before the memory is spent."""

import json
import re
import tracemalloc
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import softcount as sc
from softcount import limits

ROWS = np.random.default_rng(0).random((20, 100_000))
IRIS = "example:iris"


def saved(content, size=None):
    with open("model.json", "wb") as file:
        file.write(content)
        file.truncate(size)
    return "model.json"


def wide_file():
    Path("wide.csv").write_text(",".join(f"c{j}" for j in range(100_000)) + "\n" + "1," * 99_999)
    return "wide.csv"


REFUSALS = {
    "classes": (lambda: sc.fit(IRIS, 10**9), "1,000"),
    "range": (lambda: sc.select(IRIS, range(1, 10**9)), "1,000"),
    "labels": (lambda: sc.fit(ROWS.T[:5000, :2], 2, labels="x0"), "over 1,000 classes"),
    "columns": (lambda: sc.fit(ROWS, 2), "limit is 50,000"),
    "columns of a file": (lambda: sc.fit(wide_file(), 2), "limit is 50,000"),
    "lazy columns": (lambda: sc.fit(pl.LazyFrame(ROWS[:1, :50_001]), 2), "limit is 50,000"),
    "covariance": (lambda: sc.fit(ROWS[:, :1001], 2, covariance="full"), "may have 1,000 columns"),
    "shared": (lambda: sc.fit(ROWS[:, :1000], 20, covariance="tied"), "limit is 10,000,000"),
    "fixed": (lambda: sc.fit(ROWS[:, :300], 2, fixed={"shares": [0.5, 0.5]}), "5,000"),
    "units": (lambda: sc.fit(ROWS[:, :2] * [1, 1e8], 2, covariance="VEV"), "like scales"),
    "levels": (lambda: sc.fit(ROWS[0], 2, families=sc.Categorical("x0")), "10,000"),
    "listed levels": (lambda: sc.Categorical("a", levels=range(10**9)), "10,000"),
    "missing codes": (lambda: sc.read(IRIS, missing=range(10**9)), "10,000"),
    "starts": (lambda: sc.fit(IRIS, 2, n_starts=10**9), "100,000"),
    "n_init": (
        lambda: sc.GaussianMixture(n_init=10**9, init_params="random").fit(ROWS[:, :2]),
        "100,000",
    ),
    "sample": (lambda: sc.fit(ROWS[:, 0], 1).sample(10**9), "100,000,000"),
    "file size": (lambda: sc.load(saved(b"{", 10**9)), "500 MB"),
    "file items": (lambda: sc.load(saved(b"[" + b"{}" * 20_000_000)), "20,000,000 texts"),
    "file nesting": (lambda: sc.load(saved(b'{"a\\"":[' * 17)), "32 levels"),
}


@pytest.mark.parametrize("name", REFUSALS)
@pytest.mark.slow
def test_refused_in_little_memory(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    work, limit = REFUSALS[name]
    sc.fit(ROWS[:, 0], 1), sc.GaussianMixture(), sc.fit(IRIS, 1)  # tracing imports is slow
    tracemalloc.start()
    try:
        with pytest.raises(sc.InputError, match=limit):
            work()
        assert tracemalloc.get_traced_memory()[1] < 150e6
    finally:
        tracemalloc.stop()


def test_brackets_in_text_are_not_nesting(tmp_path):
    names = ["[" * 50 + "\\", '"' + "{" * 50, '\\"[' * 50]
    sc.fit({"a": names * 3}, 1).save(tmp_path / "model.json")
    assert set(sc.load(tmp_path / "model.json").sample(99, 0)["a"]) == set(names)


def test_a_model_too_large_to_open_is_not_saved(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MODEL_FILE_ITEMS", 20)
    with pytest.raises(sc.InputError, match="over 20 texts"):
        sc.fit(IRIS, 1).save(tmp_path / "model.json")
    assert not list(tmp_path.iterdir())


def test_a_small_file_cannot_ask_for_huge_families(tmp_path):
    sc.fit(ROWS[:, :2], 1).save(path := tmp_path / "model.json")
    document, ones = json.loads(path.read_text()), [1.0] * 1000
    wide = document["families"][0] | dict.fromkeys(["centres", "scales", "resolutions"], ones)
    document["families"] = [
        wide | {"columns": [f"{i} {j}" for j in range(1000)]} for i in range(200)
    ]
    path.write_text(json.dumps(document))
    with pytest.raises(sc.InputError, match="do not match"):
        sc.load(path)


def test_the_manual_states_every_limit():
    page = (Path(__file__).parent.parent / "docs" / "limits.md").read_text(encoding="utf-8")
    stated = {float(n.replace(",", "")) for n in re.findall(r"\| ([\d,e+]+) \|", page)}
    assert stated == {value for name, value in vars(limits).items() if name.isupper()}


def test_a_row_whose_density_overflows_is_named():
    fit = sc.fit(ROWS[:, 0] * 1e-90, 1)
    with pytest.raises(sc.InputError, match="row 2 are too far"):
        fit.predict_proba([0, 1e99])
