"""The methods in plain loops, written from their recursive definitions, to test against."""

import numpy as np
import torch

SIMILARITY = {
    "clipped": lambda d, sigma: max(0.0, 1 - d),
    "reciprocal": lambda d, sigma: 1 / (1 + d),
    "scaled": lambda d, sigma: 1 - d / np.sqrt(2),
    "gaussian": lambda d, sigma: np.exp(-(d**2) / (2 * sigma**2)),
}


def assert_close(actual, expected, tolerance=1e-9):
    actual, expected = (
        value.numpy(force=True) if isinstance(value, torch.Tensor) else value
        for value in (actual, expected)
    )
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance, equal_nan=False)


def fold(beliefs, weights):
    """Recursive ER on weights as given; all ones is Dempster's rule. Returns beliefs, ignorance."""
    mass, unassigned, withheld = np.zeros(np.shape(beliefs)[1]), 0.0, 1.0
    for belief, weight in zip(np.asarray(beliefs), weights, strict=True):
        new, new_unassigned, new_withheld = weight * belief, weight * (1 - belief.sum()), 1 - weight
        mass = mass * (new + new_unassigned + new_withheld) + (unassigned + withheld) * new
        unassigned = unassigned * (new_unassigned + new_withheld) + withheld * new_unassigned
        withheld *= new_withheld
        total = mass.sum() + unassigned + withheld
        mass, unassigned, withheld = mass / total, unassigned / total, withheld / total
    total = mass.sum() + unassigned
    return mass / total, unassigned / total


def distribution(value, references):
    return np.array([np.interp(value, references, row) for row in np.eye(len(references))])


def matches(query, rows, references, matching, sigma=0.3, attribute_weights=None):
    """Each rule's matching degree. A reference of None marks a categorical attribute."""
    weights = np.ones(len(query)) if attribute_weights is None else np.asarray(attribute_weights)
    degrees = np.ones(len(rows))
    for rule, row in enumerate(rows):
        for own, other, grid, weight in zip(
            query, row, references, weights / weights.max(), strict=True
        ):
            if np.isnan(own):
                continue
            if grid is None:
                distance = np.sqrt(2) * (own != other)
            else:
                even = np.full(len(grid), 1 / len(grid))
                gap = distribution(own, grid) - (
                    even if np.isnan(other) else distribution(other, grid)
                )
                distance = np.linalg.norm(gap.cumsum() if matching == "cumulative" else gap)
            degree = SIMILARITY.get(matching, SIMILARITY["gaussian"])(distance, sigma)
            degrees[rule] *= degree**weight
    return degrees


def infer(activations, consequents):
    return fold(consequents, activations / activations.sum())[0]
