"""Finds the RNA, the antibodies and a named obsm table among the parts of a file.

Antibodies may be a modality of a MuData, a table in obsm, or columns of the same matrix as the
genes. In the last case they are told apart by Cell Ranger's feature types or, where a file has
none, by marks in their names. A *panel* is the table of all of a study's antibodies.
"""

import re
from collections.abc import Collection
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ..study.errors import StudyError, quote_all
from .features import ANTIBODY_MARK, GUIDE_OR_TAG, explain_non_antibody, is_like_an_antibody
from .joins import convert_to_text, locate_ids
from .matrices import Matrix, Modality, get_encoding, list_column_names, read_node, read_table
from .stores import Store

# Feature types, in lower case, and the names of the columns of `var` that hold them.
ANTIBODY_TYPES = {"antibody capture", "adt", "protein", "prot", "ab", "protein expression"}
GENE_TYPES = {"gene expression", "gex", "rna"}
TYPE_COLUMN = re.compile(r"(feature[_ ]?types?|modality)([-_.:].*)?", re.IGNORECASE)

# The usual names of a modality or obsm table of antibodies.
PANEL_NAME = re.compile(
    r"(prot(ein)?s?|adts?|antibod(y|ies))([-_. ]?(expression|counts?|raw|capture))?", re.IGNORECASE
)

# Any other name that mentions proteins, unless it suggests an embedding or a prediction of them.
LIKE_PANEL_NAME = re.compile(
    r"(?!.*(pca|umap|tsne|pred|head|imput|denois)).*(prot(ein(?!.?coding)|eom|s?(?![a-z]))|adt)",
    re.IGNORECASE,
)

# Stands in for the key of a panel whose antibodies are in the same matrix as the genes.
AMONG_GENES = "feature_types"

FEWEST_NAMES_TO_JUDGE = 30  # by how many of them look like antibodies
SHARE_OF_KNOWN_GENES = 0.9  # above which a list of names is taken for genes


# The RNA.


def find_rna(store: Store, key: str | None) -> Modality:
    """Gives the RNA's modality with only its genes. Its cells are the study's cells."""
    return _select_features(store[find_rna_name(store, key)], keep_antibodies=False)


def find_rna_name(store: Store, key: str | None) -> str:
    """Finds the name of the RNA's modality, which is "" in an AnnData. `key` is `data.rna_key`."""
    names = [name for name in store if name]
    if not names and not key:
        return ""

    if key:
        candidates = [name for name in names if name == key]
    else:
        candidates = [name for name in names if name.lower() in GENE_TYPES]
        if not candidates:
            candidates = [name for name in names if not LIKE_PANEL_NAME.match(name)]

    if len(candidates) != 1:
        raise StudyError(
            f"Cannot tell which modality is RNA among {quote_all(names)}. Set data.rna_key."
        )
    return candidates[0]


# Genes and antibodies in one matrix.


class _FeatureMasks(NamedTuple):
    """Which features are genes, and which are antibodies. Guides and tags are neither."""

    is_gene: np.ndarray
    is_antibody: np.ndarray


def find_marked_antibodies(modality: Modality) -> set[str]:
    """Gives the names of the features that their type or name marks as antibodies."""
    antibodies = _select_features(modality, keep_antibodies=True)
    return set(antibodies.list_feature_names())


def read_feature_types(var: pd.DataFrame) -> list[str]:
    """Gives each feature's type in lower case, or "" where it has none.

    A merge of files leaves the types in several columns, each with gaps. A later column overrides
    an earlier one, unless the earlier already said that the feature is a gene or an antibody.
    """
    types = pd.Series("", var.index)
    for name in var:
        unprefixed_name = str(name).rpartition(":")[2]  # MuData puts the modality's name first
        if TYPE_COLUMN.fullmatch(unprefixed_name):
            column = pd.Series(convert_to_text(var[name]), var.index).str.lower().replace("nan", "")
            is_settled = types.isin(list(GENE_TYPES | ANTIBODY_TYPES))
            types = types.mask((column != "") & ~is_settled, column)
    return types.tolist()


def drop_genes(modality: Modality, genes: Collection[str]) -> tuple[Modality, list[str]]:
    """Drops any genes from a second file that was given as the antibodies, and lists them.

    People often mark only some of their antibodies' names. So unless the file has feature types,
    the unmarked features stay if they do not look like genes. `genes` are those of the main file.
    """
    first_matrix = next(iter(modality.matrices.values()))
    var = first_matrix.var
    antibodies = _select_features(modality, keep_antibodies=True)

    unmarked = var.index[~_classify_features(var).is_antibody]
    possible_genes = [name for name in unmarked if not explain_non_antibody(name)]

    if antibodies.matrices and (_classify_by_type(var) or _are_genes(possible_genes, genes)):
        return antibodies, possible_genes
    return modality, []


def _are_genes(names: list[str], known_genes: Collection[str]) -> bool:
    """Says whether some names are those of genes, and not of unmarked antibodies.

    Most of a panel is named CD and a number. Under a third of genes are, even in a targeted assay.
    """
    if len(names) >= FEWEST_NAMES_TO_JUDGE:
        antibody_like_count = sum(map(is_like_an_antibody, names))
        if antibody_like_count < len(names) / 3:
            return True

    known_count = sum(name in known_genes for name in names)
    return known_count > SHARE_OF_KNOWN_GENES * len(names)


def _select_features(modality: Modality, keep_antibodies: bool) -> Modality:
    """Narrows each matrix to its antibodies or to its genes, and drops a matrix that has none."""
    matrices = {}
    known_antibodies: list[str] = []
    for name, matrix in modality.matrices.items():
        masks = _classify_features(matrix.var, known_antibodies)
        known_antibodies.extend(matrix.var.index[masks.is_antibody])

        is_kept = masks.is_antibody if keep_antibodies else masks.is_gene
        if is_kept.any():
            matrices[name] = matrix.select_features(is_kept)
    return replace(modality, matrices=matrices)


def _classify_features(var: pd.DataFrame, known_antibodies: Any = ()) -> _FeatureMasks:
    """Tells genes from antibodies by their types if there are any, and otherwise by their names.

    `known_antibodies` are those of the modality's earlier matrices. They matter for .raw, which has
    a `var` of its own that may lack the types.
    """
    masks = _classify_by_type(var)
    if masks:
        return masks

    is_gene, is_antibody = _classify_by_name(tuple(var.index.tolist()))

    # By its name alone, CD4 in .raw could be the gene. So it never passes as an antibody, and it
    # stays a gene unless the whole panel is there.
    has_whole_panel = pd.Index(known_antibodies).isin(var.index).all()
    if has_whole_panel:
        is_gene = is_gene & ~var.index.isin(known_antibodies)
    return _FeatureMasks(is_gene, is_antibody)


def _classify_by_type(var: pd.DataFrame) -> _FeatureMasks | None:
    """Tells genes from antibodies by their feature types. Gives None if neither type occurs."""
    types = read_feature_types(var)
    is_gene = np.isin(types, list(GENE_TYPES))
    is_antibody = np.isin(types, list(ANTIBODY_TYPES))

    if is_gene.any():
        return _FeatureMasks(is_gene, is_antibody)
    if is_antibody.any():
        has_no_type = np.array(types) == ""
        return _FeatureMasks(has_no_type, is_antibody)
    return None


@lru_cache(maxsize=4)  # the same file's genes are classified many times
def _classify_by_name(names: tuple[str, ...]) -> _FeatureMasks:
    is_antibody = np.array([bool(ANTIBODY_MARK.search(name)) for name in names], bool)
    is_guide_or_tag = np.array([bool(GUIDE_OR_TAG.search(name)) for name in names], bool)
    return _FeatureMasks(~is_antibody & ~is_guide_or_tag, is_antibody)


# The panel.


def find_antibodies(
    store: Store, key: str | None, rna_key: str | None, is_second_file: bool
) -> tuple[str, Modality]:
    """Finds the panel that `key` names, or else the only likely one, and gives its key and content.

    In a second file that was given for the antibodies, the panel may be all of X.
    """
    if is_second_file:
        main = store[""]
        if main.matrices and key in (None, "X"):
            return "X", main
    else:
        main = store[find_rna_name(store, rna_key)]

    panel_key = _choose_panel_key(store, main, key)
    if panel_key == AMONG_GENES:
        return panel_key, _select_features(main, keep_antibodies=True)
    if panel_key in store:
        return panel_key, store[panel_key]
    return panel_key, _read_obsm_panel(main, panel_key)


def list_likely_panels(store: Store, main: Modality) -> list[str]:
    """Lists the keys under which the antibodies probably are. `main` is the RNA's modality."""
    keys = _list_possible_panels(store, main)
    usual_keys = [key for key in keys if PANEL_NAME.fullmatch(key)]

    # Antibodies that were copied from among the genes into obsm are one panel, and not two.
    antibodies_among_genes = find_marked_antibodies(main)
    tables = [main.obsm[key] for key in usual_keys if key in main.obsm]
    were_copied = any(antibodies_among_genes == set(list_column_names(table)) for table in tables)
    if antibodies_among_genes and not were_copied:
        return [*usual_keys, AMONG_GENES]

    if usual_keys:
        return usual_keys
    return [key for key in keys if LIKE_PANEL_NAME.match(key)]


def _list_possible_panels(store: Store, main: Modality) -> list[str]:
    """Lists all modalities and obsm tables, and AMONG_GENES if any antibodies are there."""
    keys = [name for name in store if name]
    keys += [name for name in main.obsm if name not in store]
    if find_marked_antibodies(main):
        keys.append(AMONG_GENES)
    return keys


def _choose_panel_key(store: Store, main: Modality, key: str | None) -> str:
    possible_keys = _list_possible_panels(store, main)
    if key:
        candidates = [name for name in possible_keys if name == key]
    else:
        candidates = list_likely_panels(store, main)

    if len(candidates) > 1:
        raise StudyError(
            f"Antibodies could be in {quote_all(candidates)}. Choose one with data.proteins_key."
        )
    if not candidates:
        under_key = f" under {key!r}" if key else ""
        raise StudyError(
            f"No antibodies found{under_key}: the modalities and obsm tables are "
            f"{quote_all(possible_keys)}. Set data.proteins_key, or data.proteins_path for a "
            'second file. Without antibodies, name no proteins and set target = "label".'
        )
    return candidates[0]


def _read_obsm_panel(main: Modality, key: str) -> Modality:
    """Reads an obsm table as a modality of its own. A plain array's names are sought in uns."""
    values, names = read_table(main.obsm[key], key, "antibodies")

    uns_keys = (f"{key}_names", "protein_names", "adt_names")
    present_keys = [uns_key for uns_key in uns_keys if main.uns.get(uns_key) is not None]
    if present_keys and not names:
        names = list(map(str, read_node(main.uns[present_keys[0]])))

    # Antibodies need names, but other targets may go by their numbers.
    if not names and not LIKE_PANEL_NAME.match(key):
        names = list(map(str, range(values.shape[1])))
    if len(names) != values.shape[1]:
        raise StudyError(
            f"obsm[{key!r}] has no antibody names. Store it as a DataFrame with named columns."
        )

    var = pd.DataFrame(index=pd.Index(names))
    return Modality(main.obs, {"X": Matrix(values, var)})


# Embeddings and predictions in obsm.


def find_obsm(store: Store, key: str, rna_key: str | None, ids: Any) -> tuple[Any, np.ndarray]:
    """Finds an obsm table without reading it, and the row of each of `ids` in it, or -1 for none.

    The RNA's modality is searched first. A key such as "rna:X_z" names the table of one modality,
    and "X" may name the RNA's own matrix.
    """
    rna_modality = find_rna_name(store, rna_key)
    prefix, colon, bare_key = key.partition(":")
    if colon and prefix in store and bare_key in store[prefix].obsm:
        return _locate_in_table(store[prefix], bare_key, ids)

    search_order = dict.fromkeys([rna_modality, *store])
    owners = [name for name in search_order if key in store[name].obsm]
    if not owners:
        rna = store[rna_modality]
        if key == "X" and "X" in rna.matrices:
            return rna.matrices["X"].node, locate_ids(ids, rna.obs.index, "X")
        raise StudyError(_describe_missing_table(store, key))

    owner = owners[0]
    node, rows = _locate_in_table(store[owner], key, ids)
    if "" in owners[1:]:
        shared_node, shared_rows = _locate_in_table(store[""], key, ids)
        values = _read_table_rows(node, key, rows)
        shared_values = _read_table_rows(shared_node, key, shared_rows)
        if not np.array_equal(values, shared_values, equal_nan=True):
            raise StudyError(
                f"obsm[{key!r}] is one table in the MuData and another in its {owner!r}. "
                f'Choose with "{owner}:{key}", or ":{key}" for that of the MuData.'
            )
    return node, rows


def _locate_in_table(modality: Modality, key: str, ids: Any) -> tuple[Any, np.ndarray]:
    """Gives an obsm table and each cell's row in it. A stored DataFrame goes by its own index."""
    node = modality.obsm[key]
    table_ids = modality.obs.index
    if get_encoding(node) == "dataframe":
        stored_index = node[node.attrs["_index"]]
        table_ids = pd.Index(read_node(stored_index)).astype(str)
    return node, locate_ids(ids, table_ids, f"obsm[{key!r}]")


def _read_table_rows(node: Any, key: str, rows: np.ndarray) -> np.ndarray:
    values, _ = read_table(node, key, "embedding columns")
    return values[rows]


def _describe_missing_table(store: Store, key: str) -> str:
    tables: dict[str, None] = {}
    graphs: dict[str, None] = {}
    for modality in store.values():
        tables |= dict.fromkeys(modality.obsm)
        graphs |= dict.fromkeys(modality.obsp)

    message = f"obsm has no {key!r}. It has {quote_all(tables)}."
    if graphs:
        message += f" The neighbour graphs in obsp are {quote_all(graphs)}."
    return message
