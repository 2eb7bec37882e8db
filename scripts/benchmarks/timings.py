"""The rows of the table of every path, from timings on several inputs."""

import math
import time
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import pandas as pd

from benchmarks.measure import ratio, seconds, show, with_peak

_MOST_TURNS, _SECONDS_FOR_TURNS = 8, 0.8


class Timing(NamedTuple):
    path: str
    peer: str
    input: str  # each path has "usual", and most have "ten times"
    ours: float
    theirs: float
    peak: float  # MB
    forest: float = math.nan  # its time, where it is not the peer


def best_time(call: Callable[[], object]) -> tuple[float, float]:
    """The least time and the peak memory of a call that has been warmed up."""
    taken, peak = with_peak(call)
    return (min(taken, seconds(call, 3, False)) if taken < 0.5 else taken), peak


def in_turns(ours: Callable[[], object], *others: Callable[[], object]) -> list[float]:
    """Our peak memory, then each call's least time. Turns spread the machine's noise evenly."""
    start = time.perf_counter()
    taken, peak = with_peak(ours)
    times = [taken, *(seconds(call, 1, False) for call in others)]
    for _ in range(_MOST_TURNS):
        if time.perf_counter() - start > _SECONDS_FOR_TURNS:
            break
        # A quick call is repeated, since the other side has just emptied the caches.
        turns = zip((ours, *others), times, strict=True)
        found = [seconds(call, 2 if own < 0.005 else 1, own < 0.005) for call, own in turns]
        times = list(map(min, times, found))
    return [peak, *times]


def summary(timings: Iterable[Timing], command: str, every_input: bool) -> Iterator[dict]:
    """A row for each path: the peer's time over ours on the usual input, and on the worst."""
    frame = pd.DataFrame(timings, columns=Timing._fields).eval("ratio = theirs / ours")
    keys = ["path", "peer", "input"] if every_input else ["path", "peer"]
    for (path, peer, *_), own in frame.groupby(keys, sort=False):
        usual, worst = own.iloc[(own["input"] == "usual").argmax()], own.loc[own["ratio"].idxmin()]
        against = own["forest"] / own["ours"]
        yield {
            "path": path,
            "peer": peer,
            "time": show(usual["ours"]),
            "ratio": ratio(usual["ratio"]),
            "worst": ratio(worst["ratio"]),
            "on": worst["input"],
            "forest, worst": ratio(against.min()) if against.notna().any() else "",
            "peak MB": f"{own['peak'].max():,.0f}",
            "command": f"`{command}`",
        }
