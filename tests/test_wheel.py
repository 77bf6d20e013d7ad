import os
import shutil
import subprocess
import sys
import sysconfig

from helpers import ROOT


def test_the_wheel_runs_the_example_outside_the_checkout(tmp_path):
    shutil.copytree(ROOT, tmp_path / "source", ignore=shutil.ignore_patterns(".*", "build", "*.egg-info", "reports"))
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv"], check=True)
    python, pip = tmp_path / "venv/bin/python", [sys.executable, "-m", "pip"]
    subprocess.run([*pip, "wheel", "--no-deps", "-q", "-w", tmp_path, tmp_path / "source"], check=True)
    subprocess.run([*pip, "--python", python, "install", "--no-deps", "-q", *tmp_path.glob("*.whl")], check=True)
    shutil.rmtree(tmp_path / "source")
    # The libraries come from this environment. Its editable install does not, since that needs a .pth file of its own.
    (site,) = tmp_path.glob("venv/lib/*/site-packages")
    (site / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    assert sorted(path.name for path in site.iterdir() if path.suffix not in (".pth", ".dist-info")) == ["cellclaims"]
    (folder := tmp_path / "elsewhere").mkdir()
    where = subprocess.check_output(
        [python, "-c", "import cellclaims.probes as p; print(p.__file__)"], cwd=folder, text=True
    )
    assert where.startswith(str(site))
    command = [tmp_path / "venv/bin/cellclaims", "run", "-m", "loss_in_representation and primary"]
    subprocess.run(command, cwd=folder, check=True, env=os.environ)
    assert "loss_in_representation | " in (folder / "reports/example/report.md").read_text()
