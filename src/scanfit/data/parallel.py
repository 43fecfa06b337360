"""Spreading the reading of many files over the cores."""

import multiprocessing
import os
import pickle
import signal
import sys
import threading
import time
import warnings
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Executor, ProcessPoolExecutor, ThreadPoolExecutor
from typing import Any, TypeVar

from scanfit.errors import ScanfitError

Job = TypeVar("Job")
Result = TypeVar("Result")

#: Processes repay their start after this much work, if a result is this small to send back.
_LEAST_SECONDS, _MOST_BYTES = 1.0, 4_000_000
_FIRST, _SECONDS_PER_CHUNK = 4, 0.05

_inherited: Callable[[range], list[Any]]


def workers() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, 8)


def spread(function: Callable[[Job], Result], jobs: Sequence[Job]) -> Generator[Result, None, None]:
    """As `map`, working a little ahead of the caller.

    Threads do the first jobs. Small files and DICOM keep threads waiting for Python's lock, so
    forked processes do the rest where that is safe and pays.
    """
    costs: list[float] = []

    def run(chunk: range) -> list[Result]:
        before = time.thread_time()
        results = [function(jobs[at]) for at in chunk]
        costs.append(time.thread_time() - before)
        return results

    first, rest = range(len(jobs))[:_FIRST], range(len(jobs))[_FIRST:]
    for result in _in_order(ThreadPoolExecutor(workers()), run, first, 1):
        yield result
    if not rest:
        return
    size = int(_SECONDS_PER_CHUNK / max(min(costs), 1e-4)) + 1
    pays = min(costs) * len(rest) > _LEAST_SECONDS and workers() > 1
    if pays and _can_fork() and len(pickle.dumps(result)) < _MOST_BYTES:
        fork = multiprocessing.get_context("fork")
        yield from _in_order(ProcessPoolExecutor(workers(), fork, _adopt, (run,)), _run, rest, size)
    else:
        yield from _in_order(ThreadPoolExecutor(workers()), run, rest, size)


def _in_order(
    pool: Executor, run: Callable[[range], list[Result]], jobs: range, size: int
) -> Iterator[Result]:
    pending: deque[Any] = deque()
    try:
        for start in range(0, len(jobs), size):
            with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
                pending.append(pool.submit(run, jobs[start : start + size]))  # forks beside threads
            if len(pending) > workers():
                yield from pending.popleft().result()
        while pending:
            yield from pending.popleft().result()
    except BrokenExecutor as error:
        raise ScanfitError(
            "A process that read the images was killed, most likely for lack of memory. Free some."
        ) from error
    finally:
        pool.shutdown(cancel_futures=True)


def _can_fork() -> bool:
    return sys.platform == "linux" and not multiprocessing.current_process().daemon


def _adopt(run: Callable[[range], list[Any]]) -> None:
    """In a new process: Ctrl-C is its parent's business, and it ends when its parent does."""
    global _inherited
    _inherited = run
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_end_with, args=[multiprocessing.parent_process()], daemon=True).start()


def _end_with(parent: multiprocessing.Process) -> None:
    parent.join()
    os._exit(1)


def _run(chunk: range) -> list[Any]:
    return _inherited(chunk)
