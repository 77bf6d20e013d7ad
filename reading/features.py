"""What a feature's name says that it is: an antibody, a tag that is none, or a gene of some genome."""

import re

# 10x and BioLegend (TotalSeq), BD (pAbO), and what people add to tell antibodies from genes. H2-Ab is a gene.
ANTIBODY = re.compile(
    r"(?i:total[-_]?seq|pAbO$|^(adt|ab|prot|protein|cite)[-_:]|[-_:.](adt|prot|protein|total[a-d])$)|[-_:.]AB$"
)
# CITE-seq-Count puts a tag's barcode after whatever the user called it, such as a donor's name.
HASHTAG_BARCODES = """
    GTCAACTCTTTAGCG TGATGGCCTATTGGG TTCCGCCTCTCTTTG AGTAAGTTCAGCGTA AAGTATCGTTTCGCA GGTTGCCAGATGTCA TGTCTTTCCTGCCAG
    CTCCTCTGCAATTAC CAGTAGTCACGGTCA ATTGACCCGCGTTAG TAACGACCAGCCATA AAATCTCTCAGGCTC CTGTATGTCCGATTG TAAGATTCAGAGCGA
    ACCCACCAGTAAGAC GGTCGAGAGCATTCA CTTGCCGCATGTCAT AAAGCATTCTTCACG CTTTGTCTTTGTGAG TATGCTGCCACGGTA
    AGGACCATCCAA ACATGTTACCGT AGCTTACTATCC TCGATAATGCGA GAGGCTGAGCTA GTGTGACGTATT ACTGTCTAACGG TATCACATCGGT
"""  # BioLegend's for humans, its first six for mice, and those of the first cell hashing study (GSE108313)
# What Seurat and scanpy keep about each cell, and so what comes along when a table is exported.
ANNOTATION = re.compile(
    r"^(n(Count|Feature)[._]|n_(counts|genes|umis?)|(log1p_)?total_counts|log1p_n_|(percent|pct)[._])|_snn_res\."
    r"|^(.*clusters?|(leiden|louvain).*|orig\.ident|batch|cell[-_. ]?type|(umap|tsne)[-_ ]?\d|Unnamed: \d+|index)$",
    re.IGNORECASE,
)
NOT_ANTIBODIES = {
    # Hashtags by name and by TotalSeq number (0251 to 0265, and 0301 to 0315 for mice), CellPlex, BD, MULTI-seq.
    "sample tags": re.compile(
        r"hash|^tag_?[01]?\d(?!\d)|(^|[-_. ])(hto|cmo|lmo)([-_. \d]|[a-z]?$)|sample[-_. ]?tag|stAbO$"
        r"|^(donor|patient|sample|pool)[-_. ]?(\d+|[a-z])($|[-_. ])"
        r"|multi([-_. ]?seq|plex)|(^|[-_. ]|seq)[a-d]0(25[1-9]|26[0-5]|30[1-9]|31[0-5])(?!\d)"
        rf"|(?<![ACGT])({'|'.join(HASHTAG_BARCODES.split())})",
        re.IGNORECASE,
    ),
    # Rows that CITE-seq-Count, or a spreadsheet, adds.
    "tallies of reads": re.compile(r"^(unmapped|no[-_.]match|ambiguous|bad[-_.]struct|total([-_.]reads)?)$", re.I),
    "annotations of the cells": ANNOTATION,
}
# CRISPR guides and sample tags among the genes. Each marks a group exactly, and no encoder is meant to keep it.
NO_GENE = re.compile(
    r"(?i:[-_.|](sg(rna)?|g(rna)?|guide)[-_.]?\d{1,2}$|(^|[-_.|])(sgrna|grna|guide|protospacer)([-_.|]|\d|$)"
    r"|^(ntc|no[nt]?[-_. ]?target(ing)?|neg(ative)?[-_. ]?(ctrl|control)|hashtag|hto|cmo|sampletag)([-_. ]|\d|$))"
    r"|^sg[-_]?[A-Z]"
)
HUMAN = re.compile(r"^(GRCh3\d|hg\d\d|HUMAN)(-\d{4}-A)?[-_]+")
MOUSE = re.compile(r"^(GRCm3\d|mm(9|10|39)|MOUSE)(-\d{4}-A)?[-_]+")


def why_no_antibody(*names: str) -> str:
    """By any of a feature's name, id, barcode and type. Empty for what may be an antibody."""
    return next((kind for kind, pattern in NOT_ANTIBODIES.items() if any(map(pattern.search, names))), "")


def is_like_an_antibody(name: str) -> bool:
    return bool(ANTIBODY.search(name) or re.fullmatch(r"CD\d+[a-z]{0,2}(\.\d)?", name, re.IGNORECASE))


def without_genome(names: list[str]) -> list[str]:
    """In a file of two species the mouse genes keep their prefix, so that they never pass for human ones."""
    prefix = HUMAN if any(map(HUMAN.match, names)) else MOUSE
    return [prefix.sub("", name) for name in names]
