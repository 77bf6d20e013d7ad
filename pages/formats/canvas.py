"""The matplotlib figure that every plot is drawn on.

Importing matplotlib is slow, so this module is imported only to draw a plot that is not cached.
"""

import io
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib.figure
from matplotlib import rc_context, style

EDITABLE_TEXT_SETTINGS: Any = {
    "svg.fonttype": "none",  # text, and not outlines
    "pdf.fonttype": 42,  # TrueType
    "ps.fonttype": 42,
    "text.parse_math": False,  # a "$" in a label starts no formula
}
DRAWING_SETTINGS: Any = EDITABLE_TEXT_SETTINGS | {
    "svg.hashsalt": "cellclaims",  # so that the ids in an SVG are the same in every run
    "font.size": 9,
    "lines.markersize": 3.5,
    "axes.titley": 1.0,  # or matplotlib would measure all the ticks again to place each title
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}

# matplotlib's settings are global, so only one thread at a time may change them.
_settings_lock = threading.RLock()


class EditableFigure(matplotlib.figure.Figure):
    """A figure whose text stays editable text in a PDF or SVG."""

    def savefig(self, *arguments: Any, **keywords: Any) -> None:
        """Saves the figure as matplotlib does, with editable text.

        matplotlib decides how to store text only when it saves, and by then the settings are the
        caller's. So ours are put back for that moment.
        """
        with _settings_lock, rc_context(EDITABLE_TEXT_SETTINGS):
            super().savefig(*arguments, **keywords)

    def freeze_layout(self) -> None:
        """Lays the figure out once, and removes its layout engine.

        With a layout engine, every save would first draw the figure an extra time.
        """
        engine = self.get_layout_engine()
        if engine:
            engine.execute(self)
        self.set_layout_engine(None)

    def _repr_png_(self) -> bytes:
        png = io.BytesIO()
        self.savefig(png, format="png")
        return png.getvalue()


@contextmanager
def open_blank_figure() -> Iterator[EditableFigure]:
    """Gives a figure to draw on, with our settings in force until the `with` block ends.

    Its background is white, so that it reads the same on light and dark pages.
    """
    with _settings_lock, style.context(["default", DRAWING_SETTINGS]), warnings.catch_warnings():
        # A glyph that matplotlib's font lacks does no harm: the viewer's fonts draw an SVG's text.
        warnings.filterwarnings("ignore", "Glyph")
        yield EditableFigure(layout="constrained", facecolor="white")
