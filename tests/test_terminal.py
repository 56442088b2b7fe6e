"""Progress, and Ctrl-C."""

import io
import os
import signal
import subprocess
import sys

import numpy as np
import polars as pl
import pytest
from helpers import answers

import softcount as sc
from softcount import progress


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize(("stream", "is_shown"), [(Terminal, True), (io.StringIO, False)])
def test_progress_shows_on_a_terminal_and_not_in_a_pipe(stream, is_shown, monkeypatch):
    sc.fit(answers(), 2)
    monkeypatch.setattr(sys, "stderr", stream())
    monkeypatch.setattr(progress, "DELAY", 0)
    sc.select(answers(), [1, 2])
    assert ("Choosing" in sys.stderr.getvalue()) == is_shown
    assert "\n" not in sys.stderr.getvalue()


def test_quick_work_shows_no_bar(monkeypatch):
    sc.fit(answers(), 2)
    monkeypatch.setattr(sys, "stderr", Terminal())
    monkeypatch.setattr(progress, "DELAY", 1e6)
    sc.fit(answers(), 2)
    assert sys.stderr.getvalue() == ""


@pytest.mark.skipif(not hasattr(os, "openpty"), reason="needs a pseudo-terminal")
def test_ctrl_c_stops_an_endless_fit_and_leaves_no_file(tmp_path):
    pl.DataFrame(np.random.default_rng(0).normal(size=(50_000, 4))).write_parquet(
        tmp_path / "a.parquet"
    )
    screen, terminal = os.openpty()
    arguments = (
        "-m softcount fit a.parquet -k 5 --tol 0 --max-iter 99999999 --save m.json --report r.html"
    )
    environment = os.environ | {"COLUMNS": "80", "LINES": "24"}
    with subprocess.Popen(
        [sys.executable, *arguments.split()], cwd=tmp_path, stderr=terminal, env=environment
    ) as run:
        try:
            os.close(terminal)
            seen = b""
            while b"Searching" not in seen:
                seen += os.read(screen, 1000)
            run.send_signal(signal.SIGINT)
            assert run.wait(timeout=30) == 130
        finally:
            run.kill()
            os.close(screen)
    assert [path.name for path in tmp_path.iterdir()] == ["a.parquet"]
