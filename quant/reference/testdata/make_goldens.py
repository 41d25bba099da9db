#!/usr/bin/env python3
"""Write a tiny random model of each architecture, and the logits that transformers gives for it.

Usage: make_goldens.py SMOLLM2_135M_INSTRUCT_FOLDER
Needs: pip install torch transformers
"""

import json
import shutil
import sys
from pathlib import Path
from typing import Any

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

HERE = Path(__file__).parent
VOCAB = 96
SHAPE: dict[str, Any] = {
    "vocab_size": VOCAB,
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "max_position_embeddings": 256,
    "tie_word_embeddings": True,
    "bos_token_id": 0,
    "eos_token_id": 0,
}
# Short original contexts put pairs on both sides of each ramp, and on it.
LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
ORIGINAL = {"rope_theta": 1000.0, "original_max_position_embeddings": 64}
YARN = {"rope_type": "yarn", "factor": 4.0, **ORIGINAL}
LINEAR = {"rope_type": "linear", "factor": 4.0, "rope_theta": 500.0}
MODELS: dict[str, tuple[str, torch.dtype, dict[str, Any]]] = {
    "llama3-sharded": ("llama", torch.bfloat16, {"rope_parameters": LLAMA3 | ORIGINAL, "tie_word_embeddings": False}),
    "llama-linear-biases": ("llama", torch.float16, {"rope_parameters": LINEAR, "attention_bias": True}),
    "qwen2": (
        "qwen2",
        torch.float32,
        {"hidden_size": 64, "num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 32},
    ),
    "qwen3": ("qwen3", torch.bfloat16, {"head_dim": 32, "rms_norm_eps": 1e-2}),
    "qwen3-yarn": ("qwen3", torch.bfloat16, {"rope_parameters": YARN}),
    "qwen3-yarn-tuned": (
        "qwen3",
        torch.bfloat16,
        {"rope_parameters": YARN | {"attention_factor": 1.3, "beta_fast": 4.0, "beta_slow": 2.0}},
    ),
}
OLD_CONFIG = {"llama3-sharded", "qwen3-yarn"}


def write_tokenizer(folder: Path) -> None:
    letters = ["<|endoftext|>", *"abcdefghijklmnopqrstuvwxyzĠ", "ab"]
    tokenizer = Tokenizer(models.BPE({text: i for i, text in enumerate(letters)}, [("a", "b")]))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(letters[:1])
    tokenizer.save(str(folder / "tokenizer.json"), pretty=False)


def use_old_config(folder: Path) -> None:
    """Spell RoPE as transformers 4 did."""
    config = json.loads((folder / "config.json").read_text())
    config["rope_scaling"] = config.pop("rope_parameters")
    config["rope_theta"] = config["rope_scaling"].pop("rope_theta")
    (folder / "config.json").write_text(json.dumps(config, indent=2) + "\n")


def write_model(name: str) -> Path:
    architecture, dtype, settings = MODELS[name]
    build: Any = AutoModelForCausalLM.from_config  # transformers leaves it untyped
    model = build(AutoConfig.for_model(architecture, **(SHAPE | settings)))
    for key, weights in model.named_parameters():
        deviation = 0.3 if weights.ndim == 1 else 1.5 / weights.shape[1] ** 0.5
        weights.data.normal_(float("norm" in key), deviation)
    folder = HERE / name
    shutil.rmtree(folder, ignore_errors=True)
    model.to(dtype).save_pretrained(folder, max_shard_size="12KB" if "sharded" in name else "1GB")
    write_tokenizer(folder)
    if name in OLD_CONFIG:
        use_old_config(folder)
    return folder


def write_golden(name: str, folder: Path, tokens: list[int], kept: int) -> None:
    """Keep, for each position, the highest logits and as many spread over the vocabulary."""
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32, attn_implementation="eager")
    rows = []
    for logits in model(torch.tensor([tokens])).logits[0]:
        ids = logits.topk(kept).indices.tolist() + torch.randint(len(logits), (kept,)).tolist()
        rows.append({i: round(logits[i].item(), 5) for i in ids})
    (HERE / f"{name}.json").write_text(json.dumps({"tokens": tokens, "logits": rows}) + "\n")


def main() -> None:
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    for name in MODELS:
        write_golden(name, write_model(name), torch.randint(VOCAB, (40,)).tolist(), 4)
    real = Path(sys.argv[1])
    text = "<|im_start|>user\nWhy is the sky blue?<|im_end|>\n"
    write_golden("smollm2", real, AutoTokenizer.from_pretrained(real).encode(text), 16)


if __name__ == "__main__":
    main()
