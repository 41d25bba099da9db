#!/usr/bin/env python3
"""Write a tiny random model of each encoder, and encoders.json: what transformers gives for those and for real ones.

Usage: make_encoder_goldens.py FOLDER, which holds all-MiniLM-L6-v2, vit-base-patch16-224 and SmolVLM-256M-Instruct.
Needs: pip install torch transformers pillow

photo.png is the US Navy's portrait of Grace Hopper, which is in the public domain.
"""

import json
import shutil
import string
import sys
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from PIL import Image
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers

HERE = Path(__file__).parent
LIBRARY: Any = transformers  # it leaves much untyped
TEXTS = [
    "",
    "Turn on the kitchen light.",
    "Is the garage door open?",
    "Pump 7 stopped at 03:12 with error E-4411 (over-current).",
    "Der Kühlschrank ist zu warm. 温度が高すぎます。",
    "A quick brown fox jumps over the lazy dog, and then it lies down to sleep in the afternoon sun.",
    " ".join(f"Sensor {i} read {i * 7 % 23}." for i in range(17)),
]


def pixels(size: int) -> torch.Tensor:
    """The photo, resized to its nearest pixels, from -1 to 1."""
    photo = np.asarray(Image.open(HERE / "photo.png"))
    at = np.arange(size) * len(photo) // size
    return torch.tensor(photo[at][:, at] / 127.5 - 1, dtype=torch.float32).permute(2, 0, 1)[None]


def rounded(x: torch.Tensor) -> list[float]:
    return [float(f"{v:.5g}") for v in x.flatten().tolist()]


def save(name: str, model: Any, files: dict[str, Any]) -> Path:
    for key, weights in model.named_parameters():
        deviation = 0.3 if weights.ndim == 1 else 1 / weights[0].numel() ** 0.5
        weights.data.normal_(float("norm" in key.lower() and key.endswith("weight")), deviation)
    folder = HERE / name
    shutil.rmtree(folder, ignore_errors=True)
    model.half().save_pretrained(folder)
    for path, content in files.items():
        (folder / path).parent.mkdir(exist_ok=True)
        (folder / path).write_text(json.dumps(content) + "\n")
    return folder


def shape(width: int, ffn: int, heads: int) -> dict[str, Any]:
    return {"hidden_size": width, "intermediate_size": ffn, "num_attention_heads": heads, "num_hidden_layers": 2}


def tiny_bert() -> Path:
    letters = string.ascii_lowercase + string.digits
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "the", "sensor", *letters, *".,?", *(f"##{c}" for c in letters)]
    tokenizer = Tokenizer(models.WordPiece({piece: i for i, piece in enumerate(pieces)}, unk_token="[UNK]"))
    tokenizer.normalizer = normalizers.BertNormalizer()
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    config = LIBRARY.BertConfig(vocab_size=len(pieces), max_position_embeddings=160, **shape(64, 96, 2))
    modules = {"": "Transformer", "1_Pooling": "Pooling", "2_Normalize": "Normalize"}
    files = {
        "tokenizer.json": json.loads(tokenizer.to_str()),
        "modules.json": [{"path": p, "type": f"sentence_transformers.models.{m}"} for p, m in modules.items()],
        "1_Pooling/config.json": {"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False},
    }
    return save("bert", LIBRARY.BertModel(config), files)


def tiny_vit() -> Path:
    labels = dict(enumerate(string.ascii_lowercase[:21]))
    config = LIBRARY.ViTConfig(image_size=48, patch_size=4, id2label=labels, **shape(64, 64, 1))
    image = {"image_mean": [0.4, 0.5, 0.6], "image_std": [0.1, 0.2, 0.3], "resample": 3}
    return save("vit", LIBRARY.ViTForImageClassification(config), {"preprocessor_config.json": image})


def tiny_smolvlm() -> Path:
    text = {"model_type": "llama", "vocab_size": 32, "pad_token_id": 0, "eos_token_id": 0, **shape(32, 32, 2)}
    vision = {"image_size": 144, "patch_size": 8, **shape(32, 64, 2)}
    config = LIBRARY.Idefics3Config(
        text_config=text, vision_config=vision, scale_factor=3, image_token_id=31, pad_token_id=0
    )
    files = {
        "tokenizer.json": json.loads((HERE / "qwen2" / "tokenizer.json").read_text()),
        "chat_template.json": {"chat_template": "{{ messages[0].content }}"},
        "preprocessor_config.json": {"do_image_splitting": False, "size": {"longest_edge": 288}},
    }
    return save("smolvlm", LIBRARY.Idefics3ForConditionalGeneration(config), files)


def embed(folder: Path, first_token: bool) -> dict[str, Any]:
    model = LIBRARY.BertModel.from_pretrained(folder, dtype=torch.float32)
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.no_truncation()
    vectors = []
    for text in TEXTS:
        ids = tokenizer.encode(text, add_special_tokens=False).ids
        states = model(torch.tensor([[tokenizer.token_to_id("[CLS]"), *ids, tokenizer.token_to_id("[SEP]")]]))[0][0]
        vectors.append(rounded(torch.nn.functional.normalize(states[0] if first_token else states.mean(0), dim=0)))
    return {"rows": vectors}


def classify(folder: Path) -> dict[str, Any]:
    model = LIBRARY.ViTForImageClassification.from_pretrained(folder, dtype=torch.float32)
    return {"rows": [rounded(model(pixels(model.config.image_size)).logits)]}


def see(folder: Path, before: list[int], after: list[int], steps: int) -> dict[str, Any]:
    """Keep every ninth of the tile's embeddings, and the greedy answer to a prompt around them all."""
    model = LIBRARY.Idefics3ForConditionalGeneration.from_pretrained(folder, dtype=torch.float32)
    tile = pixels(model.config.vision_config.image_size)
    embeddings = model.model.connector(model.model.vision_model(tile).last_hidden_state)[0]
    prompt = [*before, *[model.config.image_token_id] * len(embeddings), *after]
    ids = model.generate(torch.tensor([prompt]), pixel_values=tile[None], max_new_tokens=steps, do_sample=False)
    return {"rows": [rounded(e) for e in embeddings[::9]], "prompt": prompt, "answer": ids[0, len(prompt) :].tolist()}


def main() -> None:
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    real = Path(sys.argv[1])
    vlm = real / "SmolVLM-256M-Instruct"
    words = Tokenizer.from_file(str(vlm / "tokenizer.json"))
    before = words.encode("<|im_start|>User:<fake_token_around_image><global-img>").ids
    after = words.encode("<fake_token_around_image>Is the person wearing glasses?<end_of_utterance>\nAssistant:").ids
    results = {
        "bert": embed(tiny_bert(), True),
        "vit": classify(tiny_vit()),
        "smolvlm": see(tiny_smolvlm(), [1, 2], [3], 4),
        "all-MiniLM-L6-v2": embed(real / "all-MiniLM-L6-v2", False),
        "vit-base-patch16-224": classify(real / "vit-base-patch16-224"),
        vlm.name: see(vlm, before, after, 3),
    }
    (HERE / "encoders.json").write_text(json.dumps({"texts": TEXTS, "results": results}, separators=(",", ":")) + "\n")


if __name__ == "__main__":
    main()
