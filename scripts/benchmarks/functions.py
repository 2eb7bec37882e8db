"""Every tensor and rough-set function, beside what a user would write without the library."""

from functools import partial
from operator import attrgetter
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch

import torchbelief as tb
from benchmarks import plain_evidence, plain_rough
from benchmarks.evidence import load_kernels
from benchmarks.selection import selectors
from benchmarks.timings import Timing, best_time, summary


class Size(NamedTuple):
    rows: int = 10_000  # masses and rough sets have fewer
    sources: int = 12
    grades: int = 5
    columns: int = 8
    elements: int = 6
    masses: int = 2  # the sources of a rule on subsets


INPUTS = {
    "usual": Size(),
    "one row": Size(rows=1),
    "ten times": Size(rows=100_000),
    "wide": Size(rows=500, sources=100, grades=50, columns=500, elements=12, masses=4),
    "float64, strided": Size(),
}


def _tensor_jobs(size, given):
    """Each function's name and its arguments. `given` lays a tensor out as the input asks."""
    rows, grades, random = size.rows, size.grades, torch.rand
    shares = random(rows, size.sources, grades + 1).softmax(-1)
    beliefs = given(shares[..., 1:] * 3 / size.sources)  # or plain products would underflow
    weights, reliabilities = (
        given(random(rows, size.sources) / 2),
        given(random(rows, size.sources)),
    )
    result = tb.Belief(given(shares[:, 0, 1:]), given(shares[:, 0, 0]))
    values, references = given(random(rows, size.columns)), given(torch.linspace(0, 1, 5) ** 2)
    inputs, rules = (
        given(tb.evidence.to_beliefs(own, references.cpu()))
        for own in (random(rows, size.columns), random(200, size.columns))
    )
    yield "evidence.to_beliefs", values, references
    yield "evidence.combine", beliefs, weights
    yield "evidence.dempster", beliefs
    yield "evidence.er_rule", beliefs, weights, reliabilities * 0.5
    yield "evidence.discount", result, given(random(rows))
    yield "evidence.utility", result, given(random(grades))
    yield "evidence.utility_bounds", result, given(random(grades))
    yield "rules.matching_degrees", inputs, rules
    yield "rules.activation_weights", given(random(rows, 200).log()), given(random(200).log())


def _mass_jobs(size, given):
    rows, frame, random = -(-size.rows // 10), list(range(size.elements)), torch.rand
    masses = random(rows, size.masses, 2**size.elements)
    masses[..., 0], masses[..., -1] = 0, 2**size.elements / 4
    masses = given(masses / masses.sum(-1, keepdim=True))
    mass, shares = given(masses[:, 0]), random(rows, size.elements + 1).softmax(-1)
    yield "subset", frame[::2], frame
    yield "from_dict", plain_evidence.mass.to_dict(mass[0], frame), frame
    yield "to_dict", mass[0], frame
    yield "from_belief", tb.Belief(given(shares[:, 1:]), given(shares[:, 0]))
    for name in "belief", "plausibility", "commonality", "pignistic", "normalize":
        yield name, mass
    yield "condition", mass, 2**size.elements - 4
    yield "discount", mass, given(random(rows))
    yield "contextual_discount", mass, given(random(size.elements))
    for name in "conjunctive", "disjunctive", "dempster", "yager", "murphy", "cautious":
        yield name, masses
    yield "er_rule", masses, *(given(random(rows, size.masses) / 2 + 0.1) for _ in range(2))


def _rough_jobs(size, strided):
    random, (n_rows, width) = np.random.default_rng(0), (size.rows, size.columns)
    codes, few = random.integers(0, 4, (n_rows, width)), max(round(n_rows**0.5 * 4), 1)
    y, subsets = codes[:, :4].sum(1) // 4, random.random((16, width)) < 0.5
    X = np.repeat(codes.astype(float), 2, 1)[:, ::2] if strided else pd.DataFrame(codes)
    for name in "positive_region", "approximations", "dependency":
        yield name, X, y, list(range(1, width))
    for name in "significance", "core", "greedy_reduct":
        yield name, X, y
    for name in "positive_count", "fitness":
        yield name, X, y, subsets
    # Reducts can be exponentially many in the columns, and the rest are quadratic in the rows.
    yield "reducts", getattr(X, "iloc", X)[:, :12], y
    yield "johnson_reduct", X[:few], y[:few]
    yield "discernibility_matrix", X[:few], y[:few]
    points = random.random((min(few, n_rows), 2 * width))[:, ::2]
    yield "distances", points if strided else points.copy()


def _jobs(kind, options):
    """Each function's path, its peer's name, the peer, and their arguments."""
    size, strided = INPUTS[kind], "strided" in kind
    size = size._replace(rows=max(int(size.rows * options.scale), 1))

    def given(values):
        values = values.to(options.device)
        return torch.stack([values.double()] * 2, -1)[..., 0] if strided else values.contiguous()

    torch.manual_seed(0)
    for path, *arguments in _tensor_jobs(size, given):
        yield path, "plain torch", getattr(plain_evidence, path.split(".")[1]), arguments
    for name, *arguments in _mass_jobs(size, given):
        yield f"evidence.mass.{name}", "plain torch", getattr(plain_evidence.mass, name), arguments
    for name, *arguments in _rough_jobs(size, strided):
        yield f"rough.{name}", "NumPy or SciPy", getattr(plain_rough, name), arguments


def _numbers(answer):
    """Any answer as one vector."""
    if isinstance(answer, dict):
        answer = list(answer.items())
    if isinstance(answer, list | tuple):
        return np.concatenate([[], *map(_numbers, answer)])
    return np.ravel(answer.cpu() if isinstance(answer, torch.Tensor) else answer)


def _check_agreement(path, ours, theirs, tolerance):
    if isinstance(ours, tb.Belief):
        ours = (ours.belief, ours.ignorance) if isinstance(theirs, tuple) else ours.belief
    ours, theirs = _numbers(ours), _numbers(theirs)
    assert ours.shape == theirs.shape, path
    assert np.array_equal(ours, theirs) or np.allclose(ours, theirs, 0, tolerance), path


def _timings(options):
    load_kernels()
    for kind in INPUTS:
        for path, peer, plain, arguments in _jobs(kind, options):
            if any(word in path for word in options.only or [""]):
                ours, theirs = partial(attrgetter(path)(tb), *arguments), partial(plain, *arguments)
                # In float32 the plain Möbius inversions cancel.
                _check_agreement(path, ours(), theirs(), 1e-6 if "float64" in kind else 1e-4)
                taken, peak = best_time(ours)
                yield Timing(path, peer, kind, taken, best_time(theirs)[0], peak)


def functions(options):
    """The time of plain code that checks nothing, over ours."""
    yield from summary(_timings(options), "functions", options.every_input)


BENCHMARKS = {run.__name__: run for run in (functions, selectors)}
