"""Words for the terminal."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def note(message: str) -> None:
    """Standard output is kept for results."""
    if os.environ.get("RANK", "0") == "0":  # under torchrun, one process speaks
        print(message, file=sys.stderr)


@contextmanager
def notes_on(path: Path) -> Iterator[list[str]]:
    """A list for what reading a file passes over or guesses. It may explain an error too."""
    notes: list[str] = []
    try:
        yield notes
    finally:
        for text in notes:
            note(plain(f"{path}: {text}"))


def plain(text: str) -> str:
    """Line breaks and terminal codes in a user's text are shown, not obeyed."""
    return (
        text
        if text.isprintable()
        else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
    )
