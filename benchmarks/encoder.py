"""Our encoders beside the plain way, on the device that cellclaims would choose.

python benchmarks/encoder.py [--cells 24] [--sentences 400] [--profile]

TEDDY-G 70M's shape has random weights and simulated cells; the sentences are the example's, read by MiniLM.
On a GPU this also checks parity with the CPU, and `--whole 90261` times that many cells through the cache.
"""

import argparse
import json
import os
import tempfile
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import anndata
import numpy as np
import torch
import transformers
from safetensors.torch import save_file
from scipy import sparse

from cellclaims import Evidence
from cellclaims.encoders.kinds import parse_model
from cellclaims.encoders.steps import MAX_RELATIVE_ERROR, Variant, compute_relative_error
from cellclaims.encoders.teddy import Teddy
from cellclaims.encoders.transformer.stack import DTYPES
from cellclaims.engine.hardware import apply_linear, choose_device, list_half_precisions
from cellclaims.engine.machine import count_available_threads
from cellclaims.engine.threads import use_one_thread
from cellclaims.reading.genes import Genes
from cellclaims.study.loading import SHIPPED, load_study
from simulated import STUDY, WORLDS, simulate, write_study

CONFIG = {"d_model": 512, "nlayers": 12, "nheads": 8, "d_hid": 1024, "layer_activation": "gelu"}
IDS = [f"ENSG{number:011}" for number in range(12_052)]
ON = choose_device()
THREADS = count_available_threads() if ON.type == "cpu" else 1


def seconds(work: Callable[[], object], repeats: int = 2) -> float:
    """The best of a few runs, so that the first may warm up."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        if ON.type != "cpu":
            torch.accelerator.synchronize()
        times.append(time.perf_counter() - start)
    return min(times)


def in_threads(work: Callable[[Any], object], parts: Iterable[Any] = range(THREADS)) -> None:
    """As a run does it: single-threaded jobs, each taken by the first core that is free."""
    with use_one_thread(), ThreadPoolExecutor(THREADS) as pool:
        list(pool.map(work, parts))


def realistic_counts(cells: int) -> Any:
    """About 1,270 tokens a cell on average, as in the bone-marrow data."""
    rng = np.random.default_rng(0)
    lengths = np.minimum(rng.lognormal(np.log(1220), 0.45, cells).astype(int), len(IDS))
    genes = np.concatenate([np.sort(rng.choice(len(IDS), n, replace=False)) for n in lengths])
    counts = rng.geometric(0.5, len(genes)).astype(np.float32)
    return sparse.csr_array((counts, genes, np.r_[0, np.cumsum(lengths)]), shape=(cells, len(IDS)))


def write_checkpoint(folder: Path) -> tuple[Any, dict[str, Path]]:
    torch.manual_seed(0)
    layer = torch.nn.TransformerEncoderLayer(512, 8, 1024, activation="gelu", batch_first=True)
    tables = {"embeddings": torch.nn.Embedding(43_840, 512), "position_embeddings": torch.nn.Embedding(2048, 512)}
    model = torch.nn.ModuleDict(tables | {"encoder": torch.nn.TransformerEncoder(layer, 12)}).eval()
    for matrix in (own for own in model["encoder"].parameters() if own.ndim == 2):
        torch.nn.init.normal_(matrix, std=0.02)  # the layers start as copies of one
    names = {"config": "config.json", "vocabulary": "vocab.txt", "medians": "teddy_gene_medians.json"}
    files = {role: folder / name for role, name in (names | {"weights": "model.safetensors"}).items()}
    save_file(model.state_dict(), files["weights"])
    files["config"].write_text(json.dumps(CONFIG))
    files["vocabulary"].write_text("\n".join(IDS))
    files["medians"].write_text(json.dumps(dict.fromkeys(IDS, 1)))
    return model.to(ON), files


@torch.inference_mode()
def stock(model: Any, cells: list[np.ndarray], batch: int) -> None:
    """Length-sorted masked batches, with the mean after each layer; under autocast on a GPU."""
    torch.backends.mha.set_fastpath_enabled(False)  # it forgoes the fused attention, and would flatter us
    cells = sorted(cells, key=len)
    for start in range(0, len(cells), batch):
        rows = [torch.from_numpy(cell).long() for cell in cells[start : start + batch]]
        tokens = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=-1).to(ON)
        real = (tokens >= 0)[..., None]
        states = model["embeddings"](tokens.clamp(min=0)) + model["position_embeddings"].weight[: tokens.shape[1]]
        means = [(states * real).sum(1) / real.sum(1)]
        with torch.autocast(ON.type, enabled=ON.type != "cpu"):
            for layer in model["encoder"].layers:
                states = layer(states, src_key_padding_mask=tokens < 0 if batch > 1 else None)
                means.append((states * real).sum(1) / real.sum(1))
        torch.stack(means).cpu()


def checked(load: Callable[[str], Any], counts: Any) -> tuple[Any, str]:
    """The encoder in the precision that a run would choose."""
    exact = load("fp32")
    for precision in list_half_precisions(ON):
        error = compute_relative_error((low := load(precision)).embed(counts[:24]), exact.embed(counts[:24]))
        print(f"  {precision}: error {error:.2%} of the spread between cells")
        if error < MAX_RELATIVE_ERROR:
            return low, precision
    return exact, "fp32"


def matrix_peak(precision: str) -> float:
    """GFLOP/s of large products, on all cores."""
    size = 2048 if ON.type == "cpu" else 8192
    left, right = torch.randn(2, size, size, device=ON).to(DTYPES[precision])
    taken = seconds(lambda: in_threads(lambda _: [apply_linear(left, right) for _ in range(4)]), 3)
    return THREADS * 4 * 2 * size**3 / taken / 1e9


def print_profile(encoder: Any, counts: Any) -> None:
    with use_one_thread(), torch.profiler.profile() as profiled:
        taken = seconds(lambda: encoder.embed(counts), 1)
    shares = {event.key: event.self_cpu_time_total / 1e6 / taken for event in profiled.key_averages()}
    shares["outside torch, mostly NumPy's products"] = 1 - sum(shares.values())
    for name in sorted(shares, key=shares.__getitem__, reverse=True)[:6]:
        print(f"  {shares[name]:4.0%} {name}")


def teddy(folder: Path, cells: int, profile: bool) -> None:
    (model, files), counts = write_checkpoint(folder), realistic_counts(cells)

    def load(precision: str) -> Any:
        return Teddy(kind="teddy", path=str(folder)).load(files, Genes(IDS, IDS), Variant(precision))

    print(f"TEDDY-G 70M's shape on {ON} ({THREADS} threads), {cells} simulated cells, random weights")
    encoder, precision = checked(load, counts)
    tokens = encoder.ranker(counts)
    longest_first = np.argsort([-len(cell) for cell in tokens])
    parts = np.array_split(longest_first, cells if ON.type == "cpu" else 1)
    ours = seconds(lambda: in_threads(lambda rows: encoder.embed(counts[rows]), parts))
    for batch in (4 if ON.type == "cpu" else 32, 1):
        plain = seconds(lambda batch=batch: stock(model, tokens, batch))
        print(f"  stock, batches of {batch}: {plain / cells:.3g} s a cell; ours is {plain / ours:.2f}x")
    rate = sum(12 * len(cell) * (16 * 512**2 + 4 * 512 * len(cell)) for cell in tokens) / ours / 1e9
    peak = matrix_peak(precision)
    print(f"  ours in {precision}: {ours / cells:.3g} s a cell of {np.mean(list(map(len, tokens))):.0f} tokens")
    print(f"  {rate:.0f} GFLOP/s, {rate / peak:.0%} of the {peak:.0f} of large products")
    if profile:
        print_profile(encoder, counts[:4])
    if ON.type != "cpu":
        there = encoder.embed(counts[:8])
        os.environ["CELLCLAIMS_DEVICE"] = "cpu"
        error = compute_relative_error(there, load("fp32").embed(counts[:8]))
        print(f"  against the CPU in fp32: {error:.2%} of the spread")
        os.environ["CELLCLAIMS_DEVICE"] = str(ON)


def whole(folder: Path, cells: int) -> None:
    small = simulate(WORLDS["no_loss"], cells, 0)
    data = anndata.AnnData(sparse.csr_matrix(realistic_counts(cells)), small.obs, obsm={"adt": small.obsm["adt"]})
    data.var_names = IDS
    path = write_study(data, folder, STUDY[: STUDY.index("[model]")] + '[model]\nkind = "teddy"\npath = "."')
    os.environ["CELLCLAIMS_CACHE"] = str(folder)
    taken = seconds(lambda: Evidence(path).embedding("z"), 1)
    print(f"  {cells:,} cells from the file to the cache, tokenising included: {taken:.0f} s")


def sentences(cells: int, profile: bool) -> None:
    example = parse_model(load_study("example"))
    files, data = example.files(SHIPPED), anndata.read_h5ad(SHIPPED / "example.h5ad")
    counts, genes = sparse.csr_array(data.X[:cells]), Genes(list(data.var_names), [""] * data.n_vars)
    print(f"Cell sentences on {ON}, {cells} of the example's cells")
    encoder, precision = checked(lambda precision: example.load(files, genes, Variant(precision)), counts)
    words = np.sort(genes.symbols)
    texts = sorted((" ".join(words[own]) for own in encoder.ranker(counts)), key=len)
    tokeniser = transformers.AutoTokenizer.from_pretrained(files["folder"])
    model = transformers.AutoModel.from_pretrained(files["folder"]).to(ON).eval()

    @torch.inference_mode()
    def plain() -> None:
        for start in range(0, len(texts), 32):
            batch = tokeniser(texts[start : start + 32], padding=True, return_tensors="pt").to(ON)
            real = batch["attention_mask"][..., None]
            states = model(**batch, output_hidden_states=True).hidden_states
            torch.stack([(own * real).sum(1) / real.sum(1) for own in states]).cpu()

    theirs, ours = seconds(plain), seconds(lambda: in_threads(lambda part: encoder.embed(counts[part::THREADS])))
    print(f"  transformers in fp32: {1e3 * theirs / cells:.1f} ms a cell")
    print(f"  ours in {precision}: {1e3 * ours / cells:.1f} ms a cell, {theirs / ours:.2f}x")
    if profile:
        print_profile(encoder, counts[:200])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cells", type=int, default=24 if ON.type == "cpu" else 2048)
    parser.add_argument("--sentences", type=int, default=400)
    parser.add_argument("--whole", type=int, default=0)
    parser.add_argument("--profile", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        teddy(Path(scratch), options.cells, options.profile)
        if options.whole:
            whole(Path(scratch), options.whole)
    sentences(options.sentences, options.profile)
