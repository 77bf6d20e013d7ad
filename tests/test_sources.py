"""The code that a cached result is known by."""

import ast
import shutil
import sys
import tomllib
from importlib.metadata import packages_distributions

import pytest

from cellclaims.engine import fingerprints
from helpers import ROOT, opened, with_model

# These fetch, lock, schedule or draw progress bars, and so have no say in a result.
PLUMBING = {"cloudpickle", "distributed", "filelock", "huggingface_hub", "joblib", "platformdirs", "pooch", "psutil"}
PLUMBING |= {"threadpoolctl", "tqdm", "pydantic_core", "xxhash"}
MODEL = """
class load:
    def __init__(*given): pass
    def embed(self, counts): return {"z": counts.toarray()}
"""


@pytest.mark.parametrize(
    ("edited", "changes_the_embedding"),
    [("probes/arrays.py", True), ("encoders/live/masks.py", True), ("measure/scan.py", False), ("api.py", False)],
)
def test_a_key_follows_its_own_folder_and_those_below(edited, changes_the_embedding, tmp_path, monkeypatch):
    def digest_embedding():
        return fingerprints.digest_source.__wrapped__(tmp_path / "encoders/steps.py")

    for folder in fingerprints.LIBRARIES:
        shutil.copytree(ROOT / folder, tmp_path / folder, ignore=shutil.ignore_patterns("*.h5ad", "*.pyc"))
    monkeypatch.setattr(fingerprints, "PACKAGE", tmp_path.resolve())
    monkeypatch.setattr(fingerprints, "_digest_folder", fingerprints._digest_folder.__wrapped__)
    before = digest_embedding()
    (tmp_path / edited).write_text("EDITED = True")
    assert (digest_embedding() != before) == changes_the_embedding


def test_the_keys_know_the_order_of_the_folders_and_every_library_that_they_compute_with():
    contract, *_ = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["importlinter"]["contracts"]
    assert [layer for layer in reversed(contract["layers"]) if layer in fingerprints.LIBRARIES] == list(
        fingerprints.LIBRARIES
    )

    known, distributions = set(), packages_distributions() | {"scvi": ["scvi-tools"]}
    for folder, libraries in fingerprints.LIBRARIES.items():
        known |= set(libraries)
        for name in list_imported(ROOT / folder) - PLUMBING - {"cellclaims", *sys.stdlib_module_names}:
            assert known & set(distributions[name]), f"{folder} imports {name}"


def list_imported(folder):
    names = set()
    for file in folder.rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                names |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and not node.level:
                names.add(node.module)
    return {name.partition(".")[0] for name in names}


@pytest.mark.parametrize(
    "line",
    [
        "from inner.target import VALUE",
        "from inner import other, target as renamed",
        "import os, inner.target",
        "def later():\n    try: pass\n    except OSError: from inner.target import VALUE",
        "try: pass\nexcept OSError: from inner.target import *",
        "from inner.relay import VALUE",
        "from inner import PASSED_ON",
    ],
)
def test_every_form_of_import_in_a_users_model_is_followed(line, data, tmp_path, computed):
    def is_embedded_afresh():
        computed.clear()
        opened(data, tmp_path, with_model('kind = "python"\npath = "model.py"\nreads = []')).embedding("z")
        return "Embedding" in computed

    (tmp_path / "inner").mkdir()
    files = {"model": line + MODEL, "unused": "", "inner/other": "", "inner/target": "VALUE = PASSED_ON = 1"}
    files["inner/relay"] = "from . import target\nVALUE = 1"
    if "PASSED_ON" in line:
        files["inner/__init__"] = "from .target import PASSED_ON"
    for name, source in files.items():
        (tmp_path / f"{name}.py").write_text(source)
    assert is_embedded_afresh()
    for edited, is_imported in (("unused", False), ("inner/target", True)):
        (tmp_path / f"{edited}.py").write_text("VALUE = PASSED_ON = 22")
        assert is_embedded_afresh() == is_imported
