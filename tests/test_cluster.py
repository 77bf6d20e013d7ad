"""The manual's sbatch script, run here on the loopback address with a stand-in for srun."""

import os
import re
import shutil
import signal
import subprocess
import sys
import urllib.error
import urllib.request
from pathlib import Path

import psutil
import pytest
from simulated import write_study

from helpers import CELLCLAIMS, ROOT, wait_for

STAND_INS = {
    "srun": 'while [[ $1 == --* ]]; do shift; done; exec "$@" --host 127.0.0.1',
    "hostname": "echo 127.0.0.1",
    # It waits until the test has tried the cluster's doors.
    "cellclaims": f'touch started; until [ -e go ]; do sleep 0.1; done; exec {CELLCLAIMS} "$@" -m loss_in_head',
}


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl")
def test_the_cluster_admits_only_its_user(data, tmp_path, own_cache):
    distributed = pytest.importorskip("distributed")
    script = re.search(r"```bash\n(.*?)```", (ROOT / "docs/running.md").read_text(), re.DOTALL)[1]
    assert script.startswith("#!/bin/bash\n#SBATCH ")
    write_study(data, tmp_path)
    (tmp_path / "bin").mkdir()
    for name, body in STAND_INS.items():
        (tmp_path / "bin" / name).write_text(f"#!/bin/bash\n{body}\n")
        (tmp_path / "bin" / name).chmod(0o755)
    path = os.pathsep.join([str(tmp_path / "bin"), str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = os.environ | {"PATH": path, "SCRATCH": str(tmp_path), "NO_PROXY": "127.0.0.1"}
    with subprocess.Popen(["bash", "-c", script], cwd=tmp_path, env=environment, start_new_session=True) as job:
        try:
            wait_for(lambda: (tmp_path / "started").exists() and len(ports_of(job)) >= 4)
            (key,) = tmp_path.glob("*/key.pem")
            assert key.stat().st_mode & 0o077 == key.parent.stat().st_mode & 0o077 == 0
            address = re.search(r'"address": "tls://(.*?)"', key.with_name("scheduler.json").read_text())[1]
            stranger = tmp_path / "stranger.pem"
            making = (
                f"openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=cellclaims -keyout {stranger} -out {stranger}.crt"
            )
            subprocess.run(making.split(), check=True, capture_output=True)
            forged = distributed.Security(
                tls_ca_file=str(key.with_name("cert.pem")),
                tls_client_key=str(stranger),
                tls_client_cert=f"{stranger}.crt",
            )
            for protocol, security in (("tcp", None), ("tls", forged)):
                with pytest.raises((OSError, distributed.comm.core.FatalCommClosedError)):
                    distributed.Client(f"{protocol}://{address}", security=security, timeout=1, set_as_default=False)
            for port in ports_of(job):
                for page in ("status", "info/main/workers.html", "json/identity.json", "metrics"):
                    with pytest.raises((OSError, urllib.error.HTTPError)):
                        urllib.request.urlopen(f"http://127.0.0.1:{port}/{page}", timeout=5)
            (tmp_path / "go").touch()
            assert job.wait(600) == 0
        finally:
            subprocess.run(["kill", f"-{signal.SIGKILL.value}", "--", f"-{job.pid}"], check=False, capture_output=True)
    assert "The head loses" in (tmp_path / "reports/simulated/report.md").read_text()
    assert not key.exists()


def ports_of(job):
    """Those on which the job's own processes listen."""
    ours = {process.pid for process in psutil.Process(job.pid).children(recursive=True)}
    return [held.laddr.port for held in psutil.net_connections() if held.pid in ours and held.status == "LISTEN"]
