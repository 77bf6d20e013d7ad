"""Encoders against stock torch and transformers. TEDDY-G and Geneformer have random weights here."""

import json
import pickle
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file
from scipy.sparse import csr_array, vstack

from cellclaims import StudyError
from cellclaims.encoders import kinds
from cellclaims.encoders.steps import Variant, compute_relative_error
from cellclaims.encoders.transformer import pooling, stack
from cellclaims.engine import hardware
from cellclaims.reading.genes import Genes, describe_genes
from cellclaims.reading.modalities import find_rna
from cellclaims.reading.stores import open_store
from cellclaims.study.loading import load_study
from checkpoints import gene_id, write_bert, write_dictionaries, write_teddy
from helpers import inspected, opened, with_model

IDS = [gene_id(number) for number in range(40)]
GENES = Genes([f"GENE{number}" for number in range(40)], IDS)
COUNTS = csr_array(np.random.default_rng(0).poisson(np.linspace(0.2, 3, 9)[:, None], (9, 40)).astype(np.float32))
TEDDY = 'kind = "teddy"\npath = "model"'
GENEFORMER = 'kind = "geneformer"\npath = "model"'
MINILM = "sentence-transformers/all-MiniLM-L6-v2"


def model_of(folder, keys):
    (folder / "study.toml").write_text(with_model(keys))
    return kinds.parse_model(load_study(folder / "study.toml"))


def load(folder, keys=TEDDY, genes=GENES, precision="fp32"):
    model = model_of(folder, keys)
    return model.load(model.files(folder), genes, Variant(precision))


def stacked(encoder, counts=COUNTS):
    return np.stack(list(encoder.embed(counts).values()), 1)


@pytest.fixture
def embedded(data, tmp_path):
    """Runs the model in tmp_path on `data`, whose genes are GENES, and gives (cells, depths, width)."""
    data.var["gene_ids"] = IDS

    def run(keys=TEDDY, cells=data):
        evidence = opened(cells, tmp_path, with_model(f'{keys}\nprecision = "fp32"'))
        return np.stack([evidence.embedding(depth) for depth in evidence.depths], 1)

    return run


def plain_tokens(row, ids, tokens, medians, most):
    summed = {}
    for column, count in zip(row.indices, row.data.tolist(), strict=True):
        if ids[column] in tokens:
            summed[ids[column]] = summed.get(ids[column], 0) + count
    ranked = sorted(summed, key=lambda gene: (-summed[gene] / medians.get(gene, 1), tokens[gene]))
    return [tokens[gene] for gene in ranked[:most]]


@torch.no_grad()
def teddy_states(model, tokens):
    states = [model["embeddings"](torch.tensor([tokens])) + model["position_embeddings"](torch.arange(len(tokens)))]
    for layer in model["encoder"].layers:
        states.append(layer(states[-1]))
    torch.testing.assert_close(states[-1], model["encoder"](states[0]))
    return torch.cat(states)


@pytest.fixture(scope="module")
def real(shared):
    """The shortest, a usual and the longest cell of a Cell Ranger run, and Geneformer V1's dictionaries."""
    with open_store(shared / "data/formats/1K_pbmc_citeseq.h5") as store:
        matrix = find_rna(store, None).matrices["X"]
        counts = vstack(list(matrix.read_blocks()), format="csr")
    rows = np.argsort(np.diff(counts.indptr))[[0, 400, -1]]
    tokens, medians = (
        pickle.loads((shared / f"data/geneformer/{stem}_dictionary_gc30M.pkl").read_bytes())
        for stem in ("token", "gene_median")
    )
    return counts[rows], describe_genes(matrix.var, set()), tokens, medians


@pytest.fixture
def teddy(tmp_path):
    return write_teddy(tmp_path / "model", IDS, {gene: 1 + number % 3 for number, gene in enumerate(IDS[:30])})


@pytest.mark.parametrize("changes", [{}, {"layer_activation": "relu", "pre_norm": True}])
def test_teddy_equals_the_stock_encoder_on_real_cells(changes, real, tmp_path):
    counts, genes, vocabulary, medians = real
    tokens = {gene: number for number, gene in enumerate(gene for gene in vocabulary if gene.startswith("ENS"))}
    medians = {gene: float(medians[gene]) for gene in list(tokens)[::2]}
    model = write_teddy(tmp_path / "model", list(tokens), medians, **changes)
    cells = [plain_tokens(counts[[row]], genes.ids, tokens, medians, 2048) for row in range(3)]
    assert len(cells[0]) < len(cells[1]) < len(cells[2]) == 2048
    oracle = [teddy_states(model, cell).mean(1) for cell in cells]
    np.testing.assert_allclose(stacked(load(tmp_path, genes=genes), counts), torch.stack(oracle), atol=2e-5)


@pytest.mark.parametrize("generation", ["V1-10M", "V2-104M"])
def test_geneformer_equals_berts_hidden_states(generation, real, shared, tmp_path):
    counts, genes, tokens, medians = real
    bert = write_bert(
        tmp_path / "model", json.loads((shared / f"data/geneformer/config_{generation}.json").read_text())
    )
    if generation == "V1-10M":
        shutil.copytree(
            shared / "data/geneformer", tmp_path / "model", dirs_exist_ok=True, copy_function=shutil.copyfile
        )
        first, last, most = [], [], 2048
    else:  # V2's layout, made from V1's genes
        tokens = {
            name: number for number, name in enumerate(["<pad>", "<mask>", "<cls>", "<eos>", *list(tokens)[2:20273]])
        }
        write_dictionaries(tmp_path / "model", "gc104M", tokens, medians, {})
        first, last, most = [2], [3], 4094
    oracle = []
    for row in range(3):
        cell = plain_tokens(counts[[row]], genes.ids, tokens, medians, most)
        with torch.no_grad():
            states = torch.cat(
                bert(torch.tensor([first + cell + last]).long(), output_hidden_states=True).hidden_states
            )
        oracle.append(states[:, len(first) : len(first) + len(cell)].mean(1))
    np.testing.assert_allclose(stacked(load(tmp_path, GENEFORMER, genes), counts), torch.stack(oracle), atol=2e-5)
    by_symbol = load(tmp_path, GENEFORMER, replace(genes, ids=[""] * len(genes.ids))) if not first else None
    assert first or np.mean(by_symbol.ranker.genes >= 0) > 0.5


def test_another_generations_dictionary_is_refused(embedded, shared, tmp_path):
    write_bert(tmp_path / "model", json.loads((shared / "data/geneformer/config_V2-104M.json").read_text()))
    with pytest.raises(StudyError, match="V2 weights need that generation's"):
        embedded(f'{GENEFORMER}\ndictionaries = "{shared}/data/geneformer"')
    for file in (shared / "data/geneformer").glob("*.pkl"):
        shutil.copyfile(file, tmp_path / "model" / file.name.replace("30M", "104M"))
    with pytest.raises(StudyError, match=r"20,275 tokens.*25,426.*another generation"):
        embedded(GENEFORMER)


def test_a_dictionary_cannot_run_code(embedded, teddy, tmp_path):
    (tmp_path / "trap.pkl").write_bytes(b"cos\nmkdir\n(V" + bytes(tmp_path / "ran") + b"\ntR.")
    with pytest.raises(StudyError, match=r"os\.mkdir, which could run code"):
        embedded(f'{TEDDY}\nsymbols = "trap.pkl"')
    assert not (tmp_path / "ran").exists()


def test_an_embedding_does_not_depend_on_its_batch(embedded, data, teddy, tmp_path, monkeypatch):
    together = embedded()
    np.testing.assert_allclose(embedded(cells=data[::-1].copy())[::-1], together, atol=1e-5)
    monkeypatch.setitem(pooling.TOKENS_AT_ONCE, "cpu", 1)
    monkeypatch.setenv("CELLCLAIMS_CACHE", str(tmp_path / "empty"))
    np.testing.assert_allclose(embedded(), together, atol=1e-5)


def test_out_of_memory_shrinks_the_batch_and_never_the_cell(teddy, tmp_path):
    encoder = load(tmp_path)

    def with_room_for(tokens):
        def layers(cells, watch):
            if sum(map(len, cells)) > tokens:
                raise torch.OutOfMemoryError("CUDA out of memory")
            return encoder.layers(cells, watch)

        return replace(encoder, layers=layers)

    np.testing.assert_allclose(stacked(with_room_for(45)), stacked(encoder), atol=1e-5)
    with pytest.raises(StudyError, match="no room for one cell"):
        stacked(with_room_for(20))


def test_columns_of_one_gene_are_summed_and_token_0_is_a_gene(embedded, data, teddy):
    data.var["gene_ids"] = [IDS[3], IDS[0], IDS[0], IDS[6], gene_id(99), *IDS[7:], gene_id(98), gene_id(97)]
    counts = data.X.toarray()
    counts[0] = [3, 2, 2, 3, 50, *[0] * 35]
    data.X = csr_array(counts)
    np.testing.assert_allclose(embedded()[0, :3], teddy_states(teddy, [0, 3, 6]).mean(1), atol=1e-5)


@pytest.mark.parametrize("name", ["symbols.json", "features.tsv"])
def test_symbols_need_a_table(name, embedded, data, teddy, tmp_path):
    by_id, table = embedded(), dict(zip(GENES.symbols, IDS, strict=True))
    del data.var["gene_ids"]
    with pytest.raises(StudyError, match=r"knows 0 of the data's 40 genes.*model\.symbols"):
        embedded()
    rows = "".join(f"{gene}.4\t{symbol}\tGene Expression\n" for symbol, gene in table.items())
    (tmp_path / name).write_text(json.dumps(table) if name.endswith("json") else rows)
    np.testing.assert_array_equal(embedded(f'{TEDDY}\nsymbols = "{name}"'), by_id)


@pytest.mark.parametrize("name", ["Ncr{}", "ENSMUSG{:011}"])
def test_mouse_genes_are_named(name, embedded, data, teddy):
    data.var = pd.DataFrame(index=list(map(name.format, range(40))))
    with pytest.raises(StudyError, match="mouse genes"):
        embedded()


def test_a_missing_weight_is_fatal(embedded, teddy, tmp_path):
    def drop(name):
        tensors = load_file(tmp_path / "model/model.safetensors")
        save_file(
            {key: value.clone() for key, value in tensors.items() if key != name}, tmp_path / "new", {"format": "pt"}
        )
        (tmp_path / "new").replace(tmp_path / "model/model.safetensors")

    drop("encoder.layers.1.norm2.bias")
    with pytest.raises(StudyError, match=r"no weight encoder\.layers\.1\.norm2\.bias"):
        embedded()
    write_bert(tmp_path / "model", {"vocab_size": 40})
    write_dictionaries(
        tmp_path / "model", "gc30M", {gene: n for n, gene in enumerate(IDS)}, dict.fromkeys(IDS, 1.0), {}
    )
    drop("bert.encoder.layer.0.output.dense.weight")
    with pytest.raises(StudyError, match=r"lacks 'encoder\.layer\.0\.output\.dense\.weight'"):
        embedded(GENEFORMER)


@pytest.mark.parametrize(
    ("name", "spoil", "message"),
    [
        ("model.safetensors", lambda content: content[:-99], "broken download"),
        ("config.json", lambda content: content.replace(b"layer_activation", b"x"), "no layer_activation"),
        ("config.json", lambda content: content.replace(b'"nlayers": 2', b'"nlayers": 1'), "more than the 1 layers"),
        ("teddy_gene_medians.json", lambda content: b"<html>", "not a plain dictionary"),
    ],
)
def test_a_spoiled_checkpoint_names_the_cause(name, spoil, message, embedded, teddy, tmp_path):
    path = tmp_path / "model" / name
    path.write_bytes(spoil(path.read_bytes()))
    with pytest.raises(StudyError, match=message):
        embedded()


def test_token_summaries_equal_those_from_stock_attention(teddy, tmp_path):
    encoder = load(tmp_path)
    found = encoder.summarise_tokens(COUNTS, [[0], [5]], ["in", "2"])
    for row, tokens in enumerate(own.tolist() for own in encoder.ranker(COUNTS)):
        states = teddy_states(teddy, tokens)
        for depth, number, layer in (("in", 0, 0), ("2", 2, 1)):
            received = teddy["encoder"].layers[layer].self_attn(*[states[layer][None]] * 3)[1][0].mean(0).detach()
            markers = [states[number, tokens.index(gene)] if gene in tokens else np.zeros(16) for gene in (0, 5)]
            np.testing.assert_allclose(found[depth]["attention"][row], received @ states[number], atol=1e-5)
            np.testing.assert_allclose(found[depth]["gene_mean"][row], states[number].mean(0), atol=1e-5)
            np.testing.assert_allclose(
                found[depth]["tokens"][row], np.r_[*markers, 0 in tokens, 5 in tokens], atol=1e-5
            )


@pytest.mark.parametrize("architecture", ["bert", "distilbert"])
def test_cell_sentences_equal_transformers(architecture, any_cpu, tmp_path):
    folder = model_of(tmp_path, f'kind = "sentence"\npath = "{MINILM}"').files(tmp_path)["folder"]
    tokeniser = transformers.AutoTokenizer.from_pretrained(folder)
    if architecture != "bert":  # random weights, to take the path of any other text model
        folder = tmp_path / "other"
        transformers.DistilBertModel(
            transformers.DistilBertConfig(dim=16, n_heads=2, n_layers=2, hidden_dim=8)
        ).save_pretrained(folder)
        tokeniser.save_pretrained(folder)
    model = transformers.AutoModel.from_pretrained(folder).eval()
    encoder = load(
        tmp_path, f'kind = "sentence"\npath = "{folder}"', Genes(["NKG7", "CD3E", "HLA-DRA", "KLRD1"], [""] * 4)
    )
    counts = csr_array([[5.0, 0, 5, 9], [0, 1, 0, 0]])
    with torch.no_grad():
        oracle = [
            torch.cat(model(tokeniser(text, return_tensors="pt")["input_ids"], output_hidden_states=True).hidden_states)
            for text in ("KLRD1 HLA-DRA NKG7", "CD3E")
        ]
    np.testing.assert_allclose(stacked(encoder, counts), torch.stack([states.mean(1) for states in oracle]), atol=2e-5)
    start, pieces = 1 + len(tokeniser.tokenize("KLRD1")), len(tokeniser.tokenize("HLA-DRA"))
    marker = encoder.summarise_tokens(counts, [[2]], ["2"])["2"]["tokens"]
    np.testing.assert_allclose(marker[0], np.r_[oracle[0][2, start : start + pieces].mean(0), 1], atol=2e-5)
    assert not marker[1].any()


@pytest.mark.parametrize("sharpness", [0.1, 1, 100])
def test_attention_in_bf16_holds_for_flat_and_for_very_sharp_heads(sharpness):
    """Each token's query matches another's key, and the keys lie far from the origin."""
    key, value = torch.randn(2, 2, 3, 300, 64, generator=torch.Generator().manual_seed(0))
    query, key, value = (part.bfloat16() for part in (sharpness * key.roll(1, 2), key - 30, value))
    exact = (query.double() @ key.double().mT / 8).softmax(-1) @ value.double()
    assert (stack._attend(query, key, value) - exact).norm() < 0.03 * exact.norm()


def test_half_precision_is_close_on_long_cells_too(tmp_path):
    ids = [gene_id(number) for number in range(600)]
    write_teddy(tmp_path / "model", ids, {ids[0]: 1})
    counts, genes = (
        csr_array(np.random.default_rng(0).poisson(np.linspace(0.3, 3, 9)[:, None], (9, 600))),
        Genes(ids, ids),
    )
    low, exact = (load(tmp_path, genes=genes, precision=own).embed(counts) for own in ("bf16", "fp32"))
    assert 0 < compute_relative_error(low, exact) < 0.05
    assert compute_relative_error({depth: values + 3 for depth, values in exact.items()}, exact) < 1e-4


@pytest.mark.parametrize(
    ("offered", "spread", "chosen"),
    [([], 1, "fp32"), (["fp16"], 1, "fp16"), (["bf16"], 1e-3, "fp32"), (["fp16"], 1e6, "fp32")],
)
def test_half_precision_is_used_only_after_a_check(
    offered, spread, chosen, teddy, data, tmp_path, monkeypatch, own_cache
):
    monkeypatch.setattr(hardware, "list_half_precisions", lambda device: offered)
    for table in ("embeddings", "position_embeddings"):
        teddy[table].weight.data *= spread
    teddy["embeddings"].weight.data += torch.linspace(-1, 1, 16) * (spread < 1)
    save_file(teddy.state_dict(), tmp_path / "model/model.safetensors")
    data.var["gene_ids"] = IDS
    assert any(line.startswith(f"Precision {chosen}") for line in inspected(data, tmp_path, with_model(TEDDY)))
    pinned = with_model(f'{TEDDY}\nprecision = "bf16"')
    assert "Precision bf16 (pinned by the study)" in inspected(data, tmp_path, pinned)


def test_new_weights_in_place_and_random_weights_give_new_embeddings(teddy, data, tmp_path):
    data.var["gene_ids"] = IDS
    study = with_model(f'{TEDDY}\nprecision = "fp32"') + "[controls]\nrandom_weights = true"
    evidence = opened(data, tmp_path, study)
    z, last = evidence.embedding("z"), evidence.embedding("2")
    assert "Known genes 40 of 40 genes (100%), with 100% of the counts" in inspected(data, tmp_path, study)
    np.testing.assert_allclose(z, last / np.linalg.norm(last, axis=1, keepdims=True), atol=1e-6)
    assert not np.allclose(evidence.inputs.get_untrained_embeddings()["z"], z, atol=0.01)
    assert np.isfinite(evidence.compare("linear", "linear_on_random_weights", "z", "P1", "all").skill.value)
    teddy["embeddings"].weight.data *= -1
    save_file(teddy.state_dict(), tmp_path / "model/model.safetensors")
    assert not np.allclose(opened(data, tmp_path, study).embedding("z"), z, atol=0.01)
