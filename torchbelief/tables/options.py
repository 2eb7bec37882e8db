"""What a user may say about a file, in place of a guess."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from torchbelief.tables.columns import Columns

_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}


@dataclass
class Reading:
    """The options of `read_table`."""

    like: Columns | None = None
    as_text: Collection[str] = ()
    as_numbers: Collection[str] = ()
    worded: Collection[str] = ()
    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    header: bool | None = None
    names: Sequence[str] | None = None
    skip_lines: int = 0
    missing: Collection[str] | None = None
    sheet: str | None = None

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise ValueError(f"the decimal mark must be '.' or ','; found {self.decimal!r}")
        if self.separator is not None:
            self.separator = _SEPARATOR_NAMES.get(self.separator, self.separator)
            if len(self.separator.encode()) != 1 or self.separator in '"\r\n':
                raise ValueError(
                    f"a separator is one character, 'tab' or 'space'; found {self.separator!r}"
                )
        if self.skip_lines < 0:
            raise ValueError(f"skip_lines cannot be negative; found {self.skip_lines}")
        for name in ("as_text", "as_numbers", "worded", "missing"):
            if isinstance(value := getattr(self, name), str):
                setattr(self, name, [value])
