#!/usr/bin/env python3
"""Write tiny random Qwen3.5 and LFM2 models, and the logits that transformers gives for them.

Usage: make_recurrent_goldens.py
Needs: pip install torch transformers
"""

import json
import shutil
from pathlib import Path
from typing import Any

import torch
from make_goldens import HERE, SHAPE, VOCAB, write_golden, write_tokenizer
from safetensors.torch import load_file, save_file
from transformers import AutoConfig, AutoModelForCausalLM

QWEN: dict[str, Any] = {
    "intermediate_size": 32,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "head_dim": 32,
    "linear_key_head_dim": 32,
    "linear_value_head_dim": 32,
    "full_attention_interval": 2,
    "rope_parameters": {
        "rope_type": "default",
        "rope_theta": 1000.0,
        "partial_rotary_factor": 0.5,
        "mrope_section": [3, 3, 2],
    },
}
LFM: dict[str, Any] = {
    "num_hidden_layers": 3,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "intermediate_size": 96,
    "block_multiple_of": 32,
    "full_attn_idxs": [1],
}
MODELS: dict[str, tuple[str, dict[str, Any]]] = {
    "qwen35": (
        "qwen3_5_text",
        QWEN | {"linear_num_key_heads": 2, "linear_num_value_heads": 6, "tie_word_embeddings": False},
    ),
    "qwen35-multimodal": ("qwen3_5_text", QWEN | {"linear_num_key_heads": 1, "linear_num_value_heads": 1}),
    "lfm2": ("lfm2", LFM | {"norm_eps": 1e-2}),
    "lfm2-old": ("lfm2", LFM | {"conv_L_cache": 4}),
    "qwen35-odd": (
        "qwen3_5_text",
        QWEN
        | {"head_dim": 16, "linear_key_head_dim": 16, "linear_value_head_dim": 16}
        | {"linear_num_key_heads": 1, "linear_num_value_heads": 2}
        | {"num_hidden_layers": 2, "layer_types": ["full_attention", "linear_attention"]}
        | {"rope_parameters": QWEN["rope_parameters"] | {"mrope_section": [2, 1, 1]}},
    ),
}


def randomize(key: str, weights: torch.Tensor, architecture: str) -> None:
    """Qwen3.5's norms add 1 to their weights, but for DeltaNet's. Low step biases make the state last."""
    plain_norm = "norm" in key and (architecture == "lfm2" or "linear_attn" in key)
    mean = -3.0 if "dt_bias" in key else float(plain_norm)
    weights.data.normal_(mean, 1.5 / weights.shape[1] ** 0.5 if weights.ndim == 2 else 0.4)


def write_model(name: str) -> Path:
    architecture, settings = MODELS[name]
    build: Any = AutoModelForCausalLM.from_config  # transformers leaves it untyped
    model = build(AutoConfig.for_model(architecture, **(SHAPE | settings)))
    for key, weights in model.named_parameters():
        randomize(key, weights, architecture)
    folder = HERE / name
    shutil.rmtree(folder, ignore_errors=True)
    model.to(torch.bfloat16).save_pretrained(folder)
    write_tokenizer(folder)
    return folder


def write_config(folder: Path, config: dict[str, Any]) -> None:
    (folder / "config.json").write_text(json.dumps(config, indent=2) + "\n")


def make_multimodal(folder: Path) -> None:
    """Lay the model out as the published ones are: beside a vision tower, and with a multi-token predictor."""
    text = json.loads((folder / "config.json").read_text()) | {"mtp_num_hidden_layers": 1}
    write_config(folder, {"model_type": "qwen3_5", "text_config": text, "tie_word_embeddings": True})
    old = load_file(folder / "model.safetensors")
    new = {
        "model.language_model." + key.removeprefix("model.").removeprefix("language_model."): w
        for key, w in old.items()
    }
    new |= {"mtp.layers.0." + key.split("layers.1.")[1]: w.clone() for key, w in old.items() if "layers.1." in key}
    width = SHAPE["hidden_size"]
    for norm in "norm", "pre_fc_norm_embedding", "pre_fc_norm_hidden":
        new[f"mtp.{norm}.weight"] = torch.zeros(width)
    new["mtp.fc.weight"] = torch.zeros(width, 2 * width)
    new["model.visual.pos_embed.weight"] = torch.zeros(4, 4)
    save_file(new, folder / "model.safetensors")


def make_old(folder: Path) -> None:
    """Spell the config as the first LFM2 models did."""
    config = json.loads((folder / "config.json").read_text())
    config["block_ff_dim"] = config.pop("intermediate_size")
    config["rope_theta"] = config.pop("rope_parameters")["rope_theta"]
    for key in "layer_types", "tie_word_embeddings", "head_dim":
        del config[key]
    write_config(folder, config)


def main() -> None:
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    for name in MODELS:
        write_golden(name, write_model(name), torch.randint(VOCAB, (70,)).tolist(), 2)
    make_multimodal(HERE / "qwen35-multimodal")
    make_old(HERE / "lfm2-old")


if __name__ == "__main__":
    main()
