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


def screen(
    values: Tensor,
    nominal: Tensor,
    labels: Tensor,
    subsets: Tensor,
    radius: float,
    metric: str,
    rows: Tensor,
) -> tuple[Tensor, Tensor]:
    """(P, len(rows)) each: where there surely is such a row, and where rounding leaves a doubt."""
    n_rows, n_attributes = values.shape
    # In radii from the median; or as ranks, where any difference is too far.
    crisp = nominal | (radius == 0)
    scaled = (
        values - values.where(values.isfinite(), torch.nan).nanmedian(0).values.nan_to_num()
    ) / (radius or 1)
    if crisp.any():
        columns = values.nan_to_num(0, torch.inf).T.contiguous()
        ranks = torch.searchsorted(columns.sort().values, columns).T * 4.0
        scaled = scaled.where(~crisp | values.isnan(), ranks)
    largest = (scaled.nan_to_num(0, 0, 0).abs() * ~crisp).max().item()
    rounding = 4 * torch.finfo(torch.float32).eps * (largest + 1)

    order = labels.argsort()
    counts = labels.bincount()
    own_end = counts.cumsum(0)[labels[rows]]
    allies = torch.stack([own_end - counts[labels[rows]], own_end], 1).int()
    width = triton.cdiv(n_attributes, ATTRIBUTES) * ATTRIBUTES
    depth = triton.cdiv(len(subsets), SUBSETS) * SUBSETS
    table = torch.nn.functional.pad(scaled.float(), (0, width - n_attributes))
    bits = table.new_zeros(width, depth)
    bits[:n_attributes, : len(subsets)] = subsets.T
    least = table.new_empty(len(rows), depth)
    if least.numel():
        with torch.cuda.device_of(table):
            least_sums[len(rows), depth // SUBSETS](
                table[rows].contiguous(), table[order].contiguous(), bits, allies, least,
                n_rows, depth, min(rounding, 1e30),
                WIDTH=width, METRIC=_METRICS[metric],
                OPPONENTS=OPPONENTS, SUBSETS=SUBSETS, ATTRIBUTES=ATTRIBUTES,
            )  # fmt: skip
    least = least[:, : len(subsets)].T
    margin = _PRODUCT_ERROR + 2 * n_attributes * rounding * (1 + rounding)
    if margin > 0.5:  # float32 cannot hold these values to the radius
        return torch.zeros_like(least, dtype=torch.bool), torch.ones_like(least, dtype=torch.bool)
    if metric == "chebyshev":
        return least == 0, (least > 0) & (least < FAR.value / 2)
    return least < 1 - margin, (least - 1).abs() <= margin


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
