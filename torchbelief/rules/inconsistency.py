"""Liu's rule weights, which discount rules that contradict their neighbours."""

from collections.abc import Sequence

import torch
from torch import Tensor
from tqdm import tqdm

from torchbelief.evidence.transform import distribute
from torchbelief.rules.chunks import in_chunks
from torchbelief.rules.ebrb import EBRB
from torchbelief.rules.matching import Antecedents, log_similarity


@torch.no_grad()
def inconsistency(module: EBRB, verbose: bool = False) -> Tensor:
    r"""Each rule's inconsistency with all the others, in time quadratic in the number of rules.

    With SRA the clipped similarity of two rules on their least similar attribute, and SRC that of
    their consequents, it is the sum of :math:`1 - \exp(-(SRA / SRC - 1)^2 SRA^2)`.
    """
    antecedents = Antecedents(*module.attributes.antecedents(module.rows), "clipped")
    n_rules, n_attributes = module.rows.shape

    def similarity(squared: Tensor) -> Tensor:
        return log_similarity(squared, "clipped", 0.0).exp()

    def of_chunk(vectors: Tensor, codes: Tensor, targets: Tensor) -> Sequence[Tensor]:
        farthest = antecedents.squared_distance(vectors, codes, 0)
        for attribute in range(1, n_attributes):
            farthest.clamp_(min=antecedents.squared_distance(vectors, codes, attribute))
        row, rule = (farthest < 1).nonzero().T  # the other pairs are unrelated, so consistent
        premises = similarity(farthest[row, rule])
        if module.utilities is None:
            conclusions = (targets[row] == module.targets[rule]).double()
        else:
            own, other = (distribute(t, module.utilities) for t in (targets, module.targets))
            conclusions = similarity((own[row] - other[rule]).square().sum(-1))
        # As SRC falls to 0 the inconsistency rises to 1.
        strain = (premises / conclusions.clamp(min=1e-100) - 1) * premises
        farthest.zero_()[row, rule] = -(-strain.square()).expm1()
        progress.update(len(targets))
        return [farthest @ module.counts]

    with tqdm(
        total=n_rules, desc="rule weights", unit="rule", disable=not verbose, delay=1
    ) as progress:
        return in_chunks(of_chunk, n_rules, antecedents.vectors, antecedents.codes, module.targets)[
            0
        ]


def liu_weights(module: EBRB, verbose: bool = False) -> Tensor:
    """One minus each rule's share of the total `inconsistency`."""
    own = inconsistency(module, verbose)
    total = own @ module.counts
    # A total this small is rounding, which must not be shared out as if it were conflict.
    return 1 - own / total if total > 1e-12 else torch.ones_like(own)
