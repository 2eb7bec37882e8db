"""The one place that chooses between an `EBRB`'s definition and the fused kernels."""

import math
from collections.abc import Callable, Sequence
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import TYPE_CHECKING, cast

import torch
from torch import Tensor

from torchbelief.evidence.belief import Belief
from torchbelief.evidence.combination import from_support
from torchbelief.kernels import tiles as layout
from torchbelief.kernels import use_kernel
from torchbelief.rules.activation import check_share
from torchbelief.rules.ebrb_definition import Definition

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
# A search that keeps more than this share of the rules gains nothing from the kernel's heap.
_MOST_SEARCHED = 1 / 16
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


def kernel_for(device: torch.device) -> ModuleType:
    return import_module(_KERNELS[device.type])


def _obstacle(module: "EBRB", rows: Tensor) -> str | None:
    if torch.is_grad_enabled() and any(t.requires_grad for t in (rows, *module.parameters())):
        return "it has no gradients; call the module under torch.no_grad()"
    if module.log_sigma.dtype != torch.float32:
        return "it needs dtype float32"
    if module.activation == "dynamic":
        return "it has no dynamic activation"
    if rows.device.type not in _KERNELS:
        return f"there is no kernel for device {rows.device}"
    if rows.is_cuda and find_spec("triton") is None:
        return "Triton is not installed"
    return None


def _search_pays(module: "EBRB", k: int) -> bool:
    return module.rows.is_cpu and max(k, 32) <= _MOST_SEARCHED * len(module.rows)


class Fused:
    """Methods of `Definition`, through the kernels and without gradients."""

    def __init__(self, module: "EBRB") -> None:
        self._module, self._tiled = module, module.tiled()

    def infer(self, rows: Tensor, weights: Tensor) -> tuple[Belief[Tensor], Tensor]:
        activation, output = self._run(self._tiled.queries(rows.detach(), weights.detach()))
        joint = from_support(output.support)
        fired = output.best < activation.cutoff
        second_pass = ~fired if self._module.second_pass else torch.zeros_like(fired)

        # Offsets are rounded too, which moves a cost in proportion to its square root.
        size = output.best.abs() + 1
        spread = (1 - output.concentration.fmax(joint.belief.amax(1))).clamp(min=1e-4)
        summing = max(1, math.sqrt(rows.shape[1] / _SHORT_SUM))
        sensitivity = (size * summing + (size * activation.scale).sqrt() / 2) * spread
        delicate = (sensitivity > _MOST_SENSITIVITY) & fired
        if (redone := delicate | second_pass).any():
            definition = Definition(self._module)
            k = (self._module.second_pass or 0) + _SPARE_RULES
            if second_pass.any() and _search_pays(self._module, k):
                silent = rows[second_pass], weights[second_pass]
                rules = self._second_pass_rules(*silent, k)
                belief, redone[second_pass] = definition.second_pass_among(*silent, rules)
                joint.belief[second_pass], joint.ignorance[second_pass] = belief.float(), 0
            exact = definition.infer(rows[redone], weights[redone])[0]
            joint.belief[redone], joint.ignorance[redone] = exact.belief, exact.ignorance
            second_pass[redone] = cast(Tensor, exact.second_pass)
        return Belief(joint.belief, joint.ignorance, second_pass=second_pass), output.nearest

    def strongest_rules(self, rows: Tensor, weights: Tensor, k: int) -> Sequence[Tensor]:
        module = self._module
        if module.can_fire_nothing or not _search_pays(module, k):
            return Definition(module).strongest_rules(rows, weights, k)
        queries = self._tiled.queries(rows, weights)
        activation, output = self._run(queries)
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

    def _run(self, queries: layout.Queries) -> tuple[layout.Activation, layout.Output]:
        module, tiled = self._module, self._tiled
        activation = layout.Activation(
            tiled.bias(module.log_rule_weights.detach()),
            (module.sigma.detach() ** -2 * (_LOG2_E / 2)).float()[None],
            _MATCHING_CODES[module.matching],
            -math.log2(module.min_activation) if module.min_activation else layout.NO_CUTOFF,
        )
        kernel = kernel_for(queries.slot.device)
        return activation, kernel.infer(tiled.tiles, queries, activation, module.skip_tolerance)

    def _cheapest(
        self, queries: layout.Queries, activation: layout.Activation, k: int
    ) -> tuple[Tensor, Tensor]:
        from torchbelief.kernels.search_cpu import cheapest_rules

        tiled = self._tiled
        costs, lanes = cheapest_rules(tiled.tiles, queries, activation, k)
        return costs, tiled.rule.take(lanes)
