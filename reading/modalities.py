"""Which part of a file is RNA and which is antibodies."""

import re
from collections.abc import Collection
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd

from ..study.errors import StudyError, quote_all
from .features import ANTIBODY, NO_GENE, explain_non_antibody, is_like_an_antibody
from .joins import as_text, locate_ids
from .matrices import Matrix, Modality, column_names, encoding, read, read_table
from .stores import Store

ANTIBODY_TYPES = {"antibody capture", "adt", "protein", "prot", "ab", "protein expression"}
GENE_TYPES = {"gene expression", "gex", "rna"}
PANEL = re.compile(
    r"(prot(ein)?s?|adts?|antibod(y|ies))([-_. ]?(expression|counts?|raw|capture))?", re.I
)
LIKE_PANEL = re.compile(
    r"(?!.*(pca|umap|tsne|pred|head|imput|denois)).*(prot(ein(?!.?coding)|eom|s?(?![a-z]))|adt)",
    re.I,
)
BY_TYPE = "feature_types"


def feature_types(var: pd.DataFrame) -> list[str]:
    """In lower case; "" where none is given. A merge leaves them in several columns, each with gaps."""
    types = pd.Series("", var.index)
    for name in var:
        if re.fullmatch(
            r"(feature[_ ]?types?|modality)([-_.:].*)?", str(name).rpartition(":")[2], re.I
        ):
            column = pd.Series(as_text(var[name]), var.index).str.lower().replace("nan", "")
            types = types.mask(
                (column != "") & ~types.isin(list(GENE_TYPES | ANTIBODY_TYPES)), column
            )
    return types.tolist()


def _kinds_by_type(var: pd.DataFrame) -> tuple[np.ndarray, np.ndarray] | None:
    types = feature_types(var)
    genes, antibodies = (np.isin(types, list(of)) for of in (GENE_TYPES, ANTIBODY_TYPES))
    return (
        (genes if genes.any() else np.array(types) == "", antibodies)
        if genes.any() or antibodies.any()
        else None
    )


@lru_cache(4)  # a file's genes are asked about many times
def _kinds_by_name(names: tuple[str, ...]) -> list[np.ndarray]:
    """Masks of the antibodies, and of the tags and guides."""
    return [
        np.array([bool(pattern.search(name)) for name in names], bool)
        for pattern in (ANTIBODY, NO_GENE)
    ]


def _kinds(var: pd.DataFrame, known_antibodies: Any = ()) -> tuple[np.ndarray, np.ndarray]:
    """Masks of the genes and of the antibodies."""
    if by_type := _kinds_by_type(var):
        return by_type
    antibodies, are_tags = _kinds_by_name(tuple(var.index.tolist()))
    # By its name alone, CD4 in .raw could be the gene. So it never passes as an antibody, and it stays a gene
    # unless the whole panel is there.
    has_panel = pd.Index(known_antibodies).isin(var.index).all()
    return ~antibodies & ~are_tags & ~(var.index.isin(known_antibodies) & has_panel), antibodies


def _only(modality: Modality, antibodies: bool) -> Modality:
    kept, known = {}, []
    for name, matrix in modality.matrices.items():
        masks = _kinds(matrix.var, known)
        known = [*known, *matrix.var.index[masks[1]]]
        if masks[antibodies].any():
            kept[name] = matrix.select(masks[antibodies])
    return replace(modality, matrices=kept)


def rna_name(store: Store, key: str | None) -> str:
    names = [name for name in store if name]
    if not names and not key:
        return ""
    found = [name for name in names if name == key or (not key and name.lower() in GENE_TYPES)]
    found = found or ([] if key else [name for name in names if not LIKE_PANEL.match(name)])
    if len(found) != 1:
        raise StudyError(
            f"Cannot tell which modality is RNA among {quote_all(names)}. Set data.rna_key."
        )
    return found[0]


def find_rna(store: Store, key: str | None) -> Modality:
    """Genes only. Its cells are the study's cells."""
    return _only(store[rna_name(store, key)], antibodies=False)


def typed_antibodies(modality: Modality) -> set[str]:
    return {name for matrix in _only(modality, True).matrices.values() for name in matrix.var.index}


def without_genes(whole: Modality, genes: Collection[str]) -> tuple[Modality, list[str]]:
    """Of a file given as the antibodies, and what was left out. People often mark only some antibodies' names."""
    var, typed = next(iter(whole.matrices.values())).var, _only(whole, antibodies=True)
    rest = [name for name in var.index[~_kinds(var)[1]] if not explain_non_antibody(name)]
    if typed.matrices and (_kinds_by_type(var) or _are_genes(rest, genes)):
        return typed, rest
    return whole, []


def _are_genes(names: list[str], genes: Collection[str]) -> bool:
    """Most of a panel is named CD and a number, and under a third of even a targeted assay's genes."""
    is_unlike_a_panel = len(names) >= 30 and sum(map(is_like_an_antibody, names)) < len(names) / 3
    return is_unlike_a_panel or sum(name in genes for name in names) > 0.9 * len(names)


def find_antibodies(
    store: Store, key: str | None, rna_key: str | None, is_second_file: bool
) -> tuple[str, Modality]:
    """The key and content of the panel. In a second file, that may be all of X."""
    main = store["" if is_second_file else rna_name(store, rna_key)]
    if is_second_file and main.matrices and key in (None, "X"):
        return "X", main
    name = _place_of_panel(store, main, key)
    if name == BY_TYPE:
        return name, _only(main, antibodies=True)
    return name, store[name] if name in store else _from_obsm(main, name)


def _place_of_panel(store: Store, main: Modality, key: str | None) -> str:
    """A modality, an obsm table, or BY_TYPE for antibodies among the genes."""
    places = _places(store, main)
    found = [name for name in places if name == key] if key else likely_panels(store, main)
    if len(found) > 1:
        raise StudyError(
            f"Antibodies could be in {quote_all(found)}. Choose one with data.proteins_key."
        )
    if not found:
        raise StudyError(
            f"No antibodies found{f' under {key!r}' if key else ''}: the modalities and obsm tables are "
            f"{quote_all(places)}. Set data.proteins_key, or data.proteins_path for a second file. "
            'Without antibodies, name no proteins and set target = "label".'
        )
    return found[0]


def _places(store: Store, main: Modality) -> list[str]:
    in_obsm = [name for name in main.obsm if name not in store]
    return [*filter(None, store), *in_obsm, *([BY_TYPE] if typed_antibodies(main) else [])]


def likely_panels(store: Store, main: Modality) -> list[str]:
    places, in_x = _places(store, main), typed_antibodies(main)
    named = list(filter(PANEL.fullmatch, places))
    was_copied_out = any(
        in_x == set(column_names(main.obsm[name])) for name in named if name in main.obsm
    )
    if in_x and not was_copied_out:
        return [*named, BY_TYPE]
    return named or list(filter(LIKE_PANEL.match, places))


def _from_obsm(main: Modality, key: str) -> Modality:
    values, names = read_table(main.obsm[key], key, "antibodies")
    lists = [
        entry
        for entry in (f"{key}_names", "protein_names", "adt_names")
        if main.uns.get(entry) is not None
    ]
    if lists and not names:
        names = list(map(str, read(main.uns[lists[0]])))
    if not names and not LIKE_PANEL.match(key):  # other targets may go by their numbers
        names = list(map(str, range(values.shape[1])))
    if len(names) != values.shape[1]:
        raise StudyError(
            f"obsm[{key!r}] has no antibody names. Store it as a DataFrame with named columns."
        )
    return Modality(main.obs, {"X": Matrix(values, pd.DataFrame(index=pd.Index(names)))})


def find_obsm(store: Store, key: str, rna_key: str | None, ids: Any) -> tuple[Any, np.ndarray]:
    """The stored table, and the row of each of `ids` in it (-1 for none). "rna:X_z" is that of one modality."""
    rna, (prefix, colon, bare) = rna_name(store, rna_key), key.partition(":")
    if colon and prefix in store and bare in store[prefix].obsm:
        return _with_rows(store[prefix], bare, ids)
    holders = [name for name in dict.fromkeys([rna, *store]) if key in store[name].obsm]
    if not holders and key == "X" and "X" in store[rna].matrices:
        return store[rna].matrices["X"].node, locate_ids(ids, store[rna].obs.index, "X")
    if not holders:
        present = dict.fromkeys(name for modality in store.values() for name in modality.obsm)
        graphs = dict.fromkeys(name for modality in store.values() for name in modality.obsp)
        in_obsp = f" The neighbour graphs in obsp are {quote_all(graphs)}." if graphs else ""
        raise StudyError(f"obsm has no {key!r}. It has {quote_all(present)}.{in_obsp}")
    found = [_with_rows(store[name], key, ids) for name in holders if name in (holders[0], "")]
    if len(found) > 1:
        one, other = (read_table(node, key, "embedding columns")[0][rows] for node, rows in found)
        if not np.array_equal(one, other, equal_nan=True):
            raise StudyError(
                f"obsm[{key!r}] is one table in the MuData and another in its {holders[0]!r}. "
                f'Choose with "{holders[0]}:{key}", or ":{key}" for that of the MuData.'
            )
    return found[0]


def _with_rows(modality: Modality, key: str, ids: Any) -> tuple[Any, np.ndarray]:
    node = modality.obsm[key]
    is_frame = encoding(node) == "dataframe"
    row_ids = (
        pd.Index(read(node[node.attrs["_index"]])).astype(str) if is_frame else modality.obs.index
    )
    return node, locate_ids(ids, row_ids, f"obsm[{key!r}]")
