"""What a feature's name says that it is: an antibody as panels spell it, a tag that is none, or a gene."""

import difflib
import re
from collections.abc import Collection, Sequence

from ..study.errors import StudyError, quote_all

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
    "tallies of reads": re.compile(
        r"^(unmapped|no[-_.]match|ambiguous|bad[-_.]struct|total([-_.]reads)?)$", re.I
    ),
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

SPECIES = r"(?:hu|ms|rt){1,3}|human|mouse|(?<=/)rat"
PREFIX = re.compile(
    rf"^((adt|ab|prot|protein|cite|anti|{SPECIES}|(total-?seq™?-?)?[a-d]\d{{4}}|total-?seq™?-?[a-d]?)[-_.:/ ]+)*"
    r"([hm](?=cd\d))?"
)
SUFFIX = re.compile(
    r"([-.][^-.]+[-.]a[a-z]{2}\d{4}[-.]pabo$)"  # BD's |gene|AHS0037|pAbO, as R and Seurat respell it
    r"|([-_.: ]+(total[-_]?(seq)?[-_ ]?[a-d]?|ts[a-d]|adt|(?<!tcr.)ab|pabo|prot|protein|antibody|[acgt]{8,}"
    r"|[a-d]0\d{3}))+$"
)
# A clone or other names after a marker: CD3:UCHT1 (BD), CD197 (CCR7), CD20-2H7. In CD45_RA, it is part of the name.
WITH_ALIAS = re.compile(
    r"(.+?) ?(?::(.+)|\((.+)\))|(cd\d+[a-z]*)[-_. ]+(?![-_. ]|(?:alpha|beta|zeta)$)((?=.*[a-z])\S{3,})"
)


def explain_non_antibody(*names: str) -> str:
    """By any of a feature's name, id, barcode and type. Empty for what may be an antibody."""
    return next(
        (kind for kind, pattern in NOT_ANTIBODIES.items() if any(map(pattern.search, names))), ""
    )


def is_like_an_antibody(name: str) -> bool:
    return bool(
        ANTIBODY.search(name) or re.fullmatch(r"CD\d+[a-z]{0,2}(\.\d)?", name, re.IGNORECASE)
    )


def without_genome(names: list[str]) -> list[str]:
    """In a file of two species the mouse genes keep their prefix, so that they never pass for human ones."""
    prefix = HUMAN if any(map(HUMAN.match, names)) else MOUSE
    return [prefix.sub("", name) for name in names]


def list_spellings(name: str, genes: Collection[str] = ()) -> set[str]:
    """What a name may stand for, less its case, vendor, barcode and clone number."""
    found = set()
    for part in name.replace("HLA-DR|CD74|", "HLA-DR|").split(
        "|"
    ):  # BD gives another protein's gene there
        found.add(cleaned := _bare(part))
        # CD4-1 is CD4, renamed to differ from a gene or a clone. PD-1 is not PD.
        numbered = re.fullmatch(r"(.+)[-._]\d", cleaned)
        if numbered and (re.fullmatch(r"cd\d+[a-z]*", numbered[1]) or numbered[1].upper() in genes):
            found.add(numbered[1])
    return set(map(_tight, found))


def _bare(name: str) -> str:
    return SUFFIX.sub("", PREFIX.sub("", name.split("|")[0].strip().casefold()))


def _tight(name: str) -> str:
    """Separators go, except between digits: cd3.1 is not CD31."""
    return re.sub(r"(?<!\d)[-_. ]|[-_. ](?!\d)", "", name).replace("-", ".").replace("_", ".")


def find_matches(wanted: str, names: Sequence[str], genes: Collection[str] = ()) -> list[int]:
    exact = [place for place, name in enumerate(names) if name == wanted]
    cleaned = _tight(_bare(wanted))
    plain = [place for place, name in enumerate(names) if cleaned in list_spellings(name, genes)]
    return (
        exact or plain or [place for place, name in enumerate(names) if cleaned in _aliases(name)]
    )


def _aliases(name: str) -> set[str]:
    if not (found := WITH_ALIAS.fullmatch(_bare(name))):
        return set()
    marker, others = filter(None, found.groups())
    each = [other for other in re.split(r"[_ ]and[_ ]|, *|_", others) if len(other) > 2]
    return set(map(_tight, [marker, others, *each]))


def find_closest(wanted: str, names: Sequence[str]) -> list[str]:
    return sorted(
        names, key=lambda name: -difflib.SequenceMatcher(None, _bare(wanted), _bare(name)).ratio()
    )


def match_antibody(wanted: str, names: Sequence[str], genes: Collection[str], where: str) -> int:
    found = find_matches(wanted, names, genes)
    if len(found) > 1:
        both = quote_all(names[place] for place in found)
        raise StudyError(
            f"Protein {wanted!r} matches several columns of {where}: {both}. Name one exactly."
        )
    if not found:
        raise StudyError(
            f"Protein {wanted!r} is not among {where}. Closest first: {quote_all(find_closest(wanted, names), 15)}."
        )
    return found[0]
