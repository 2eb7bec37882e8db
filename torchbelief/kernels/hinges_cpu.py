"""`psl.steps` with one pass over the matrix for each step, instead of a dozen."""

from typing import Any

import numpy as np
import torch
from numba import uint64

from torchbelief.kernels.runtime import as_arrays, helper, kernel, run_in_parts

_ENTRIES_PER_PART = 150_000
_MOST_PARTS = 8
_BLOCK = 256


def _rows(matrix: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    host = matrix.host
    starts, columns = (own.astype(np.int32, copy=False) for own in (host.indptr, host.indices))
    return starts.view(np.uint32), columns.view(np.uint32), host.data


def take_steps(matrix: Any, terms: Any, state: Any, anchor: Any, first: int, n_steps: int) -> Any:
    terms, state, anchor, rows = *map(as_arrays, (terms, state, anchor)), _rows(matrix)
    answer = type(state)(*map(np.empty_like, state))
    (n_rows, n_targets), n_entries = matrix.host.shape, matrix.host.nnz
    # Each part sums its own forces. Their number does not depend on the threads, so nor do results.
    most = min(n_entries // max(_ENTRIES_PER_PART, 4 * n_targets), _MOST_PARTS)
    n_parts = 1 << max(most.bit_length() - 1, n_entries > 2 * _ENTRIES_PER_PART)
    forces, levels = np.zeros((n_parts, n_targets)), np.empty((n_parts, 2, _BLOCK))
    forces[0] = state.force
    shared = (
        rows,
        terms,
        state,
        anchor,
        answer,
        np.empty(n_targets),
        forces,
        levels,
        first + n_steps - 1,
    )
    if n_parts == 1:
        _advance(*shared, first, n_steps, True, 0, 0, n_rows)
    else:
        # Half of the work goes with the rows, and half with their entries.
        shares = np.arange(n_parts + 1) / n_parts
        by_entries = np.searchsorted(rows[0], (shares * n_entries).astype(np.uint32))
        edges = ((by_entries + shares * n_rows) // 2).astype(int).tolist()
        for step in range(first, first + n_steps):

            def task(start: int, end: int, step: int = step) -> None:
                for part in range(start, end):
                    _advance(*shared, step, 1, False, part, edges[part], edges[part + 1])

            _advance(*shared, step, 1, True, 0, 0, 0)
            run_in_parts(task, n_parts, 100 * _ENTRIES_PER_PART, n_parts)
    forces.sum(0, out=state.force)
    return torch.from_numpy(answer.x), torch.from_numpy(answer.z)


def measure(matrix: Any, terms: Any, x: Any, z: Any, z_state: Any, z_anchor: Any) -> Any:
    force, hinges, sums = np.zeros(len(x)), np.zeros(terms.n_rules), np.zeros(4)
    vectors = (own.numpy() for own in (x, z, z_state, z_anchor))
    _measure(_rows(matrix), as_arrays(terms), *vectors, force, hinges, sums)
    return torch.from_numpy(force), torch.from_numpy(hinges), torch.from_numpy(sums)


@kernel
def _advance(
    rows: Any,
    terms: Any,
    state: Any,
    anchor: Any,
    answer: Any,
    ahead: Any,
    forces: Any,
    levels: Any,
    last: int,
    first: int,
    n_steps: int,
    with_targets: bool,
    part: int,
    start: int,
    end: int,
) -> None:
    force, level, scratch, runs = forces[part], levels[part, 0], levels[part, 1], terms.runs
    for step in range(first, first + n_steps):
        share = (step + 1) / (step + 2)
        if with_targets:
            _move_targets(terms, state.x, anchor.x, answer.x, ahead, forces, share)
        for run in range(len(runs) - 1):
            stop = min(runs[run + 1], end)
            for row in range(max(runs[run], start), stop, _BLOCK):
                size, entry = min(_BLOCK, stop - row), rows[0][row]
                width, columns, entries = rows[0][row + 1] - entry, rows[1][entry:], rows[2][entry:]
                # A width that the compiler knows lets it unroll the loops.
                if width == 1:
                    _gather(columns, entries, ahead, level, size, 1)
                elif width == 2:
                    _gather(columns, entries, ahead, level, size, 2)
                elif width == 3:
                    _gather(columns, entries, ahead, level, size, 3)
                else:
                    _gather(columns, entries, ahead, level, size, width)
                plain = answer.z[row:] if step == last else scratch
                _move_duals(terms, state.z, anchor.z, plain, level, row, size, share)
                if width == 1:
                    _scatter(columns, entries, force, level, size, 1)
                elif width == 2:
                    _scatter(columns, entries, force, level, size, 2)
                elif width == 3:
                    _scatter(columns, entries, force, level, size, 3)
                else:
                    _scatter(columns, entries, force, level, size, width)


@helper
def _move_targets(
    terms: Any, x: Any, anchor: Any, answer: Any, ahead: Any, forces: Any, share: float
) -> None:
    force = forces[0]
    for part in range(1, len(forces)):
        other = forces[part]
        for i in range(len(x)):
            force[i] += other[i]
            other[i] = 0.0
    for i in range(len(x)):
        moved = (x[i] - terms.x_step[i] * (force[i] + terms.slope[i])) * terms.x_shrink[i]
        answer[i] = min(max(moved, 0.0), 1.0)
    for i in range(len(x)):
        ahead[i] = reflected = 2 * answer[i] - x[i]
        x[i] = share * reflected + (1 - share) * anchor[i]
    force[:] = 0.0


@helper
def _gather(columns: Any, entries: Any, x: Any, level: Any, size: int, width: int) -> None:
    for j in range(size):
        total = 0.0
        for k in range(width):
            total += entries[uint64(j * width + k)] * x[columns[uint64(j * width + k)]]
        level[j] = total


@helper
def _scatter(columns: Any, entries: Any, force: Any, push: Any, size: int, width: int) -> None:
    for j in range(size):
        own = push[j]
        for k in range(width):
            force[columns[uint64(j * width + k)]] += entries[uint64(j * width + k)] * own


@helper
def _move_duals(
    terms: Any, state: Any, anchor: Any, plain: Any, level: Any, row: int, size: int, share: float
) -> None:
    """`level` comes back as the rows' multipliers."""
    limits = terms.limits[terms.kind[row]]
    least, most, curvature = limits[0], limits[1], limits[2]
    z, start, scale = state[row:], anchor[row:], terms.scale[row:]
    constant, norm, balance = terms.constant[row:], terms.size[row:], terms.balance
    for j in range(size):
        moved = (z[j] * norm[j] + balance * (level[j] + constant[j])) / (
            norm[j] + balance * curvature
        )
        plain[j] = min(max(moved, least), most)
    for j in range(size):
        z[j] = own = share * (2 * plain[j] - z[j]) + (1 - share) * start[j]
        level[j] = own * scale[j]


@kernel
def _measure(
    rows: Any,
    terms: Any,
    x: Any,
    z: Any,
    z_state: Any,
    z_anchor: Any,
    force: Any,
    hinges: Any,
    sums: Any,
) -> None:
    starts, columns, entries = rows
    violation = bound = residual = travelled = 0.0
    for run in range(len(terms.runs) - 1):
        first = terms.runs[run]
        limits, total, largest = terms.limits[terms.kind[first]], 0.0, 0.0
        for j in range(uint64(first), uint64(terms.runs[run + 1])):
            level, push = terms.constant[j], terms.scale[j] * z[j]
            for k in range(starts[j], starts[j + uint64(1)]):
                level += entries[k] * x[columns[k]]
                force[columns[k]] += entries[k] * push
            apart = max(level, -level if limits[0] else 0.0)
            total, largest = total + (apart * apart if limits[2] else apart), max(largest, apart)
            bound += push * (terms.constant[j] - limits[2] * z[j] / 2)
            residual += terms.scale[j] * terms.size[j] * (z[j] - z_state[j]) ** 2
            travelled += terms.scale[j] * terms.size[j] * (z[j] - z_anchor[j]) ** 2
        if limits[3]:
            hinges[terms.rule[first]] += total
        else:
            violation = max(violation, largest)
    sums[0], sums[1], sums[2], sums[3] = violation, bound, residual, travelled
