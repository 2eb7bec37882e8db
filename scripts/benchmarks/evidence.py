"""Dempster's rule, beside PyPI's torchbelief.

That package has the same import name, so it runs in a process of its own: this file, as a script.
"""

import json
import os
import subprocess
import sys
import tempfile
from argparse import Namespace
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import torch

import torchbelief as tb
from benchmarks.measure import beside, seconds, show

# Problems, sources, elements, and whether the sources believe only in single elements.
CASES = [(200, 50, n, True) for n in (3, 5, 8, 10)] + [
    (problems, 2, n, False) for n in (8, 11, 14) for problems in (1, 200)
]


def load_kernels() -> None:
    """The evidence kernels are loaded only once a program has asked for this much work."""
    tb.evidence.dempster(torch.zeros(2**18, 8, 8))


def dempster(options: Namespace) -> Iterator[dict]:
    """Dempster's rule on random float32 sources."""
    if options.peer is None:
        yield {"skipped": "needs --peer FOLDER, from: pip install --no-deps -t FOLDER torchbelief"}
        return
    torch.manual_seed(0)
    load_kernels()
    for n_problems, n_sources, n_elements, simple in CASES:
        width = n_elements + 1 if simple else 2**n_elements - 1
        shares = torch.rand(n_problems, n_sources, width, device=options.device)
        shares /= shares.sum(-1, keepdim=True)
        if simple:
            run = partial(tb.evidence.dempster, shares[..., :-1].contiguous())
            masses = tb.evidence.mass.from_belief(tb.Belief(shares[..., :-1], shares[..., -1]))
            answer = tb.evidence.mass.from_belief(run())
        else:
            masses = torch.nn.functional.pad(shares, (1, 0))
            run = partial(tb.evidence.mass.dempster, masses)
            answer = run()
        ours, peer = seconds(run, 20), _ask_peer(options.peer, masses, answer)
        yield {
            "focal sets": "single elements and the frame" if simple else "all",
            "problems x sources": f"{n_problems} x {n_sources}",
            "elements": n_elements,
            "ours": show(ours),
            "peer": beside(peer["seconds"], ours),
            "largest difference": f"{peer['difference']:.0e}",
        }


def _ask_peer(folder: Path, masses: torch.Tensor, answer: torch.Tensor) -> dict:
    search_path = os.pathsep.join(map(str, [folder.resolve(), Path(__file__).parent.parent]))
    with tempfile.TemporaryDirectory() as scratch:
        torch.save((masses, answer, torch.get_num_threads()), Path(scratch, "job"))
        command = [sys.executable, "-m", "benchmarks.evidence", "job"]
        environment = os.environ | {"PYTHONPATH": search_path}
        return json.loads(subprocess.check_output(command, cwd=scratch, env=environment))


def _as_peer(job: str) -> None:
    from torchbelief.combine import dempster as pairwise

    masses, answer, n_threads = torch.load(job)
    torch.set_num_threads(n_threads)
    frame = tb.Frame(masses.shape[-1].bit_length() - 1)

    def fold() -> torch.Tensor:
        mass = masses[:, 0]
        for source in masses[:, 1:].unbind(1):
            mass = pairwise(mass, source, frame)[0]
        return mass

    def tree() -> torch.Tensor:
        level = masses
        while (half := level.shape[1] // 2) > 0:
            joined = pairwise(level[:, :half], level[:, half : 2 * half], frame)[0]
            level = torch.cat([joined, level[:, 2 * half :]], 1)
        return level[:, 0]

    taken, fastest = min(((seconds(way), way) for way in (fold, tree)), key=lambda pair: pair[0])
    print(json.dumps({"seconds": taken, "difference": (fastest() - answer).abs().max().item()}))


BENCHMARKS = {"dempster": dempster}

if __name__ == "__main__":
    _as_peer(sys.argv[1])
