"""How well each rule's condition matches across a column, for every kind of model."""

from typing import Any, NamedTuple

import numpy as np

from torchbelief.estimators.inputs import to_numpy
from torchbelief.kernels.bits import unpack
from torchbelief.rules import Among

_POINTS = 201


class Profile(NamedTuple):
    name: str
    axis: Any  # numbers, or a list of categories
    matches: np.ndarray  # (rules, axis); NaN for a rule that does not test the column


def profiles(model: Any, rules: np.ndarray) -> list[Profile]:
    """Of the columns that some of the rules test."""
    read = next(_READERS[own.__name__] for own in type(model).__mro__ if own.__name__ in _READERS)
    found = [
        Profile(model.columns_.names[index], axis, np.array(matches, float))
        for index, axis, matches in read(model, rules)
    ]
    return [own for own in found if not np.isnan(own.matches).all()]


def span(low: float, high: float, margin: float = 0.0) -> np.ndarray:
    room = margin * (high - low) if high > low else 0.5
    return np.linspace(low - room, high + room, _POINTS)


def triangles(grid: Any, axis: np.ndarray) -> np.ndarray:
    return np.array([np.interp(axis, grid, own) for own in np.eye(len(grid))])


def cloud_sets(model: Any, index: int) -> tuple[np.ndarray, np.ndarray]:
    arguments = model.module_.memberships.arguments()
    centres, widths = (np.array(own)[:, None] for own in arguments["sets"][index])
    if arguments["shape"] == "triangle":
        axis = span(centres[0, 0], centres[-1, 0])
        return axis, triangles(centres[:, 0], axis)
    axis = span((centres - widths).min(), (centres + widths).max())
    return axis, np.exp(-(((axis - centres) / widths) ** 2) / 2)


def _picked(sets: np.ndarray, numbers: Any) -> np.ndarray:
    """-1 picks no condition."""
    return np.vstack([sets, np.full(sets.shape[1], np.nan)])[numbers]


def _compact(model: Any, rules: np.ndarray) -> Any:
    premises = model.module_.conditions.premises()
    for index, grid in enumerate(model.module_.conditions.attributes.to_lists()):
        axis: Any = span(grid[0], grid[-1]) if grid else model.columns_.categories[index]
        matches = np.full((len(rules), len(axis)), np.nan)
        for place, rule in enumerate(rules):
            if isinstance(condition := premises[rule].get(index), Among):
                matches[place] = np.pad(condition.degrees, (0, len(axis) - len(condition.degrees)))
            elif condition is not None:
                # Beyond the references, positions go on at the pace of the last step.
                far = (
                    [
                        grid[0] - 1e6 * (grid[1] - grid[0]),
                        *grid,
                        grid[-1] + 1e6 * (grid[-1] - grid[-2]),
                    ]
                    if len(grid) > 1
                    else [-1e300, *grid, 1e300]
                )
                steps = [-1e6, *range(len(grid)), len(grid) - 1 + 1e6]
                centre, low, high = np.interp(condition[:3], far, steps)
                offset = np.interp(axis, far, steps) - centre
                width = np.where(offset < 0, centre - low, high - centre).clip(1e-9)
                matches[place] = np.exp2(-((offset / width) ** 2))
        yield index, axis, matches


def _grid(model: Any, rules: np.ndarray) -> Any:
    named = to_numpy(model.module_.arguments()["antecedents"])[rules].astype(int)
    for index, name in enumerate(model.columns_.names):
        grid, categories = model.references_.get(name), model.columns_.categories[index]
        axis = categories if grid is None else span(grid[0], grid[-1])
        sets = np.eye(len(axis)) if grid is None else triangles(grid, axis)
        yield index, axis, _picked(sets, named[:, index])


def _cloud(model: Any, rules: np.ndarray) -> Any:
    named = to_numpy(model.module_.antecedents)[rules]
    for index, known in enumerate(model.columns_.categories):
        axis, sets = cloud_sets(model, index) if known is None else (known, np.eye(len(known)))
        yield index, axis, _picked(sets, named[:, index])


def _extended(model: Any, rules: np.ndarray) -> Any:
    """A mark at the rule's own value."""
    rows, grids = to_numpy(model.module_.rows)[rules], model.references_
    for index, known in enumerate(model.columns_.categories):
        if known is None:
            grid = grids[model.columns_.names[index]]
            axis = span(grid[0], grid[-1])
            offsets = (axis - rows[:, index, None].clip(axis[0], axis[-1])) / np.ptp(axis)
            yield index, axis, np.exp(-((offsets / 0.04) ** 2))
        else:
            codes = np.nan_to_num(rows[:, index], nan=-1).astype(int)
            yield (
                index,
                known,
                np.where(codes[:, None] < 0, np.nan, codes[:, None] == np.arange(len(known))),
            )


def _rough(model: Any, rules: np.ndarray) -> Any:
    for codes, index in zip(
        model.conditions_[rules].T, np.flatnonzero(model.support_), strict=True
    ):
        cuts, levels = (own[index] for own in model.coding_)
        axis: Any = model.columns_.categories[index] or [f"{own:g}" for own in levels or []]
        of_point = np.arange(len(axis))
        if cuts is not None:
            axis = span(min(cuts, default=0), max(cuts, default=0), 0.25)
            of_point = np.searchsorted(cuts, axis)
        yield index, axis, np.where(codes[:, None] < 0, np.nan, codes[:, None] == of_point + 1)


def _mined(model: Any, rules: np.ndarray) -> Any:
    voters = model._voters
    own = voters.rules.take(rules)
    for index in np.unique(own.column):
        values, chosen = voters.levels.values[index], own.column == index
        if (known := model.columns_.categories[index]) is not None:
            axis: Any = [known[int(code)] for code in values]
            met = unpack(own.subset[chosen], len(axis) + 1)[:, 1:]
        else:
            axis = span(values[0], values[-1])
            axis[:10] = axis[0]  # so that a rule on the least value alone shows
            ranks = np.searchsorted(values[:-1], axis) + 1
            met = (own.low[chosen, None] <= ranks) & (ranks <= own.high[chosen, None])
        matches = np.full((len(rules), len(axis)), np.nan)
        matches[own.owner[chosen]] = met
        yield index, axis, matches


# By name, so that drawing one family does not import the others.
_READERS = {
    "CompactEstimator": _compact,
    "GridEstimator": _grid,
    "EBRBEstimator": _extended,
    "CloudClassifier": _cloud,
    "RoughRuleClassifier": _rough,
    "CPSLClassifier": _mined,
}
