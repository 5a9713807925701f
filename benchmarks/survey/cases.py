"""The three kinds of row in the survey. A group is a generator of them, and nothing is timed
until `measure` is called."""

import tracemalloc
from collections.abc import Callable
from dataclasses import dataclass

from benchmarks.harness import timed

SHORT = 0.05
GRACE = 0.005
LONG = 2.0


def seconds(job):
    """(best seconds, result) of up to seven runs. The first may also prepare, so there are two
    unless it is long."""
    first = timed(job, repeats=1)
    if first[0] > LONG:
        return first
    return min(first, timed(job, repeats=6, budget=0.6), key=lambda run: run[0])


def _figure(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.2g}"


def _pair(ours, other):
    return f"{_figure(ours)}; {_figure(other)}"


@dataclass
class Race:
    """Ours beside the fastest of `peers`, which maps names to jobs. Every job returns something
    that `error` turns into a number, so that the row shows both sides' accuracy."""

    name: str
    ours: Callable
    peers: dict[str, Callable]
    error: Callable
    prepare: Callable = lambda: None
    """What must be done first, and is not timed."""

    def measure(self):
        self.prepare()
        ours, result = seconds(self.ours)
        runs = {name: seconds(job) for name, job in self.peers.items()}
        fastest = min(runs, key=lambda name: runs[name][0])
        theirs, their_result = runs[fastest]
        allowed = theirs if theirs > SHORT else max(2 * theirs, theirs + GRACE)
        return {
            "Case": self.name,
            "Beside": fastest,
            "ms: ours; theirs": _pair(1e3 * ours, 1e3 * theirs),
            "Speed": f"{_figure(theirs / ours)}×" + (" **behind**" if ours > allowed else ""),
            "Error: ours; theirs": f"{self.error(result):.3g}; {self.error(their_result):.3g}",
        }


@dataclass
class Floor:
    """A job that no peer does, counted in runs of `unit`: a transform, a product or a solve."""

    name: str
    ours: Callable
    unit_name: str
    unit: Callable

    def measure(self):
        ours, unit = seconds(self.ours)[0], seconds(self.unit)[0]
        return {
            "Case": self.name,
            "Beside": self.unit_name,
            "ms: ours; theirs": _pair(1e3 * ours, 1e3 * unit),
            "Speed": f"costs {_figure(ours / unit)}",
            "Error: ours; theirs": "",
        }


@dataclass
class Growth:
    """`job(size)` prepares a call. It is run at `size` and at ten times that many data."""

    name: str
    job: Callable
    size: int

    def measure(self):
        calls = [self.job(self.size), self.job(10 * self.size)]
        small, large = (seconds(call)[0] for call in calls)
        less, more = (_peak_bytes(call) for call in calls)
        return {
            "Case": self.name,
            "Data": f"{self.size:,} to {10 * self.size:,}",
            "Seconds": _pair(small, large),
            "Time grows": f"{large / small:.1f}×",
            "Peak MB": _pair(less / 1e6, more / 1e6),
            "Memory grows": f"{more / less:.1f}×",
        }


def _peak_bytes(call):
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak
