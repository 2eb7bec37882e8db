"""From the text of a program to its rules: where each one ends, and what a syntax error says."""

from collections.abc import Iterator
from functools import cache
from itertools import islice, pairwise
from pathlib import Path

from lark import Lark, Token, UnexpectedCharacters, UnexpectedToken

from torchbelief.psl.meaning import Meaning, Misplaced
from torchbelief.psl.syntax import Rule

MOST_CHARACTERS = 10_000_000
MOST_TOKENS_IN_RULE = 5_000
MOST_NESTING = 50
_MOST_CUTS_TRIED = 30
_OPENING, _CLOSING = {"LPAR", "LSQB", "LBRACE"}, {"RPAR", "RSQB", "RBRACE"}
_LAST = {"RPAR", "RSQB", "NUMBER", "NAME", "CONSTANT", "CARDINALITY"}
_FIRST = {"LPAR", "NUMBER", "NAME", "CONSTANT", "CARDINALITY", "EXTREME", "MINUS", "NOT"}
_DESCRIPTIONS = {
    "NAME": "a name",
    "CONSTANT": "a quoted constant",
    "NUMBER": "a number",
    "WEIGHT": "a weight such as '1.0:'",
    "CARDINALITY": "a count such as |K|",
    "EXTREME": "@Min, @Max",
    "EXPONENT": "'^2'",
    "THEN": "'->'",
    "IF": "'<-'",
    "RELATION": "'<=', '>=', '='",
    "SAME": "'=='",
    "DIFFER": "'!='",
    "ORDERED": "'%'",
    "AND": "'&'",
    "OR": "'|'",
    "NOT": "'!'",
    "$END": "the next rule",
}


@cache
def _parser() -> Lark:
    grammar = Path(__file__).with_name("grammar.lark").read_text(encoding="utf-8")
    return Lark(grammar, start="rule", parser="lalr", lexer="basic", transformer=Meaning())


def parse(text: str, source: str = "the rules") -> list[Rule]:
    """The rules of a program. A `ValueError` shows the line and column of the first fault."""
    if len(text) > MOST_CHARACTERS:
        raise ValueError(f"{source}: a program may have at most {MOST_CHARACTERS:,} characters")
    text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    try:
        return [rule for piece in _pieces(text) for rule in _rules(piece)]
    except Misplaced as fault:
        start = text.rfind("\n", 0, fault.position) + 1
        line, column = text.count("\n", 0, start) + 1, fault.position - start
        shown = text[start + max(column - 70, 0) : fault.position + 50].split("\n")[0]
        raise ValueError(
            f"{source}, line {line}, column {column + 1}, in `{shown.strip()}`: {fault}"
        ) from None


def _pieces(text: str) -> Iterator[list[Token]]:
    """The tokens, cut before each weight and after each sure end of a rule."""
    piece: list[Token] = []
    depth, negations, ended = 0, 0, False
    try:
        for token in _parser().lex(text):
            if piece and depth <= 0 and (token.type == "WEIGHT" or (ended and token != "{")):
                yield piece
                piece, ended = [], False
            piece.append(token)
            depth += (token.type in _OPENING) - (token.type in _CLOSING)
            negations = negations + 1 if token.type == "NOT" else 0
            ended |= depth == 0 and token.type in ("PERIOD", "EXPONENT", "RBRACE")
            if depth + negations > MOST_NESTING:
                raise Misplaced(token, f"a rule may be nested at most {MOST_NESTING} deep")
            if len(piece) > MOST_TOKENS_IN_RULE:
                raise Misplaced(token, f"a rule may have at most {MOST_TOKENS_IN_RULE:,} tokens")
    except UnexpectedCharacters as error:
        expected = (
            "a closing quote, and no escapes but \\\\ \\' \\\" \\t \\n \\r"
            if error.char in "'\""
            else _expected(piece)
        )
        found = Token("", error.char, error.pos_in_stream)
        raise Misplaced(found, f"found {error.char!r}, expected {expected}") from None
    if piece:
        yield piece


def _rules(piece: list[Token]) -> list[Rule]:
    """One rule; or two, since nothing marks the end of a linear rule before a hard one."""
    try:
        return [_rule(piece)]
    except Misplaced as error:
        faults = [error]
    if piece[0].type == "WEIGHT" and any(token.type == "PERIOD" for token in piece):
        cuts = [
            (before.end_line != after.line, index)
            for index, (before, after) in enumerate(pairwise(piece), 1)
            if before.type in _LAST and after.type in _FIRST
        ]
        for starts_line, cut in islice(sorted(cuts, reverse=True), _MOST_CUTS_TRIED):
            try:
                return [_rule(piece[:cut]), _rule(piece[cut:])]
            except Misplaced as error:
                if starts_line:
                    faults.insert(0, error)
    raise faults[0]


def _rule(tokens: list[Token]) -> Rule:
    state = _parser().parse_interactive()
    end = Token("$END", "", tokens[-1].end_pos)
    for index, token in enumerate([*tokens, end]):
        try:
            finish = state.feed_token(token)
        except UnexpectedToken:
            found = "the end of the rule" if token is end else repr(token[:40])
            raise Misplaced(token, f"found {found}, expected {_expected(tokens[:index])}") from None
    return finish(tokens)


def _expected(tokens: list[Token]) -> str:
    state = _parser().parse_interactive()
    state.parser_state.parse_conf.callbacks = {}  # only the syntax counts here
    for token in tokens:
        try:
            state.feed_token(token)
        except UnexpectedToken:
            break
    kinds = state.accepts()
    words = [text for kind, text in _DESCRIPTIONS.items() if kind in kinds]
    words += sorted(
        repr(_parser().get_terminal(kind).pattern.value) for kind in kinds - set(_DESCRIPTIONS)
    )
    return words[0] if len(words) == 1 else f"one of {', '.join(words)}"
