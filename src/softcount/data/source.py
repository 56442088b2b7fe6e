"""Where the rows live during a fit. A source offers one operation: map-reduce over its chunks."""

import itertools
import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from typing import Protocol

from softcount.arrays import Floats

# Waking a thread takes tens of microseconds, so less work than this stays on one.
_WORTH_SHARING_NS = 200_000


class Source[Chunk](Protocol):
    """Rows in fixed chunks."""

    @property
    def n_rows(self) -> int: ...

    def map_reduce(self, jobs: Sequence[Callable[[Chunk], Floats]], cost: float) -> list[Floats]:
        """Each job's results, added over the chunks in their order.

        `cost` is a rough total in nanoseconds; it may change the schedule, never the result.
        """
        ...


class Workers:
    """The calling thread and its helpers. They last for one fit, so a fork inherits none."""

    def __init__(self, n_jobs: int | None) -> None:
        cores = os.process_cpu_count() or 1
        wanted = cores if n_jobs is None else n_jobs if n_jobs > 0 else cores + 1 + n_jobs
        self._n_helpers = min(max(wanted, 1), 4 * cores) - 1
        self._pool = ThreadPoolExecutor(max(self._n_helpers, 1), "softcount")
        self.resources = ExitStack()  # what else lasts only as long as they do

    def __enter__(self) -> Workers:
        return self

    def __exit__(self, *exception: object) -> None:
        with self.resources:
            self._pool.shutdown()

    @property
    def n_threads(self) -> int:
        return self._n_helpers + 1

    def run(self, task: Callable[[int], None], n_tasks: int, cost: float) -> None:
        """Call `task` on 0, 1, 2, ..., handing each number to the first free thread."""
        tickets, stopped = itertools.count(), False

        def work() -> None:
            nonlocal stopped
            try:
                while not stopped and (ticket := next(tickets)) < n_tasks:
                    task(ticket)
            except BaseException:
                stopped = True
                raise

        n_helpers = min(self._n_helpers, n_tasks - 1, int(min(cost, 1e18) / _WORTH_SHARING_NS))
        helpers = [self._pool.submit(work) for _ in range(n_helpers)]
        work()
        for helper in helpers:
            if not helper.cancel():
                helper.result()

    def in_order[Result](
        self,
        task: Callable[[int], Result],
        take: Callable[[Result], None],
        n_tasks: int,
        cost: float,
    ) -> None:
        """As `run`, and hand the results to `take` one at a time, in the order of the tasks."""
        waiting: dict[int, Result] = {}
        n_taken, lock = 0, threading.Lock()

        def work(ticket: int) -> None:
            nonlocal n_taken
            result = task(ticket)
            with lock:
                waiting[ticket] = result
                while n_taken in waiting:
                    take(waiting.pop(n_taken))
                    n_taken += 1

        self.run(work, n_tasks, cost)


class MemorySource[Chunk]:
    """Chunks in memory, shared among threads."""

    def __init__(self, chunks: Sequence[Chunk], n_rows: int, workers: Workers) -> None:
        self.chunks = chunks
        self.n_rows = n_rows
        self._workers = workers

    def map_reduce(self, jobs: Sequence[Callable[[Chunk], Floats]], cost: float) -> list[Floats]:
        if len(jobs) == len(self.chunks) == 1:
            return [jobs[0](self.chunks[0])]
        sums: list[Floats] = []
        turns = itertools.cycle(range(len(jobs)))

        def add(result: Floats) -> None:
            if (job := next(turns)) < len(sums):
                sums[job] += result
            else:
                sums.append(result)

        def task(ticket: int) -> Floats:
            chunk, job = divmod(ticket, len(jobs))
            return jobs[job](self.chunks[chunk])

        self._workers.in_order(task, add, len(jobs) * len(self.chunks), cost)
        return sums
