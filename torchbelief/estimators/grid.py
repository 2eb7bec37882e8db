"""Estimators with a grid of rules, or an expert's."""

import copy
import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch

from torchbelief.estimators import grid_text, inputs
from torchbelief.estimators.fitting import Job, Start, Trained, TrainedClassifier, TrainedRegressor
from torchbelief.estimators.grid_inputs import encode_uncertain
from torchbelief.estimators.rule_text import level_names
from torchbelief.estimators.tabled import TabledEstimator
from torchbelief.rules import BRB, grid_start, grid_training
from torchbelief.rules.examples import Examples
from torchbelief.rules.grid_layout import check_size
from torchbelief.rules.rounding import shortened
from torchbelief.tables import Columns
from torchbelief.tables.columns import check_choice, listing
from torchbelief.tables.rule_sheet import Sheet
from torchbelief.tables.rule_table import RuleTable

_GRADES, _MOST_REFERENCES, _USUAL_RULES, _DISJUNCTIVE_REFERENCES = 5, 7, 1024, 5


class GridEstimator(TabledEstimator):
    module_: BRB

    references: Any
    spacing: str
    connective: str
    learn: Any
    n_restarts: Any
    n_steps: Any
    completeness_factor: bool

    _LIVE_PARAMETERS = ("backend", "honest_ignorance", "completeness_factor")

    @property
    def references_(self) -> dict[str, list[float]]:
        """The reference values of each numeric column."""
        pairs = zip(self.columns_.names, self._references(), strict=True)
        return {name: grid for name, grid in pairs if grid is not None}

    @property
    def attribute_weights_(self) -> np.ndarray:
        """One per column; the largest is 1."""
        return inputs.to_numpy(self.module_.attribute_weights)

    def _encode(self, table: Any, first_row: int) -> np.ndarray:
        return encode_uncertain(table, self.columns_, self._terms, first_row)

    def _encode_examples(self, table: Any, columns: Columns, start: Start | None) -> np.ndarray:
        if start is None:
            return columns.encode(table)
        return encode_uncertain(table, columns, lambda: start.terms, 0)

    def _train(self, job: Job) -> Trained:
        learn = list(grid_training.PARTS) if self.learn == "all" else self.learn
        learn = [learn] if isinstance(learn, str) else learn
        if not isinstance(learn, list | tuple | set) or set(learn) - set(grid_training.PARTS):
            parts = listing(list(grid_training.PARTS))
            raise ValueError(f"learn must be 'all', or some of {parts}; found {self.learn!r}")
        n_restarts = inputs.as_count(self.n_restarts, "n_restarts", most=1024, auto=True)
        n_steps = inputs.as_count(self.n_steps, "n_steps", least=0)
        inputs.check_flag(self.completeness_factor, "completeness_factor")
        device = job.examples.rows.device
        module = grid_training.train(
            self._starter(job),
            job.examples,
            job.start and torch.from_numpy(job.start.fitted["wording_"]["frozen"]).to(device),
            sorted(set(learn)),
            n_restarts=n_restarts,
            n_steps=n_steps,
            generator=job.generator,
            verbose=self.verbose,
        )
        arguments = module.arguments()
        given = module.attributes.to_lists()
        arguments["references"] = [
            grid if old is None or grid == old else shortened(np.array(grid)).tolist()
            for grid, old in zip(arguments["references"], given, strict=True)
        ]
        module = BRB(**arguments)
        if job.start:
            return module, {}
        grid_start.measure_support(module, job.examples)
        return module, {"wording_": {"terms": [grid and level_names(len(grid)) for grid in given]}}

    def _starter(self, job: Job) -> Callable[[Examples], BRB]:
        if start := job.start:
            return lambda examples: copy.deepcopy(start.module).to(examples.rows.device)
        check_choice(self.connective, "connective", grid_text.CONNECTIVES)
        sizes = [None if known is None else max(1, len(known)) for known in job.columns.categories]
        filled = ~job.examples.rows.isnan().all(0)
        size = _DISJUNCTIVE_REFERENCES
        if self.connective == "and":
            n_numeric, n_cells = sizes.count(None), math.prod(filter(None, sizes))
            check_size([own or 1 for own in sizes], 0, job.n_classes)
            # As many rules as the rows can fill, within what a person can search.
            room = min(job.examples.n_independent, _USUAL_RULES) / n_cells
            size = max(2, min(_MOST_REFERENCES, int(room ** (1 / max(n_numeric, 1)) + 1e-9)))
        grids = job.references(self.references, size, self.spacing)
        return partial(
            grid_start.first_rules,
            references=[own or grid for own, grid in zip(sizes, grids, strict=True)],
            grades=job.grades(getattr(self, "grades", None), _GRADES, self.spacing),
            disjunctive=self.connective == "or",
            attribute_weights=filled if filled.any() else None,
            dtype=job.dtype,
            **{name: getattr(self, name) for name in self._LIVE_PARAMETERS},
        )

    def _read(self, sheet: Sheet, table: RuleTable, **arguments: Any) -> BRB:
        check_choice(self.connective, "connective", grid_text.CONNECTIVES)
        arguments["completeness_factor"] = self.completeness_factor
        return grid_text.read_rules(sheet, table, self.connective, **arguments)

    def _write(self, table: RuleTable) -> pd.DataFrame:
        return grid_text.write_rules(self.module_, table)

    def _references(self) -> list[list[float] | None]:
        return self.module_.reference_lists()

    def _premises(self, rules: np.ndarray) -> tuple[list[str], Any]:
        return grid_text.premises(self.module_, rules, self.columns_.names, self._terms())


class BRBClassifier(GridEstimator, TrainedClassifier):
    """A belief rule base whose rules name reference values: a whole grid, or an expert's table.

    A cell of X may be uncertain: a term's name, a dict from terms to beliefs, or the same as text,
    like ``"low = 0.6; high = 0.3"``. In `fit` that needs `rules`, which defines the terms.

    Parameters
    ----------
    references : int, dict, list or "auto"
        How many reference values each numeric column has; or for each column, by name or in order,
        a number or the values. "auto" is 2 to 7, for at most a rule per row and 1,024 rules.
    spacing : {"adaptive", "quantile", "uniform"}
        Where references start.
    connective : {"and", "or"}
        "and" makes a rule of every combination of references. "or" makes a few rules that share
        the references out. It is also the default for a table without a `join` column.
    rules : DataFrame or path, optional
        A rule table to refine instead.
    frozen : list, optional
        The names of the table's rules that `fit` leaves as they are.
    learn : "all" or list
        Some of "beliefs", "rule_weights", "attribute_weights", "references" and "sharpness".
    n_restarts : int or "auto"
        Copies that train together from scattered starts. "auto" is up to 16, for a small grid.
    n_steps : int
        Of gradient descent.
    completeness_factor : bool
        Scale each rule's beliefs by the share of its inputs that are known, before ER, as Yang et
        al. do. Otherwise gaps discount the joint belief, and leave `predict` the best guess.
    honest_ignorance : bool
        Discount `predict_belief` for missing cells, unseen categories and strange rows.
    class_weight : dict, "balanced" or None
    backend : {"auto", "fused", "torch"}
        "auto" takes the CPU kernel wherever it can run. "fused" runs it or raises.
    device : str or torch.device, optional
        By default that of X in `fit`, if X is a tensor, and otherwise the CPU.
    dtype : {"float32", "float64"}
    random_state : int, RandomState or None
    verbose : bool
        Show progress bars for long work.

    Attributes
    ----------
    classes_ : ndarray of shape (N,)
    rules_ : DataFrame
    module_ : torchbelief.rules.BRB
    references_, attribute_weights_
        As given or learned.

    Examples
    --------
    >>> table = pd.DataFrame({"if depth": [1, 5], "then dry": [1, 0], "then wet": [0, 1]})
    >>> BRBClassifier.from_table(table).predict(pd.DataFrame({"depth": [4.1]}))
    array(['wet'], dtype=object)
    """

    def __init__(
        self,
        references: Any = "auto",
        *,
        spacing: str = "adaptive",
        connective: str = "and",
        rules: Any = None,
        frozen: Any = None,
        learn: Any = "all",
        n_restarts: int | str = "auto",
        n_steps: int = 300,
        completeness_factor: bool = False,
        honest_ignorance: bool = True,
        class_weight: Any = None,
        backend: str = "auto",
        device: Any = None,
        dtype: Any = "float32",
        random_state: Any = 0,
        verbose: bool = False,
    ) -> None:
        self._store_parameters(locals())


class BRBRegressor(GridEstimator, TrainedRegressor):
    """A grid of rules, or an expert's, with beliefs over grades of a numeric target.

    Parameters
    ----------
    grades : int, list of float or "auto"
        How many grades span the target's range, or the grades themselves. "auto" is 5.
    references, connective, rules, ...
        As in `BRBClassifier`.

    Attributes
    ----------
    grades_ : ndarray of shape (N,)

    Examples
    --------
    >>> x = np.linspace(0, 3, 200)[:, None]
    >>> BRBRegressor().fit(x, x[:, 0] ** 2).predict([[2.0]]).round()
    array([4.])
    """

    def __init__(
        self,
        references: Any = "auto",
        *,
        grades: Any = "auto",
        spacing: str = "adaptive",
        connective: str = "and",
        rules: Any = None,
        frozen: Any = None,
        learn: Any = "all",
        n_restarts: int | str = "auto",
        n_steps: int = 300,
        completeness_factor: bool = False,
        honest_ignorance: bool = True,
        backend: str = "auto",
        device: Any = None,
        dtype: Any = "float32",
        random_state: Any = 0,
        verbose: bool = False,
    ) -> None:
        self._store_parameters(locals())
