"""What the pictures share: a figure that notebooks show, colours, and users' text as labels."""

import io
import textwrap
from typing import Any

import matplotlib
from matplotlib.figure import Figure

BLUE, GREY, FAINT = "#2a6fb0", "#8a8a8a", "#f0f0f0"
PALETTE = matplotlib.color_sequences["tab10"]


class Picture(Figure):
    """It is not known to pyplot, so it needs no closing and no display."""

    def __init__(self, width: float, height: float) -> None:
        super().__init__((width, height), layout="constrained")

    def _repr_png_(self) -> bytes:
        self.savefig(buffer := io.BytesIO(), format="png")
        return buffer.getvalue()


def label(text: Any, width: int = 30, n_lines: int = 1) -> str:
    """A long name keeps both ends, since names often differ only there. $ is no formula."""
    text = " ".join("".join(c if c.isprintable() else " " for c in str(text)).split())
    if len(text) > (most := width * n_lines - 6 * (n_lines - 1)):
        text = f"{text[: most // 2]}…{text[-((most - 1) // 2) :]}"
    # Lines may break after an underscore, as they do after a hyphen.
    lines = textwrap.wrap(text.replace("_", "_\0 "), width) if n_lines > 1 else [text]
    return "\n".join(lines).replace("\0 ", "").replace("\0", "").replace("$", r"\$")


def tidy(axes: Any, *hidden: str) -> Any:
    axes.spines[["top", "right", *hidden]].set_visible(False)
    axes.tick_params(labelsize=9)
    return axes
