#!/usr/bin/env python3
"""Write vision.json: the prompts and greedy answers that transformers gives for chats with images.

Usage: make_vision.py FOLDER, which is that of SmolVLM-256M-Instruct.
Needs: pip install torch transformers pillow
"""

import json
import sys
from pathlib import Path
from typing import Any

import torch
import transformers
from PIL import Image

HERE = Path(__file__).parent
LIBRARY: Any = transformers  # it leaves much untyped
PHOTO = Image.open(HERE / "../../../quant/reference/testdata/photo.png").convert("RGB")
IMAGES = {"@photo": PHOTO, "@strip": PHOTO.crop((0, 0, PHOTO.width, PHOTO.height // 2))}
# Each has the tiles along an image, the tokens to generate, and turns as a role and its parts.
CHATS = [
    (1, 12, [["user", "@photo", "Describe this photo in one sentence."]]),
    (2, 6, [["user", "@strip", "What is the person wearing on their head?"]]),
    (4, 0, [["user", "Look: ", "@photo"]]),
    (3, 0, [["system", "Be brief."], ["user", "@strip", "@photo", "A", "B"], ["assistant", "Two."], ["user", "Why?"]]),
]


def message(role: str, *parts: str) -> dict[str, Any]:
    return {"role": role, "content": [{"type": "image"} if p in IMAGES else {"type": "text", "text": p} for p in parts]}


def main() -> None:
    processor = LIBRARY.AutoProcessor.from_pretrained(sys.argv[1])
    model = LIBRARY.Idefics3ForConditionalGeneration.from_pretrained(sys.argv[1], dtype=torch.float32)
    cases = []
    for tiles, steps, turns in CHATS:
        text = processor.apply_chat_template([message(*turn) for turn in turns], add_generation_prompt=True)
        images = [IMAGES[part] for turn in turns for part in turn if part in IMAGES]
        inputs = processor(text=text, images=[images], size={"longest_edge": 512 * tiles}, return_tensors="pt")
        prompt = inputs.input_ids[0].tolist()
        answer = model.generate(**inputs, max_new_tokens=steps, do_sample=False)[0].tolist() if steps else prompt
        prompt = [-1 if token == model.config.image_token_id else token for token in prompt]
        cases.append({"tiles": tiles, "turns": turns, "prompt": prompt, "answer": answer[len(prompt) :]})
    (HERE / "vision.json").write_text(json.dumps(cases, separators=(",", ":")) + "\n")


if __name__ == "__main__":
    main()
