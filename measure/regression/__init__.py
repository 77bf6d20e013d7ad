"""Regressions that measure where, on the way from the RNA to a prediction, information is lost.

A *target* is a number for each cell that a model should keep: an antibody, a label or a gene
programme. A *level* is a stage at which it can be predicted from the cell: the RNA, each layer of
the encoder, the final embedding z, and the model's own prediction head.

1. Several ridge regressions, the *readers*, predict the target from the level's values. Some are
   linear and some use Gaussian kernels. Each cell is predicted by a fit that left it out.
2. A *blend* joins the readers' predictions by non-negative least squares.
3. The level's *skill* is the blend's R² within donors.
4. A *share* is one level's skill less the next level's. If the RNA has a skill of 0.8 and z of
   0.5, the encoder's share is 0.3: it loses 30% of the target's variance.

`fitting.py` is the way in. It rests on `top_level.py` (the RNA's readers, which all models have in
common), `targets.py` (the blends of one target), `layers.py` (the layers before z) and `skills.py`
(R² and its standard error). `shares.py` turns its result into rows of the table of figures.
`within_labels.py` stands apart, and fits one plain regression within each cell type.
"""
