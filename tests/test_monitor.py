"""The monitor, and the manual's two callbacks on tiny models."""

import math
import random

import numpy as np
import pytest
import torch
from threadpoolctl import threadpool_info

from cellclaims import Monitor, StudyError, diagnose
from helpers import KEYS, blocks, confusion

pytestmark = pytest.mark.filterwarnings("ignore")
ASKED = {name: KEYS[name] for name in ("label", "donor", "groups", "proteins")}


def figures_of(results):
    totals = results.overall.query("step == '' and part in ('kept', 'head', 'encoder')")
    return {f"{row.part}/{row.protein}": row.value for row in totals.itertuples()} | {
        "mixing": confusion(results).value
    }


def test_its_figures_are_those_of_a_diagnosis_of_real_cells(pbmc):
    monitor = Monitor(pbmc, **pbmc.uns["keys"], scale="clr")
    pbmc.obsm["X_few"] = pbmc.obsm["X_z"][:, :3]
    for key in ("X_z", "X_few"):
        assert monitor(pbmc.obsm[key]) == pytest.approx(
            figures_of(diagnose(pbmc, **pbmc.uns["keys"], embedding=key)), abs=1e-4
        )
    expected = figures_of(diagnose(pbmc, **pbmc.uns["keys"], embedding="X_z", predictions="head", scale="clr"))
    head = pbmc.obsm["head"]
    for predictions in (
        head[::-1],
        head.to_numpy(),
        torch.tensor(head[["CD56_TotalSeqB", "CD3_TotalSeqB"]].to_numpy().copy()),
    ):
        assert monitor(pbmc.obsm["X_z"], predictions) == pytest.approx(expected, abs=1e-4)


def test_it_keeps_to_a_split(data):
    keys = ASKED | {"split": KEYS["split"]}
    assert Monitor(data, **keys)(data.obsm["X_z"]) == pytest.approx(
        figures_of(diagnose(data, **keys, embedding="X_z")), abs=1e-4
    )


def test_it_writes_nothing_and_leaves_the_process_alone(data, own_cache):
    def state():
        generators = random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()
        return generators, torch.get_num_threads(), threadpool_info(), torch.is_grad_enabled()

    z, before = torch.tensor(data.obsm["X_z"], requires_grad=True), state()
    figures = Monitor(data, **ASKED)((2 * z).bfloat16())
    assert {type(value) for value in figures.values()} == {float}
    assert (state(), z.grad, own_cache.exists()) == (before, None, False)


def test_a_broken_embedding_gets_nan_and_a_wrong_shape_a_message(data):
    monitor = Monitor(data, **ASKED)
    assert all(
        math.isnan(value) for z in (np.ones((600, 4)), np.full((600, 4), np.nan)) for value in monitor(z).values()
    )
    with pytest.raises(StudyError, match="a row for each of the 600 cells"):
        monitor(data.obsm["X_z"][1:])


def callback_of(file):
    exec(dict(blocks("training", "python"))[file], names := {})
    return names["LogCellClaims"]


def test_the_lightning_callback_logs_as_a_tiny_model_trains(data, tmp_path):
    lightning = pytest.importorskip("lightning.pytorch")
    logs = torch.tensor(np.log1p(data.X.toarray()))

    class Autoencoder(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.encoder, self.decoder = torch.nn.Linear(40, 8), torch.nn.Linear(8, 40)

        def training_step(self, batch):
            return (self.decoder(self.encoder(batch)) - batch).square().mean()

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters(), 0.01)

    torch.manual_seed(0)
    monitor, model = Monitor(data, **ASKED), Autoencoder()
    callback = callback_of("lightning_monitor.py")(monitor, lambda model: model.encoder(logs))
    trainer = lightning.Trainer(
        max_epochs=2, callbacks=[callback], default_root_dir=tmp_path, accelerator="cpu", logger=False
    )
    trainer.fit(model, torch.utils.data.DataLoader(logs, 50))
    assert {name: float(value) for name, value in trainer.callback_metrics.items()} == pytest.approx(
        monitor(model.encoder(logs))
    )


def test_the_transformers_callback_logs_as_a_tiny_model_trains(data, tmp_path):
    import transformers

    tokens = torch.tensor(np.argsort(-data.X.toarray(), 1)[:, :10])
    shape = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
    model, monitor = (
        transformers.BertForMaskedLM(transformers.BertConfig(vocab_size=40, **shape)),
        Monitor(data, **ASKED),
    )
    settings = transformers.TrainingArguments(
        tmp_path,
        num_train_epochs=2,
        per_device_train_batch_size=100,
        use_cpu=True,
        logging_strategy="epoch",
        save_strategy="no",
        report_to=[],
    )
    trainer = transformers.Trainer(model, settings, train_dataset=[{"input_ids": row, "labels": row} for row in tokens])

    def embed(model):
        return model.bert(tokens).last_hidden_state.mean(1)

    trainer.add_callback(callback_of("transformers_monitor.py")(monitor, embed, trainer))
    trainer.train()
    history = trainer.state.log_history
    assert [sum(name in line for line in history) for name in ("mixing", "loss")] == [2, 2]
    assert [line["kept/P1"] for line in history if "mixing" in line][-1] == pytest.approx(
        monitor(embed(model.eval()))["kept/P1"]
    )
