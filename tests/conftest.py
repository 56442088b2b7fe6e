import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from softcount.cli.app import main

# Each worker has a core to itself, on which BLAS's spare threads would only spin.
os.environ["OPENBLAS_NUM_THREADS"] = "1"

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=int(os.environ.get("SOFTCOUNT_EXAMPLES", "25")),
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture
def softcount(capsys, tmp_path, monkeypatch):
    """Run the command in a scratch folder. Returns the exit code, output and error output."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as ended:
            main([str(argument) for argument in arguments])
        out, err = capsys.readouterr()
        notes = [line for line in err.splitlines(keepends=True) if "compiling" not in line]
        return ended.value.code or 0, out, "".join(notes)

    return run


@pytest.fixture
def survey_file(tmp_path) -> Path:
    import softcount as sc

    path = tmp_path / "survey.csv"
    sc.example("carcinoma").write_csv(path)
    return path


@pytest.fixture
def tiny_pieces(monkeypatch):
    """Make a few hundred rows count as large data, of which the digest samples only some."""
    from softcount.data.large import digest, stream
    from softcount.data.reading import delimited

    monkeypatch.setattr(stream, "SMALL_CELLS", 100)
    monkeypatch.setattr(stream, "PIECE_CELLS", 2_000)
    monkeypatch.setattr(delimited, "LARGE_TEXT_BYTES", 1_000)
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 4_000)
    monkeypatch.setattr(digest, "SAMPLE_ROWS", 400)
    monkeypatch.setattr("softcount.data.cases._GLIMPSE", 380)
