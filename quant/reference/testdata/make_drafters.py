#!/usr/bin/env python3
"""Write tiny random DFlash and DSpark drafters and a Qwen3.5 prediction head, and the drafts that they give.

The targets are those of make_goldens.py and make_recurrent_goldens.py, run by transformers. The block drafters follow
the definitions in z-lab/dflash (dflash/model.py) and deepseek-ai/DeepSpec (modeling/dspark, eval/dspark/draft_ops.py).
The head is transformers' MtpLayer, with its weights named as vLLM's qwen3_5_mtp.py reads them.

Needs: pip install torch transformers
"""

import json
import shutil
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor
from torch.nn import functional
from transformers import AutoModelForCausalLM
from transformers.modeling_layers import MtpLayer

HERE = Path(__file__).parent
VOCAB, WIDTH, FFN, HEADS, KV_HEADS, DIM, RANK, MASK = 96, 32, 64, 4, 2, 16, 32, 95
THETA, EPSILON = 500.0, 1e-3
COMMON: dict[str, Any] = {
    "model_type": "qwen3",
    "vocab_size": VOCAB,
    "hidden_size": WIDTH,
    "intermediate_size": FFN,
    "num_hidden_layers": 2,
    "num_target_layers": 2,
    "num_attention_heads": HEADS,
    "num_key_value_heads": KV_HEADS,
    "head_dim": DIM,
    "max_position_embeddings": 256,
    "rope_theta": THETA,
    "rms_norm_eps": EPSILON,
    "layer_types": ["full_attention"] * 2,
    "sliding_window": None,
}
# Each drafter's target, and the rest of its config.json.
DRAFTERS: dict[str, tuple[str, dict[str, Any]]] = {
    "dflash": (
        "llama3-sharded",
        {
            "architectures": ["DFlashDraftModel"],
            "block_size": 6,
            "dflash_config": {"mask_token_id": MASK, "target_layer_ids": [0, 1]},
            "layer_types": ["sliding_attention", "full_attention"],
            "use_sliding_window": True,
            "sliding_window": 12,
        },
    ),
    "dspark": (
        "qwen3",
        {
            "architectures": ["Qwen3DSparkModel"],
            "block_size": 5,
            "mask_token_id": MASK,
            "target_layer_ids": [-1, 0],
            "markov_rank": RANK,
            "markov_head_type": "vanilla",
            "enable_confidence_head": True,
            "confidence_head_with_markov": True,
        },
    ),
}
HEAD_NAMES = {
    "enorm": "pre_fc_norm_embedding",
    "hnorm": "pre_fc_norm_hidden",
    "eh_proj": "fc",
    "mtp_block": "layers.0",
    "post_norm": "norm",
}
Weights = dict[str, Tensor]


def shapes(spark: bool) -> dict[str, tuple[int, ...]]:
    layer: dict[str, tuple[int, ...]] = {
        "input_layernorm": (WIDTH,),
        "post_attention_layernorm": (WIDTH,),
        "self_attn.q_norm": (DIM,),
        "self_attn.k_norm": (DIM,),
        "self_attn.q_proj": (HEADS * DIM, WIDTH),
        "self_attn.k_proj": (KV_HEADS * DIM, WIDTH),
        "self_attn.v_proj": (KV_HEADS * DIM, WIDTH),
        "self_attn.o_proj": (WIDTH, HEADS * DIM),
        "mlp.gate_proj": (FFN, WIDTH),
        "mlp.up_proj": (FFN, WIDTH),
        "mlp.down_proj": (WIDTH, FFN),
    }
    found = {f"layers.{i}.{part}.weight": shape for i in range(2) for part, shape in layer.items()}
    found |= {"fc.weight": (WIDTH, 2 * WIDTH), "hidden_norm.weight": (WIDTH,), "norm.weight": (WIDTH,)}
    if spark:
        found |= {f"markov_head.markov_w{i}.weight": (VOCAB, RANK) for i in (1, 2)}
        found |= {"confidence_head.proj.weight": (1, WIDTH + RANK), "confidence_head.proj.bias": (1,)}
    return found


def draw(name: str, shape: tuple[int, ...]) -> Tensor:
    deviation = 0.3 if len(shape) == 1 else 1.0 if "markov_w1" in name else 1.5 / shape[1] ** 0.5
    return torch.normal(float("norm" in name), deviation, shape).bfloat16()


def norm(x: Tensor, weight: Tensor) -> Tensor:
    return functional.rms_norm(x, weight.shape, weight, EPSILON)


def rotate(heads: Tensor) -> Tensor:
    """Turn the pairs (i, i + DIM/2) of heads, which are by head and position, as complex numbers."""
    angles = torch.outer(torch.arange(heads.shape[1]).float(), THETA ** -(torch.arange(0, DIM, 2) / DIM))
    turned = torch.complex(*heads.chunk(2, -1)) * torch.polar(torch.ones(()), angles)
    return torch.cat([turned.real, turned.imag], -1)


def attention(w: Weights, context: Tensor, block: Tensor, window: int | None) -> Tensor:
    """The block's rows see the context and each other. A layer with a window is causal."""
    rows = torch.cat([context, block])
    q, k, v = ((rows @ w[f"self_attn.{p}_proj"].T).unflatten(1, (-1, DIM)).transpose(0, 1) for p in "qkv")
    q, k = rotate(norm(q, w["self_attn.q_norm"])), rotate(norm(k, w["self_attn.k_norm"]))
    behind = torch.arange(len(rows))[:, None] - torch.arange(len(rows))
    visible = (behind >= 0) & (behind < window) if window else None
    mixed = functional.scaled_dot_product_attention(q[None], k[None], v[None], visible, enable_gqa=True)[0]
    return mixed.transpose(0, 1).flatten(1)[len(context) :] @ w["self_attn.o_proj"].T


def backbone(w: Weights, config: dict[str, Any], states: Tensor, x: Tensor) -> Tensor:
    context = norm(states @ w["fc"].T, w["hidden_norm"])
    for i, kind in enumerate(config["layer_types"]):
        own = {name.removeprefix(f"layers.{i}."): value for name, value in w.items()}
        window = config["sliding_window"] if kind == "sliding_attention" else None
        x = x + attention(own, context, norm(x, own["input_layernorm"]), window)
        y = norm(x, own["post_attention_layernorm"])
        x = x + (functional.silu(y @ own["mlp.gate_proj"].T) * (y @ own["mlp.up_proj"].T)) @ own["mlp.down_proj"].T
    return norm(x, w["norm"])


def rounded(x: Tensor) -> Any:
    return x.double().round(decimals=5).tolist()


def golden(tokens: list[int], ids: list[int], logits: Tensor, hidden: Tensor) -> dict[str, Any]:
    return {"tokens": tokens, "ids": ids, "logits": rounded(logits), "hidden": rounded(hidden)}


def draft(target: Any, w: Weights, config: dict[str, Any], tokens: list[int]) -> dict[str, Any]:
    spark = "markov_rank" in config
    hidden_states = target(torch.tensor([tokens]), output_hidden_states=True).hidden_states
    taps = config.get("dflash_config", config)["target_layer_ids"]
    states = torch.cat([hidden_states[i + 1][0, :-1] for i in taps], -1)
    inputs = target.get_input_embeddings()(torch.tensor([tokens[-1]] + [MASK] * (config["block_size"] - 1)))
    hidden = backbone(w, config, states, inputs)[0 if spark else 1 :]
    logits, ids, confidence = target.lm_head(hidden), tokens[-1:], []
    for row, state in zip(logits, hidden, strict=True):
        if spark:
            previous = w["markov_head.markov_w1"][ids[-1]]
            row += w["markov_head.markov_w2"] @ previous
            score = w["confidence_head.proj"] @ torch.cat([state, previous]) + w["confidence_head.proj.bias"]
            confidence.append(rounded(score[0]))
        ids.append(int(row.argmax()))
    return golden(tokens, ids, logits, hidden) | {"confidence": confidence}


def write_drafter(name: str) -> None:
    config, folder = COMMON | DRAFTERS[name][1], HERE / name
    target = AutoModelForCausalLM.from_pretrained(HERE / DRAFTERS[name][0], dtype=torch.float32)
    stored = {key: draw(key, shape) for key, shape in shapes("markov_rank" in config).items()}
    weights = {key.removesuffix(".weight"): value.float() for key, value in stored.items()}
    if "markov_rank" in config:  # DeepSpec saves its frozen copies too
        stored |= {f"{key}.weight": target.lm_head.weight.bfloat16() for key in ("embed_tokens", "lm_head")}
    folder.mkdir(exist_ok=True)
    save_file(stored, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(config, indent=2) + "\n")
    blocks = [draft(target, weights, config, torch.randint(VOCAB, (n,)).tolist()) for n in (2, 30)]
    (HERE / f"{name}.json").write_text(json.dumps(blocks) + "\n")


def draft_ahead(target: Any, head: Any, tokens: list[int]) -> dict[str, Any]:
    states, ids = target(torch.tensor([tokens]), output_hidden_states=True).hidden_states[-1][:, :-1], tokens[-1:]
    for _ in range(3):
        following = target.get_input_embeddings()(torch.tensor([tokens[1:] + ids[1:]]))
        length = following.shape[1]
        positions, causal = torch.arange(length)[None], torch.full((1, 1, length, length), -torch.inf).triu(1)
        result = head(following, states, target.model.rotary_emb(states, positions[None]), causal, positions, None)
        states = torch.cat([states, result[:, -1:]], 1)
        ids.append(int(target.lm_head(result[0, -1]).argmax()))
    return golden(tokens, ids, target.lm_head(states[0, -3:]), states[0, -3:])


def write_head() -> None:
    folder = Path(shutil.copytree(HERE / "qwen35", HERE / "qwen35-head", dirs_exist_ok=True))
    target: Any = AutoModelForCausalLM.from_pretrained(HERE / "qwen35", dtype=torch.float32)
    head = MtpLayer(target.config, type(target.model.layers[1]), type(target.model.norm), 1)
    stored = load_file(HERE / "qwen35" / "model.safetensors")
    for key, weights in head.named_parameters():
        part, rest = key.split(".", 1)
        stored[f"mtp.{HEAD_NAMES[part]}.{rest}"] = drawn = draw("", weights.shape)  # its norms are about 0
        weights.copy_(drawn)
    save_file(stored, folder / "model.safetensors")
    blocks = [draft_ahead(target, head, torch.randint(VOCAB, (n,)).tolist()) for n in (2, 30)]
    (HERE / "qwen35-head.json").write_text(json.dumps(blocks) + "\n")


def main() -> None:
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    for name in DRAFTERS:
        write_drafter(name)
    write_head()


if __name__ == "__main__":
    main()
