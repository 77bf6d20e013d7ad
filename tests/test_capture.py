"""A live module's layers, against what the module itself gives. All weights are random."""

import random

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from transformers import BatchEncoding, BertConfig, BertModel

from cellclaims import StudyError, capture
from cellclaims.encoders.live.masks import Masks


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


def small_bert():
    torch.manual_seed(0)
    return BertModel(BertConfig(vocab_size=50, hidden_size=8, num_hidden_layers=2, num_attention_heads=2)).eval()


def additive(genes):
    return torch.zeros(genes.shape).masked_fill(genes == 0, -torch.inf)


class GivenPadding(Encoder):
    def forward(self, genes, padding_mask):
        return self.norm(self.encoder(self.genes(genes if self.batch_first else genes.T), None, padding_mask))


@pytest.mark.parametrize("size", [8, 6])
@pytest.mark.parametrize("batch_first", [True, False])
@pytest.mark.parametrize("padding", [lambda genes: genes == 0, additive], ids=["true at the padding", "additive"])
@pytest.mark.parametrize("as_batch", [lambda **batch: batch, lambda **batch: (*batch.values(),)], ids=["dict", "tuple"])
def test_the_padding_is_that_which_the_layers_were_given(as_batch, padding, batch_first, size):
    model, genes = GivenPadding(batch_first), tokens()
    batches = [as_batch(genes=some, padding_mask=padding(some)) for some in genes.split(size)]
    layers = ["genes", "encoder.layers.*", "norm"]
    masks = iter((genes > 0).split(size))
    expected = capture(model, batches, layers=layers, mask=lambda _: next(masks))
    np.testing.assert_allclose(expected["genes"], mean(model.genes(genes), genes), atol=1e-5)
    np.testing.assert_allclose([*capture(model, batches, layers=layers).values()], [*expected.values()], atol=1e-5)


def test_a_berts_mask_in_a_tuple_and_an_additive_mask_of_ones_own():
    bert, genes = small_bert(), tokens()
    expected = mean(bert(genes, genes > 0).last_hidden_state, genes)
    batches = [(some, (some > 0).long()) for some in genes.split(6)]
    for mask in (None, lambda batch: additive(batch[0])):
        found = capture(bert, batches, layers="encoder.layer.1", mask=mask)
        np.testing.assert_allclose(found["encoder.layer.1"], expected, atol=1e-5)


class OwnAttention(nn.Module):
    def __init__(self, padding_idx=None):
        super().__init__()
        self.genes = nn.Embedding(50, 8, padding_idx)

    def forward(self, genes, padding_mask=None):
        return self.genes(genes)


def test_padding_whose_mask_could_be_read_either_way_stops_unless_the_pooling_needs_none():
    genes = tokens()
    for module, batches in ((OwnAttention(), [(genes, genes == 0)]), (OwnAttention(0), [genes])):
        with pytest.raises(StudyError, match="Give mask="):
            capture(module, batches, layers="genes")
        assert capture(module, batches, layers="genes", pooling="cls")["genes"].shape == (20, 8)
    whole = genes[:, :2]
    found = capture(module := OwnAttention(0), [(whole, whole == 0)], layers="genes")
    np.testing.assert_allclose(found["genes"], mean(module.genes(whole), whole), atol=1e-6)


def test_an_attention_mask_that_is_true_at_the_padding_stops():
    module, genes = OwnAttention(), tokens()[:, :7]
    with pytest.raises(StudyError, match="Give mask="):
        batches = [{"genes": genes, "attention_mask": genes == 0}]
        capture(module, batches, layers="genes", forward=lambda batch: module(batch["genes"]))


def test_a_mask_is_moved_to_the_device_of_nested_tokens():
    """The meta device stands in for a GPU."""
    masks, states = Masks(), torch.zeros(2, 3, 4, device="meta")
    masks.begin_batch(None, torch.ones(2, 5, dtype=torch.bool))
    assert masks.mark_counted_tokens(
        "", nn.Identity(), states, torch.ones(2, 3, dtype=torch.bool, device="meta")
    ).is_meta


@pytest.mark.parametrize(
    ("forward", "message"),
    [
        (lambda model, batch: [model(part) for part in batch.split(2)], "runs several times for one batch"),
        (lambda model, batch: model(batch[:3]), "gives 3 rows for a batch of the shape"),
    ],
)
def test_a_forward_that_does_not_run_each_cell_once_stops(forward, message):
    with pytest.raises(StudyError, match=message):
        capture(Encoder(), tokens().split(6), layers="encoder.layers.*", pooling="cls", forward=forward)


def compiled_and_run(module):
    compiled = torch.compile(module, backend="eager")
    with torch.no_grad():
        compiled(tokens())
    return compiled


def with_lora(module):
    peft = pytest.importorskip("peft")
    return peft.get_peft_model(module, peft.LoraConfig(target_modules=["1"]))


@pytest.mark.parametrize(
    "wrap", [compiled_and_run, nn.DataParallel, with_lora, lambda one: nn.DataParallel(compiled_and_run(one))]
)
def test_a_wrapped_module_has_the_plain_ones_names_and_rows(wrap):
    plain = nn.Sequential(nn.Embedding(50, 8), nn.Linear(8, 4)).eval()
    expected = capture(plain, [tokens()], layers="*")
    found = capture(wrapped := wrap(plain), [tokens()], layers="*")
    assert list(found) == ["0", "1"]
    np.testing.assert_allclose(found["1"], expected["1"], atol=1e-6)
    prefixed = next(name for name, _ in wrapped.named_modules() if name.endswith(".1"))
    np.testing.assert_allclose(capture(wrapped, [tokens()], layers=prefixed)[prefixed], expected["1"], atol=1e-6)


def test_a_batch_that_the_module_does_not_take_points_to_forward_and_keeps_its_type():
    genes = tokens()
    for batch in ((genes, torch.zeros(20)), {"X": genes}):
        with pytest.raises(StudyError, match="forward=lambda batch"):
            capture(Encoder(), [batch], layers="norm")
    bert, batch = small_bert(), BatchEncoding({"input_ids": genes, "attention_mask": genes > 0})
    found = capture(bert, [batch], layers="encoder", forward=lambda given: bert(given.input_ids, given.attention_mask))
    np.testing.assert_allclose(found["encoder"], mean(bert(**batch).last_hidden_state, genes), atol=1e-5)


def by_length(rows):
    return torch.stack(sorted(rows, key=lambda row: int(row.count_nonzero())))


@pytest.mark.parametrize(
    "loading",
    [
        {"sampler": tokens().count_nonzero(1).argsort().tolist(), "batch_size": 6},
        {"batch_sampler": [[*range(10, 20)], [*range(10)]]},
        {"collate_fn": by_length, "batch_size": 10},
    ],
    ids=["sampler", "batch sampler", "collate function"],
)
def test_a_loader_that_reorders_stops_unless_the_cells_have_ids(loading):
    model, genes = Encoder(), tokens()
    with pytest.raises(StudyError, match="ids="):
        capture(model, DataLoader(genes, **loading), layers="norm")
    found = capture(model, DataLoader(genes, **loading), layers="norm", ids=lambda batch: batch.tolist())["norm"]
    in_order = found.loc[list(map(str, genes.tolist()))]
    np.testing.assert_allclose(in_order, capture(model, [genes], layers="norm")["norm"], atol=1e-5)


class Merging(nn.Linear):
    """As loralib's layers do, it adds its update to the weights in eval mode, and then trains no more."""

    def __init__(self):
        super().__init__(8, 8)
        self.update, self.is_merged = nn.Parameter(torch.rand(8, 8)), False

    def train(self, mode=True):
        if self.is_merged == mode:
            self.weight.data += -self.update.data if mode else self.update.data
            self.is_merged = not mode
        return super().train(mode)

    def forward(self, values):
        return super().forward(values) + (0 if self.is_merged else values @ self.update.T)


def test_lora_layers_go_on_learning_and_their_weights_are_exactly_as_they_were():
    model = nn.Sequential(Merging(), Merging()).bfloat16()
    model[1].eval()
    before = {name: weight.clone() for name, weight in model.state_dict().items()}
    capture(model, [values := torch.rand(5, 8).bfloat16()], layers="*")
    model(values).sum().backward()
    assert [layer.update.grad is not None for layer in model] == [True, False]
    assert [name for name, weight in model.state_dict().items() if not torch.equal(weight, before[name])] == []


@pytest.mark.parametrize("as_batch", [dict, lambda **batch: (*batch.values(),)], ids=["dict", "tuple"])
def test_a_shuffled_loader_may_carry_ids_that_the_module_does_not_take(as_batch):
    module, values = torch.nn.Linear(4, 3), torch.randn(20, 4)
    cells = [as_batch(input=row, cell_id=f"cell {number}") for number, row in enumerate(values)]
    loader = DataLoader(cells, batch_size=6, shuffle=True)
    wrapped = torch.nn.Sequential(module)
    found = capture(wrapped, loader, layers="0", ids=lambda batch: batch["cell_id" if as_batch is dict else 1])["0"]
    np.testing.assert_allclose(
        found.loc[[f"cell {number}" for number in range(20)]], module(values).detach(), atol=1e-6
    )
