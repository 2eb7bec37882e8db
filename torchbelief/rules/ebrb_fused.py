"""The one place that chooses a fused kernel for an `EBRB`, and translates to and from it."""

import math
from collections.abc import Iterator
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from torchbelief.evidence.belief import Belief
from torchbelief.evidence.combination import from_support
from torchbelief.evidence.transform import locate
from torchbelief.kernels import tiles as layout
from torchbelief.rules.activation import check_share
from torchbelief.rules.matching import to_features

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
# Codes stand this far apart, so that the squared gap between two reaches the cap of MISMATCH.
_CODE_STEP = 2.0
_NO_CUTOFF = 1e18


def check_backend(module: "EBRB") -> None:
    if module.backend not in ("auto", "fused", "torch"):
        raise ValueError(f"backend must be 'auto', 'fused' or 'torch'; found {module.backend!r}")
    check_share(module.skip_tolerance, "skip_tolerance")


def use_fused(module: "EBRB", rows: Tensor) -> bool:
    """Whether a kernel runs. A backend that is requested by name runs or raises."""
    check_backend(module)
    if module.backend == "torch":
        return False
    obstacle = _obstacle(module, rows)
    if obstacle and module.backend == "fused":
        raise ValueError(f"backend='fused' cannot run: {obstacle}")
    return not obstacle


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


def kernel_for(device: torch.device) -> ModuleType:
    return import_module(_KERNELS[device.type])


class FusedPath:
    """A module's rules, laid out in tiles. Trainable weights are read afresh at each call."""

    @torch.no_grad()
    def __init__(self, module: "EBRB") -> None:
        self._built_from = _sources(module)
        self._versions = _versions(module)
        attributes, device = module.attributes, module.rows.device
        distributions, codes = attributes.antecedents(attributes.arrange(module.rows))
        n_references = distributions.shape[-1]
        grade, fraction = module.consequents()

        position = distributions @ torch.arange(n_references, dtype=torch.float64, device=device)
        stretch = attributes.arrange(module.attribute_weights).sqrt()
        points = torch.cat([position, codes.clamp(max=n_references)], 1) * stretch
        rule, padding = layout.arrange(points.cpu().numpy(), grade.cpu().numpy())
        self._rule = torch.as_tensor(rule, device=device)
        self._padding = torch.as_tensor(padding, device=device)

        n_slots = [min(size, n_references - 1) for size in attributes.sizes] + [1] * codes.shape[1]
        self._first_slot = torch.tensor([0, *n_slots[:-1]], device=device).cumsum(0).int()
        corners = to_features(torch.eye(n_references, device=device).double(), module.matching)
        self._slot_length = (corners[1] - corners[0]).norm().item()

        def slots() -> Iterator[Tensor]:
            for index in range(len(attributes.sizes)):
                vectors = to_features(distributions[:, index], module.matching)
                for slot in range(n_slots[index]):
                    yield _project(vectors, corners[slot], corners[slot + 1])
            for column in codes.T:
                yield torch.stack([column * _CODE_STEP, torch.zeros_like(column)])

        table, boxes = layout.tabulate(slots(), sum(n_slots), self._rule)
        tile_grade = grade[self._rule[:, 0]]
        grades = torch.arange(module.n_grades + 1, device=device)
        self._tiles = layout.Tiles(
            table=table,
            boxes=boxes,
            grade=tile_grade,
            grade_start=torch.searchsorted(tile_grade, grades, out_int32=True),
            fraction=(torch.zeros_like(grade) if fraction is None else fraction)[
                self._rule
            ].float(),
            count=module.counts[self._rule].float(),
            n_numeric=len(attributes.sizes),
            graded=fraction is not None,
            counted=bool((module.counts > 1).any()),
        )

    def serves(self, module: "EBRB") -> bool:
        """Whether the module's rules are still those that were laid out."""
        same = all(a is b for a, b in zip(self._built_from, _sources(module), strict=True))
        return same and self._versions == _versions(module)

    @torch.no_grad()
    def infer(self, module: "EBRB", rows: Tensor, weights: Tensor) -> tuple[Belief[Tensor], Tensor]:
        """What `EBRB.infer_by_definition` gives."""
        activation = self._activation(module)
        queries = self._queries(module, rows, weights)
        fused = kernel_for(rows.device).infer(
            self._tiles, queries, activation, module.skip_tolerance
        )
        result = from_support(fused.support)
        fired = fused.best < activation.cutoff
        second_pass = ~fired if module.second_pass else torch.zeros_like(fired)

        # Offsets are rounded too, which moves a cost in proportion to its square root.
        size = fused.best.abs() + 1
        sensitivity = (size + (size * activation.scale).sqrt() / 2) * (1.0001 - fused.concentration)
        delicate = (sensitivity > _MOST_SENSITIVITY) & fired
        if (delicate | second_pass).any():
            for chosen, fired_nothing in (delicate, False), (second_pass.clone(), True):
                index = chosen.nonzero()[:, 0]
                if len(index):
                    exact = module.infer_by_definition(rows[index], weights[index], fired_nothing)[
                        0
                    ]
                    result.belief[index], result.ignorance[index] = exact.belief, exact.ignorance
        return Belief(result.belief, result.ignorance, second_pass=second_pass), fused.nearest

    def _queries(self, module: "EBRB", rows: Tensor, weights: Tensor) -> layout.Queries:
        values, codes = module.attributes.split(rows.nan_to_num())
        interval, fraction = locate(values, module.attributes.references)
        offset = fraction * self._slot_length
        if codes.shape[1]:
            interval = torch.nn.functional.pad(interval, (0, codes.shape[1]))
            offset = torch.cat([offset, codes.clamp(-2, 2**23) * _CODE_STEP], 1)
        slot = interval.int() + self._first_slot
        return layout.Queries(
            slot.contiguous(), offset.float().contiguous(), weights.float().contiguous()
        )

    def _activation(self, module: "EBRB") -> layout.Activation:
        bias = module.log_rule_weights[self._rule] * -math.log2(math.e)
        bias = bias.clamp_(max=layout.NEVER).masked_fill_(self._padding, layout.NEVER)
        scale = (module.sigma**-2 * (math.log2(math.e) / 2)).float()[None]
        cutoff = -math.log2(module.min_activation) if module.min_activation else _NO_CUTOFF
        return layout.Activation(bias, scale, _MATCHING_CODES[module.matching], cutoff)


def _project(vectors: Tensor, start: Tensor, end: Tensor) -> Tensor:
    """Each vector's position along the line from `start` to `end`, and its squared distance to it."""
    direction = (end - start) / (end - start).norm()
    relative = vectors - start
    centre = relative @ direction
    return torch.stack([centre, (relative - centre[:, None] * direction).square().sum(-1)])


def _sources(module: "EBRB") -> list[Any]:
    return [
        module.rows,
        module.targets,
        module.counts,
        module.utilities,
        module.attributes.references,
    ]


def _versions(module: "EBRB") -> list[Any]:
    tensors = [t for t in _sources(module) if t is not None and not t.is_inference()]
    return [module.matching, *(tensor._version for tensor in tensors)]
