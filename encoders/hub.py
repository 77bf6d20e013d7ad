"""Published models, whose files are in a folder or are fetched singly from the Hugging Face Hub."""

import json
import pickle
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np

from ..reading.genes import Genes, ensembl_id
from ..reading.tables import read_rows
from ..study.errors import StudyError, quote_all
from ..study.text import read_text
from .encoding import EncodingModel
from .model import Files, require_existing

TEXT_MODEL_FILES = ["*.json", "*.txt", "*.model", "model*.safetensors"]


class HubModel(EncodingModel):
    path: str
    revision: str | None = None
    symbols: str | None = None
    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto"
    has_random_weights: ClassVar[bool] = True
    incidental_keys: ClassVar[tuple[str, ...]] = ("path", "revision", "symbols", "precision")
    tested_revisions: ClassVar[dict[str, str]] = {}

    @property
    def asked_precision(self) -> str:
        return self.precision

    def local_folder(self, home: Path) -> Path | None:
        """None where `path` is a Hub id."""
        if (folder := home / Path(self.path).expanduser()).is_dir():
            return folder
        if not re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?", self.path):
            raise StudyError(
                f"model.path must be a Hub id or a folder, and there is no folder {folder}."
            )
        return None

    def fetch(self, home: Path, name: str) -> Path:
        """`name` is a path in the authors' repository. A folder may mirror that, or hold the file itself."""
        if not (folder := self.local_folder(home)):
            return self.download(home, name)
        places = [
            folder / name,
            folder / Path(name).name,
        ]  # the repository's root may hold another size
        if "config.json" not in name:
            places += [above / name for above in folder.resolve().parents[:4]]
        return next((place for place in places if place.exists()), None) or require_existing(
            places[1]
        )

    def download(self, home: Path, name: str | None) -> Path:
        """One file, or with no `name` a text model's folder. Offline, the Hub's client uses its earlier copy."""
        import huggingface_hub as hub

        revision = self.revision or self.tested_revisions.get(self.path)
        try:
            if name:
                return Path(hub.hf_hub_download(self.path, name, revision=revision))
            for patterns in (TEXT_MODEL_FILES, ["pytorch_model*.bin"]):
                folder = Path(
                    hub.snapshot_download(
                        self.path, revision=revision, allow_patterns=patterns, ignore_patterns="*/*"
                    )
                )
                if any(folder.glob("*.safetensors")) or any(folder.glob("*.bin")):
                    return folder
            raise OSError("it has no PyTorch weights")
        except (
            Exception
        ) as error:  # the client passes on its HTTP library's errors, which share no base
            said = " ".join(str(error).split())[
                :600
            ]  # that a repository is gated comes after the first line
            raise StudyError(
                f"There is no folder {home / self.path}, and {name or 'the model'} could not be downloaded "
                f"from the Hub's {self.path} ({said}). "
                "Check the name and the network, or pass a local copy as --study-model FOLDER."
            ) from None

    def require_size(self, size: str, sizes: tuple[str, ...]) -> None:
        if size not in sizes:
            raise StudyError(
                f"model.size is {size!r}; a {self.kind} model comes in {quote_all(sizes)}."
            )


def read_symbol_table(files: Files, genes: Genes) -> dict[str, str]:
    """Symbol to Ensembl id, where the study names such a table."""

    known = dict.fromkeys(filter(None, [*genes.symbols, *genes.ids]))
    return read_symbols(files["symbols"], known) if "symbols" in files else {}


class _NumbersOnly(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("numpy", "dtype"):
            return np.dtype
        if module in ("numpy.core.multiarray", "numpy._core.multiarray") and name == "scalar":
            return np.float64().__reduce__()[0]
        raise pickle.UnpicklingError(f"it asks for {module}.{name}, which could run code")


def read_dictionary(path: Path, pickled: bool = False) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            found = _NumbersOnly(file).load() if pickled else json.loads(read_text(path))
        if not isinstance(found, dict):
            raise TypeError(f"it holds a {type(found).__name__}")
    except (pickle.UnpicklingError, EOFError, ValueError, TypeError) as error:
        raise StudyError(
            f"{path} is not a plain dictionary: {error}. Fetch the file again."
        ) from None
    return found


def read_symbols(path: Path, known: Collection[str]) -> dict[str, str]:
    """Symbol to Ensembl id, from a .pkl or .json dictionary, or a text table that has both."""
    if path.suffix in (".pkl", ".json"):
        pairs = [
            (str(key), str(value))
            for key, value in read_dictionary(path, path.suffix == ".pkl").items()
        ]
    else:
        rows, _ = read_rows(path, known, "gene names")
        pairs = [
            (next((c for c in row if c and not ensembl_id(c)), ""), max(row, key=ensembl_id))
            for row in rows
        ]
    ordered = (sorted(pair, key=ensembl_id) for pair in pairs)
    return {symbol: ensembl_id(gene) for symbol, gene in ordered if symbol and ensembl_id(gene)}
