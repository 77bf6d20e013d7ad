"""Checkpoints in the real formats, with random weights."""

import json
import pickle

import torch
from safetensors.torch import save_file
from transformers import BertConfig, BertForMaskedLM


def gene_id(number):
    return f"ENSG{number:011}"


def stock_teddy(config):
    torch.manual_seed(0)
    layer = torch.nn.TransformerEncoderLayer(
        *(config[key] for key in ("d_model", "nheads", "d_hid")),
        activation=config["layer_activation"],
        batch_first=True,
        norm_first=config.get("pre_norm", False),
    )
    model = torch.nn.ModuleDict(
        {
            "embeddings": torch.nn.Embedding(config["ntoken"], config["d_model"]),
            "position_embeddings": torch.nn.Embedding(config["max_position_embeddings"], config["d_model"]),
            "encoder": torch.nn.TransformerEncoder(layer, config["nlayers"], enable_nested_tensor=False),
            "decoder_head": torch.nn.Linear(config["d_model"], 3, bias=False),
        }
    )
    for parameter in model["encoder"].parameters():  # the layers start as copies, with unit norms
        parameter.data += 0.05 * torch.randn_like(parameter)
    return model.eval()


def write_teddy(folder, genes, medians, **changes):
    config = {"d_model": 16, "nheads": 2, "d_hid": 24, "nlayers": 2, "ntoken": 43840, "pad_value": -2}
    config |= {"max_position_embeddings": 2048, "layer_activation": "gelu", **changes}
    folder.mkdir(parents=True, exist_ok=True)
    model = stock_teddy(config)
    save_file(model.state_dict(), folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "vocab.txt").write_text("\n".join([*genes, "ENSMUSG00000000001", "<cell_type>"]) + "\n")
    (folder / "added_tokens.json").write_text('{"<pad>": 43810}')
    (folder / "teddy_gene_medians.json").write_text(json.dumps(medians))
    return model


def write_bert(folder, config, **sizes):
    torch.manual_seed(0)
    small = {"hidden_size": 16, "num_attention_heads": 2, "intermediate_size": 24, "num_hidden_layers": 2}
    model = BertForMaskedLM(BertConfig(**config | small | sizes, attn_implementation="eager")).eval()
    for parameter in model.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    model.save_pretrained(folder)
    return model.bert


def write_dictionaries(folder, suffix, tokens, medians, names):
    for stem, content in (
        ("token_dictionary", tokens),
        ("gene_median_dictionary", medians),
        ("gene_name_id_dict", names),
    ):
        (folder / f"{stem}_{suffix}.pkl").write_bytes(pickle.dumps(content))
