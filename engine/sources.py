"""The code behind a cached result: the source of a folder and of those below it, and their libraries' versions."""

import hashlib
import sys
from functools import cache
from importlib import metadata
from pathlib import Path

PACKAGE = Path(__file__).resolve().parents[1]

# Each folder may import from those before it, and computes with these libraries. So a change to a page embeds nothing
# again, and a change to a probe does.
LIBRARIES = {
    "probes": ["numpy", "scipy", "scikit-learn", "torch"],
    "study": ["pydantic"],
    "engine": [],
    "reading": ["anndata", "h5py", "mudata", "pandas", "pyarrow", "zarr"],
    "encoders": ["safetensors", "scvi-tools", "transformers"],
    "measure": [],
    "judge": [],
    "pages": ["matplotlib"],
    "evidence": [],
}


@cache
def digest_source(file: Path) -> str:
    """Digests all that a function in this file may run. A file from elsewhere may run all of ours."""
    file = file.resolve()
    folders = list(LIBRARIES)
    parts = file.relative_to(PACKAGE).parts if file.is_relative_to(PACKAGE) else [""]
    if parts[0] in folders:
        pieces = list(map(_digest_folder, folders[: folders.index(parts[0]) + 1]))
    else:
        pieces = [*map(_digest_folder, folders), file.read_bytes()]
    return hashlib.sha256(b"\0".join(pieces)).hexdigest()


@cache
def _digest_folder(folder: str) -> bytes:
    sources = [path.read_bytes() for path in sorted((PACKAGE / folder).rglob("*.py"))]
    versions = [(library, _find_version(library)) for library in LIBRARIES[folder]]
    return hashlib.sha256(b"\0".join([*sources, repr(versions).encode()])).digest()


def _find_version(library: str) -> str | None:
    try:
        return metadata.version(library)
    except metadata.PackageNotFoundError:
        return None


def is_installed(file: Path) -> bool:
    """Says whether it is part of Python or of a library, and not the user's own."""
    return file.is_relative_to(sys.base_prefix) or bool(
        {"site-packages", "dist-packages"} & set(file.parts)
    )
