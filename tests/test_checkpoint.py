"""A fit resumes from its checkpoint, to the same answer."""

import json
import subprocess
import sys
import time

import numpy as np
import polars as pl
import pytest
import synthetic
from helpers import blobs, quiet_fit

import softcount as sc
from softcount.em import optima

DATA = pl.DataFrame(synthetic.measurements(3000, 2, 3))


@pytest.fixture
def passes(monkeypatch):
    """Counts the loop's passes, and crashes at the one that `limit` names."""
    tally = optima.tally

    def counted(*arguments):
        counted.made += 1
        if counted.made == counted.limit:
            raise KeyboardInterrupt
        return tally(*arguments)

    counted.made, counted.limit = 0, None
    monkeypatch.setattr(optima, "tally", counted)
    return counted


@pytest.mark.usefixtures("tiny_pieces")
@pytest.mark.parametrize("share", [0.1, 0.5, 0.99])
@pytest.mark.parametrize(
    "job",
    [
        lambda **options: quiet_fit(DATA[:300], 2, **options),
        lambda **options: quiet_fit(DATA.lazy(), 2, **options),
        lambda **options: (
            sc.select(
                DATA[:300],
                [1, 2, 3],
                n_starts=5,
                effort="quick",
                covariance=["tied", "diag"],
                **options,
            ).best
        ),
    ],
    ids=["memory", "pieces", "select"],
)
def test_no_pass_is_made_twice(job, share, passes, tmp_path):
    expected = job()
    needed, passes.made, passes.limit = passes.made, 0, int(share * passes.made)
    with pytest.raises(KeyboardInterrupt):
        job(checkpoint=tmp_path / "progress")
    assert job(checkpoint=tmp_path / "progress", n_jobs=1).to_dict() == expected.to_dict()
    assert passes.made == needed + 1  # the one that crashed


def test_damage_costs_only_time(tmp_path):
    path, rng = tmp_path / "progress", np.random.default_rng(0)
    expected = sc.fit(DATA, 2, checkpoint=path).to_dict()
    whole = path.read_bytes()
    for place in rng.integers(whole.index(b"}\n") + 2, len(whole), 6):
        for damaged in (whole[:place], whole[:place] + b"\xff" * 9 + whole[place + 9 :]):
            path.write_bytes(damaged)
            assert sc.fit(DATA, 2, checkpoint=path).to_dict() == expected


def test_other_data_options_and_files_are_refused_and_kept(tmp_path):
    path, frame = tmp_path / "progress", pl.DataFrame(blobs()[0]).with_columns(w=1.0)
    sc.fit(frame, 2, weights="w", checkpoint=path)
    before = path.read_bytes()
    for name in frame.columns:
        other = frame.clone()
        other[299, name] += 1e-9
        with pytest.raises(sc.InputError, match="other data"):
            sc.fit(other, 2, weights="w", checkpoint=path)
    start = sc.fit(frame, 2, weights="w")
    for options in (
        {"n_components": 3},
        {"random_state": 1},
        {"tol": 1e-3},
        {"covariance": "diag"},
        {"start": start},
    ):
        with pytest.raises(sc.InputError, match="other options"):
            sc.fit(frame, **{"n_components": 2} | options, weights="w", checkpoint=path)
    assert path.read_bytes() == before
    path.write_text("my thesis")
    with pytest.raises(sc.InputError, match="is not a checkpoint"):
        sc.fit(frame, 2, checkpoint=path)
    assert path.read_text() == "my thesis"
    with pytest.raises(sc.InputError, match="seed"):
        sc.fit(frame, 2, checkpoint=tmp_path / "new", random_state=None)


@pytest.mark.slow
def test_a_killed_command_resumes(softcount, passes, tmp_path):
    pl.DataFrame(synthetic.measurements(100_000, 4, 5)).write_parquet("rows.parquet")
    search = ["--starts", "1", "--tol", "0", "--max-iter", "1500", "--no-accelerate"]
    arguments = ["fit", "rows.parquet", "-k", "5", "--covariance", "full", "--json", *search]
    path = tmp_path / "progress"
    command = [sys.executable, "-m", "softcount", *arguments, "--checkpoint", path]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as running:
        while running.poll() is None and not (path.exists() and path.stat().st_size > 100_000):
            time.sleep(0.005)
        running.kill()
    assert running.returncode != 0
    status, output, errors = softcount(*arguments, "--checkpoint", path)
    assert (status, "resumed from" in errors) == (0, True)
    assert 0 < passes.made < 1450
    assert json.loads(output) == json.loads(softcount(*arguments)[1])
