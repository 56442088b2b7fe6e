"""Every example in the manual runs."""

import re
import shlex
import sys
import types
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [
    page
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
    if re.search(r"```python|^softcount ", page.read_text(encoding="utf-8"), re.M)
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run(page, softcount, monkeypatch):
    """Blocks marked `console` need other machines, and are not run."""
    module = types.ModuleType("example")
    monkeypatch.setitem(sys.modules, "example", module)
    blocks = re.findall(r"```(python|sh)\n(.*?)```", page.read_text(encoding="utf-8"), re.S)
    for language, code in blocks:
        if language == "python":
            exec(code, vars(module))
        for command in re.findall(r"^softcount (.*)", code.replace("\\\n", ""), re.M):
            status, _, errors = softcount(*shlex.split(command))
            assert status == 0, errors
