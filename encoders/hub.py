"""Published models, whose files are in a local folder or on the Hugging Face Hub.

Files are fetched one by one, so that only those of the chosen size of model are downloaded. This
file also reads the dictionaries that come with such models, without letting a pickle run code.
"""

import json
import pickle
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np

from ..reading.genes import Genes, parse_ensembl_id
from ..study.errors import StudyError, quote_all
from ..study.text import read_text
from .encoding import EncodingModel
from .model import Files, require_existing

HUB_ID = re.compile(r"\w[\w.-]*(/[\w.-]+)?")  # "name" or "owner/name"
TEXT_MODEL_FILES = ["*.json", "*.txt", "*.model", "model*.safetensors"]
PICKLED_WEIGHTS = ["pytorch_model*.bin"]  # fetched only for a model that has no safetensors
MAX_FOLDERS_ABOVE = 4  # how far above a model's folder the root of its repository is looked for
# Of the Hub's own error. More than its first line is needed to see that a repository is gated.
MAX_ERROR_CHARACTERS = 600


class HubModel(EncodingModel):
    """A pretrained model that cellclaims tokenises for and runs itself."""

    path: str  # a folder if there is one of that name, and otherwise a Hub id
    revision: str | None = None
    symbols: str | None = None  # a table of gene symbols and Ensembl ids
    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto"

    has_random_weights: ClassVar[bool] = True
    incidental_keys: ClassVar[tuple[str, ...]] = ("path", "revision", "symbols", "precision")
    # By Hub id, the revision that is fetched unless the study names one.
    tested_revisions: ClassVar[dict[str, str]] = {}

    @property
    def requested_precision(self) -> str:
        return self.precision

    def find_local_folder(self, home: Path) -> Path | None:
        """Gives the folder that `path` names, or None if `path` is a Hub id."""
        folder = home / Path(self.path).expanduser()
        if folder.is_dir():
            return folder
        if not HUB_ID.fullmatch(self.path):
            raise StudyError(
                f"model.path must be a Hub id or a folder, and there is no folder {folder}."
            )
        return None

    def fetch(self, home: Path, name: str) -> Path:
        """Finds or downloads the file whose path in the authors' repository is `name`.

        A local folder may be a copy of that repository, may hold the file itself, or may be a
        subfolder of such a copy.
        """
        folder = self.find_local_folder(home)
        if not folder:
            return self.download(home, name)

        # The full path comes first, as the repository's root may hold a model of another size.
        in_folder_itself = folder / Path(name).name
        candidates = [folder / name, in_folder_itself]
        if "config.json" not in name:
            parents = folder.resolve().parents[:MAX_FOLDERS_ABOVE]
            candidates += [parent / name for parent in parents]

        for candidate in candidates:
            if candidate.exists():
                return candidate
        return require_existing(in_folder_itself)

    def download(self, home: Path, name: str | None) -> Path:
        """Downloads one file from the Hub or, without a `name`, the folder of a text model.

        Without a network, the Hub's client uses its earlier copy.
        """
        import huggingface_hub as hub

        revision = self.revision or self.tested_revisions.get(self.path)
        try:
            if name:
                return Path(hub.hf_hub_download(self.path, name, revision=revision))
            return _download_text_model(self.path, revision)
        except Exception as error:
            # The client passes on its HTTP library's errors, which share no base class.
            cause = " ".join(str(error).split())[:MAX_ERROR_CHARACTERS]
            raise StudyError(
                f"There is no folder {home / self.path}, and {name or 'the model'} could not be "
                f"downloaded from the Hub's {self.path} ({cause}). "
                "Check the name and the network, or pass a local copy as --study-model FOLDER."
            ) from None

    def require_size(self, size: str, sizes: tuple[str, ...]) -> None:
        """Stops the run unless `size` is one of those that the model was published in."""
        if size not in sizes:
            raise StudyError(
                f"model.size is {size!r}; a {self.kind} model comes in {quote_all(sizes)}."
            )


def _download_text_model(hub_id: str, revision: str | None) -> Path:
    """Downloads the configuration, tokeniser and weights from the top level of a repository."""
    import huggingface_hub as hub

    for patterns in (TEXT_MODEL_FILES, PICKLED_WEIGHTS):
        snapshot = hub.snapshot_download(
            hub_id, revision=revision, allow_patterns=patterns, ignore_patterns="*/*"
        )
        folder = Path(snapshot)
        if any(folder.glob("*.safetensors")) or any(folder.glob("*.bin")):
            return folder
    raise OSError("it has no PyTorch weights")


def read_symbol_table(files: Files, genes: Genes) -> dict[str, str]:
    """Reads the Ensembl id of each symbol from model.symbols. It is empty if there is no table."""
    if "symbols" not in files:
        return {}

    # A dict, as it keeps the data's order for the examples in an error message.
    gene_names = dict.fromkeys(name for name in (*genes.symbols, *genes.ids) if name)
    ids_by_symbol = {}
    for pair in _read_name_pairs(files["symbols"], gene_names):
        # A pair may be either way round. A symbol parses to an empty id, which sorts first.
        symbol, versioned_id = sorted(pair, key=parse_ensembl_id)
        gene_id = parse_ensembl_id(versioned_id)
        if symbol and gene_id:
            ids_by_symbol[symbol] = gene_id
    return ids_by_symbol


def _read_name_pairs(path: Path, gene_names: Collection[str]) -> list[tuple[str, str]]:
    """Reads pairs of a symbol and an id from a .pkl or .json dictionary, or from a text table.

    A text table must hold some of the data's `gene_names`, which also show its separator.
    """
    if path.suffix in (".pkl", ".json"):
        dictionary = read_dictionary(path, is_pickled=path.suffix == ".pkl")
        return [(str(key), str(value)) for key, value in dictionary.items()]

    from ..reading.tables import read_rows  # it loads pandas, which a warm run does without

    rows, _ = read_rows(path, gene_names, "gene names")
    pairs = []
    for row in rows:
        symbols = [entry for entry in row if entry and not parse_ensembl_id(entry)]
        first_symbol = symbols[0] if symbols else ""
        pairs.append((first_symbol, max(row, key=parse_ensembl_id)))
    return pairs


def read_dictionary(path: Path, is_pickled: bool = False) -> dict[str, Any]:
    """Reads a dictionary from JSON, or from a pickle that holds only plain values."""
    try:
        with path.open("rb") as file:
            if is_pickled:
                content = _PlainValuesUnpickler(file).load()
            else:
                content = json.loads(read_text(path))
        if not isinstance(content, dict):
            raise TypeError(f"it holds a {type(content).__name__}")
    except (pickle.UnpicklingError, EOFError, ValueError, TypeError) as error:
        raise StudyError(
            f"{path} is not a plain dictionary: {error}. Fetch the file again."
        ) from None
    return content


class _PlainValuesUnpickler(pickle.Unpickler):
    """An unpickler that refuses every class and function but those that rebuild a NumPy scalar."""

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("numpy", "dtype"):
            return np.dtype
        if module in ("numpy.core.multiarray", "numpy._core.multiarray") and name == "scalar":
            # NumPy's versions keep this function in different modules, so a scalar is asked for it.
            return np.float64().__reduce__()[0]
        raise pickle.UnpicklingError(f"it asks for {module}.{name}, which could run code")
