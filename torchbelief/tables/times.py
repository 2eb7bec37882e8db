"""The order of a column of times."""

from itertools import product

import numpy as np
import pandas as pd

_CLOCKS = ("", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p")
_DAYS = ("%d/%m/%Y", "%m/%d/%Y", "%d/%m/%y", "%m/%d/%y", "%Y/%m/%d", "%d/%b/%Y", "%d/%b/%y")
_WORDED_DAYS = ("%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y")


def moments(times: pd.Series) -> np.ndarray:
    """Each row's rank among the distinct times. A spelling that allows two orders is refused."""
    if times.dtype.kind != "O":
        return pd.factorize(times, sort=True)[0]
    cells, distinct = pd.factorize(times.astype(str))
    iso = pd.to_datetime(distinct, format="ISO8601", errors="coerce", utc=True)
    readings = [iso] if iso.notna().all() else []
    slashed = distinct.str.replace(r"^(\w+)[-.] ?(\w+)[-.] ?", r"\1/\2/", regex=True).str.replace(
        ",", ""
    )
    for day, clock in product(() if readings else (*_DAYS, *_WORDED_DAYS), _CLOCKS):
        if pd.to_datetime(slashed[:1], format=day + clock, errors="coerce").notna().all():
            parsed = pd.to_datetime(slashed, format=day + clock, errors="coerce")
            readings += [parsed] if parsed.notna().all() else []
    orders = [pd.factorize(own, sort=True)[0] for own in readings]
    if not orders or any((own != orders[0]).any() for own in orders):
        fault = (
            "may have the day or the month first" if orders else "is not written in one known way"
        )
        raise ValueError(
            f"{times.name!r} holds {distinct[iso.isna().argmax()]!r}, and {fault}; write dates "
            "year first, as in 2026-03-31 14:05"
        )
    return orders[0][cells]
