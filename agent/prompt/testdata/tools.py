"""Prints what transformers' apply_chat_template gives for conversations with and without tools.

Usage: python tools.py tools/*.jinja > tools.json
"""

import copy
import json
import sys
from datetime import UTC, datetime
from pathlib import Path
from typing import Any
from unittest import mock

from golden import small_tokenizer
from jinja2 import TemplateError
from transformers import PreTrainedTokenizerFast

Object = dict[str, Any]

PROPERTIES = {
    "room": {"type": "string", "description": 'Which one: "café", 温室 or <a&b\'s>\n'},
    "level": {"type": "number", "minimum": 1e-05, "maximum": 1e16, "default": 50.0, "examples": [-3, 0.25, 1234567.5]},
    "items": {"type": "array", "items": {"enum": [True, None]}, "default": []},
    "Zone": {"type": ["string", "null"], "description": "it's \\ \x07\u200b"},
    "tags": {"type": "array", "items": {"type": ["string", "null"]}},
}
TOOLS = [
    {
        "type": "function",
        "function": {
            "name": "set_lamp",
            "description": "Sets a lamp.",
            "parameters": {"type": "object", "properties": PROPERTIES, "required": ["room"], "$defs": {}},
        },
    },
    {
        "type": "function",
        "function": {"name": "get_time", "description": "Now.", "parameters": {"type": "object", "properties": {}}},
    },
]


def call(name: str, arguments: str) -> Object:
    return {"id": f"call_{name}", "type": "function", "function": {"name": name, "arguments": arguments}}


ASK = {"role": "user", "content": "Dim the café."}
LAMP = call("set_lamp", '{"room":"caf\\u00e9 \\"1\\"","Zone":null,"level":2.50,"items":[{"z":1e2,"a":null}]}')
RESULT = {"role": "tool", "tool_call_id": LAMP["id"], "name": "set_lamp", "content": '{"ok": true, "note": "81 °C"}'}
CHAT = [{"role": "system", "content": "Be brief. "}, ASK, {"role": "assistant", "content": "\nNo. "}, ASK]
CONVERSATIONS: list[list[Object]] = [
    [ASK],
    [
        {"role": "system", "content": "Be brief."},
        ASK,
        {"role": "assistant", "content": "", "tool_calls": [LAMP]},
        RESULT,
    ],
    [
        ASK,
        {
            "role": "assistant",
            "content": "Both.",
            "reasoning_content": "Hm.\n",
            "tool_calls": [LAMP, call("get_time", "{}")],
        },
        RESULT,
        RESULT,
    ],
    [
        ASK,
        {"role": "assistant", "content": "Wait.", "tool_calls": [LAMP]},
        RESULT,
        {"role": "assistant", "content": "Done."},
        ASK,
    ],
]


def answer(tokenizer: Any, template: str, messages: list[Object], think: bool, tools: list[Object] | None) -> Object:
    """Hands transformers the arguments as mappings; OpenAI's form has them as text."""
    case: Object = {"messages": messages, "tools": tools, "think": think}
    messages = copy.deepcopy(messages)
    for made in (made for message in messages for made in message.get("tool_calls", [])):
        made["function"]["arguments"] = json.loads(made["function"]["arguments"])
    options = {"tools": tools, "chat_template": template, "add_generation_prompt": True, "enable_thinking": think}
    try:
        case["text"] = tokenizer.apply_chat_template(messages, tokenize=False, **options)
        case["ids"] = tokenizer.apply_chat_template(messages, return_dict=False, **options)
    except TemplateError as error:
        case["error"] = str(error)
    return case


def main() -> None:
    make: Any = PreTrainedTokenizerFast
    tokenizer = make(tokenizer_object=small_tokenizer(), bos_token="<s>", eos_token="</s>")
    golden = {}
    with mock.patch("transformers.utils.chat_template_utils.datetime") as clock:
        clock.now.return_value = datetime(2024, 7, 26, tzinfo=UTC)
        for path in map(Path, sys.argv[1:]):
            template = path.read_text(encoding="utf-8")
            answers = [answer(tokenizer, template, turns, i % 2 == 1, TOOLS) for i, turns in enumerate(CONVERSATIONS)]
            answers += [answer(tokenizer, template, CHAT[i:], think, None) for i in (0, 1) for think in (False, True)]
            golden[path.name] = {"template": template, "answers": answers}
    print(json.dumps(golden, ensure_ascii=False, separators=(",", ":")))


if __name__ == "__main__":
    main()
