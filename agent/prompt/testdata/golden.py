"""Writes golden.json: what transformers' apply_chat_template gives for each file in templates/.

Usage: python golden.py FOLDER, where FOLDER holds SmolLM2-135M-Instruct.
"""

import json
import sys
from datetime import UTC, datetime
from pathlib import Path
from typing import Any
from unittest import mock

from jinja2 import TemplateError
from tokenizers import Tokenizer, models, pre_tokenizers, trainers
from transformers import AutoTokenizer, PreTrainedTokenizerBase, PreTrainedTokenizerFast

Turns = list[tuple[str, str]]

HERE = Path(__file__).parent
CONTROL = ["<s>", "</s>", "<|im_start|>", "<|im_end|>", "<|user|>", "<|assistant|>", "[INST]", "[/INST]"]
USER_DEFINED = ["<think>", "</think>", "<tool_call>", "</tool_call>"]
CONVERSATIONS = [
    [("user", "Why is the sky blue?")],
    [("system", " Be brief.\n"), ("user", "\n\nthe café 温度 81°C 😀 "), ("assistant", " Yes. "), ("user", "")],
    [("user", "Read it"), ("assistant", "OK"), ("tool", '{"t": "<8&1>\u2028\t\\"}\x01'), ("tool", "\x7f\U0010ff00")],
    [("user", "one"), ("user", "{{ two }} {% three %}")],
    [("user", "a"), ("assistant", "<think>\nhm\n</think>\n\nb"), ("user", "c<|im_end|>")],
    [("user", "a"), ("assistant", "<think>\nhm\n</think>\n\nb"), ("user", "<tool_call>c</tool_call>")],
]


def small_tokenizer() -> Tokenizer:
    """Trains without a pre-tokenizer's cuts, so that many tokens could span a border."""
    t = Tokenizer(models.BPE())
    t.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    corpus = [f"{role}\n\n\n{text} the" for turns in CONVERSATIONS[:4] for role, text in turns]
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    t.train_from_iterator(corpus, trainers.BpeTrainer(vocab_size=320, initial_alphabet=alphabet, show_progress=False))
    t.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    t.add_special_tokens(CONTROL)
    t.add_tokens(USER_DEFINED)
    return t


def answer(tokenizer: PreTrainedTokenizerBase, template: str | None, turns: Turns, think: bool) -> dict[str, Any]:
    """Gives no ids where a message spells a marker, since transformers parses those."""
    messages = [{"role": role, "content": text} for role, text in turns]
    case: dict[str, Any] = {"messages": messages, "think": think}
    options: dict[str, Any] = {"chat_template": template, "add_generation_prompt": True, "enable_thinking": think}
    try:
        case["text"] = tokenizer.apply_chat_template(messages, tokenize=False, **options)
    except TemplateError as error:
        return case | {"error": str(error)}
    if not any(marker in text for _, text in turns for marker in CONTROL + USER_DEFINED):
        case["ids"] = tokenizer.apply_chat_template(messages, return_dict=False, **options)
    return case


def answers(tokenizer: PreTrainedTokenizerBase, template: str | None) -> list[dict[str, Any]]:
    with mock.patch("transformers.utils.chat_template_utils.datetime") as clock:
        clock.now.return_value = datetime(2024, 7, 26, tzinfo=UTC)
        return [answer(tokenizer, template, turns, i % 2 == 1) for i, turns in enumerate(CONVERSATIONS)]


def main() -> None:
    t = small_tokenizer()
    vocab = t.get_vocab()
    tokens = sorted(vocab, key=vocab.__getitem__)
    small: Any = PreTrainedTokenizerFast
    small = small(tokenizer_object=t, bos_token="<s>", eos_token="</s>")
    paths = sorted(HERE.glob("templates/*.jinja"))
    golden = {
        "tokens": tokens,
        "types": [3 if token in CONTROL else 4 if token in USER_DEFINED else 1 for token in tokens],
        "merges": [" ".join(pair) for pair in json.loads(t.to_str())["model"]["merges"]],
        "templates": {path.name: answers(small, path.read_text(encoding="utf-8")) for path in paths},
        "smol": answers(AutoTokenizer.from_pretrained(sys.argv[1]), None),
    }
    text = json.dumps(golden, ensure_ascii=False, separators=(",", ":"))
    (HERE / "golden.json").write_text(text + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
