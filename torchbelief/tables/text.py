"""Files as text, in whatever encoding they were saved."""

import codecs
import gzip
import math
import re
from pathlib import Path
from typing import Any, TextIO

_SAMPLE_BYTES = 1 << 16
_WIDE = ["utf_16", "utf_16_le", "utf_16_be", "utf_32"]
_WESTERN = ["utf_8", "cp1252"]
_EASTERN = ["utf_8", "gb2312", "gb18030", "big5", "cp932", "cp1251"]
# Few texts are valid in these by chance. The second is read as its superset.
_SUREST = {"utf_8": "utf-8", "gb2312": "gb18030"}
_FOREIGN_WORD = re.compile(rb"[\x80-\xff]{4}|(?<![A-Za-z])[\x80-\xff]{2}(?![A-Za-z\x80-\xff])")


def check_exists(path: Path) -> None:
    if not path.exists():
        raise FileNotFoundError(f"there is no file {path}")


def open_text(path: Path, encoding: str | None = None) -> TextIO:
    """Line endings are left as they are."""
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    if encoding is None:
        with opener(path, "rb") as file:
            encoding = _encoding_of(_sample(file))
    try:
        is_utf8 = codecs.lookup(encoding).name == "utf-8"
        return opener(path, "rt", encoding="utf-8-sig" if is_utf8 else encoding, newline="")
    except LookupError:
        raise ValueError(f"{encoding!r} is not an encoding") from None


def read_text(path: Path) -> str:
    check_exists(path)
    try:
        with open_text(path) as file:
            return file.read()
    except ValueError as error:
        raise ValueError(f"cannot read {path}: {error}") from None


def _sample(file: Any) -> bytes:
    """The lines that can tell encodings apart: those that are not plain ASCII."""
    head = file.read(_SAMPLE_BYTES)
    if b"\0" in head or not head:
        return head
    file.seek(0)
    telling = bytearray()
    while len(telling) < _SAMPLE_BYTES and (block := file.read(1 << 18)):
        if not (end := file.readline(1 << 20)).isascii() or not block.isascii():
            lines = (line for line in (block + end).splitlines(True) if not line.isascii())
            telling += b"".join(lines).rstrip(b"\r\n") + b"\n"
    return bytes(telling[: telling.find(b"\n", _SAMPLE_BYTES) + 1 or None] or head)


def _encoding_of(sample: bytes) -> str:
    if sample.isascii() and 0 not in sample:
        return "utf-8"
    import charset_normalizer

    is_wide = sample[:2] in (codecs.BOM_LE, codecs.BOM_BE) or 20 * sample.count(0) > len(sample)
    # The library's guess among all encodings is poor on a table's few words, so it gets few.
    likely = _WIDE if is_wide else _EASTERN if _FOREIGN_WORD.search(sample) else _WESTERN
    readings = charset_normalizer.from_bytes(sample, threshold=math.inf, cp_isolation=likely)
    best = min(
        readings,
        key=lambda own: [name not in own.could_be_from_charset for name in _SUREST],
        default=None,
    )
    if best is None or "\0" in str(best):
        raise ValueError(
            "it holds NUL or other bytes that are not text, and is not named .xlsx or .parquet"
        )
    return next(
        (_SUREST[own] for own in _SUREST if own in best.could_be_from_charset), best.encoding
    )
