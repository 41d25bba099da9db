#!/usr/bin/env python3
"""Write tiny random Gemma, SmolLM3 and Phi-3 models, and the logits that transformers gives for them.

Usage: make_family_goldens.py
Needs: pip install torch transformers
"""

import json
import shutil
from pathlib import Path
from typing import Any

import torch
from make_goldens import HERE, SHAPE, VOCAB, use_old_config, write_golden, write_tokenizer
from transformers import AutoConfig, AutoModelForCausalLM

SMALL = SHAPE | {"intermediate_size": 32, "num_attention_heads": 2, "num_key_value_heads": 1, "pad_token_id": 0}
TOWER = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "patch_size": 2}
LOCAL, GLOBAL = "sliding_attention", "full_attention"
GEMMA3 = SMALL | {
    "num_hidden_layers": 6,
    "sliding_window": 7,
    "query_pre_attn_scalar": 16,
    "rope_parameters": {
        LOCAL: {"rope_type": "default", "rope_theta": 100.0},
        GLOBAL: {"rope_type": "linear", "factor": 8.0, "rope_theta": 1000.0},
    },
}
GEMMA4 = SMALL | {
    "num_hidden_layers": 6,
    "layer_types": [LOCAL, GLOBAL] * 3,
    "sliding_window": 7,
    "global_head_dim": 32,
    "num_kv_shared_layers": 2,
    "hidden_size_per_layer_input": 32,
    "vocab_size_per_layer_input": VOCAB,
    "use_double_wide_mlp": True,
    "final_logit_softcapping": 3.0,
    "rms_norm_eps": 1e-2,
    "rope_parameters": {
        LOCAL: {"rope_type": "default", "rope_theta": 100.0},
        GLOBAL: {"rope_type": "proportional", "partial_rotary_factor": 0.25, "rope_theta": 1000.0},
    },
}
FEWER = {"num_hidden_layers": 2, "layer_types": [LOCAL, GLOBAL], "num_kv_shared_layers": 0}
PHI3 = {k: v for k, v in SMALL.items() if k != "head_dim"} | {"hidden_size": 64, "num_hidden_layers": 1}
LONGROPE = {
    "rope_type": "longrope",
    "rope_theta": 1000.0,
    "partial_rotary_factor": 0.5,
    "short_factor": [1 + i / 8 for i in range(8)],
    "long_factor": [2.0 + i for i in range(8)],
}
MODELS: dict[str, tuple[str, dict[str, Any]]] = {
    "gemma3": ("gemma3_text", GEMMA3),
    "gemma3-multimodal": (
        "gemma3",
        {"text_config": GEMMA3, "vision_config": TOWER | {"image_size": 4}, "mm_tokens_per_image": 4},
    ),
    "gemma4": ("gemma4_text", GEMMA4),
    "gemma4-multimodal": (
        "gemma4",
        {
            "text_config": GEMMA4 | FEWER,
            "vision_config": TOWER | {"num_key_value_heads": 1, "head_dim": 8, "position_embedding_size": 4},
        },
    ),
    "smollm3": ("smollm3", SMALL | {"num_hidden_layers": 4}),
    # The 40 tokens are within the original context of the first, and beyond that of the second.
    "phi3": (
        "phi3",
        PHI3
        | {"rope_parameters": dict(LONGROPE), "original_max_position_embeddings": 256, "max_position_embeddings": 1024},
    ),
    "phi3-long": ("phi3", PHI3 | {"rope_parameters": dict(LONGROPE), "original_max_position_embeddings": 32}),
    "phi3-window": ("phi3", PHI3 | {"sliding_window": 7, "tie_word_embeddings": False}),
    "gemma3-odd": (
        "gemma3_text",
        GEMMA3 | {"num_hidden_layers": 2, "layer_types": [GLOBAL, LOCAL], "query_pre_attn_scalar": 256},
    ),
    "smollm3-odd": ("smollm3", SMALL | {"num_hidden_layers": 2, "no_rope_layers": [0, 1]}),
}


def use_first_spelling(name: str, folder: Path) -> None:
    """Spell the config as the published checkpoints do."""
    if name == "phi3-long":
        use_old_config(folder)
    config = json.loads((folder / "config.json").read_text())
    text = config.get("text_config")
    if name == "gemma3-multimodal":
        del text["layer_types"], text["rope_parameters"]
        text |= {
            "rope_theta": 1000.0,
            "rope_local_base_freq": 100.0,
            "rope_scaling": {"rope_type": "linear", "factor": 8.0},
        }
    elif name == "gemma4-multimodal":
        text.pop("per_layer_config", None)
        text["global_head_dim"] = 32
    (folder / "config.json").write_text(json.dumps(config, indent=1) + "\n")


def write_model(name: str) -> Path:
    architecture, settings = MODELS[name]
    build: Any = AutoModelForCausalLM.from_config  # transformers leaves it untyped
    model = build(AutoConfig.for_model(architecture, **json.loads(json.dumps(settings))))
    for key, weights in model.state_dict().items():
        if "layer_scalar" in key:
            weights.uniform_(0.5, 1)
        elif "k_norm" in key and "gemma4" in name:  # its scores are not scaled
            weights.normal_(0.25, 0.05)
        elif weights.ndim == 1:
            weights.normal_(float("gemma3" not in name), 0.3)
        elif weights.ndim == 2:
            weights.normal_(0, 1.5 / weights.shape[1] ** 0.5)
    folder = HERE / name
    shutil.rmtree(folder, ignore_errors=True)
    model.to(torch.bfloat16).save_pretrained(folder)
    write_tokenizer(folder)
    use_first_spelling(name, folder)
    return folder


def main() -> None:
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    for name in MODELS:
        write_golden(name, write_model(name), torch.randint(VOCAB, (40,)).tolist(), 4)


if __name__ == "__main__":
    main()
