"""The cloud classifier."""

from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from sklearn.utils.validation import check_is_fitted

from torchbelief.estimators import inputs
from torchbelief.estimators.fitting import Job, Trained, TrainedClassifier
from torchbelief.estimators.inputs import to_numpy
from torchbelief.estimators.rule_text import conclusions, rule_frame
from torchbelief.rules import CloudBRB, cloud_training
from torchbelief.rules.attributes import MAX_REFERENCES
from torchbelief.rules.cloud import MATCHINGS
from torchbelief.rules.cloud_membership import Memberships
from torchbelief.rules.cloud_sets import PARTITIONS, Partition
from torchbelief.rules.rounding import to_precision
from torchbelief.tables.columns import check_choice
from torchbelief.tables.phrases import write_number

_LEARNERS = {
    "gradient": (cloud_training.learn_by_gradient, 100),
    "population": (cloud_training.learn_by_search, 60),
}
_CALIBRATION_ROWS = 1024


class CloudClassifier(TrainedClassifier):
    """A belief rule for each occupied cell of a fuzzy partition, joined by Dempster's rule.

    Parameters
    ----------
    partition : {"inclusion", "frequency", "even"}
        How a numeric feature is split. "inclusion" centres a cloud on each group of near values,
        and "frequency" on each frequent value. "even" makes `n_sets` triangles.
    separation : float
        As a share of the feature's range: a group's span (the paper's d_c), or the least distance
        between frequent values (its lambda).
    min_share : float
        The least share of the rows in a group (u_c), or with a frequent value (delta).
    n_sets : int
        For the even partition.
    k_en : float
        A cloud's entropy is this many thirds of the larger gap to a neighbouring centre.
    k_he : float
        Its hyper-entropy, as a share of its entropy. It acts only with `random_clouds`.
    random_clouds : bool
        Draw the entropy for each value, as a second-order cloud does. The same value always draws
        the same, under one `random_state`.
    matching : {"geometric", "average"}
        The weighted mean of a rule's memberships. "average" is the paper's, and reads as OR.
    correct_conflict : bool
        Discount each row's evidence by its class's share of its cell.
    learning : {"gradient", "population", None}
        How rule and feature weights are learned: on cross-entropy; by differential evolution on
        the number of errors, which is the paper's objective; or not at all.
    n_steps : int or "auto"
        "auto" is 100 steps, or 60 generations.
    honest_ignorance : bool
        Discount `predict_belief` for missing cells, unseen categories and strange rows.
    class_weight : dict, "balanced" or None
    backend : {"auto", "fused", "torch"}
        For prediction. "auto" takes the CPU kernel wherever it can run.
    device : str or torch.device, optional
        By default that of X in `fit`, if X is a tensor, and otherwise the CPU.
    dtype : {"float32", "float64"}
        Of prediction.
    random_state : int, RandomState or None
    verbose : bool
        Show progress bars for long work.

    Attributes
    ----------
    classes_ : ndarray of shape (N,)
    rules_, sets_ : DataFrame
    attribute_weights_ : ndarray of shape (T,)
    module_ : torchbelief.rules.CloudBRB

    Examples
    --------
    >>> CloudClassifier().fit([[1.0], [1.2], [4.0], [4.4]], list("aabb")).predict([[3.9]])
    array(['b'], dtype=object)
    """

    module_: CloudBRB

    partition: str
    separation: float
    min_share: float
    n_sets: int
    k_en: float
    k_he: float
    random_clouds: bool
    matching: str
    correct_conflict: bool
    learning: str | None
    n_steps: Any
    backend: str

    _LIVE_PARAMETERS = ("backend", "honest_ignorance")

    def __init__(
        self,
        partition: str = "inclusion",
        *,
        separation: float = 0.2,
        min_share: float = 0.01,
        n_sets: int = 5,
        k_en: float = 1.2,
        k_he: float = 0.001,
        random_clouds: bool = False,
        matching: str = "geometric",
        correct_conflict: bool = True,
        learning: str | None = "gradient",
        n_steps: int | str = "auto",
        honest_ignorance: bool = True,
        class_weight: Any = None,
        backend: str = "auto",
        device: Any = None,
        dtype: Any = "float32",
        random_state: Any = 0,
        verbose: bool = False,
    ) -> None:
        self._store_parameters(locals())

    @classmethod
    def brbcs(cls, n_sets: int = 5, **parameters: Any) -> Self:
        """The BRBCS baseline of Jiao et al. (2015), with all rule and feature weights equal."""
        baseline: dict[str, Any] = {
            "matching": "geometric",
            "correct_conflict": False,
            "learning": None,
        }
        return cls("even", n_sets=n_sets, **baseline | parameters)

    @property
    def attribute_weights_(self) -> np.ndarray:
        """One per column; they sum to one."""
        check_is_fitted(self)
        return to_numpy(self.module_.attribute_weights)

    @property
    def sets_(self) -> pd.DataFrame:
        """The numeric columns' sets, in their own units: `column`, `centre` and `width`."""
        check_is_fitted(self)
        sets = self.module_.memberships
        owner, centres, widths = map(to_numpy, (sets.owner, sets.centres, sets.widths))
        names = np.array(self.columns_.names)[owner]
        frame = pd.DataFrame({"column": names, "centre": centres, "width": widths})
        return frame[widths > 0].reset_index(drop=True)

    def _train(self, job: Job) -> Trained:
        self._check_parameters()
        examples = job.examples
        partition = Partition(
            self.partition, self.separation, self.min_share, self.n_sets, self.k_en
        )
        rows, weights = to_numpy(examples.rows), to_numpy(examples.weights)
        sets = [
            partition.sets(values, weights) if known is None else max(1, len(known))
            for values, known in zip(rows.T, job.columns.categories, strict=True)
        ]
        seed = int(torch.randint(2**31, (), generator=job.generator, device="cpu"))
        shape = "triangle" if self.partition == "even" else "cloud"
        options: Any = {
            "shape": shape,
            "k_he": self.k_he,
            "seed": seed if self.random_clouds else None,
        }
        memberships = Memberships(sets, **options, device=examples.rows.device)
        named, beliefs = cloud_training.make_rules(
            examples, memberships, job.n_classes, self.correct_conflict
        )
        filled = ~examples.rows.isnan().all(0)
        module = CloudBRB(
            sets,
            named,
            beliefs,
            matching=self.matching,
            rule_weights=None if self.learning is None else np.full(len(named), 0.5),
            attribute_weights=filled if filled.any() else None,
            honest_ignorance=self.honest_ignorance,
            **options,
        )
        n_steps = inputs.as_count(self.n_steps, "n_steps", auto=True)
        if self.learning is not None:
            learn, usual_steps = _LEARNERS[self.learning]
            learn(module, examples, n_steps or usual_steps, job.generator, self.verbose)
        module.to(job.dtype).calibrate(examples.sample(_CALIBRATION_ROWS, job.generator).rows)
        return module, {}

    def _check_parameters(self) -> None:
        check_choice(self.partition, "partition", PARTITIONS)
        check_choice(self.matching, "matching", MATCHINGS)
        check_choice(self.learning, "learning", (*_LEARNERS, None))
        inputs.check_range(self.separation, "separation", 1 / MAX_REFERENCES, 1)
        inputs.check_range(self.min_share, "min_share", 0, 1)
        inputs.check_range(self.k_en, "k_en", 1e-3, 1e3)
        inputs.as_count(self.n_sets, "n_sets", least=2, most=MAX_REFERENCES)
        for name in "random_clouds", "correct_conflict":
            inputs.check_flag(getattr(self, name), name)

    def _describe(self, rules: np.ndarray) -> pd.DataFrame:
        module, conditions = self.module_, []
        named, sets = to_numpy(module.antecedents)[rules], module.memberships.arguments()["sets"]
        for index in np.argsort(-self.attribute_weights_, kind="stable"):
            name, words = self.columns_.names[index], self.columns_.categories[index]
            if words is None:
                centres, widths = map(np.array, sets[index])
                words = [f"about {write_number(c)}" for c in to_precision(centres, widths / 10)]
            phrases = np.array([*(f"{name} is {word}" for word in words), ""], dtype=object)
            conditions.append(phrases[named[:, index]])
        joint = " OR " if module.matching == "average" else " AND "
        premises = [joint.join(filter(None, own)) for own in zip(*conditions, strict=True)]
        labels, texts = conclusions(to_numpy(module.beliefs)[rules], self.classes_, False)
        weights = to_numpy(module.rule_weights)[rules]
        return rule_frame(rules, premises, (named >= 0).sum(1), labels, texts, weights)
