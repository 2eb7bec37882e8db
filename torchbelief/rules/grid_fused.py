"""A `BRB` through the CPU kernel, and the gradients of its parameters for training."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from torchbelief.rules import backends
from torchbelief.rules.backends import as_array

if TYPE_CHECKING:
    from torchbelief.rules.grid import BRB


def obstacle(module: "BRB", rows: Tensor, given: Tensor) -> str | None:
    if module.rule_of_cell is None:
        return "it needs conjunctive rules that each name one cell of the grid"
    if given.shape[2] or (module.completeness_factor and rows.isnan().any()):
        return "it has no uncertain inputs, and no completeness factor"
    if module.stretch.dtype not in (torch.float32, torch.float64):
        return "it needs dtype float32 or float64"
    return backends.obstacle(rows, None)


class Fused:
    """The module as it is now. Its parameters may hold M models, along a first axis."""

    def __init__(self, module: "BRB") -> None:
        from torchbelief.kernels.grid_cpu import Grid

        self._module, consequents = module, module.consequents
        parameters = (
            module.references,
            module.attributes.arrange(module.attribute_weights) * module.sharpness,
            consequents.log_weights,
            consequents.log_beliefs,
        )
        models = slice(None) if consequents.log_weights.ndim == 2 else np.newaxis
        self._grid = Grid._make(
            [
                *(as_array(part)[models] for part in parameters),
                *map(as_array, (consequents.totals, module.support, module.size_tensor)),
                as_array(module.rule_of_cell),  # type: ignore[arg-type]
            ]
        )

    def infer(self, rows: Tensor, inline: bool = False) -> np.ndarray:
        """(M, Q, N + 2): beliefs, ignorance and support, for rows in matching order."""
        from torchbelief.kernels import grid_cpu

        return grid_cpu.infer(self._grid, as_array(rows), inline)

    def pull_back(self, rows: Tensor, upstream: np.ndarray) -> Sequence[Tensor]:
        """From the gradient (M, Q, N + 1) of beliefs and ignorance to those of the `PARTS`."""
        from torchbelief.kernels.grid_gradient_cpu import gradient

        module, grid = self._module, self._grid
        found = gradient(grid, as_array(rows), np.ascontiguousarray(upstream))

        # Every power has the sharpness as a factor, and the largest weight as a divisor.
        of_logs = np.empty_like(found.powers)
        of_logs[:, module.attributes.order.numpy()] = found.powers * grid.powers
        of_sharpness, logs = of_logs.sum(1, keepdims=True), as_array(module.log_attribute_weights)
        largest = logs == logs.max(-1, keepdims=True)
        of_logs -= of_sharpness * largest / largest.sum(-1, keepdims=True)

        # A longer step moves the references above it up, and all inner ones down in proportion.
        references = np.fmax.accumulate(
            np.where(np.isfinite(grid.references), grid.references, np.nan), -1
        )
        steps, heights = np.diff(references), references - references[..., :1]
        above = found.references[..., :0:-1].cumsum(-1)[..., ::-1]
        mean = (found.references * heights).sum(-1, keepdims=True) / heights[..., -1:].clip(1e-300)
        small = (own.astype(logs.dtype) for own in (of_logs, steps * (above - mean), of_sharpness))
        return list(map(torch.from_numpy, (found.log_beliefs, found.log_weights, *small)))
