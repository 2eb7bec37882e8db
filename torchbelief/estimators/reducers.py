"""Feature selectors that keep a reduct of the columns."""

from typing import Any, Self

import numpy as np

from torchbelief.estimators import inputs
from torchbelief.estimators.discretizer import Coding
from torchbelief.estimators.reducer_base import Reducer, names_in, required_mask
from torchbelief.partitions import client_for
from torchbelief.rough import genetic
from torchbelief.rough.metrics import checked_metric
from torchbelief.rough.neighborhood import Neighborhoods
from torchbelief.rough.options import prepare, within
from torchbelief.rough.radius import at_suitable_radius, scaled_to_range
from torchbelief.rough.reduction import find_reduct
from torchbelief.rough.systems import System
from torchbelief.rough.table import MISSING, Table
from torchbelief.tables import Columns
from torchbelief.tables.columns import check_choice

_JUDGED_ROWS = 1024


class RoughReducer(Reducer):
    """Keep a reduct in Pawlak's model: columns that decide the class as well as all of them do.

    Parameters
    ----------
    method : {"greedy", "johnson", "shortest"}
        "shortest" lists all reducts, and so raises if there are over 10,000.
    tolerance : float
        The share of the rows that may leave the positive region. Raise it for noisy data.
    required : list, optional
        Columns to keep in any case.
    inconsistent : {"positive", "generalized", "pairs"}
    missing : {"value", "any", "drop"}
        See `torchbelief.rough`.
    discretize : "auto", bool or list
        The numeric columns to cut into intervals first. "auto" takes all but those of up to 20
        distinct whole numbers, which count as codes.

    Attributes
    ----------
    reduct_, core_ : tuple of str
    dependency_ : float
        The share of the rows whose class the reduct decides.

    Examples
    --------
    >>> import pandas as pd
    >>> X = pd.DataFrame({"day": list("abab"), "soil": ["clay", "clay", "sand", "sand"]})
    >>> RoughReducer().fit(X, ["wet", "wet", "dry", "dry"]).reduct_
    ('soil',)
    """

    method: str
    tolerance: float
    required: Any
    inconsistent: str
    missing: str
    discretize: Any

    def __init__(
        self,
        method: str = "greedy",
        *,
        tolerance: float = 0.0,
        required: Any = None,
        inconsistent: str = "positive",
        missing: str = "value",
        discretize: Any = "auto",
    ) -> None:
        self._store_parameters(locals())

    def fit(self, X: Any, y: Any) -> Self:
        table, columns, values, labels, _ = self._labelled(X, y)
        system = self._system(columns, values, labels, X)
        reduct = find_reduct(system, self.method, required_mask(self.required, columns))
        self._keep(table, columns, system, reduct, system.core())
        return self

    def _system(self, columns: Columns, values: np.ndarray, labels: np.ndarray, X: Any) -> System:
        codes = Coding.learn(columns, values, labels, self.discretize).with_gaps(values)
        options = {name: getattr(self, name) for name in ("tolerance", "inconsistent", "missing")}
        return prepare(
            codes if np.isnan(codes).any() else codes.astype(np.int32), labels, None, **options
        )[1]


class NeighborhoodReducer(Reducer):
    """Keep a reduct in the neighborhood model, on numeric columns scaled to their range.

    Parameters
    ----------
    radius : float or "auto"
        A larger radius asks for a wider margin between classes, and so keeps more columns.
        "auto" follows the distance from the harder rows to another class.
    metric : {"l2", "l1", "chebyshev"}
    search : {"genetic", "greedy"}
    tolerance : float
        The share of the rows that may leave the positive region.
    required : list, optional
        Columns to keep in any case.
    missing : {"value", "any", "drop"}
    population, generations, mutation : int, int, float
        Chromosomes, the most generations, and the chance that a bit flips.
    patience : int
        Stop after this many generations without a better fitness.
    n_repaired : int or "auto"
        How many of the fittest chromosomes are repaired to reducts. The shortest is kept. "auto"
        is 16, and fewer beyond 64 columns, since a repair takes time quadratic in them.
    backend : {"auto", "fused", "torch"}
    device : str or torch.device, optional
        By default that of X in `fit`, if X is a tensor, and otherwise the CPU.
    random_state : int, RandomState or None
    verbose : bool

    Attributes
    ----------
    reduct_, core_ : tuple of str
    radius_, dependency_ : float
    fittest_ : tuple of str
        The genetic search's winner, before repair.
    history_ : DataFrame
        Each generation's best `chromosome`, its `fitness`, `dependency` and `n_columns`, and the
        `total_fitness`.

    Examples
    --------
    >>> import pandas as pd
    >>> X = pd.DataFrame({"noise": [0.1, 0.9, 0.12, 0.88], "depth": [1.0, 1.2, 4.0, 4.4]})
    >>> NeighborhoodReducer().fit(X, list("aabb")).reduct_
    ('depth',)
    """

    radius: Any
    metric: str
    search: str
    tolerance: float
    required: Any
    missing: str
    mutation: float
    backend: str
    device: Any
    random_state: Any
    verbose: bool

    def __init__(
        self,
        radius: float | str = "auto",
        *,
        metric: str = "l2",
        search: str = "genetic",
        tolerance: float = 0.0,
        required: Any = None,
        missing: str = "value",
        population: int = 30,
        generations: int = 50,
        mutation: float = 0.03,
        patience: int = 10,
        n_repaired: int | str = "auto",
        backend: str = "auto",
        device: Any = None,
        random_state: Any = 0,
        verbose: bool = False,
    ) -> None:
        self._store_parameters(locals())

    def fit(self, X: Any, y: Any) -> Self:
        check_choice(self.search, "search", ("genetic", "greedy"))
        inputs.check_range(self.mutation, "mutation", 0, 1)
        least = {"population": 2, "generations": 1, "patience": 1, "n_repaired": 1}
        counts = {
            name: inputs.as_count(getattr(self, name), name, own, 10**6, name == "n_repaired")
            for name, own in least.items()
        }
        table, columns, values, labels, _ = self._labelled(X, y)
        required = required_mask(self.required, columns)
        counts["n_repaired"] = counts["n_repaired"] or np.clip(2**16 // len(required) ** 2, 1, 16)
        system: Any = self._system(columns, values, labels, X)
        fitted: dict[str, Any] = {"radius_": getattr(system, "exact", system).radius}
        core, sample = system.core(), system.sample(_JUDGED_ROWS)
        if self.search == "greedy":
            sample = sample.sketch()
            reduct = sample.greedy_reduct(required | core)
        else:
            settings = genetic.Settings(mutation=self.mutation, **counts)
            generator = inputs.as_generator(self.random_state)
            reduct, fittest, history = genetic.evolve(
                sample, required, core, settings, generator, self.verbose
            )
            fitted |= {"fittest_": names_in(fittest, columns), "history_": history}
        if sample is not system:
            reduct = system.completed(required | core, reduct)
        self._keep(table, columns, system, reduct, core)
        for name in "fittest_", "history_":
            self.__dict__.pop(name, None)
        self.__dict__.update(fitted)
        return self

    def _system(self, columns: Columns, values: np.ndarray, labels: np.ndarray, X: Any) -> System:
        device = inputs.device_for(self.device, X)
        check_choice(self.missing, "missing", MISSING)
        table = Table.of(values, labels, self.missing)
        values = scaled_to_range(table.values(self.missing)[0], columns.nominal)
        rows, metric = (values, columns.nominal, table.labels), checked_metric(self.metric)

        def at(radius: Any) -> System:
            exact = Neighborhoods(*rows, radius, metric, device, self.backend, client_for(X))
            return within(exact, self.tolerance)

        if isinstance(self.radius, str) and self.radius == "auto":
            return at_suitable_radius(at, *rows, metric)
        return at(self.radius)
