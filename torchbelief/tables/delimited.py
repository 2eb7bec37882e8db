"""Delimited text, a block of rows at a time."""

from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import chain, islice
from typing import TextIO

import pyarrow as pa

from torchbelief.tables.columns import refuse_repeats
from torchbelief.tables.layout import RECORDS_TO_JUDGE, find_layout
from torchbelief.tables.options import Reading
from torchbelief.tables.splitting import Block, Splitter, Types

MOST_CHARACTERS_IN_LINE = 2**24
_LINES_TO_JUDGE = 2000
_BLOCK_CHARACTERS = 2**22
# A part stays in the cache, unless its columns would then be too short to be worth a call.
_PART_CHARACTERS, _PART_CHARACTERS_PER_COLUMN = 2**18, 2**12
_MOST_LINES_IN_CELL = 10_000


class Delimited:
    """Each way of reading starts from the first row."""

    def __init__(self, file: TextIO, reading: Reading) -> None:
        self._file = file
        lines = _first(islice(self._lines(), reading.skip_lines, None))
        self.layout = find_layout(lines, reading)
        names = [name for name in self.layout.names if name]
        refuse_repeats(names, set(names))
        self._splitter = Splitter(self.layout)
        self._n_lines_above = reading.skip_lines + self.layout.first_line
        self._n_judged = sum(map(len, lines[self.layout.first_line :]))

    def head(self) -> Block:
        """The cells of some first rows. A column without a name may be filled only far down."""
        size = self._n_judged if all(self.layout.names) else _BLOCK_CHARACTERS
        return self._splitter.cells(next(self._texts(size)), 0)

    def blocks(self, types: Types) -> Iterator[Block]:
        """At least one. Its columns have the `types` if it bears them out, and else are text."""
        n_rows = 0
        for text in self._texts(_BLOCK_CHARACTERS):
            yield (
                block := self._splitter.numbers(text, types) or self._splitter.cells(text, n_rows)
            )
            n_rows += len(block.table)

    def whole(self, types: Types) -> Block:
        size = max(_PART_CHARACTERS, _PART_CHARACTERS_PER_COLUMN * len(self.layout.names))
        split = partial(self._splitter.numbers, types=types)
        with ThreadPoolExecutor(pa.cpu_count()) as pool:
            texts = self._texts(size)
            first = next(texts)  # a small file starts no thread
            others = pool.map(split, texts) if types else []
            found = [split(first), *others]
        blocks = [own for own in found if own is not None]
        if len(blocks) < len(found):
            blocks = list(self.blocks({}))
        tables, n_empty = zip(*blocks, strict=True)
        return Block(pa.concat_tables(tables), sum(n_empty))

    def _lines(self) -> Iterator[str]:
        while line := self._file.readline(MOST_CHARACTERS_IN_LINE + 1):
            if len(line) > MOST_CHARACTERS_IN_LINE:
                raise ValueError(f"a line has over {MOST_CHARACTERS_IN_LINE:,} characters")
            yield line

    def _texts(self, size: int) -> Iterator[str]:
        """At least one, of whole rows."""
        self._file.seek(0)
        deque(islice(self._lines(), self._n_lines_above), maxlen=0)
        rest = iter(partial(self._file.read, size), "")
        for text in chain([next(rest, "")], rest):
            parts, n_quotes = [text], text.count('"') if '"' in text else 0
            for line in islice(self._lines(), _MOST_LINES_IN_CELL):  # on to the end of a row
                parts.append(line)
                if not (n_quotes := n_quotes + line.count('"')) % 2:
                    break
            yield "".join(parts)


def _first(lines: Iterable[str]) -> list[str]:
    """Enough for the records that are judged. Only a quote can make one span lines."""
    first, size, n_filled, is_quoted = [], 0, 0, False
    for line in islice(lines, _LINES_TO_JUDGE):
        first.append(line)
        size, n_filled = size + len(line), n_filled + bool(line.strip(" \t\r\n;|,"))
        is_quoted = is_quoted or '"' in line
        if size > MOST_CHARACTERS_IN_LINE or (n_filled > RECORDS_TO_JUDGE and not is_quoted):
            break
    return first
