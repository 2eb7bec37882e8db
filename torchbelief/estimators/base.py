"""What every belief estimator does: take tables as they are, and answer in bounded batches."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.base import RegressorMixin
from sklearn.utils.validation import check_is_fitted
from torch import Tensor
from tqdm import tqdm

from torchbelief.devices import as_device, keep_freed_memory
from torchbelief.estimators.inputs import as_count, to_numpy
from torchbelief.estimators.table_base import TableClassifier, TableEstimator
from torchbelief.evidence import Belief, utility, utility_bounds
from torchbelief.evidence.belief import shift_to_ignorance
from torchbelief.partitions import per_partition

_CELLS_PER_BATCH = {"cpu": 2**20, "cuda": 2**25}


class BeliefEstimator(TableEstimator):
    """A subclass fits `columns_`, and a `module_` that is a `RuleBase`."""

    # Parameters that the module follows after `fit`.
    _LIVE_PARAMETERS: tuple[str, ...] = ("honest_ignorance",)

    device: Any
    verbose: bool
    honest_ignorance: bool
    module_: Any

    def predict_belief(self, X: Any) -> Belief[Any]:
        """Beliefs over the classes or grades, and the ignorance, which together sum to one.

        With `honest_ignorance`, ignorance rises for missing cells, unseen categories and rows far
        from the training data. The fields are tensors if X is one, and arrays otherwise.
        """
        names: list[str] = []

        def fields(rows: Tensor) -> Sequence[Tensor]:
            result = vars(self.module_(rows))
            names[:] = [name for name, value in result.items() if value is not None]
            return [result[name] for name in names]

        values = self._answer(X, fields)
        return Belief(**dict(zip(names, values, strict=True)))

    @per_partition
    def predict_table(self, X: Any) -> pd.DataFrame:
        """`predict` and `predict_belief` in one pass, as the `predict` command prints them.

        The columns are `prediction` and `ignorance`; then `belief_<class>` for each class, or the
        bounds `lower` and `upper`; and `second_pass` for a model that may need one.
        """

        def columns(rows: Tensor) -> Sequence[Any]:
            joint, rate = self.module_.infer(rows, rated=self.honest_ignorance)
            result = joint if rate is None else shift_to_ignorance(joint, rate)
            may_pass_twice = result.second_pass is not None and self.module_.can_fire_nothing
            passes = [result.second_pass] if may_pass_twice else []
            return self._decide(joint), result.ignorance, self._detail(result), *passes

        decision, ignorance, detail, *second_pass = map(to_numpy, self._answer(X, columns))
        table = pd.DataFrame(
            detail,
            columns=self._detail_names(),
            index=X.index if isinstance(X, pd.DataFrame) else None,
        )
        table.insert(0, "prediction", self._label(decision))
        table.insert(1, "ignorance", ignorance)
        if second_pass:
            table["second_pass"] = second_pass[0]
        return table

    @per_partition
    def predict(self, X: Any) -> Any:
        """The class of largest belief, or the expected value, whatever the ignorance.

        A tensor if X is one, unless the classes are not numbers.
        """
        return self._label(self._answer(X, lambda rows: [self._decide(self._joint(rows))])[0])

    @property
    def rules_(self) -> pd.DataFrame:
        """A row per rule: `text`, `n_conditions`, `conclusion`, `weight`, and the model's own.

        It is written out at each access, so keep it in a variable.
        """
        return self._describe(np.arange(self.n_rules_))

    @property
    def n_rules_(self) -> int:
        check_is_fitted(self)
        return self.module_.n_rules

    def explain(self, X: Any, top: int | None = 5) -> pd.DataFrame:
        """The rules behind each answer, strongest first.

        Parameters
        ----------
        top : int or None
            The most rules to list per row. None lists all that fire.

        Returns
        -------
        DataFrame
            `row` is the position in X, `rule` the index in `rules_`, `share` the rule's part of
            the row's total activation, and `text` the rule.
        """
        check_is_fitted(self)
        top = None if top is None else as_count(top, "top")
        k = min(int(top or self.module_.n_rules), self.module_.n_rules)
        found = self._answer(X, lambda rows: self.module_.strongest_rules(rows, k), width=k)
        shares, rules = map(to_numpy, found)
        row, rank = shares.nonzero()
        distinct, which = np.unique(rules[row, rank], return_inverse=True)
        texts = self._describe(distinct)["text"].array.take(which)
        return pd.DataFrame(
            {"row": row, "rule": rules[row, rank], "share": shares[row, rank], "text": texts}
        )

    def _describe(self, rules: np.ndarray) -> pd.DataFrame:
        """These rows of `rules_`."""
        raise NotImplementedError

    def _joint(self, rows: Tensor) -> Belief[Tensor]:
        return self.module_.infer(rows, rated=False)[0]

    def _decide(self, joint: Belief[Tensor]) -> Tensor:
        raise NotImplementedError

    def _detail(self, result: Belief[Tensor]) -> Tensor:
        raise NotImplementedError

    def _detail_names(self) -> list[str]:
        raise NotImplementedError

    def _prepare_module(self) -> torch.device:
        """Apply the parameters that may change after `fit`, and return the module's device."""
        check_is_fitted(self)
        device = next(self.module_.parameters()).device
        if self.device is not None and (wanted := as_device(self.device)) != device:
            with torch.inference_mode(False):
                self.module_.to(device := wanted)
        for name in self._LIVE_PARAMETERS:
            if getattr(self.module_, name) != getattr(self, name):
                setattr(self.module_, name, getattr(self, name))
        return device

    def _batches(
        self, table: Any, device: torch.device, width: int
    ) -> Iterator[tuple[slice, Tensor]]:
        keep_freed_memory()
        size = max(1, _CELLS_PER_BATCH[device.type] // (table.shape[1] + width))
        starts: Any = range(0, max(len(table), 1), size)
        if self.verbose:
            starts = tqdm(starts, desc="predicting", unit="row", unit_scale=size, delay=1)
        for start in starts:
            span = slice(start, start + size)
            part = table if size >= len(table) else getattr(table, "iloc", table)[span]
            if isinstance(part, Tensor) and self.columns_.all_numeric:
                yield span, part.to(device)
            else:
                yield span, torch.from_numpy(self._encode(to_numpy(part), start)).to(device)

    def _encode(self, table: Any, first_row: int) -> np.ndarray:
        return self.columns_.encode(table, first_row)

    @torch.no_grad()
    def _answer(
        self, X: Any, function: Callable[[Tensor], Sequence[Tensor]], width: int = 0
    ) -> list[Any]:
        """The outputs of `function` over all batches: tensors beside X if it is one, or arrays.

        `width` is the number of cells that `function` needs per row, beyond its beliefs.
        """
        device = self._prepare_module()
        table = self._selected(X, least_rows=0)
        home = table.device if isinstance(table, Tensor) else torch.device("cpu")
        outputs: list[Tensor] = []
        for span, rows in self._batches(table, device, width + self.module_.n_grades):
            try:
                parts = function(rows)
            except ValueError:
                # Tensors skip the encoder, which alone can name the column of an infinite value.
                if isinstance(table, Tensor):
                    self.columns_.encode(to_numpy(table[span]), span.start)
                raise
            if len(rows) == len(table):
                outputs = [part.to(home) for part in parts]
                break
            outputs = outputs or [p.new_empty(len(table), *p.shape[1:], device=home) for p in parts]
            for output, part in zip(outputs, parts, strict=True):
                output[span] = part
        return outputs if isinstance(table, Tensor) else [output.numpy() for output in outputs]


class BeliefClassifier(BeliefEstimator, TableClassifier):
    class_prior_: np.ndarray

    @per_partition
    def predict_proba(self, X: Any) -> Any:
        """The beliefs' proportions. `predict_belief` says how far to trust them."""
        return self._answer(X, lambda rows: [self._probabilities(self._joint(rows))])[0]

    def _probabilities(self, joint: Belief[Tensor]) -> Tensor:
        if not self.module_.can_fire_nothing:
            return joint.belief
        total = joint.belief.sum(1, keepdim=True)
        return (joint.belief / total).where(total > 0, joint.belief.new_tensor(self.class_prior_))

    def _decide(self, joint: Belief[Tensor]) -> Tensor:
        return self._probabilities(joint).max(1).indices  # argmax is slow across strides

    def _detail(self, result: Belief[Tensor]) -> Tensor:
        return result.belief

    def _detail_names(self) -> list[str]:
        return [f"belief_{label}" for label in self.classes_]


class BeliefRegressor(RegressorMixin, BeliefEstimator):
    """Values come back in float64, since the target's offset may exceed float32's precision."""

    @property
    def grades_(self) -> np.ndarray:
        """The target values that the beliefs are about."""
        check_is_fitted(self)
        return to_numpy(self.module_.utilities).copy()

    def predict_bounds(self, X: Any) -> tuple[Any, Any]:
        """The expected value with all the ignorance on the lowest grade, and on the highest."""
        lower, upper = self._answer(X, lambda rows: self._detail(self.module_(rows)).unbind(1))
        return lower, upper

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The coefficient of determination, R²."""
        from sklearn.metrics import r2_score  # slow to load

        weights = to_numpy(sample_weight)
        return float(r2_score(to_numpy(y), to_numpy(self.predict(X)), sample_weight=weights))

    def _decide(self, joint: Belief[Tensor]) -> Tensor:
        return utility(joint.map(Tensor.double), self.module_.utilities)

    def _detail(self, result: Belief[Tensor]) -> Tensor:
        return torch.stack(utility_bounds(result.map(Tensor.double), self.module_.utilities), 1)

    def _detail_names(self) -> list[str]:
        return ["lower", "upper"]
