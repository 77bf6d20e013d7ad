"""Recognises features by their names, and matches the many spellings of one antibody.

A file's features may be genes, antibodies, or things that are neither, such as sample tags and
CRISPR guides. An antibody's name is often decorated with its vendor, species, barcode or clone, so
that a user's `CD56` has to find `CD56_TotalSeqB` and `CD56:NCAM16.2`.
"""

import difflib
import re
from collections.abc import Collection, Sequence

from ..study.errors import StudyError, quote_all

# The marks of 10x and BioLegend (TotalSeq) and of BD (pAbO), and those that people add to tell
# antibodies from genes. A final AB must be in capitals, because H2-Ab is a gene.
ANTIBODY_MARK = re.compile(
    r"(?i:total[-_]?seq|pAbO$|^(adt|ab|prot|protein|cite)[-_:]"
    r"|[-_:.](adt|prot|protein|total[a-d])$)"
    r"|[-_:.]AB$"
)
CD_NUMBER = re.compile(r"CD\d+[a-z]{0,2}(\.\d)?", re.IGNORECASE)

# CITE-seq-Count puts a tag's barcode after whatever the user called the tag, such as a donor's
# name, so only the barcode shows what it is. The paragraphs are BioLegend's hashtags for humans,
# its first six for mice, and those of the first cell hashing study (GSE108313).
HASHTAG_BARCODES = """
    GTCAACTCTTTAGCG TGATGGCCTATTGGG TTCCGCCTCTCTTTG AGTAAGTTCAGCGTA AAGTATCGTTTCGCA
    GGTTGCCAGATGTCA TGTCTTTCCTGCCAG CTCCTCTGCAATTAC CAGTAGTCACGGTCA ATTGACCCGCGTTAG
    TAACGACCAGCCATA AAATCTCTCAGGCTC CTGTATGTCCGATTG TAAGATTCAGAGCGA

    ACCCACCAGTAAGAC GGTCGAGAGCATTCA CTTGCCGCATGTCAT AAAGCATTCTTCACG CTTTGTCTTTGTGAG
    TATGCTGCCACGGTA

    AGGACCATCCAA ACATGTTACCGT AGCTTACTATCC TCGATAATGCGA GAGGCTGAGCTA GTGTGACGTATT
    ACTGTCTAACGG TATCACATCGGT
"""

# Hashtags by name, by TotalSeq number (0251 to 0265, and 0301 to 0315 for mice) and by barcode; and
# the tags of CellPlex, BD and MULTI-seq.
SAMPLE_TAG = re.compile(
    r"hash|^tag_?[01]?\d(?!\d)|(^|[-_. ])(hto|cmo|lmo)([-_. \d]|[a-z]?$)|sample[-_. ]?tag|stAbO$"
    r"|^(donor|patient|sample|pool)[-_. ]?(\d+|[a-z])($|[-_. ])"
    r"|multi([-_. ]?seq|plex)|(^|[-_. ]|seq)[a-d]0(25[1-9]|26[0-5]|30[1-9]|31[0-5])(?!\d)"
    rf"|(?<![ACGT])({'|'.join(HASHTAG_BARCODES.split())})",
    re.IGNORECASE,
)

# Rows that CITE-seq-Count, or a spreadsheet, adds to a table of counts.
READ_TALLY = re.compile(
    r"^(unmapped|no[-_.]match|ambiguous|bad[-_.]struct|total([-_.]reads)?)$", re.IGNORECASE
)

# Columns that Seurat and scanpy keep about each cell, which come along when a table is exported.
CELL_ANNOTATION = re.compile(
    r"^(n(Count|Feature)[._]|n_(counts|genes|umis?)|(log1p_)?total_counts|log1p_n_"
    r"|(percent|pct)[._])"
    r"|_snn_res\."
    r"|^(.*clusters?|(leiden|louvain).*|orig\.ident|batch|cell[-_. ]?type|(umap|tsne)[-_ ]?\d"
    r"|Unnamed: \d+|index)$",
    re.IGNORECASE,
)

# What may be found among antibodies and is none, by the words in which the user is told.
NOT_ANTIBODIES = {
    "sample tags": SAMPLE_TAG,
    "tallies of reads": READ_TALLY,
    "annotations of the cells": CELL_ANNOTATION,
}

# CRISPR guides and sample tags among the genes. Each marks a group of cells exactly, and no encoder
# is meant to keep it.
GUIDE_OR_TAG = re.compile(
    r"(?i:[-_.|](sg(rna)?|g(rna)?|guide)[-_.]?\d{1,2}$"
    r"|(^|[-_.|])(sgrna|grna|guide|protospacer)([-_.|]|\d|$)"
    r"|^(ntc|no[nt]?[-_. ]?target(ing)?|neg(ative)?[-_. ]?(ctrl|control)|hashtag|hto|cmo|sampletag)"
    r"([-_. ]|\d|$))"
    r"|^sg[-_]?[A-Z]"
)

# The genome's name before a gene's, as in GRCh38_CD3E.
HUMAN_GENOME = re.compile(r"^(GRCh3\d|hg\d\d|HUMAN)(-\d{4}-A)?[-_]+")
MOUSE_GENOME = re.compile(r"^(GRCm3\d|mm(9|10|39)|MOUSE)(-\d{4}-A)?[-_]+")

# The decorations of an antibody's name, in lower case.
SPECIES = r"(?:hu|ms|rt){1,3}|human|mouse|(?<=/)rat"
ANTIBODY_PREFIX = re.compile(
    rf"^((adt|ab|prot|protein|cite|anti|{SPECIES}"
    r"|(total-?seq™?-?)?[a-d]\d{4}|total-?seq™?-?[a-d]?)[-_.:/ ]+)*"
    r"([hm](?=cd\d))?"
)
ANTIBODY_SUFFIX = re.compile(
    # BD's |gene|AHS0037|pAbO, as R and Seurat respell it.
    r"([-.][^-.]+[-.]a[a-z]{2}\d{4}[-.]pabo$)"
    r"|([-_.: ]+(total[-_]?(seq)?[-_ ]?[a-d]?|ts[a-d]|adt|(?<!tcr.)ab|pabo|prot|protein|antibody"
    r"|[acgt]{8,}|[a-d]0\d{3}))+$"
)

# A marker followed by a clone or by other names: CD3:UCHT1 (BD), CD197 (CCR7) or CD20-2H7. In
# CD45_RA and CD8_alpha the second part belongs to the marker's name, so they do not match.
MARKER_WITH_ALIAS = re.compile(
    r"(.+?) ?(?::(.+)|\((.+)\))"
    r"|(cd\d+[a-z]*)[-_. ]+(?![-_. ]|(?:alpha|beta|zeta)$)((?=.*[a-z])\S{3,})"
)
SHORTEST_ALIAS = 3  # characters


def explain_non_antibody(*names: str) -> str:
    """Says what a feature is if it is no antibody, and gives "" if it may be one.

    `names` are all that describe the one feature: its name, id, barcode and type.
    """
    for description, pattern in NOT_ANTIBODIES.items():
        if any(pattern.search(name) for name in names):
            return description
    return ""


def is_like_an_antibody(name: str) -> bool:
    """Says whether a name is marked as an antibody's, or is a CD number such as CD45RA."""
    return bool(ANTIBODY_MARK.search(name) or CD_NUMBER.fullmatch(name))


def strip_genome_prefix(names: list[str]) -> list[str]:
    """Removes the genome's name from the front of gene names.

    In a file of two species the mouse genes keep theirs, so that they never pass for human ones.
    """
    has_human_genes = any(HUMAN_GENOME.match(name) for name in names)
    prefix = HUMAN_GENOME if has_human_genes else MOUSE_GENOME
    return [prefix.sub("", name) for name in names]


def match_antibody(wanted: str, names: Sequence[str], genes: Collection[str], subject: str) -> int:
    """Gives the position of the name that matches `wanted`, and stops unless exactly one does."""
    matches = find_matches(wanted, names, genes)
    if len(matches) > 1:
        matched_names = quote_all(names[position] for position in matches)
        raise StudyError(
            f"Protein {wanted!r} matches several columns of {subject}: {matched_names}. "
            "Name one exactly."
        )
    if not matches:
        closest = sort_by_similarity(wanted, names)
        raise StudyError(
            f"Protein {wanted!r} is not among {subject}. Closest first: {quote_all(closest, 15)}."
        )
    return matches[0]


def find_matches(wanted: str, names: Sequence[str], genes: Collection[str] = ()) -> list[int]:
    """Finds the positions of the antibody names that may mean `wanted`.

    Exact matches come first. Failing those, names are compared without their decorations, and last
    by their aliases. `genes` are the file's gene names, which tell whether a final "-1" was added.
    """
    exact_matches = [position for position, name in enumerate(names) if name == wanted]
    if exact_matches:
        return exact_matches

    key = _remove_separators(_remove_decorations(wanted))
    plain_matches = [
        position for position, name in enumerate(names) if key in _list_spellings(name, genes)
    ]
    if plain_matches:
        return plain_matches

    return [position for position, name in enumerate(names) if key in _list_aliases(name)]


def sort_by_similarity(wanted: str, names: Sequence[str]) -> list[str]:
    """Sorts antibody names so that those most like `wanted` come first, as suggestions."""
    plain_wanted = _remove_decorations(wanted)

    def measure_similarity(name: str) -> float:
        return difflib.SequenceMatcher(None, plain_wanted, _remove_decorations(name)).ratio()

    return sorted(names, key=measure_similarity, reverse=True)


def _list_spellings(name: str, genes: Collection[str]) -> set[str]:
    """Lists what a name may stand for, without its case, vendor, barcode and clone number."""
    # BD's names have parts, as in CD56|NCAM1|AHS0019|pAbO. For HLA-DR, the gene that it gives
    # there is that of another protein.
    parts = name.replace("HLA-DR|CD74|", "HLA-DR|").split("|")

    spellings = set()
    for part in parts:
        plain = _remove_decorations(part)
        spellings.add(plain)

        # CD4-1 is CD4, renamed to differ from a gene or from another clone. But PD-1 is not PD.
        numbered = re.fullmatch(r"(.+)[-._]\d", plain)
        if numbered:
            stem = numbered[1]
            if re.fullmatch(r"cd\d+[a-z]*", stem) or stem.upper() in genes:
                spellings.add(stem)
    return set(map(_remove_separators, spellings))


def _list_aliases(name: str) -> set[str]:
    """Lists the marker and the other names in one such as "CD197 (CCR7)"."""
    match = MARKER_WITH_ALIAS.fullmatch(_remove_decorations(name))
    if not match:
        return set()

    # Whichever alternative of the pattern matched, it filled two of the groups.
    marker, all_aliases = [group for group in match.groups() if group]
    parts = re.split(r"[_ ]and[_ ]|, *|_", all_aliases)
    aliases = [part for part in parts if len(part) >= SHORTEST_ALIAS]
    return set(map(_remove_separators, [marker, all_aliases, *aliases]))


def _remove_decorations(name: str) -> str:
    """Gives an antibody's name in lower case, without its vendor, species and barcode."""
    first_part = name.split("|")[0].strip().casefold()
    without_prefix = ANTIBODY_PREFIX.sub("", first_part)
    return ANTIBODY_SUFFIX.sub("", without_prefix)


def _remove_separators(name: str) -> str:
    """Removes separators, except between two digits, because cd3.1 is not CD31."""
    joined = re.sub(r"(?<!\d)[-_. ]|[-_. ](?!\d)", "", name)
    return joined.replace("-", ".").replace("_", ".")
