"""What a user of torch would write in place of the tensor functions. Nothing is checked."""

from functools import cache

import torch
from torch.nn.functional import pad

# Up to this many subsets, one matrix product is the quickest way to sum over them.
_DENSE = 256


def to_beliefs(values, references):
    """For references that need not be equally spaced, as the lesser of two ramps."""
    steps, offsets = references.diff(), values[..., None] - references
    rising, falling = pad(1 / steps, (1, 0)), pad(1 / steps, (0, 1))
    return (1 + torch.minimum(offsets * rising, -offsets * falling)).clamp(min=0)


def _joined(masses, unassigned, idle):
    none = unassigned.prod(-2)
    beliefs = (masses + unassigned).prod(-2) - none
    return beliefs / (beliefs.sum(-1, keepdim=True) + none - idle)


def _weighted(beliefs, shares):
    masses = shares[..., None] * beliefs
    return _joined(masses, 1 - masses.sum(-1, keepdim=True), (1 - shares).prod(-1, keepdim=True))


def combine(beliefs, weights):
    return _weighted(beliefs, weights / weights.sum(-1, keepdim=True))


def dempster(beliefs):
    return _joined(beliefs, 1 - beliefs.sum(-1, keepdim=True), 0)


def er_rule(beliefs, weights, reliabilities):
    return _weighted(beliefs, weights / (1 + weights - reliabilities))


def discount(result, reliability):
    return result.belief * reliability[..., None], 1 - reliability * (1 - result.ignorance)


def utility(result, utilities):
    return result.belief @ utilities + result.ignorance * (utilities.min() + utilities.max()) / 2


def utility_bounds(result, utilities):
    known = result.belief @ utilities
    return known + result.ignorance * utilities.min(), known + result.ignorance * utilities.max()


def matching_degrees(inputs, rules):
    return (torch.cdist(inputs.flatten(1), rules.flatten(1)).square() / -0.18).exp()


def activation_weights(log_match, log_weight):
    return (log_match + log_weight).softmax(-1)


def _butterflies(values, upward, sign):
    values = values.clone(memory_format=torch.contiguous_format)
    for element in range(values.shape[-1].bit_length() - 1):
        halves = values.unflatten(-1, (-1, 2, 2**element))
        halves[..., 1 - upward, :].add_(halves[..., upward, :], alpha=sign)
    return values


@cache
def _matrix(size, dtype, device, upward, sign):
    return _butterflies(torch.eye(size, dtype=dtype, device=device), upward, sign)


def _sums(values, upward=1, sign=1):
    """Over supersets, or subsets; with a sign of -1, the inverse."""
    if values.shape[-1] > _DENSE:
        return _butterflies(values, upward, sign)
    return values @ _matrix(values.shape[-1], values.dtype, values.device, upward, sign)


@cache
def _members(size, dtype, device):
    elements = torch.arange(size.bit_length() - 1, device=device)
    return (torch.arange(size, device=device)[:, None] >> elements & 1).to(dtype)


@cache
def _meetings(size, dtype, device):
    sets = torch.arange(size, device=device)
    return (sets[:, None] & sets > 0).to(dtype)


@cache
def _shares(size, dtype, device):
    members = _members(size, dtype, device)
    return members / members.sum(1, keepdim=True).clamp(min=1)


class mass:
    """Mass functions, of which those given have nothing on the empty set."""

    def subset(elements, frame):
        return sum(1 << frame.index(element) for element in elements)

    def from_dict(masses, frame):
        found = torch.zeros(2 ** len(frame))
        found[[mass.subset(key, frame) for key in masses]] = torch.tensor([*masses.values()])
        return found

    def to_dict(masses, frame):
        return {
            tuple(element for bit, element in enumerate(frame) if index >> bit & 1): value
            for index, value in enumerate(masses.tolist())
            if value
        }

    def from_belief(result):
        n_elements = result.belief.shape[-1]
        found = result.belief.new_zeros(len(result.belief), 2**n_elements)
        found[:, [1 << element for element in range(n_elements)]] = result.belief
        found[:, -1] = result.ignorance
        return found

    def belief(masses):
        return _sums(masses, 0)

    def commonality(masses):
        return _sums(masses)

    def plausibility(masses):
        if masses.shape[-1] > _DENSE:
            return 1 - _sums(masses, 0).flip(-1)
        return masses @ _meetings(masses.shape[-1], masses.dtype, masses.device)

    def pignistic(masses):
        return masses @ _shares(masses.shape[-1], masses.dtype, masses.device) / (1 - masses[:, :1])

    def normalize(masses):
        found = masses / (1 - masses[..., :1])
        found[..., 0] = 0
        return found

    def condition(masses, given):
        common = torch.arange(masses.shape[-1], device=masses.device) & given
        return mass.normalize(torch.zeros_like(masses).index_add_(-1, common, masses))

    def discount(masses, reliability):
        found = masses * reliability[..., None]
        found[..., -1] += 1 - reliability
        return found

    def contextual_discount(masses, reliabilities):
        masses = masses.clone(memory_format=torch.contiguous_format)
        for element, reliability in enumerate(reliabilities.tolist()):
            without, with_it = masses.unflatten(-1, (-1, 2, 2**element)).unbind(-2)
            with_it.add_(without, alpha=1 - reliability)
            without.mul_(reliability)
        return masses

    def conjunctive(masses):
        return _sums(_sums(masses).prod(-2), 1, -1)

    def disjunctive(masses):
        return _sums(_sums(masses, 0).prod(-2), 0, -1)

    def dempster(masses):
        return mass.normalize(mass.conjunctive(masses))

    def yager(masses):
        found = mass.conjunctive(masses)
        found[..., -1] += found[..., 0]
        found[..., 0] = 0
        return found

    def murphy(masses):
        return mass.normalize(_sums(_sums(masses.mean(-2)) ** masses.shape[-2], 1, -1))

    def cautious(masses):
        least = -_sums(_sums(masses).log(), 1, -1).amax(-2)
        least[..., -1] = 0
        sums = _sums(least)
        return _sums((sums[..., :1] - sums).exp(), 1, -1)

    def er_rule(masses, weights, reliabilities):
        shares = (weights / (1 + weights - reliabilities))[..., None]
        product = (shares * _sums(masses) + 1 - shares).prod(-2) - (1 - shares).prod(-2)
        found = _sums(product, 1, -1)
        found[..., 0] = 0
        return found / found.sum(-1, keepdim=True)
