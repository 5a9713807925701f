"""Spread work that releases the GIL over the cores this process may use."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def thread_count() -> int:
    """The usable cores, capped by OMP_NUM_THREADS, which joblib and Dask set in their workers."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    limit = os.environ.get("OMP_NUM_THREADS", "")
    return max(1, min(cores or 1, int(limit))) if limit.isdigit() else cores or 1


def parallel_map(task: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """`task` on each item, in order. No thread outlives the call, so forking stays safe."""
    items = list(items)
    workers = min(thread_count(), len(items))
    if workers <= 1:
        return [task(item) for item in items]
    with ThreadPoolExecutor(workers) as pool:
        return list(pool.map(task, items))
