"""`psl.steps.take_steps` with one pass over the matrix for each step, instead of a dozen."""

from typing import Any

import numpy as np
import torch
from numba import uint32

from torchbelief.kernels.runtime import as_arrays, helper, kernel, run_in_parts

_ENTRIES_PER_PART = 150_000
_MOST_PARTS = 8


def take_steps(matrix: Any, terms: Any, state: Any, anchor: Any, first: int, n_steps: int) -> Any:
    terms, state, anchor, host = *map(as_arrays, (terms, state, anchor)), matrix.host
    answer = type(state)(*map(np.empty_like, state))
    rows = host.indptr.view(np.uint32), host.indices.view(np.uint32), host.data
    n_rows, n_targets = host.shape
    # Each part sums its own forces. Their number does not depend on the threads, so nor do results.
    most = min(host.nnz // max(_ENTRIES_PER_PART, 2 * n_targets), _MOST_PARTS)
    n_parts = 1 << max(most.bit_length() - 1, 0)
    forces = np.zeros((n_parts, n_targets))
    forces[0] = state.force
    shared = terms, state, anchor, answer, np.empty(n_targets), forces
    if n_parts == 1:
        _all_steps(rows, *shared, first, n_steps)
    else:
        work = host.indptr + 2 * np.arange(n_rows + 1)
        edges = np.searchsorted(work, np.arange(n_parts + 1) * work[-1] // n_parts).tolist()
        for step in range(first, first + n_steps):
            share, last = (step + 1) / (step + 2), step == first + n_steps - 1

            def task(start: int, end: int, share: float = share, last: bool = last) -> None:
                for part in range(start, end):
                    _move_duals(rows, *shared, part, edges[part], edges[part + 1], share, last)

            _move_targets(*shared, share)
            run_in_parts(task, n_parts, 100 * _ENTRIES_PER_PART, n_parts)
    forces.sum(0, out=state.force)
    answer.force[:] = host.T @ (terms.scale * answer.z)
    return type(state)(*map(torch.from_numpy, answer))


@helper
def _targets(
    terms: Any, state: Any, anchor: Any, answer: Any, ahead: Any, forces: Any, share: float
) -> None:
    for part in range(1, len(forces)):
        for i in range(len(ahead)):
            forces[0, i] += forces[part, i]
            forces[part, i] = 0.0
    for i in range(len(ahead)):
        moved = (state.x[i] - terms.x_step[i] * (forces[0, i] + terms.slope[i])) * terms.x_shrink[i]
        answer.x[i] = min(max(moved, 0.0), 1.0)
        ahead[i] = 2 * answer.x[i] - state.x[i]
        state.x[i] = share * ahead[i] + (1 - share) * anchor.x[i]
        forces[0, i] = 0.0


@helper
def _duals(
    rows: Any,
    terms: Any,
    state: Any,
    anchor: Any,
    answer: Any,
    ahead: Any,
    force: Any,
    start: int,
    end: int,
    share: float,
    last: bool,
) -> None:
    starts, columns, entries = rows
    for j in range(uint32(start), uint32(end)):
        first, stop, level = starts[j], starts[j + 1], terms.constant[j]
        for k in range(first, stop):
            level += entries[k] * ahead[columns[k]]
        kind, step = terms.kind[j], terms.z_step[j]
        moved = (state.z[j] + step * level) / (1 + step * terms.limits[kind, 2])
        moved = min(max(moved, terms.limits[kind, 0]), terms.limits[kind, 1])
        if last:
            answer.z[j] = moved
        state.z[j] = z = share * (2 * moved - state.z[j]) + (1 - share) * anchor.z[j]
        push = z * terms.scale[j]
        for k in range(first, stop):
            force[columns[k]] += entries[k] * push


@kernel
def _move_targets(
    terms: Any, state: Any, anchor: Any, answer: Any, ahead: Any, forces: Any, share: float
) -> None:
    _targets(terms, state, anchor, answer, ahead, forces, share)


@kernel
def _move_duals(
    rows: Any,
    terms: Any,
    state: Any,
    anchor: Any,
    answer: Any,
    ahead: Any,
    forces: Any,
    part: int,
    start: int,
    end: int,
    share: float,
    last: bool,
) -> None:
    _duals(rows, terms, state, anchor, answer, ahead, forces[part], start, end, share, last)


@kernel
def _all_steps(
    rows: Any,
    terms: Any,
    state: Any,
    anchor: Any,
    answer: Any,
    ahead: Any,
    forces: Any,
    first: int,
    n_steps: int,
) -> None:
    for step in range(first, first + n_steps):
        share = (step + 1) / (step + 2)
        _targets(terms, state, anchor, answer, ahead, forces, share)
        _duals(rows, terms, state, anchor, answer, ahead, forces[0], 0, len(state.z), share, True)
