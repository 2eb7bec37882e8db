"""The one place that chooses between an `EBRB`'s definition and the fused kernels."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import TYPE_CHECKING, Any, cast

import torch
from torch import Tensor

from torchbelief.evidence.belief import Belief
from torchbelief.evidence.combination import from_support
from torchbelief.kernels import tiles as layout
from torchbelief.kernels import use_kernel
from torchbelief.rules import backends
from torchbelief.rules.activation import check_share
from torchbelief.rules.ebrb_definition import Definition
from torchbelief.rules.ebrb_tiled import LEAST_RULES_TO_COMPILE
from torchbelief.rules.matching import GAUSSIAN_MATCHINGS

if TYPE_CHECKING:
    from torchbelief.rules.ebrb import EBRB

_KERNELS = {"cpu": "torchbelief.kernels.ebrb_cpu", "cuda": "torchbelief.kernels.ebrb_cuda"}
_MATCHING_CODES = {
    "cumulative": layout.GAUSSIAN,
    "gaussian": layout.GAUSSIAN,
    "clipped": layout.CLIPPED,
    "reciprocal": layout.RECIPROCAL,
    "scaled": layout.SCALED,
}
# float32 rounds a cost by about 1e-7 of its size. Where costs are large and several rules share
# the weight, that could move a belief by more than 5e-5, and the row is redone in float64.
_MOST_SENSITIVITY = 400.0
# Beyond this many attributes, the rounding of their sum grows as a square root.
_SHORT_SUM = 8
# The second pass looks this many rules further, for ties. A longer tie is left to the definition.
_SPARE_RULES = 12
_LOG2_E = math.log2(math.e)


def check_backend(module: "EBRB") -> None:
    use_kernel(module.backend, None)
    check_share(module.skip_tolerance, "skip_tolerance")


def engine_for(module: "EBRB", rows: Tensor) -> "Fused | Definition":
    check_backend(module)
    return (Fused if use_kernel(module.backend, _obstacle(module, rows)) else Definition)(module)


def search_for(module: "EBRB", k: int) -> Callable[..., Sequence[Tensor]]:
    """`Definition.search` or its replacement. Fitting uses it, so the backend has no say."""
    return (Fused(module) if _search_pays(module, k) else Definition(module)).search


def squared_distances(module: "EBRB", rows: Tensor, rules: Tensor) -> Tensor:
    """(T, Q, K): each attribute's, from Q rows to K rules each; 0 for a missing value."""
    tiled = module.tiled()
    given = tiled.tiles, tiled.queries(rows, ~rows.isnan()), tiled.places(rules)
    if not _search_pays(module, 1):
        return layout.squared_distances(*given)
    from torchbelief.kernels import search_cpu

    return search_cpu.squared_distances(*given)


def kernel_for(device: torch.device) -> ModuleType:
    return import_module(_KERNELS[device.type])


def _obstacle(module: "EBRB", rows: Tensor) -> str | None:
    has_gradients = rows.is_cpu and module.matching in GAUSSIAN_MATCHINGS
    if not has_gradients and backends.wants_gradients(module, rows):
        return backends.NO_GRADIENTS
    if module.activation == "dynamic":
        return "it has no dynamic activation"
    if rows.is_cuda and find_spec("triton") is None:
        return "Triton is not installed"
    return backends.obstacle(rows, module.log_sigma.dtype, cuda=True)


def _search_pays(module: "EBRB", k: int) -> bool:
    return module.rows.is_cpu and len(module.rows) >= max(2 * k, LEAST_RULES_TO_COMPILE)


class Fused:
    """Methods of `Definition`, through the kernels."""

    def __init__(self, module: "EBRB") -> None:
        self._module, self._tiled = module, module.tiled()

    def infer(self, rows: Tensor, weights: Tensor) -> tuple[Belief[Tensor], Tensor]:
        module, tiled = self._module, self._tiled
        if not backends.wants_gradients(module, rows):
            activation = self._activation()
            output = self._run(tiled.queries(rows, weights), activation)
            return self._finish(rows, weights, activation, output)

        definition = Definition(module)

        def by_definition() -> Sequence[Tensor]:
            exact, nearest = definition.infer(rows, weights)
            return exact.belief, nearest.float()

        queries = tiled.differentiable_queries(rows, weights)
        activation = self._activation()
        found = _Kernel.apply(self._run, tiled.tiles, *queries, *activation)
        joint, nearest = self._finish(rows, weights, activation, layout.Output(*found))
        belief, nearest = backends.twice_differentiable(
            [joint.belief, nearest],
            by_definition,
            rows,
            weights,
            definition.sigma,
            definition.log_weight,
        )
        return replace(joint, belief=belief), nearest

    def _finish(
        self, rows: Tensor, weights: Tensor, activation: layout.Activation, output: layout.Output
    ) -> tuple[Belief[Tensor], Tensor]:
        """The kernel's answer, with the rows that it cannot answer redone by the definition."""
        module, joint = self._module, from_support(output.support)
        fired = output.best < activation.cutoff
        second_pass = ~fired if module.second_pass else torch.zeros_like(fired)

        # Offsets are rounded too, which moves a cost in proportion to its square root.
        size = output.best.abs() + 1
        spread = (1 - output.concentration.fmax(joint.belief.amax(1))).clamp(min=1e-4)
        summing = max(1, math.sqrt(kernel_for(rows.device).summands(rows.shape[1]) / _SHORT_SUM))
        sensitivity = (size * summing + (size * activation.scale).sqrt() / 2) * spread
        delicate = (sensitivity > _MOST_SENSITIVITY) & fired
        belief, ignorance = joint.belief, joint.ignorance
        if (redone := delicate | second_pass).any():
            definition, belief, ignorance = Definition(module), belief.clone(), ignorance.clone()
            k = (module.second_pass or 0) + _SPARE_RULES
            if second_pass.any() and _search_pays(module, k):
                silent = rows[second_pass], weights[second_pass]
                rules = self._second_pass_rules(*silent, k)
                among, redone[second_pass] = definition.second_pass_among(*silent, rules)
                belief[second_pass], ignorance[second_pass] = among.float(), 0
            exact = definition.infer(rows[redone], weights[redone])[0]
            belief[redone], ignorance[redone] = exact.belief, exact.ignorance
            second_pass = second_pass.index_put((redone,), cast(Tensor, exact.second_pass))
        return Belief(belief, ignorance, second_pass=second_pass), output.nearest

    def strongest_rules(self, rows: Tensor, weights: Tensor, k: int) -> Sequence[Tensor]:
        module = self._module
        if module.can_fire_nothing or not _search_pays(module, k):
            return Definition(module).strongest_rules(rows, weights, k)
        queries = self._tiled.queries(rows, weights)
        output = self._run(queries, activation := self._activation())
        if self._tiled.tiles.counted:
            activation = activation._replace(bias=activation.bias - self._tiled.tiles.count.log2())
        costs, rules = self._cheapest(queries, activation, k)
        shares = (output.best[:, None] - costs.double()).exp2() / output.mass[:, None]
        return shares / shares.sum(1, keepdim=True).clamp(min=1), rules

    def search(
        self, rows: Tensor, weights: Tensor, log_weight: Tensor, k: int, gaussian: bool = False
    ) -> Sequence[Tensor]:
        matching = layout.GAUSSIAN if gaussian else _MATCHING_CODES[self._module.matching]
        scale = rows.new_full((1,), _LOG2_E / 2, dtype=torch.float32)
        activation = layout.Activation(
            self._tiled.bias(log_weight), scale, matching, layout.NO_CUTOFF
        )
        costs, rules = self._cheapest(self._tiled.queries(rows, weights), activation, k)
        return costs.double() / -_LOG2_E, rules

    def _second_pass_rules(self, rows: Tensor, weights: Tensor, k: int) -> Tensor:
        module = self._module
        wide, log_weight = weights / module.second_sigma**2, module.log_rule_weights.detach()
        return self.search(rows, wide, log_weight, k, gaussian=True)[1]

    def _activation(self) -> layout.Activation:
        module, logs = self._module, self._module.log_rule_weights
        bias = partial(self._tiled.bias, logs)
        return layout.Activation(
            bias() if torch.is_grad_enabled() else module.memo.get("bias", bias, logs, self._tiled),
            (module.sigma**-2 * (_LOG2_E / 2)).float()[None],
            _MATCHING_CODES[module.matching],
            -math.log2(module.min_activation) if module.min_activation else layout.NO_CUTOFF,
        )

    def _run(self, queries: layout.Queries, activation: layout.Activation) -> layout.Output:
        kernel = kernel_for(queries.slot.device)
        return kernel.infer(self._tiled.tiles, queries, activation, self._module.skip_tolerance)

    def _cheapest(
        self, queries: layout.Queries, activation: layout.Activation, k: int
    ) -> tuple[Tensor, Tensor]:
        from torchbelief.kernels.search_cpu import cheapest_rules

        tiled = self._tiled
        costs, lanes = cheapest_rules(tiled.tiles, queries, activation, k)
        return costs, tiled.rule.take(lanes)


class _Kernel(torch.autograd.Function):
    """From the fields of `Queries` and of `Activation` to those of `Output`."""

    @staticmethod
    def forward(context: Any, run: Any, tiles: layout.Tiles, *fields: Any) -> Any:
        output = run(layout.Queries(*fields[:3]), layout.Activation(*fields[3:]))
        output = layout.Output(*map(Tensor.clone, output))
        context.tiles, context.settings = tiles, fields[5:]
        context.save_for_backward(*fields[:5], *output)
        context.mark_non_differentiable(*output[2:])
        return tuple(output)

    @staticmethod
    @torch.no_grad()
    def backward(context: Any, *upstream: Tensor) -> Any:
        from torchbelief.kernels.ebrb_gradient_cpu import gradient

        saved = context.saved_tensors
        activation = layout.Activation(*saved[3:5], *context.settings)
        given = context.tiles, layout.Queries(*saved[:3]), activation, layout.Output(*saved[5:])
        return None, None, None, *gradient(*given, *upstream[:2]), None, None
