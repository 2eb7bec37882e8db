"""What the parts of a parsed rule mean, and which combinations have no meaning."""

import math
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

from lark import Token, Transformer, v_args

from torchbelief.psl.syntax import (
    OPERATORS,
    Atom,
    Coefficient,
    Formula,
    Item,
    Junction,
    Not,
    Rule,
    Term,
    atoms_of,
    evaluate,
)

_UNESCAPED = {"t": "\t", "n": "\n", "r": "\r"}
_MOST_STEPS_IN_COEFFICIENT = 500


class Misplaced(Exception):
    def __init__(self, token: Token, message: str) -> None:
        super().__init__(message)
        self.position = token.start_pos or 0


class Linear(NamedTuple):
    constant: Coefficient
    items: tuple[Item, ...] = ()


@v_args(inline=True)
class Meaning(Transformer[Token, Any]):
    """One method for each production of the grammar."""

    def term(self, token: Token) -> Term:
        if token.type == "NAME":
            return Term(str(token), "variable")
        return Term(re.sub(r"\\(.)", lambda m: _UNESCAPED.get(m[1], m[1]), token[1:-1]), "constant")

    def summed(self, plus: Token, name: Token) -> Term:
        return Term(str(name), "summed")

    def atom(self, name: Token, *terms: Term) -> Atom:
        return Atom(name.upper(), terms)

    def comparison(self, left: Term, operator: Token, right: Term) -> Formula:
        atom = Atom("<" if operator.type == "ORDERED" else "==", (left, right))
        return Not(atom) if operator.type in ("DIFFER", "MINUS") else atom

    def negated(self, sign: Token, operand: Any) -> Formula:
        if not isinstance(operand, Atom | Not):
            raise Misplaced(sign, "expected one atom after the negation; negate each atom apart")
        return operand.atom if isinstance(operand, Not) else Not(operand)

    def both(self, *parts: Any) -> Junction:
        is_and = parts[1].type == "AND"
        operands = [_logical(part, parts[1]) for part in parts[::2]]
        return Junction(is_and, tuple(own for part in operands for own in _parts(part, is_and)))

    either = both

    def number(self, *tokens: Token) -> Linear:
        return Linear((_finite(tokens[0], "".join(tokens)),))

    def cardinality(self, token: Token) -> Linear:
        return Linear((token[1:-1].strip(),))

    def extreme(self, name: Token, left: Any, right: Any) -> Linear:
        return Linear(_apply(name, str(name), _scalar(left, name), _scalar(right, name)))

    def sum(self, first: Any, *rest: Any) -> Linear:
        total = _linear(first, rest[0])
        for sign, operand in zip(rest[::2], rest[1::2], strict=True):
            total = _added(total, _linear(operand, sign), sign, sign == "-")
        return total

    def product(self, left: Any, operator: Token, right: Any) -> Linear:
        if operator == "*" and _linear(right, operator).items:
            left, right = right, left
        return _scaled(_linear(left, operator), operator, str(operator), _scalar(right, operator))

    def juxtaposed(self, left: Any, right: Any) -> Any:
        if not isinstance(left, Linear) or left.items or isinstance(right, Junction):
            return _Adjacent()
        return self.product(left, Token("TIMES", "*"), right)

    def clause(self, head: Any) -> Callable[[Token], Rule]:
        return lambda start: _clause(Junction(True, ()), head, start)

    def implies(self, body: Any, arrow: Token, head: Any) -> Callable[[Token], Rule]:
        return lambda start: _clause(body, head, arrow)

    def implied_by(self, head: Any, arrow: Token, body: Any) -> Callable[[Token], Rule]:
        return self.implies(body, arrow, head)

    def relation(self, left: Any, sign: Token, right: Any) -> Callable[[Token], Rule]:
        small, large = (right, left) if sign == ">=" else (left, right)
        total = _added(_linear(small, sign), _linear(large, sign), sign, True)
        items = tuple(item for item in total.items if not _is_test(item.atom))
        tests = tuple(item.atom for item in total.items if _is_test(item.atom))
        return lambda start: Rule(None, False, False, sign == "=", items, total.constant, tests)

    def filter(self, name: Token, formula: Any) -> tuple[Token, Formula]:
        return name, _logical(formula, name)

    def weighted(self, weight: Token, formula: Any, *rest: Any) -> Callable[[list[Token]], Rule]:
        value = _finite(weight, weight[:-1])
        if value < 0:
            raise Misplaced(weight, "a weight cannot be negative; negate the rule's head instead")
        filters = [part for part in rest if isinstance(part, tuple)]
        return partial(_finish, value, "^2" in rest, formula, filters)

    def hard(self, formula: Any, period: Token, *filters: Any) -> Callable[[list[Token]], Rule]:
        return partial(_finish, None, False, formula, filters)


class _Adjacent:
    """Two operands with no operator between them, which the grammar allows for ``2 Wet(X)``."""


def _finite(token: Token, text: str) -> float:
    if math.isinf(value := float(text)):
        raise Misplaced(token, "this number is too large")
    return value


def _is_test(formula: Formula) -> bool:
    return next(atoms_of(formula)).is_comparison


def _parts(formula: Formula, is_and: bool) -> tuple[Formula, ...]:
    same = isinstance(formula, Junction) and formula.is_and == is_and
    return formula.parts if same else (formula,)  # type: ignore[union-attr]


def _logical(operand: Any, near: Token) -> Formula:
    if isinstance(operand, Linear):
        raise Misplaced(near, "expected atoms joined by & or |; arithmetic needs <=, >= or =")
    return _joined(operand, near)


def _joined(operand: Any, near: Token) -> Any:
    if isinstance(operand, _Adjacent):
        raise Misplaced(near, "expected an operator between two atoms, or a weight before a rule")
    return operand


def _linear(operand: Any, near: Token) -> Linear:
    if isinstance(_joined(operand, near), Linear):
        return operand
    if isinstance(operand, Junction) or (isinstance(operand, Not) and not _is_test(operand)):
        raise Misplaced(near, f"expected numbers and atoms beside '{near}', without &, | or !")
    return Linear((0.0,), (Item((1.0,), operand),))


def _scalar(operand: Any, near: Token) -> Coefficient:
    if (linear := _linear(operand, near)).items:
        raise Misplaced(near, f"expected a coefficient beside '{near}': a rule is linear in atoms")
    return linear.constant


def _apply(near: Token, operator: str, left: Coefficient, right: Coefficient) -> Coefficient:
    steps = (*left, *right, operator)
    if len(steps) > _MOST_STEPS_IN_COEFFICIENT:
        raise Misplaced(near, f"a coefficient may have at most {_MOST_STEPS_IN_COEFFICIENT} parts")
    if any(isinstance(step, str) and step not in OPERATORS for step in steps):
        return steps
    if math.isnan(value := float(evaluate(steps, {}))):
        raise Misplaced(near, "this coefficient divides by zero, or is too large")
    return (value,)


def _scaled(linear: Linear, near: Token, operator: str, factor: Coefficient) -> Linear:
    items = [Item(_apply(near, operator, own, factor), atom) for own, atom in linear.items]
    return Linear(_apply(near, operator, linear.constant, factor), tuple(items))


def _added(left: Linear, right: Linear, near: Token, subtract: bool) -> Linear:
    right = _scaled(right, near, "*", (-1.0,)) if subtract else right
    return Linear(_apply(near, "+", left.constant, right.constant), left.items + right.items)


def _clause(body: Any, head: Any, near: Token) -> Rule:
    """Lukasiewicz logic: the distance is sum(N) - sum(P) - (size of N - 1)."""
    signs: list[tuple[Atom, bool]] = []
    for side, is_body in ((body, True), (head, False)):
        for part in _parts(_logical(side, near), is_body):
            if isinstance(part, Junction):
                raise Misplaced(
                    near, "expected only & in a rule's body and only | in its head; split the rule"
                )
            signs.append((next(atoms_of(part)), isinstance(part, Not) != is_body))
    signs = list(dict.fromkeys(signs))
    items = [Item((1.0 if in_n else -1.0,), atom) for atom, in_n in signs if not atom.is_comparison]
    tests = [atom if in_n else Not(atom) for atom, in_n in signs if atom.is_comparison]
    size = sum(item.coefficient == (1.0,) for item in items)
    return Rule(None, False, True, False, tuple(items), (1.0 - size,), tuple(tests))


def _finish(
    weight: float | None, squared: bool, formula: Any, filters: Any, tokens: list[Token]
) -> Rule:
    rule = formula(tokens[0])
    summed = _check_variables(rule, tokens[0])
    ordinary = {name for item in rule.items for name in item.atom.names("variable")}
    for index, (name, test) in enumerate(filters):
        if name not in summed or name in dict(filters[:index]):
            raise Misplaced(name, f"expected one filter at most, for a variable summed as +{name}")
        known = ordinary.union(summed[name].names("summed"))
        for atom in atoms_of(test):
            if atom.names("summed"):
                raise Misplaced(name, "a filter cannot sum; write its variables without +")
            if unknown := set(atom.names("variable")) - known:
                raise Misplaced(
                    name, f"this filter can use {', '.join(sorted(known))}; found {min(unknown)}"
                )
    kinds = [token.type for token in tokens] + ["LBRACE"]
    end = min(kinds.index(kind) for kind in ("EXPONENT", "PERIOD", "LBRACE") if kind in kinds)
    return replace(
        rule,
        weight=weight,
        squared=squared,
        filters={str(name): test for name, test in filters},
        body_text=_text(tokens[weight is not None : end]),
        filter_text=_text(tokens[kinds.index("LBRACE") :]),
    )


def _check_variables(rule: Rule, start: Token) -> dict[str, Atom]:
    """The atom of each summation variable."""
    if not rule.items:
        raise Misplaced(start, "expected at least one atom in this rule")
    atoms = [item.atom for item in rule.items] + [next(atoms_of(test)) for test in rule.tests]
    uses = Counter(term.text for atom in atoms for term in atom.terms if term.kind != "constant")
    summed = {name: atom for atom in atoms for name in atom.names("summed")}
    if summed and rule.logical:
        raise Misplaced(start, f"+{min(summed)} sums atoms, which needs a rule with <=, >= or =")
    if repeated := [name for name in summed if uses[name] > 1]:
        raise Misplaced(start, f"the summation variable {repeated[0]} may appear only once")
    if rule.logical and not uses:
        raise Misplaced(start, "a logical rule needs a variable; write this one with <= instead")
    bound = {n for item in rule.items if rule.binds(item) for n in item.atom.names("variable")}
    if unbound := [name for name in uses if name not in bound and name not in summed]:
        where = "of the body that is not negated" if rule.logical else "of this rule"
        raise Misplaced(start, f"the variable {unbound[0]} must occur in an atom {where}")
    for coefficient in (rule.constant, *(item.coefficient for item in rule.items)):
        for step in coefficient:
            if isinstance(step, str) and step not in OPERATORS and step not in summed:
                raise Misplaced(start, f"|{step}| counts a sum, but no atom has +{step}")
    return summed


def _text(tokens: list[Token]) -> str:
    """As written, on one line and without comments."""
    rest = (" " * (a.end_pos != b.start_pos) + b for a, b in pairwise(tokens))
    return "".join([*tokens[:1], *rest])
