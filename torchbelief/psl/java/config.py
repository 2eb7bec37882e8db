"""Reading a runtime configuration (JSON or YAML), or the older ``.data`` file."""

import json
import re
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from torchbelief.psl.evaluators import java_name
from torchbelief.psl.java.data import TYPES, Source
from torchbelief.psl.model import read_rules
from torchbelief.psl.syntax import Rule
from torchbelief.tables.columns import listing
from torchbelief.tables.text import read_text

ROLES = ("observations", "targets", "truth")
PHASES = ("learn", "validation", "infer")
MOST_ARGUMENTS = 100
_PREDICATE_KEYS = (*ROLES, "name", "arity", "types", "force-open", "evaluations", "options", "type")
_COMMENT = r"(?:#|//)[^\n]*+|/\*.*?(?:\*/|\Z)"
# What Java's reader allows beyond JSON. Strings come first, so that nothing inside them is touched.
_LENIENT = re.compile(
    rf"""(?P<string>"(?:[^"\\]|\\.)*+"?)|'(?P<single>(?:[^'\\]|\\.)*+)'?|{_COMMENT}"""
    rf"|,(?=(?:\s|(?>{_COMMENT}))*+[\]}}])|(?P<number>[-+]?\d[\w.+-]*)",
    re.DOTALL,
)


class _Loader(yaml.BaseLoader):
    """Every scalar but null stays text, such as 007 and NO."""

    def construct_scalar(self, node: Any) -> Any:
        return None if node.value in ("null", "~", "") and not node.style else node.value


@dataclass
class Predicate:
    name: str
    arity: int
    types: list[str]
    is_open: bool = False
    # By role, then by phase or "all".
    data: dict[str, dict[str, list[Source]]] = field(default_factory=dict)
    evaluations: list[dict[str, Any]] = field(default_factory=list)

    def sources(self, role: str, phase: str) -> list[Source]:
        own = self.data.get(role, {})
        return [*own.get("all", []), *own.get(phase, [])]


@dataclass
class Config:
    """`rules` and `options` are by phase, or "all". Every option's value is text."""

    predicates: list[Predicate]
    rules: dict[str, list[Rule]]
    options: dict[str, dict[str, str]]

    def mentions(self, phase: str) -> bool:
        data = (own for predicate in self.predicates for own in predicate.data.values())
        return bool(self.rules.get(phase) or self.options.get(phase)) or any(
            own.get(phase) for own in data
        )


def read_config(path: Path, rules: Path | None = None) -> Config:
    suffix = path.suffix.lower()
    if suffix not in (".json", ".yaml", ".yml", ".data"):
        raise ValueError(f"{path} should be a .json or .yaml configuration, or a .data file")
    text = read_text(path)
    try:
        if suffix == ".json":
            tree = json.loads(_LENIENT.sub(_as_json, text), strict=False)
        else:
            tree = yaml.load(text, _Loader)
        if suffix == ".data":
            config = _from_data_file(tree, path.parent)
        else:
            config = _from_runtime_file(tree, path.parent)
    except RecursionError:
        raise ValueError(f"cannot read {path}: it is nested too deeply") from None
    except (ValueError, yaml.YAMLError) as error:
        raise ValueError(f"cannot read {path}: {error}") from None
    if rules or suffix == ".data":
        config.rules["all"] = read_rules(rules or path.with_suffix(".psl"))
    names = [predicate.name.upper() for predicate in config.predicates]
    if len(set(names)) < len(names):
        raise ValueError(f"{path} declares {max(names, key=names.count)} twice")
    return config


def _as_json(match: re.Match[str]) -> str:
    if match["string"] is not None:
        return match[0]
    if (text := match["single"] or match["number"]) is not None or match[0] == "''":
        escaped = re.sub(r'\\.|"', lambda m: {"\\'": "'", '"': '\\"'}.get(m[0], m[0]), text or "")
        return f'"{escaped}"'
    return re.sub(r"[^\n]", " ", match[0])


def _mapping(value: Any, what: str, keys: Collection[str] | None = None) -> dict[str, Any]:
    if not isinstance(value := value or {}, dict):
        raise ValueError(f"{what} should be a mapping from names to values")
    if keys is not None and (unknown := [key for key in value if key not in keys]):
        raise ValueError(f"{what} has the key {unknown[0]!r}; it may have {listing(list(keys))}")
    return value


def _items(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value] if value else []


def _text(value: Any, what: str) -> str:
    if not isinstance(value, str | bool):
        raise ValueError(f"{what} should be text or a number; found a {type(value).__name__}")
    return value if isinstance(value, str) else str(value).lower()


def _options(value: Any, what: str) -> dict[str, str]:
    given = _mapping(value, what).items()
    return {name: _text(own, name) for name, own in given if own is not None}


def flag(text: Any, what: str) -> bool:
    if (word := _text(text, what).lower()) not in ("true", "yes", "on", "false", "no", "off"):
        raise ValueError(f"{what} should be true or false; found {text!r}")
    return word in ("true", "yes", "on")


def _from_runtime_file(tree: Any, folder: Path) -> Config:
    tree = _mapping(tree, "the file", ("rules", "predicates", "options", *PHASES))
    sections = {name: _mapping(tree.get(name), name, ("rules", "options")) for name in PHASES}
    config = Config([], {}, {})
    for phase, section in {"all": tree, **sections}.items():
        rules = section.get("rules")
        config.rules[phase] = read_rules(
            folder / rules
            if rules and isinstance(rules, str)
            else [_text(rule, "a rule") for rule in _items(rules)]
        )
        config.options[phase] = _options(section.get("options"), "options")
    for key, given in _mapping(tree.get("predicates"), "predicates").items():
        given = dict(_mapping(given, key))
        _refuse_java_code(key, given.pop("function", None), given.get("type"))
        _mapping(given, key, _PREDICATE_KEYS)
        predicate = _declared(key, given.get("arity"), given.get("types"))
        predicate.is_open = flag(given.get("force-open", False), "force-open")
        for role in ROLES:
            own = given.get(role)
            own = own if isinstance(own, dict) else {"all": own}
            predicate.data[role] = {
                phase: _sources(predicate, items, folder)
                for phase, items in _mapping(own, f"the {role} of {key}", ("all", *PHASES)).items()
            }
        for own in _items(given.get("evaluations")):
            own = {"evaluator": own} if isinstance(own, str) else own
            _mapping(own, f"an evaluation of {key}", ("evaluator", "options", "primary"))
            predicate.evaluations.append(
                {
                    "evaluator": _text(own.get("evaluator"), "an evaluator"),
                    "options": _options(own.get("options"), "options"),
                    "primary": flag(own.get("primary", False), "primary"),
                }
            )
        config.predicates.append(predicate)
    return config


def _from_data_file(tree: Any, folder: Path) -> Config:
    tree, predicates = _mapping(tree, "the file", ("predicates", *ROLES)), {}
    for key, given in _mapping(tree.get("predicates"), "predicates").items():
        properties: dict[str, Any] = {}
        for own in _items(given):
            properties |= {own: True} if isinstance(own, str) else _mapping(own, key)
        _refuse_java_code(key, properties.pop("implementation", None), None)
        _mapping(properties, key, ("open", "closed", "types", "block"))
        predicate = _declared(key, None, properties.get("types"))
        predicate.is_open = "open" in properties
        predicates[predicate.name.upper()] = predicate
    for role in ROLES:
        for name, items in _mapping(tree.get(role), role).items():
            if (listed := predicates.get(name.upper())) is None:
                raise ValueError(f"{name} has {role}, but is not among the predicates")
            if role == "targets" and not listed.is_open:
                raise ValueError(f"{name} has targets, so it should be declared open")
            listed.data[role] = {"all": _sources(listed, items, folder)}
    return Config(list(predicates.values()), {}, {"all": {}})


def _refuse_java_code(name: str, function: Any, kind: Any) -> None:
    if function or not str(kind or "StandardPredicate").endswith("StandardPredicate"):
        raise ValueError(
            f"{name} is computed by the Java class {function or kind}, which is not supported; "
            "list its values in a file, or give a Python function to tb.psl.Model"
        )


def _declared(key: str, arity: Any, types: Any) -> Predicate:
    if not (match := re.fullmatch(r"([a-zA-Z$_][\w$]*)(?:/(\d+))?", key.strip(), re.ASCII)):
        raise ValueError(f"{key!r} should be a predicate such as Knows/2")
    types = [java_name(own, TYPES, "type") for own in _items(types)]
    claims = {str(own) for own in (match[2], arity, len(types)) if own and own != "-1"}
    if len(claims) != 1 or min(claims) not in map(str, range(1, MOST_ARGUMENTS + 1)):
        raise ValueError(
            f"{key} needs one arity from 1 to {MOST_ARGUMENTS}, in its name, `arity` or `types`; "
            f"found {listing(sorted(claims)) or 'none'}"
        )
    return Predicate(match[1], int(min(claims)), types)


def _sources(predicate: Predicate, items: Any, folder: Path) -> list[Source]:
    sources: list[Source] = []
    for item in _items(items):
        if not isinstance(item, list):
            sources.append(folder / _text(item, f"a data file of {predicate.name}"))
            continue
        if len(item) - predicate.arity not in (0, 1):
            raise ValueError(
                f"a row of {predicate.name} has {len(item)} cells, expected {predicate.arity} or "
                f"{predicate.arity + 1}"
            )
        sources.append([_text(cell, f"a cell of {predicate.name}") for cell in item])
    return sources
