"""Antibody names as panels spell them."""

import difflib
import re
from collections.abc import Collection, Sequence

from ..study.errors import StudyError, listed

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


def spellings(name: str, genes: Collection[str] = ()) -> set[str]:
    """What a name may stand for, less its case, vendor, barcode and clone number."""
    found = set()
    for part in name.replace("HLA-DR|CD74|", "HLA-DR|").split("|"):  # BD gives another protein's gene there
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


def matches(wanted: str, names: Sequence[str], genes: Collection[str] = ()) -> list[int]:
    exact = [place for place, name in enumerate(names) if name == wanted]
    cleaned = _tight(_bare(wanted))
    plain = [place for place, name in enumerate(names) if cleaned in spellings(name, genes)]
    return exact or plain or [place for place, name in enumerate(names) if cleaned in _aliases(name)]


def _aliases(name: str) -> set[str]:
    if not (found := WITH_ALIAS.fullmatch(_bare(name))):
        return set()
    marker, others = filter(None, found.groups())
    each = [other for other in re.split(r"[_ ]and[_ ]|, *|_", others) if len(other) > 2]
    return set(map(_tight, [marker, others, *each]))


def closest(wanted: str, names: Sequence[str]) -> list[str]:
    return sorted(names, key=lambda name: -difflib.SequenceMatcher(None, _bare(wanted), _bare(name)).ratio())


def match_antibody(wanted: str, names: Sequence[str], genes: Collection[str], where: str) -> int:
    found = matches(wanted, names, genes)
    if len(found) > 1:
        both = listed(names[place] for place in found)
        raise StudyError(f"Protein {wanted!r} matches several columns of {where}: {both}. Name one exactly.")
    if not found:
        raise StudyError(
            f"Protein {wanted!r} is not among {where}. Closest first: {listed(closest(wanted, names), 15)}."
        )
    return found[0]
