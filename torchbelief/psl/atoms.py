"""The atoms of a problem: checked, with their constants as integer codes, and numbered."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from torchbelief.psl.joins import Index
from torchbelief.psl.syntax import quote
from torchbelief.tables.columns import as_text, to_numbers

Frames = Mapping[str, Any]
ABSENT = -1


@dataclass
class Relation:
    """Atoms of one predicate: `codes` (arity, n), and each one's number in `ids`."""

    name: str
    codes: np.ndarray
    ids: np.ndarray
    numeric: list[bool]
    n_targets: int = 0  # they come first
    indexes: dict[Any, Any] = field(default_factory=dict)

    @cached_property
    def index(self) -> Index:
        return Index(self.codes, len(self.ids))

    def find(self, codes: Sequence[np.ndarray]) -> np.ndarray:
        """The numbers of these atoms, or `ABSENT`."""
        return np.append(self.ids, np.int32(ABSENT))[self.index.first_rows(codes)]


@dataclass
class Part:
    """What the user gave for one predicate, as observations, targets or truth."""

    name: str
    role: str
    arguments: pd.DataFrame
    values: np.ndarray

    @classmethod
    def of(cls, name: str, role: str, given: Any, arity: int | None) -> "Part":
        try:
            frame = given if isinstance(given, pd.DataFrame) else pd.DataFrame(given)
        except (TypeError, ValueError):
            raise ValueError(
                f"the {role} of {name} should be a DataFrame or a list of rows; found {given!r:.60}"
            ) from None
        if arity is None:
            arity = frame.shape[1] - (frame.shape[1] > 1 and frame.dtypes.iloc[-1].kind == "f")
        if frame.shape[1] == 0:
            frame = pd.DataFrame(columns=range(arity))
        if frame.shape[1] not in (arity, arity + 1):
            raise ValueError(
                f"{name} has {arity} argument{'s' * (arity > 1)}, so its {role} need "
                f"{arity} or, with values, {arity + 1} columns; found {frame.shape[1]}"
            )
        part = cls(name, role, frame.iloc[:, :arity], np.ones(len(frame)))
        if (gaps := part.arguments.isna().to_numpy()).any():
            row, column = np.argwhere(gaps)[0]
            raise ValueError(
                f"{part.place(row)}: argument {column + 1} is missing; if it was an identifier "
                "such as NA, read the file with keep_default_na=False"
            )
        if frame.shape[1] > arity:
            part.values = to_numbers(frame.iloc[:, arity], f"the last column of {name}'s {role}")
            part.check_values(part.values)
        return part

    def check_values(self, values: np.ndarray) -> None:
        if (wrong := ~((values >= 0) & (values <= 1))).any():
            row = int(wrong.argmax())
            raise ValueError(
                f"{self.place(row)}: {self.atom(row)} has the value {values[row]}, "
                "which is not from 0 to 1"
            )

    def place(self, row: int) -> str:
        """Rows that were read from files are labelled with their file and line."""
        if self.arguments.index.names == ["file", "line"]:
            return "the {} of {}, {}, line {}".format(
                self.role, self.name, *self.arguments.index[row]
            )
        return f"the {self.role} of {self.name}, row {row}"

    def atom(self, row: int) -> str:
        cells = self.arguments.iloc[[row]].astype(object).iloc[0]
        return f"{self.name}({', '.join(quote(as_text(cell)) for cell in cells)})"


def parts_of(frames: Frames | None, role: str, arities: Mapping[str, int]) -> dict[str, Part]:
    if not isinstance(frames, Mapping | None):
        raise TypeError(f"the {role} must be a dict from predicate names to DataFrames")
    parts: dict[str, Part] = {}
    for name, given in (frames or {}).items():
        if (key := str(name).upper()) in parts:
            raise ValueError(f"the {role} list {name} twice; predicate names ignore case")
        parts[key] = Part.of(name, role, given, arities.get(key))
    return parts


class Atoms:
    """Targets are numbered from 0, then observations, then what grounding adds.

    A constant is known by its text, so the integer 7 and the text "7" are one constant.
    """

    def __init__(self, observations: Frames, targets: Frames, arities: Mapping[str, int]) -> None:
        self.targets = parts_of(targets, "targets", arities)
        widths = {key: part.arguments.shape[1] for key, part in self.targets.items()}
        self.observations = parts_of(observations, "observations", {**widths, **arities})
        parts = [*self.targets.values(), *self.observations.values()]
        self.texts, codes = _encode(parts)

        starts = np.cumsum([0, *(len(part.values) for part in parts)]).tolist()
        self.n_targets, self.n_atoms = starts[len(self.targets)], starts[-1]
        self.spans = {
            (part.name.upper(), part.role): slice(*starts[index : index + 2])
            for index, part in enumerate(parts)
        }
        self._values = [np.full(self.n_targets, np.nan)]
        self._values += [part.values for part in self.observations.values()]
        self.added: list[Relation] = []
        self.relations: dict[str, Relation] = {}
        for key in {**self.targets, **self.observations}:
            own = [index for index, part in enumerate(parts) if part.name.upper() == key]
            relation = self.relations[key] = Relation(
                parts[own[0]].name,
                np.concatenate([codes[index] for index in own], 1),
                np.concatenate([np.arange(*starts[i : i + 2], dtype=np.int32) for i in own]),
                _numeric_columns([parts[index] for index in own]),
                len(self.targets[key].values) if key in self.targets else 0,
            )
            _refuse_repeats(relation.index, [parts[index] for index in own])

    @property
    def values(self) -> np.ndarray:
        """Of every atom; NaN for a target."""
        if len(self._values) > 1:
            self._values = [np.concatenate(self._values)]
        return self._values[0]

    def add(self, name: str, codes: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Number atoms that no table lists: a function's values, and a closed world's zeros."""
        ids = np.arange(self.n_atoms, self.n_atoms + len(values), dtype=np.int32)
        self.n_atoms += len(values)
        self._values.append(values)
        self.added.append(Relation(name, codes, ids, []))
        return ids

    def code(self, text: str, numeric: bool) -> int:
        """Of a constant in a rule, which no table need hold."""
        if numeric:
            try:
                text = str(int(text)) if text.lstrip("+-").isdigit() else as_text(float(text))
            except ValueError:
                raise ValueError(f"the constant {quote(text)} stands where numbers do") from None
        if (code := pc.index(self.texts, text).as_py()) < 0:
            code, self.texts = len(self.texts), pa.concat_arrays([self.texts, _texts([text])])
        return code

    def constants(self, codes: np.ndarray, numeric: bool) -> np.ndarray:
        texts = self.texts.take(codes)
        if numeric:
            whole = pc.all(pc.match_substring_regex(texts, r"^-?\d{1,18}$"), min_count=0).as_py()
            texts = texts.cast(pa.int64() if whole else pa.float64())
        return texts.to_numpy(zero_copy_only=False, writable=True)

    def find(self, part: Part) -> np.ndarray:
        """The numbers of a part's atoms, or `ABSENT`."""
        texts, (codes,) = _encode([part])
        _refuse_repeats(Index(codes, len(part.values)), [part])
        known = pc.index_in(texts, self.texts).fill_null(len(self.texts)).to_numpy()
        return self.relations[part.name.upper()].find(known[codes])

    def write(self, name: str, codes: Any) -> str:
        return f"{name}({', '.join(quote(self.texts[int(code)].as_py()) for code in codes)})"

    def describe(self, ids: np.ndarray) -> np.ndarray:
        """These atoms as text."""
        which, distinct = pd.factorize(ids)
        texts, places = np.empty(len(distinct), object), np.full(self.n_atoms, ABSENT, np.int32)
        places[distinct] = np.arange(len(distinct))
        for relation in [*self.relations.values(), *self.added]:
            rows = np.flatnonzero(places[relation.ids] != ABSENT)
            cells, codes = pd.factorize(relation.codes[:, rows].ravel())
            quoted = np.array([*map(quote, self.constants(codes, False))], object)
            columns = quoted[cells].reshape(len(relation.codes), -1).tolist()
            texts[places[relation.ids[rows]]] = [
                f"{relation.name}({', '.join(own)})" for own in zip(*columns, strict=True)
            ]
        return texts[which]


def _texts(values: Any) -> Any:
    if getattr(values, "dtype", np.dtype(object)).kind in "iu" or pd.api.types.is_string_dtype(
        values
    ):
        texts = pa.array(values).cast(pa.large_string())
        return texts.combine_chunks() if isinstance(texts, pa.ChunkedArray) else texts
    return pa.array([as_text(value) for value in list(values)], pa.large_string())


def _encode(parts: Sequence[Part]) -> tuple[Any, list[np.ndarray]]:
    """The text of each distinct constant, and each part's codes (arity, n)."""
    columns = [pd.factorize(column) for part in parts for _, column in part.arguments.items()]
    merged = pa.concat_arrays([_texts([]), *(_texts(own) for _, own in columns)])
    merged = merged.dictionary_encode()
    codes = np.split(merged.indices.to_numpy(), np.cumsum([len(own) for _, own in columns]))
    coded = (table[cells] for table, (cells, _) in zip(codes, columns, strict=False))
    return merged.dictionary, [
        np.stack([next(coded) for _ in part.arguments.columns]) for part in parts
    ]


def _numeric_columns(parts: Sequence[Part]) -> list[bool]:
    filled = [part for part in parts if len(part.values)] or parts
    columns = zip(*((own for _, own in part.arguments.items()) for part in filled), strict=True)
    return [all(map(_holds_numbers, own)) for own in columns]


def _holds_numbers(column: pd.Series) -> bool:
    values = getattr(column.dtype, "categories", column)
    return pd.api.types.infer_dtype(values) in ("integer", "floating", "mixed-integer-float")


def _refuse_repeats(index: Index, parts: Sequence[Part]) -> None:
    if (rows := index.first_repeat()) is None:
        return
    n_first = len(parts[0].values)
    (one, row), (other, again) = (
        (parts[0], row) if row < n_first else (parts[1], row - n_first) for row in rows
    )
    fault = "is listed twice" if one is other else "is both a target and observed"
    raise ValueError(f"{one.atom(row)} {fault}: in {one.place(row)}, and {other.place(again)}")
