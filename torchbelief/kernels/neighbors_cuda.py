"""For many subsets at once, whether a row of another class lies within a radius, on CUDA.

One product of a row's costs against a tile of rows, with the subsets' bits, serves all subsets. It
runs on tensor cores, so the least sums are only good to 3 digits; the caller settles those near 1.

Loops with a bound known only at run time use `while`: Triton 3.6's interpreter needs that.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

OPPONENTS, SUBSETS, ATTRIBUTES = 64, 64, 16
L1, L2, CHEBYSHEV = (tl.constexpr(code) for code in range(3))
_METRICS = {"l1": L1.value, "l2": L2.value, "chebyshev": CHEBYSHEV.value}
FAR = tl.constexpr(1e6)
_PRODUCT_ERROR = 2**-9


class Screen:
    """A table laid out once, so that a search's calls neither sort it nor wait for the host."""

    def __init__(
        self, values: Tensor, nominal: Tensor, labels: Tensor, radius: float, metric: str
    ) -> None:
        # In radii from the median; or as ranks, where any difference is too far.
        crisp, n_attributes = nominal | (radius == 0), values.shape[1]
        middle = values.where(values.isfinite(), torch.nan).nanmedian(0).values.nan_to_num()
        scaled = (values - middle) / (radius or 1)
        if crisp.any():
            columns = values.nan_to_num(0, torch.inf).T.contiguous()
            ranks = torch.searchsorted(columns.sort().values, columns).T * 4.0
            scaled = scaled.where(~crisp | values.isnan(), ranks)
        largest = (scaled.nan_to_num(0, 0, 0).abs() * ~crisp).max().item()
        self._metric, self._rounding = metric, 4 * torch.finfo(torch.float32).eps * (largest + 1)
        self._margin = _PRODUCT_ERROR + 2 * n_attributes * self._rounding * (1 + self._rounding)
        self._table = torch.nn.functional.pad(scaled.float(), (0, -n_attributes % ATTRIBUTES))
        self._by_class, counts = self._table[labels.argsort()].contiguous(), labels.bincount()
        own_end = counts.cumsum(0)[labels]
        self._allies = torch.stack([own_end - counts[labels], own_end], 1).int()

    def __call__(self, subsets: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
        """(P, len(rows)) each: where there surely is such a row, and where it is in doubt."""
        if self._margin > 0.5:  # float32 cannot hold these values to the radius
            nowhere = subsets.new_zeros(len(subsets), len(rows))
            return nowhere, ~nowhere
        (n_rows, width), depth = self._table.shape, triton.cdiv(len(subsets), SUBSETS) * SUBSETS
        bits, least = self._table.new_zeros(width, depth), self._table.new_empty(len(rows), depth)
        bits[: subsets.shape[1], : len(subsets)] = subsets.T
        if least.numel():
            with torch.cuda.device_of(least):
                least_sums[len(rows), depth // SUBSETS](
                    self._table[rows].contiguous(), self._by_class, bits, self._allies[rows], least,
                    n_rows, depth, self._rounding,
                    WIDTH=width, METRIC=_METRICS[self._metric],
                    OPPONENTS=OPPONENTS, SUBSETS=SUBSETS, ATTRIBUTES=ATTRIBUTES,
                )  # fmt: skip
        least = least[:, : len(subsets)].T
        if self._metric == "chebyshev":
            return least == 0, (least > 0) & (least < FAR.value / 2)
        return least < 1 - self._margin, (least - 1).abs() <= self._margin


@triton.jit
def least_sums(
    queries: tl.tensor,
    table: tl.tensor,
    bits: tl.tensor,
    allies: tl.tensor,
    least: tl.tensor,
    n_rows: tl.tensor,
    depth: tl.tensor,
    rounding: tl.tensor,
    WIDTH: tl.constexpr,
    METRIC: tl.constexpr,
    OPPONENTS: tl.constexpr,
    SUBSETS: tl.constexpr,
    ATTRIBUTES: tl.constexpr,
) -> None:
    """A query's least sum of costs over the rows of `table` outside its range of `allies`."""
    query = tl.program_id(0).to(tl.int64)
    subsets = tl.program_id(1) * SUBSETS + tl.arange(0, SUBSETS)
    first_ally, n_allies = tl.load(allies + 2 * query), tl.load(allies + 2 * query + 1)
    n_allies -= first_ally
    best = tl.full((OPPONENTS, SUBSETS), FAR, tl.float32)
    start = 0
    while start < n_rows - n_allies:
        # The last tile repeats the last opponent.
        others = tl.minimum(start + tl.arange(0, OPPONENTS), n_rows - n_allies - 1)
        others = tl.where(others < first_ally, others, others + n_allies).to(tl.int64)
        sums = tl.zeros((OPPONENTS, SUBSETS), tl.float32)
        for block in range(WIDTH // ATTRIBUTES):
            columns = block * ATTRIBUTES + tl.arange(0, ATTRIBUTES)
            own = tl.load(queries + query * WIDTH + columns)
            gaps = tl.abs(
                tl.load(table + others[:, None] * WIDTH + columns[None, :]) - own[None, :]
            )
            gaps = tl.minimum(tl.where(gaps > 0, gaps, 0.0), 4.0)  # NaN becomes 0
            if METRIC == CHEBYSHEV:
                costs = tl.where(gaps > 1 + rounding, FAR, tl.where(gaps < 1 - rounding, 0.0, 1.0))
            elif METRIC == L2:
                costs = gaps * gaps
            else:
                costs = gaps
            chosen = tl.load(bits + columns[:, None] * depth + subsets[None, :])
            sums = tl.dot(costs, chosen, sums, input_precision="tf32")
        best = tl.minimum(best, sums)
        start += OPPONENTS
    tl.store(least + query * depth + subsets, tl.min(best, 0))
