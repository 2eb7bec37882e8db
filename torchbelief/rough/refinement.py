"""A greedy choice of attributes, by splitting the blocks that still hold two labels."""

from typing import Any, NamedTuple

import numpy as np

from torchbelief.kernels.runtime import kernel, run_in_parts

_TIE = 1e-12


class _Live(NamedTuple):
    """The rows of mixed blocks, block by block, and within each in order of label."""

    rows: Any
    labels: Any
    run_end: Any  # for each place, where the rows of its block and label end
    edges: Any  # where each block begins, and the last ends


def refinement_order(codes: np.ndarray, labels: np.ndarray, start: np.ndarray) -> list[int]:
    """Attributes to add to `start`, each the best by the Gini criterion, until all are pure."""
    rows = labels.astype(np.min_scalar_type(labels.max())).argsort(kind="stable").astype(np.int32)
    is_mixed = labels[rows[0]] != labels[rows[-1]]
    live = _Live(
        rows, labels[rows], np.empty_like(rows), np.array([0, len(rows)][: 1 + is_mixed], np.int32)
    )
    n_codes, left, order = int(codes.max()) + 1, ~start, []
    for attribute in np.flatnonzero(start):
        live = _split(live, codes[attribute], n_codes)
    while len(live.edges) > 1:
        others = np.flatnonzero(left)
        scores = _scores(live, codes, others, n_codes)
        order.append(int(others[(scores >= scores.max() * (1 - _TIE)).argmax()]))
        left[order[-1]], live = False, _split(live, codes[order[-1]], n_codes)
    return order


def _scores(live: _Live, codes: np.ndarray, attributes: np.ndarray, n_codes: int) -> np.ndarray:
    scores = np.empty(len(attributes))
    _mark_runs(live)

    def task(first: int, last: int) -> None:
        scratch = np.zeros((4, n_codes + 1), np.int64)
        _purity(live, codes, attributes[first:last], scratch, scores[first:last])

    run_in_parts(task, len(attributes), 8 * int(live.edges[-1]), len(attributes))
    return scores


def _split(live: _Live, codes: np.ndarray, n_codes: int) -> _Live:
    size = int(live.edges[-1])
    rows, labels, run_end = np.empty((3, size), np.int32)
    new = _Live(rows, labels, run_end, np.zeros(size // 2 + 2, np.int32))
    n_blocks = _refine(live, codes, np.zeros((4, n_codes + 1), np.int64), new)
    return new._replace(edges=new.edges[: n_blocks + 1])


@kernel
def _purity(live: _Live, codes: Any, attributes: Any, scratch: Any, scores: Any) -> None:
    """Each attribute's sum, over the sub-blocks, of the squared label counts over the size."""
    size, squares, count, seen = scratch[0], scratch[1], scratch[2], scratch[3]
    for index in range(len(scores)):
        scores[index] = 0
    for block in range(len(live.edges) - 1):
        end = live.edges[block + 1]
        for index in range(len(attributes)):
            column, start, n_seen = codes[attributes[index]], live.edges[block], 0
            while start < end:
                rows = live.rows[start : live.run_end[start]]
                for row in rows:
                    count[np.uint32(column[np.uint32(row)])] += 1
                # The counts are collected by code or by row, whichever are fewer.
                for place in range(min(len(rows), len(count))):
                    code = np.uint32(
                        column[np.uint32(rows[place])] if len(rows) < len(count) else place
                    )
                    seen[n_seen] = code
                    n_seen += size[code] == 0 and count[code] > 0
                    size[code] += count[code]
                    squares[code] += count[code] ** 2
                    count[code] = 0
                start += len(rows)
            for own in seen[:n_seen]:
                scores[index] += squares[own] / size[own]
                size[own] = squares[own] = 0


@kernel
def _mark_runs(live: _Live) -> None:
    for block in range(len(live.edges) - 1):
        end = live.edges[block + 1]
        for place in range(end - 1, live.edges[block] - 1, -1):
            if live.labels[place] != live.labels[end - 1]:
                end = place + 1
            live.run_end[place] = end


@kernel
def _refine(live: _Live, column: Any, scratch: Any, new: _Live) -> int:
    size, label, cursor, seen = scratch[0], scratch[1], scratch[2], scratch[3]
    n_blocks = 0
    for block in range(len(live.edges) - 1):
        n_seen, places = 0, range(live.edges[block], live.edges[block + 1])
        for place in places:
            code = column[live.rows[place]]
            if size[code] == 0:
                seen[n_seen], label[code], n_seen = code, live.labels[place], n_seen + 1
            size[code] += 1
            if label[code] != live.labels[place]:
                label[code] = -1
        for code in seen[:n_seen]:
            if label[code] < 0:
                cursor[code], n_blocks = new.edges[n_blocks], n_blocks + 1
                new.edges[n_blocks] = cursor[code] + size[code]
            size[code] = 0
        for place in places:
            code = column[live.rows[place]]
            if label[code] < 0:
                new.rows[cursor[code]], new.labels[cursor[code]] = (
                    live.rows[place],
                    live.labels[place],
                )
                cursor[code] += 1
    return n_blocks
