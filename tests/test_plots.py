"""Figures for a paper."""

import io

import matplotlib as mpl
import pytest
from matplotlib.container import ErrorbarContainer
from matplotlib.figure import Figure
from matplotlib.text import Text

from cellclaims import diagnose, rank, scan

LONG = "CD8+ T cells that cost $5 and $6, with a name that goes on, and on, and further on still"


@pytest.mark.parametrize("kind", ["diagnosis", "genes", "scan", "ranking"])
def test_a_figure_has_its_tables_intervals_and_whole_editable_text(pbmc, kind):
    pbmc.obsm["X_4"] = pbmc.obsm["X_z"][:, :4]
    pbmc.obs["cell_type"] = pbmc.obs["cell_type"].cat.rename_categories({"CD8+ T cells": LONG})
    asked = {"label": "cell_type", "groups": {"CD4": ["CD4+ T cells"], LONG: [LONG]}, "proteins": ["CD8a", "CD4"]}
    settings = dict(mpl.rcParams)
    if kind == "scan":
        found = scan(pbmc, label="cell_type", proteins=["CD8a"], embedding="X_4")
        figure, row = found.plot(), found.table.iloc[0]
    elif kind == "ranking":
        found = rank(pbmc, **asked, embeddings={LONG: "X_4", "PCA": "X_z"})
        figure, row = found.plot(), {end: found.table[f"gap_{end}"][1] for end in ("low", "high")}
    else:
        found = diagnose(pbmc, **asked, embedding="X_4")
        figure, row = found.plot(genes=kind == "genes"), (found.genes if kind == "genes" else found.overall).iloc[0]
    assert isinstance(figure, Figure)
    bars = next(one for one in figure.axes[0].containers if isinstance(one, ErrorbarContainer))
    assert bars.lines[2][0].get_segments()[0][:, 0] == pytest.approx([100 * row["low"], 100 * row["high"]])

    figure.savefig(svg := io.StringIO(), format="svg")
    figure.savefig(pdf := io.BytesIO(), format="pdf")
    assert f">{figure.get_suptitle()}</text>" in svg.getvalue()
    assert b"/FontFile2" in pdf.getvalue()
    assert b"/Type3" not in pdf.getvalue()
    figure.draw_without_rendering()
    drawn = figure.get_tightbbox()
    assert figure.bbox_inches.contains(*drawn.p0)
    assert figure.bbox_inches.contains(*drawn.p1)
    assert not any(text.get_parse_math() for text in figure.findobj(Text) if "$" in text.get_text())
    assert dict(mpl.rcParams) == settings
