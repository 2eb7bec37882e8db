"""The rows of the table of every path, from timings on several inputs."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import pandas as pd

from benchmarks.measure import ratio, seconds, show, with_peak


class Timing(NamedTuple):
    path: str
    peer: str
    input: str  # each path has "usual", and most have "ten times"
    ours: float
    theirs: float
    peak: float  # MB


def best_time(call: Callable[[], object]) -> tuple[float, float]:
    """The least time and the peak memory of a call that has been warmed up."""
    taken, peak = with_peak(call)
    return (min(taken, seconds(call, 3, False)) if taken < 0.5 else taken), peak


def summary(timings: Iterable[Timing], command: str, every_input: bool) -> Iterator[dict]:
    """A row for each path: the peer's time over ours on the usual input, and on the worst."""
    frame = pd.DataFrame(timings, columns=Timing._fields).eval("ratio = theirs / ours")
    keys = ["path", "peer", "input"] if every_input else ["path", "peer"]
    for (path, peer, *_), own in frame.groupby(keys, sort=False):
        usual, worst = own.iloc[(own["input"] == "usual").argmax()], own.loc[own["ratio"].idxmin()]
        yield {
            "path": path,
            "peer": peer,
            "time": show(usual["ours"]),
            "ratio": ratio(usual["ratio"]),
            "worst": ratio(worst["ratio"]),
            "on": worst["input"],
            "peak MB": f"{own['peak'].max():,.0f}",
            "command": f"`{command}`",
        }
