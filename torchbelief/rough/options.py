"""From the public functions' arguments to a decision system."""

from numbers import Real
from typing import Any

from torch import Tensor

from torchbelief.partitions import client_for
from torchbelief.rough.neighborhood import Neighborhoods
from torchbelief.rough.pawlak import CONVENTIONS, Partitions, Tolerances
from torchbelief.rough.systems import Approximate, System
from torchbelief.rough.table import Table
from torchbelief.tables.columns import check_choice


def prepare(
    X: Any,
    y: Any,
    radius: float | None,
    *,
    metric: str = "l2",
    missing: str | None = None,
    inconsistent: str = "positive",
    tolerance: float = 0.0,
    device: Any = None,
    backend: str = "auto",
) -> tuple[Table, System]:
    """The keywords are the options that the public functions share."""
    if y is None:
        raise ValueError("y is None; rough sets need each row's class")
    check_choice(inconsistent, "inconsistent", CONVENTIONS)
    if inconsistent != "positive" and (radius is not None or tolerance):
        raise ValueError(
            f"inconsistent={inconsistent!r} goes with neither a radius nor a tolerance"
        )
    table = Table.of(X, y, missing)
    system: System
    if radius is not None:
        device = device or (X.device if isinstance(X, Tensor) else "cpu")
        system = Neighborhoods(
            *table.values(missing), table.labels, radius, metric, device, backend, client_for(X)
        )
    else:
        codes = table.codes()
        kind = Tolerances if missing == "any" and not codes.all() else Partitions
        system = kind(codes, table.labels, inconsistent)
    return table, within(system, tolerance)


def within(system: System, tolerance: Any) -> System:
    if not (isinstance(tolerance, Real) and 0 <= float(tolerance) <= 1):
        raise ValueError(f"tolerance must be a number from 0 to 1; found {tolerance!r}")
    return Approximate(system, float(tolerance)) if tolerance else system
