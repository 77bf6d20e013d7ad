"""A live module's layers, against what the module itself gives. All weights are random."""

import random

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from transformers import BertConfig, BertModel

from cellclaims import StudyError, capture


def tokens(cells=20, length=8):
    """With 0 as padding at the end of each cell."""
    generator = torch.Generator().manual_seed(0)
    lengths = torch.randint(2, length, (cells, 1), generator=generator)
    return torch.randint(1, 50, (cells, length), generator=generator) * (torch.arange(length) < lengths)


def mean(states, genes):
    counted = (genes > 0)[..., None]
    return ((states.float() * counted).sum(1) / counted.sum(1)).detach().numpy()


class Encoder(nn.Module):
    def __init__(self, batch_first=True):
        super().__init__()
        torch.manual_seed(0)
        self.batch_first, self.genes, self.norm = batch_first, nn.Embedding(50, 8), nn.LayerNorm(8)
        layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=batch_first)
        self.encoder = nn.TransformerEncoder(layer, 2, enable_nested_tensor=batch_first)

    def forward(self, genes):
        states = self.genes(genes if self.batch_first else genes.T)
        states = self.norm(self.encoder(states, src_key_padding_mask=genes == 0))
        return states if self.batch_first else states.transpose(0, 1)


@pytest.mark.parametrize("size", [8, 6], ids=["as many cells as tokens", "fewer"])
def test_a_berts_layers_are_its_hidden_states(size):
    bert, genes = (
        BertModel(BertConfig(vocab_size=50, hidden_size=8, num_hidden_layers=2, num_attention_heads=2)),
        tokens(16),
    )
    batches = [{"input_ids": some, "attention_mask": (some > 0).long()} for some in genes.split(size)]
    found = capture(bert, batches, layers=["encoder.layer.*", "embeddings"], pooling=["mean", "cls"])
    expected = bert.eval()(genes, attention_mask=genes > 0, output_hidden_states=True).hidden_states
    layers = ["embeddings", "encoder.layer.0", "encoder.layer.1"]
    assert list(found) == [f"{layer} {pooling}" for layer in layers for pooling in ("mean", "cls")]
    for layer, states in zip(layers, expected, strict=True):
        np.testing.assert_allclose(found[f"{layer} mean"], mean(states, genes), atol=1e-5)
        np.testing.assert_allclose(found[f"{layer} cls"], states[:, 0].detach(), atol=1e-5)


@pytest.mark.parametrize("size", [8, 6])
@pytest.mark.parametrize("batch_first", [True, False], ids=["nested tensors", "tokens first"])
@pytest.mark.parametrize(("precision", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 0.05)])
def test_torchs_encoder_in_any_layout_and_precision(batch_first, size, precision, tolerance):
    model, genes = Encoder(batch_first).eval(), tokens()
    first = model.genes(genes if batch_first else genes.T)
    first = model.encoder.layers[0](first, src_key_padding_mask=genes == 0)
    expected = mean(first if batch_first else first.transpose(0, 1), genes), mean(model(genes), genes)
    loader = DataLoader(TensorDataset(genes), batch_size=size)
    found = capture(model.to(precision), loader, layers=["encoder.layers.*", "norm"], mask=lambda batch: batch[0] > 0)
    assert list(found) == ["encoder.layers.0", "encoder.layers.1", "norm"]
    np.testing.assert_allclose([found["encoder.layers.0"], found["norm"]], expected, atol=tolerance)


def test_a_forward_and_a_pooling_of_ones_own():
    model, genes = Encoder().eval(), tokens()
    batches = [{"ids": some, "names": ["cell"] * len(some)} for some in genes.split(6)]
    for forward in (lambda batch: model(batch["ids"]), lambda module, batch: module(batch["ids"])):
        found = capture(model, batches, layers="genes", forward=forward, pooling=lambda states: states.amax(1))
        np.testing.assert_allclose(found["genes"], model.genes(genes).amax(1).detach())


@pytest.mark.parametrize("breaks", [False, True])
def test_the_module_and_the_generators_stay_as_they_were(breaks):
    model = Encoder()
    model.encoder.layers[0].eval()
    model(tokens()).sum().backward()

    def state():
        modules = [(module.training, len(module._forward_hooks)) for module in model.modules()]
        generators = torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate()
        return modules, generators, model.genes.weight.grad.tolist(), torch.is_grad_enabled()

    def forward(batch):
        return model(batch[0] + 99 * breaks), np.random.random(), random.random()

    before = state()
    try:
        capture(model, DataLoader(TensorDataset(tokens()), batch_size=6), layers="norm", forward=forward)
    except IndexError:
        assert breaks
    assert state() == before


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"layers": "blocks.*"}, "No layer is named 'blocks.\\*'. The module has .*'encoder.layers.0'"),
        ({"layers": "encoder.layers"}, "write 'encoder.layers.\\*'"),
        ({"pooling": "median"}, "no pooling 'median'"),
        ({"mask": lambda batch: batch[:, 1:] > 0}, "has 6 cells of 8 tokens, and the mask has the shape \\(6, 7\\)"),
        ({"batches": DataLoader(tokens(), shuffle=True)}, "shuffle=False"),
        ({"batches": DataLoader(tokens(), batch_size=6, drop_last=True)}, "drop_last=False"),
        ({"batches": []}, "no batches"),
    ],
)
def test_a_mistake_is_named_with_its_fix(keys, message):
    with pytest.raises(StudyError, match=message):
        capture(Encoder(), **{"batches": tokens().split(6), "layers": "norm"} | keys)
