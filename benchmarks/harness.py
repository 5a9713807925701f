"""Timing, peak memory and tables for the benchmarks."""

import multiprocessing
import os
import resource
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

# These hold OpenBLAS to older instructions than the processor has, which would slow the peers.
_BLAS_OVERRIDES = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")
_LONG = 20.0  # seconds, beside which imports and compilation do not matter


def timed(job, repeats=3, budget=2.0):
    """(best seconds, result) over `repeats` runs, or fewer once `budget` seconds are spent."""
    times = []
    while len(times) < repeats and sum(times) < budget:
        start = time.perf_counter()
        result = job()
        times.append(time.perf_counter() - start)
    return min(times), result


def isolated(job, *arguments):
    """(result, peak resident memory in GB) of a module-level function run in a new process."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
        return pool.submit(_with_peak, job, *arguments).result()


def timed_apart(job, repeats=3, budget=2.0):
    """`timed` in a new process, after a first run, so that no side meets another's threads."""
    import cloudpickle

    return cloudpickle.loads(isolated(_timed_warm, cloudpickle.dumps(job), repeats, budget)[0])


def _timed_warm(pickled, repeats, budget):
    import cloudpickle

    job = cloudpickle.loads(pickled)
    first = timed(job, 1)
    return cloudpickle.dumps(first if first[0] > _LONG else timed(job, repeats, budget))


def _with_peak(job, *arguments):
    result = job(*arguments)
    bytes_per_unit = 1 if sys.platform == "darwin" else 1024
    return result, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * bytes_per_unit / 1e9


def python(*arguments, **environment):
    """What a new Python process prints."""
    command = [sys.executable, *map(str, arguments)]
    return subprocess.check_output(
        command, env=os.environ | environment, text=True, stderr=subprocess.DEVNULL
    )


def table(title, rows):
    """Print rows (dicts with the same keys) as a Markdown table, each as soon as it is ready."""
    print(f"\n### {title}\n")
    for number, row in enumerate(rows):
        if number == 0:
            print("| " + " | ".join(row) + " |\n" + "|---" * len(row) + "|")
        cells = (f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in row.values())
        print("| " + " | ".join(cells) + " |", flush=True)


class MissingData(Exception):
    pass


def data_folder(name):
    """A folder of real data, under the one that INVPROB_DATA names."""
    folder = Path(os.environ.get("INVPROB_DATA", "")) / name
    if "INVPROB_DATA" not in os.environ or not folder.is_dir():
        raise MissingData(f"needs the folder {name}/ under INVPROB_DATA")
    return folder


def on_fastest_blas():
    """Start this program again if the environment limits BLAS, and print the kernels in use."""
    if any(name in os.environ for name in _BLAS_OVERRIDES):
        environment = {k: v for k, v in os.environ.items() if k not in _BLAS_OVERRIDES}
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], environment)
    import scipy.linalg  # noqa: F401  (it has a BLAS of its own)
    from threadpoolctl import threadpool_info

    kernels = {
        f"{pool['internal_api']} {pool.get('architecture')}, {pool['num_threads']} threads"
        for pool in threadpool_info()
        if pool["user_api"] == "blas"
    }
    print(f"BLAS: {'; '.join(sorted(kernels))}", flush=True)


def main(*groups):
    """Run the groups named on the command line, or all. A group yields rows; its docstring
    is the table's title."""
    known = {group.__name__: group for group in groups}
    unknown = set(sys.argv[1:]) - set(known)
    if unknown:
        sys.exit(f"No group {sorted(unknown)}. Choose from {list(known)}.")
    on_fastest_blas()
    for name in sys.argv[1:] or known:
        try:
            table(known[name].__doc__, known[name]())
        except MissingData as missing:
            print(f"Skipped: {missing}.")
