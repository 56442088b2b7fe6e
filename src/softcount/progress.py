"""A progress bar for long work, on a terminal or in a notebook. It is silent when piped."""

import contextlib
import sys
import time
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

DELAY = 1.5  # seconds before a bar appears


@dataclass
class Task:
    """The outermost task owns the bar. Those within it only say what is being done."""

    label: str
    began: float
    done: float = 0.0  # from 0 to 1
    bar: Any = None

    def reach(self, done: float) -> None:
        self.done = min(max(done, self.done), 1.0)
        tick()


_current: ContextVar[Task | None] = ContextVar("softcount task", default=None)


@contextlib.contextmanager
def task(label: str) -> Iterator[Task]:
    own = Task(label, time.monotonic())
    is_watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    token = _current.set(own) if is_watched and _current.get() is None else None
    try:
        yield own
    finally:
        if token is not None:
            _current.reset(token)
        if own.bar is not None:
            own.bar.close()


def tick(detail: str | None = None) -> None:
    """Show that work goes on. It costs next to nothing, so any loop may call it."""
    shown = _current.get()
    if shown is None or time.monotonic() - shown.began < DELAY:
        return
    if shown.bar is None:
        from tqdm import tqdm

        tqdm.monitor_interval = 0  # no thread of its own
        form = "{desc} {percentage:3.0f}% |{bar:24}| {elapsed}{postfix}"
        shown.bar = tqdm(
            desc=shown.label,
            total=1.0,
            leave=False,
            miniters=0,
            bar_format=form,
            ncols=79,
            nrows=20,
        )
    if detail is not None:
        shown.bar.set_postfix_str(detail, refresh=False)
    shown.bar.update(shown.done - shown.bar.n)
