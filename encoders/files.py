"""Where a model's files are: in a folder, or fetched singly from the Hugging Face Hub."""

import re
from collections.abc import Callable
from pathlib import Path

from ..study.errors import StudyError, listed
from ..study.schema import Study

Files = dict[str, Path]
Fetch = Callable[[str], Path]
TEDDY_REVISION = "8c880aa67674042ccdc254bccb5de081092a48bf"
TEDDY_MEDIANS = "teddy/data_processing/utils/medians/data/teddy_gene_medians.json"
SIZES = {"teddy": ["70M", "160M", "400M"], "geneformer": ["V1-10M", "V2-104M", "V2-316M"]}
DICTIONARIES = ("token_dictionary", "gene_median_dictionary", "gene_name_id_dict", "ensembl_mapping_dict")
TEXT_MODEL_FILES = ["*.json", "*.txt", "*.model", "model*.safetensors"]


def model_files(study: Study) -> Files:
    """Every file that decides what the model computes, by role."""
    model = study.model
    given = {"symbols": model.symbols, "ids": model.ids, "weights": model.weights, "medians": model.medians}
    if model.kind in ("precomputed", "python"):
        given["path"] = model.path
        given |= {f"depth {name}": at for name, at in model.depths.items() if at.endswith(".npy")}
    files = {role: _existing(study.locate(path)) for role, path in given.items() if path}
    if model.kind in ("precomputed", "python"):
        sources = imported_beside(files["path"]) if model.kind == "python" else []
        return files | {f"source {path.relative_to(files['path'].parent)}": path for path in sources}
    folder = study.locate(model.path or "")
    if not folder.is_dir() and not re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?", model.path or ""):
        raise StudyError(f"model.path must be a Hub id or a folder, and there is no folder {folder}.")
    if model.kind == "sentence":
        return files | {"folder": folder if folder.is_dir() else _from_hub(study, None)}
    size = model.size or SIZES[model.kind][0]
    if size not in SIZES[model.kind]:
        raise StudyError(f"model.size is {size!r}; a {model.kind} model comes in {listed(SIZES[model.kind])}.")

    def fetch(name: str) -> Path:
        """`name` is a path in the authors' repository. A folder may mirror that, or hold the file itself."""
        if not folder.is_dir():
            return _from_hub(study, name)
        places = [
            folder / Path(name).name,
            folder / name,
            *(up / name for up in folder.resolve().parents[:4]),
        ]
        places = places if "config.json" not in name else places[:2]
        return next((place for place in places if place.exists()), None) or _existing(places[0])

    return files | (_teddy(fetch, size, files) if model.kind == "teddy" else _geneformer(fetch, size, study))


def imported_beside(model: Path) -> list[Path]:
    """The modules and packages in a source file's folder that it imports, since an edit there changes it too."""
    found, waiting = [], [model] * model.is_file()
    while waiting:
        for line in re.findall(rb"^\s*(?:from|import)\s.*", waiting.pop().read_bytes(), re.MULTILINE):
            for name in map(bytes.decode, re.findall(rb"(?<![.\w])\w+", line)):
                for path in [*model.parent.glob(f"{name}.py"), *sorted(model.parent.glob(f"{name}/**/*.py"))]:
                    if path not in found:
                        found.append(path)
                        waiting.append(path)
    return found


def _teddy(fetch: Fetch, size: str, given: Files) -> Files:
    names = {"config": "config.json", "vocabulary": "vocab.txt", "weights": "model.safetensors"}
    files = {role: fetch(f"teddy/models/teddy_g/{size}/{name}") for role, name in names.items()}
    return files | {"medians": given.get("medians") or fetch(TEDDY_MEDIANS)}


def _geneformer(fetch: Fetch, size: str, study: Study) -> Files:
    files = {"config": fetch(f"Geneformer-{size}/config.json")}
    # The generation comes from the weights' own input length, not from what the study calls them.
    is_first = not re.search(rb'"max_position_embeddings"\s*:\s*4096', files["config"].read_bytes())
    pattern = "gene_dictionaries_30m/{}_gc30M.pkl" if is_first else "{}_gc104M.pkl"
    for stem in DICTIONARIES:
        name, own = pattern.format(stem), study.model.dictionaries
        try:
            files[stem] = _existing(study.locate(own) / Path(name).name) if own else fetch(f"geneformer/{name}")
        except StudyError as error:
            # Only a local copy may go without the table of outdated ids.
            if stem != "ensembl_mapping_dict" or not (own or study.locate(study.model.path or "").is_dir()):
                generation = "V1" if is_first else "V2"
                raise StudyError(f"{error} These {generation} weights need that generation's dictionaries.") from None
    return files | {"weights": fetch(f"Geneformer-{size}/model.safetensors")}


def _existing(path: Path) -> Path:
    if not path.exists():
        raise StudyError(f"The model needs {path}, which does not exist. Put it there, or mend [model].")
    return path


def _from_hub(study: Study, name: str | None) -> Path:
    """One file, or with no `name` a text model's folder. Offline, the Hub's client uses its earlier copy."""
    import huggingface_hub as hub

    repository = study.model.path or ""
    revision = study.model.revision or (TEDDY_REVISION if repository == "Merck/TEDDY" else None)
    try:
        if name:
            return Path(hub.hf_hub_download(repository, name, revision=revision))
        for patterns in (TEXT_MODEL_FILES, ["pytorch_model*.bin"]):
            folder = hub.snapshot_download(
                repository, revision=revision, allow_patterns=patterns, ignore_patterns="*/*"
            )
            if any(Path(folder).glob("*.safetensors")) or any(Path(folder).glob("*.bin")):
                return Path(folder)
        raise OSError("it has no PyTorch weights")
    except Exception as error:  # the client passes on its HTTP library's errors, which share no base
        raise StudyError(
            f"There is no folder {study.locate(repository)}, and {name or 'the model'} could not be downloaded "
            f"from the Hub's {repository} ({str(error).strip().splitlines()[:1]}). "
            "Check the name and the network, or pass a local copy as --study-model FOLDER."
        ) from None
