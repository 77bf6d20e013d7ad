"""The matplotlib figure that every plot is drawn on. Only a plot that is not in the cache imports this."""

import io
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib.figure
from matplotlib import rc_context, style

EDITABLE: Any = {
    "svg.fonttype": "none",
    "pdf.fonttype": 42,
    "ps.fonttype": 42,
    "text.parse_math": False,
}
SETTINGS: Any = EDITABLE | {
    "svg.hashsalt": "cellclaims",
    "font.size": 9,
    "lines.markersize": 3.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}

_one_at_a_time = threading.RLock()  # matplotlib's settings are global


class EditableFigure(matplotlib.figure.Figure):
    """Its text stays text in a PDF or SVG. matplotlib decides that when saving, by settings that are the caller's."""

    def savefig(self, *arguments: Any, **keys: Any) -> None:
        with _one_at_a_time, rc_context(EDITABLE):
            super().savefig(*arguments, **keys)

    def fix_layout(self) -> None:
        """Lays the figure out once. With a layout engine, every save would first draw it an extra time."""
        if engine := self.get_layout_engine():
            engine.execute(self)
        self.set_layout_engine(None)

    def _repr_png_(self) -> bytes:
        self.savefig(png := io.BytesIO(), format="png")
        return png.getvalue()


@contextmanager
def blank_figure() -> Iterator[EditableFigure]:
    """Gives a figure to draw on, under our settings. Its white ground reads the same on light and dark pages."""
    with _one_at_a_time, style.context(["default", SETTINGS]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # in an SVG, the viewer's fonts draw the text
        yield EditableFigure(layout="constrained", facecolor="white")
