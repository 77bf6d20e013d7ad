"""pytest and the command line in processes of their own, forked from one that has the heavy libraries loaded."""

import gc
import multiprocessing
import os
import sys
import tempfile
from pathlib import Path

import pytest

CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(
    [
        *("anndata", "matplotlib.figure", "scipy.optimize", "sklearn.ensemble", "sklearn.metrics"),
        *("torch", "xdist.dsession", "cellclaims.plugin.running", "cellclaims.commands"),
    ]
)


def forked(program, *arguments):
    """`program` is "pytest" or "cellclaims". It gets this process's folder and environment."""
    with tempfile.TemporaryDirectory() as scratch:
        streams = [Path(scratch, name) for name in ("out", "err")]
        given = program, list(map(str, arguments)), Path.cwd(), dict(os.environ), streams
        (process := CONTEXT.Process(target=_run, args=given)).start()
        process.join(900)
        process.kill()
        out, err = (stream.read_text("utf-8") for stream in streams)
    print(out)
    print(err, file=sys.stderr)
    return pytest.RunResult(process.exitcode, out.splitlines(), err.splitlines(), 0)


def _run(program, arguments, folder, environment, streams):
    from cellclaims.cli import main

    gc.freeze()  # pytest collects garbage several times as it ends, which would walk all of torch
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    for descriptor, stream in enumerate(streams, 1):
        os.dup2(os.open(stream, os.O_WRONLY | os.O_CREAT), descriptor)
    sys.exit(int(main(arguments) if program == "cellclaims" else pytest.main(arguments)))
