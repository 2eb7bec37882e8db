"""Words for the terminal."""

import os
import sys


def note(message: str) -> None:
    """Standard output is kept for results."""
    if os.environ.get("RANK", "0") == "0":  # under torchrun, one process speaks
        print(message, file=sys.stderr)


def plain(text: str) -> str:
    """Line breaks and terminal codes in a user's text are shown, not obeyed."""
    return (
        text
        if text.isprintable()
        else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
    )
