"""Whether a file in which we find no antibodies may have some all the same. If so, it is never judged by its labels."""

import re
from collections.abc import Iterable, Iterator

from ..study.errors import listed
from .features import ANTIBODY, is_like_an_antibody
from .matrices import Modality, column_names
from .modalities import feature_types
from .stores import Store

# Common antibodies whose names no gene has.
ONLY_ANTIBODIES = re.compile(r"cd(3|8|11[bc]|15|16|20|21|25|45(r[ao])?|56|57|62l|127|161|197|279|335)|.*igg\d.*", re.I)
OF_PROTEINS = re.compile(r"(?<![a-z])(adts?|prot(eins?)?(?!.?coding)|antibod(y|ies)|cite|abseq|dsb|clr)(?![a-z])", re.I)
IN_ANNOTATIONS = re.compile(
    r"(n_?|total_)?(count|feature|umi)s?_(adts?|prot(?!ein_coding)|antibod)|(adt|prot)(:|_(total|count|n_))", re.I
)
IN_UNS = re.compile(r"(adts?|prot(eins?)?|antibod(y|ies))(_(names|counts|expression))?$", re.IGNORECASE)
OTHER_ASSAYS = re.compile(r"atac|peaks?|airr|[tb]cr|vdj|hto|hash|crispr|gdo|guide|multiplex", re.IGNORECASE)


def signs_of_antibodies(store: Store, rna: str) -> Iterator[str]:
    """Each as a clause. `rna` names that modality."""
    for name in store.keys() - {"", rna}:
        if not OTHER_ASSAYS.search(name):
            yield f"there is a modality {name!r}"
    genes = {name for matrix in store[rna].matrices.values() for name in matrix.var.index}
    for modality in {name: store[name] for name in ("", rna)}.values():
        yield from _among_tables(modality, genes)
    for matrix in store[rna].matrices.values():
        if len(names := _named_so(matrix.var.index)) > 1:
            yield f"the features include {listed(names, 4)}"
        if types := [kind for kind in set(feature_types(matrix.var)) if re.search("custom|antigen|seq", kind)]:
            yield f"some features are of the type {listed(types)}"


def _among_tables(modality: Modality, genes: set[str]) -> Iterator[str]:
    signs = ("obsm", OF_PROTEINS.search), ("uns", IN_UNS.match), ("obs", IN_ANNOTATIONS.match)
    for place, is_sign in signs:
        if found := list(filter(is_sign, map(str, getattr(modality, place)))):
            yield f"{place} has {listed(found, 4)}"
    for place, names in (("obs", modality.obs), *((key, column_names(node)) for key, node in modality.obsm.items())):
        markers = [name for name in map(str, names) if re.search(r"cd\d", name, re.IGNORECASE) and name not in genes]
        if len(found := list(filter(is_like_an_antibody, markers))) > 1:
            yield f"{place} has the columns {listed(found, 4)}"


def _named_so(names: Iterable[str]) -> list[str]:
    return [name for name in names if ONLY_ANTIBODIES.fullmatch(name) or ANTIBODY.search(name)]
