"""`psl.steps` with one pass over the matrix for each step, instead of a dozen."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import torch
from numba import uint64

from torchbelief.kernels.runtime import as_arrays, helper, kernel, run_in_parts

_ENTRIES_PER_PART = 150_000
_MOST_PARTS = 8
_BLOCK = 256


class _Rows(NamedTuple):
    """A large matrix is as fast as its bytes can be read, and logical rules need few."""

    starts: np.ndarray
    columns: np.ndarray
    entries: np.ndarray
    signs: np.ndarray  # the entries, in a byte each
    is_unit: np.ndarray  # for each run, whether all its entries are 1 or -1
    edges: np.ndarray  # of the parts that threads work on


_LAID_OUT: WeakKeyDictionary[Any, _Rows] = WeakKeyDictionary()


def _rows(matrix: Any, runs: np.ndarray) -> _Rows:
    if matrix not in _LAID_OUT:
        host = matrix.host
        starts, columns = (
            own.astype(np.int32, copy=False).view(np.uint32) for own in (host.indptr, host.indices)
        )
        is_unit = np.logical_and.reduceat(abs(host.data) == 1, host.indptr[runs[:-1]])
        signs = np.sign(host.data).astype(np.int8)
        _LAID_OUT[matrix] = _Rows(starts, columns, host.data, signs, is_unit, _edges(host))
    return _LAID_OUT[matrix]


def _edges(host: Any) -> np.ndarray:
    """Each part sums its own forces. Their number does not depend on threads, so nor do results."""
    (n_rows, n_targets), n_entries = host.shape, host.nnz
    most = min(n_entries // max(_ENTRIES_PER_PART, 4 * n_targets), _MOST_PARTS)
    n_parts = 1 << max(most.bit_length() - 1, n_entries > 2 * _ENTRIES_PER_PART)
    # Half of the work goes with the rows, and half with their entries.
    shares = np.arange(n_parts + 1) / n_parts
    by_entries = np.searchsorted(host.indptr, (shares * n_entries).astype(host.indptr.dtype))
    return ((by_entries + shares * n_rows) // 2).astype(np.int64)


def _each_part(work: Callable[[int], None], n_parts: int) -> None:
    def task(first: int, last: int) -> None:
        for part in range(first, last):
            work(part)

    run_in_parts(task, n_parts, 100 * _ENTRIES_PER_PART, n_parts)


def take_steps(matrix: Any, terms: Any, state: Any, anchor: Any, first: int, n_steps: int) -> Any:
    terms, state, anchor = map(as_arrays, (terms, state, anchor))
    rows = _rows(matrix, terms.runs)
    answer = type(state)(*map(np.empty_like, state))
    n_parts, n_targets = len(rows.edges) - 1, len(state.x)
    forces, levels = np.zeros((n_parts, n_targets)), np.empty((n_parts, 2, _BLOCK))
    forces[0] = state.force
    scratch = np.empty(n_targets), forces, levels, np.empty((n_parts, _BLOCK), np.uint32)
    advance = partial(_advance, rows, terms, state, anchor, answer, *scratch, first + n_steps - 1)
    if n_parts == 1:
        advance(first, n_steps, True, 0)
    else:
        for step in range(first, first + n_steps):
            advance(step, 1, True, -1)
            _each_part(partial(advance, step, 1, False), n_parts)
    forces.sum(0, out=state.force)
    return torch.from_numpy(answer.x), torch.from_numpy(answer.z)


def measure(matrix: Any, terms: Any, x: Any, z: Any, z_state: Any, z_anchor: Any) -> Any:
    rows = _rows(matrix, (terms := as_arrays(terms)).runs)
    n_parts = len(rows.edges) - 1
    forces, hinges, sums = (np.zeros((n_parts, size)) for size in (len(x), terms.n_rules, 4))
    vectors = (own.numpy() for own in (x, z, z_state, z_anchor))
    _each_part(partial(_measure, rows, terms, *vectors, forces, hinges, sums), n_parts)
    totals = sums.sum(0)
    totals[0] = sums[:, 0].max()
    return tuple(map(torch.from_numpy, (forces.sum(0), hinges.sum(0), totals)))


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
    pushing: Any,
    last: int,
    first: int,
    n_steps: int,
    with_targets: bool,
    part: int,
) -> None:
    """Part -1 has no rows."""
    force, level, scratch, runs = forces[part], levels[part, 0], levels[part, 1], terms.runs
    for step in range(first, first + n_steps):
        share = (step + 1) / (step + 2)
        if with_targets:
            _move_targets(terms, state.x, anchor.x, answer.x, ahead, forces, share)
        for run in range(len(runs) - 1 if part >= 0 else 0):
            stop = min(runs[run + 1], rows.edges[part + 1])
            for row in range(max(runs[run], rows.edges[part]), stop, _BLOCK):
                size, entry = min(_BLOCK, stop - row), rows.starts[row]
                width, columns = rows.starts[row + 1] - entry, rows.columns[entry:]
                entries, signs = rows.entries[entry:], rows.signs[entry:]
                # A width that the compiler knows lets it unroll the loops.
                unrolled = width if rows.is_unit[run] else 0
                if unrolled == 1:
                    _gather(columns, signs, ahead, level, size, 1)
                elif unrolled == 2:
                    _gather(columns, signs, ahead, level, size, 2)
                elif unrolled == 3:
                    _gather(columns, signs, ahead, level, size, 3)
                else:
                    _gather(columns, entries, ahead, level, size, width)
                plain = answer.z[row:] if step == last else scratch
                _move_duals(terms, state.z, anchor.z, plain, level, row, size, share, unrolled > 0)
                active = pushing[part][: _list_pushing(level, size, pushing[part])]
                if unrolled == 1:
                    _scatter(columns, signs, force, level, active, 1)
                elif unrolled == 2:
                    _scatter(columns, signs, force, level, active, 2)
                elif unrolled == 3:
                    _scatter(columns, signs, force, level, active, 3)
                else:
                    _scatter(columns, entries, force, level, active, width)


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
def _list_pushing(push: Any, size: int, places: Any) -> int:
    """How many there are. Most hinges hold with room to spare, and so push nothing."""
    end = uint64(0)
    for j in range(size):
        places[end] = j
        end += uint64(push[j] != 0)
    return end


@helper
def _scatter(columns: Any, entries: Any, force: Any, push: Any, active: Any, width: int) -> None:
    for j in active:
        own = push[j]
        for k in range(width):
            force[columns[uint64(j * width + k)]] += entries[uint64(j * width + k)] * own


@helper
def _move_duals(
    terms: Any,
    state: Any,
    anchor: Any,
    plain: Any,
    level: Any,
    row: int,
    size: int,
    share: float,
    is_unit: bool,
) -> None:
    """`level` comes back as the rows' multipliers."""
    limits = terms.limits[terms.kind[row]]
    least, most, curvature = limits[0], limits[1], limits[2]
    z, start, scale = state[row:], anchor[row:], terms.scale[row:]
    constant, norm, balance = terms.constant[row:], terms.size[row:], terms.balance
    if is_unit and limits[3]:  # the rows of a weighted rule then share one norm and scale
        z_step, weight = balance / norm[0], scale[0]
        shrink = 1 / (1 + z_step * curvature)
        for j in range(size):
            plain[j] = min(max((z[j] + z_step * (level[j] + constant[j])) * shrink, least), most)
        for j in range(size):
            z[j] = own = share * (2 * plain[j] - z[j]) + (1 - share) * start[j]
            level[j] = own * weight
        return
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
    forces: Any,
    hinges: Any,
    sums: Any,
    part: int,
) -> None:
    starts, columns, entries, force = rows.starts, rows.columns, rows.entries, forces[part]
    violation = bound = residual = travelled = 0.0
    for run in range(len(terms.runs) - 1):
        first, stop = terms.runs[run], min(terms.runs[run + 1], rows.edges[part + 1])
        limits, total, largest = terms.limits[terms.kind[first]], 0.0, 0.0
        for j in range(uint64(min(max(first, rows.edges[part]), stop)), uint64(stop)):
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
            hinges[part, terms.rule[first]] += total
        else:
            violation = max(violation, largest)
    sums[part, 0], sums[part, 1], sums[part, 2], sums[part, 3] = (
        violation,
        bound,
        residual,
        travelled,
    )
