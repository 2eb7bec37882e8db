"""Columns that tell rows apart, and so say nothing about new rows."""

import re

import pandas as pd

_LEAST_ROWS_FOR_IDENTIFIER = 10
_NAMES = re.compile(
    r"((\w+ )*(id|uuid|guid|identifier)|id( \w+)+|serial( (no|nr|number))?|index|rowid"
    r"|(row|record|sample|case)( code)? (no|nr|number)|\w*(编号|序号))"
)
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_CLOCK = r"\d\d?:\d\d(:\d\d([.,]\d+)?)? ?([ap]m)?"
_DAYS = (
    r"\d{4}[-/.年]\d\d?[-/.月]\d\d?日?",
    r"\d\d?[-/.] ?\d\d?[-/.] ?(\d{4}|\d\d)",
    rf"\d\d?(st|nd|rd|th|\.)?[- ]{_MONTH}[-, ]+\d{{2,4}}",
    rf"{_MONTH} \d\d?(st|nd|rd|th)?,? \d{{4}}",
)
DATE = (
    rf"(?i)(([a-z]{{3,9}},? )?({'|'.join(_DAYS)})(,? ?T? ?{_CLOCK}.*)?|\d\d?:\d\d:\d\d([.,]\d+)?)"
)


def is_identifier(name: str) -> bool:
    words = re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=I[Dd]$)", " ", name))
    return bool(_NAMES.fullmatch(" ".join(words).lower()))


def why_unlearnable(name: str, cells: pd.Series) -> str | None:
    # pandas and R write the index without a name.
    is_measured = cells.dtype.kind == "f" and (cells % 1 > 0).any()  # ID is also an inner diameter
    if (is_identifier(name) and not is_measured) or (name == "Unnamed: 0" and cells.is_unique):
        return "named as an identifier"
    known = cells.dropna()
    kind = pd.api.types.infer_dtype(known)
    if kind in ("datetime64", "datetime", "date", "time", "timedelta64", "timedelta", "period"):
        return "dates"
    if kind != "string" or known.empty:
        return None
    if known[:1000].astype(object).str.fullmatch(DATE).mean() >= 0.9:
        return "dates"
    # A few repeats, as of rows that were entered twice, do not make names into categories.
    if len(known) >= _LEAST_ROWS_FOR_IDENTIFIER and known.nunique() >= 0.95 * len(known):
        return "text that differs from row to row"
    return None
