"""The same extended rule base in plain torch, and in desdeo-brb."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor

import torchbelief as tb
from benchmarks.measure import seconds


class ChunkedTorch:
    """Gaussian matching as one matrix product, then ER, in place on small chunks."""

    def __init__(self, module: tb.rules.EBRB) -> None:
        dtype = module.log_sigma.dtype
        self.references = module.rows.new_tensor(module.attributes.to_lists()).to(dtype)
        self.cumulative = module.matching == "cumulative"
        self.stretch = (module.attribute_weights.sqrt() / module.sigma).detach().to(dtype)[:, None]
        targets, order = module.targets.sort()
        rules = self.features(module.rows[order].to(dtype))
        self.rules, self.bias = rules.T.contiguous(), rules.square().sum(1) / -2
        self.utilities = module.utilities
        if module.utilities is None:
            grade = targets.long()
        else:
            grade, fraction = module.consequents()
            grade, self.fraction = grade[order], fraction[order].to(dtype)
        self.one_hot = torch.nn.functional.one_hot(grade, module.n_grades).to(dtype)
        self.sizes = self.one_hot.sum(0).long().tolist()

    def features(self, rows: Tensor) -> Tensor:
        beliefs = tb.evidence.to_beliefs(rows, self.references)
        return (
            (beliefs[..., :-1].cumsum(-1) if self.cumulative else beliefs) * self.stretch
        ).flatten(1)

    def product(self, rows: Tensor, chunk: int) -> None:
        buffer = rows.new_empty(chunk, len(self.bias))
        for part in self.features(rows).split(chunk):
            torch.mm(part, self.rules, out=buffer[: len(part)])

    def predict(self, rows: Tensor, chunk: int, softmax: bool, segments: bool) -> Tensor:
        def by_grade(terms: Tensor) -> Tensor:
            if segments:
                return torch.stack([part.sum(1) for part in terms.split(self.sizes, 1)], 1)
            return terms @ self.one_hot

        buffer, spare = rows.new_empty(2, chunk, len(self.bias))
        supports = []
        for part in self.features(rows).split(chunk):
            scores = torch.addmm(self.bias, part, self.rules, out=buffer[: len(part)])
            if softmax:
                negated = torch.softmax(scores, 1, out=scores).mul_(-1 + 1e-7)
            else:
                scores.sub_(scores.amax(1, keepdim=True)).exp_()
                negated = scores.div_(scores.sum(1, keepdim=True) * (-1 - 2e-7))
            if self.utilities is None:
                supports.append(-by_grade(negated.log1p_()))
            else:
                odds = negated.div_(torch.sub(-1, negated, out=spare[: len(part)]))
                upper = torch.mul(odds, self.fraction, out=spare[: len(part)])
                lower = by_grade(odds.sub_(upper).log1p_())
                supports.append(lower + by_grade(upper.log1p_()).roll(1, 1))
        belief = torch.cat(supports).expm1_()
        if self.utilities is None:
            return belief.argmax(1)
        return belief @ self.utilities.to(belief) / belief.sum(1)

    def fastest(self, rows: Tensor) -> tuple[Callable[[], Tensor], Callable[[], None]]:
        """The best variant of `predict` for these rows, and of `product`."""
        chunks = (256, 1024, 4096, 16384) if rows.is_cuda else (32, 64, 128, 256, 512)
        chunks = sorted({min(chunk, len(rows)) for chunk in chunks})
        trial = rows if rows.is_cuda else rows[:1024]
        variants = [
            partial(self.predict, chunk=chunk, softmax=softmax, segments=segments)
            for chunk in chunks
            for softmax in (True, False)
            for segments in (True, False)
        ]
        products = [partial(self.product, chunk=chunk) for chunk in chunks]
        predict, product = (
            min(candidates, key=lambda run: seconds(partial(run, trial), 1))
            for candidates in (variants, products)
        )
        return partial(predict, rows), partial(product, rows)


def dense_beliefs(module: tb.rules.EBRB, rows: Tensor) -> Tensor:
    """A classifier under cumulative matching, for autograd: it keeps every pair of row and rule."""
    references, dtype = module.attributes.references, module.log_sigma.dtype
    stretch = (module.attribute_weights.sqrt() / module.sigma).to(dtype)[:, None]
    queries, rules = (
        (tb.evidence.to_beliefs(own, references).to(dtype)[..., :-1].cumsum(-1) * stretch).flatten(
            1
        )
        for own in (rows, module.rows)
    )
    bias = module.log_rule_weights - rules.square().sum(1) / 2
    weights = torch.addmm(bias, queries, rules.T).softmax(1)
    one_hot = torch.nn.functional.one_hot(module.targets.long(), module.n_grades).to(dtype)
    beliefs = (torch.log1p(weights * (1e-7 - 1)) @ -one_hot).expm1()
    return beliefs / beliefs.sum(1, keepdim=True)


def desdeo_predictor(module: tb.rules.EBRB) -> Callable[[np.ndarray], np.ndarray]:
    """desdeo-brb's beliefs for a module with scaled matching, the only one it has."""
    from desdeo_brb import BRBModel
    from desdeo_brb.inference import input_transform
    from desdeo_brb.models import RuleBase

    references = [np.array(grid) for grid in module.attributes.to_lists()]
    rows, targets = module.rows.cpu().numpy(), module.targets.cpu().numpy()
    classifying = module.utilities is None
    grades = np.arange(float(module.n_grades)) if classifying else module.utilities.cpu().numpy()
    rule_base = RuleBase(
        precedent_referential_values=references,
        consequent_referential_values=grades,
        belief_degrees=input_transform(targets[:, None], [grades])[0],
        rule_weights=np.full(len(rows), 1 / len(rows)),
        attribute_weights=np.ones(rows.shape),
        antecedent_beliefs=input_transform(rows, references),
    )
    model = BRBModel(references, grades, rule_base=rule_base)
    return lambda X: model.predict(X).combined_belief_degrees
