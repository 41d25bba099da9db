"""Writes golden.json: the words and ids that Hugging Face's tokenizers gives.

Usage: python golden.py FOLDER, where FOLDER holds SmolLM2-135M-Instruct.
"""

import json
import random
import sys
from pathlib import Path
from typing import Any

from tokenizers import AddedToken, Regex, Tokenizer, models, normalizers, pre_tokenizers, trainers

LLAMA3 = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
QWEN2 = LLAMA3.replace(r"\p{N}{1,3}", r"\p{N}")
QWEN35 = QWEN2.replace(r"\p{L}+", r"[\p{L}\p{M}]+").replace(r"\s\p{L}", r"\s\p{L}\p{M}")
LEAD, ENDING = r"[^\r\n\p{L}\p{N}]?", r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
BIG, SMALL = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
GPT4O = (
    f"{LEAD}{BIG}*{SMALL}+{ENDING}|{LEAD}{BIG}+{SMALL}*{ENDING}"
    r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)

SAMPLES = [
    "Is 81 °C too hot for a bearing? It's rated for 120, but I'VE seen it fail.\n",
    "Le café crème coûte 3,50 €. Cafe\u0301 cre\u0300me, \u212bngstro\u0308m.",
    "Температура подшипника 81 градус. Η θερμοκρασία είναι υψηλή.",
    "轴承温度是八十一度。軸受の温度は８１度です。베어링 온도 \u1112\u1161\u11ab",
    "درجة الحرارة ٨١ טמפרטורה तापमान ८१ है อุณหภูมิสูง",
    "👩\u200d🔧 🇳🇿 ½ Ⅷ x² 𝔘𝔫𝔦 \ufeff\ufffd \U00040000",
    "func main() {\r\n\tx := a[10]  +  1234567\r\n}\n\n\n    return  ",
    "nul \x00 bell \x07 a\x04nd th\x1de <|im_end|> <|endoftext|>",
    "ㅠ" * 70 + " e\u0301 z" + "\u0301\u0323" * 40,
    "ab" * 400 + " " * 700 + "=" * 900 + "漢字" * 150 + "unbelievable" * 60,
]
ATOMS = [
    *" \t\r\n\v\x00\x1c\x85\xa0\u2028\u3000\u200b'''.!-$aZsStdſé\u0301漢я17٣½😀",
    *["  ", " ", "'re", "'LL", "'ve", "'m", "the", "2024", "\r\n"],
]


def texts() -> list[str]:
    rng = random.Random(1)
    return SAMPLES + ["".join(rng.choices(ATOMS, k=rng.randint(1, 24))) for _ in range(150)]


def split_by(pattern: str) -> pre_tokenizers.PreTokenizer:
    return pre_tokenizers.Sequence([
        pre_tokenizers.Split(Regex(pattern), "isolated"),
        pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
    ])


def family(splitter: pre_tokenizers.PreTokenizer, nfc: bool = False, ignore_merges: bool = False) -> dict[str, Any]:
    """Trains a small vocabulary, and drops its last merges so that ignore_merges matters."""
    t = Tokenizer(models.BPE())
    t.pre_tokenizer = splitter
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=600, initial_alphabet=alphabet, show_progress=False)
    t.train_from_iterator(texts(), trainer)
    vocab = t.get_vocab()
    merges = [(a, b) for a, b in json.loads(t.to_str())["model"]["merges"][:-100]]
    t.model = models.BPE(vocab, merges, ignore_merges=ignore_merges)
    if nfc:
        t.normalizer = normalizers.NFC()
    return {
        "tokens": sorted(vocab, key=vocab.__getitem__),
        "merges": [" ".join(pair) for pair in merges],
        "words": [[len(word) for word, _ in splitter.pre_tokenize_str(s)] for s in texts()],
        "ids": [t.encode(s).ids for s in texts()],
    }


def pieces(normalizer: normalizers.Normalizer, markers: list[AddedToken]) -> dict[str, Any]:
    """Trains a small vocabulary with byte fallback. Its tokens may span words."""
    t = Tokenizer(models.BPE())
    t.normalizer = normalizer
    t.train_from_iterator(texts(), trainers.BpeTrainer(vocab_size=400, limit_alphabet=60, show_progress=False))
    trained = json.loads(t.to_str())["model"]
    tokens = [f"<0x{b:02X}>" for b in range(256)] + sorted(trained["vocab"], key=trained["vocab"].get)
    merges = [(a, b) for a, b in trained["merges"]]
    t.model = models.BPE({token: i for i, token in enumerate(tokens)}, merges, byte_fallback=True)
    t.add_special_tokens(markers)
    marked = [f"{markers[i % len(markers)]}{text}{markers[0]}\n" for i, text in enumerate(texts()[10:70])]
    return {
        "tokens": tokens + [marker.content for marker in markers],
        "types": [6] * 256 + [1] * (len(tokens) - 256) + [3] * len(markers),
        "merges": [" ".join(pair) for pair in merges],
        "texts": SAMPLES + marked,
        "ids": [t.encode(s).ids for s in SAMPLES + marked],
    }


def main() -> None:
    smol = Tokenizer.from_file(f"{sys.argv[1]}/tokenizer.json")
    special = [smol.encode(s).ids for s in texts()]
    smol.encode_special_tokens = True
    golden = {
        "texts": texts(),
        "families": {
            "gpt-2": family(pre_tokenizers.ByteLevel(add_prefix_space=False)),
            "smollm": family(smol.pre_tokenizer),
            "llama-bpe": family(split_by(LLAMA3), ignore_merges=True),
            "qwen2": family(split_by(QWEN2), nfc=True),
            "qwen35": family(split_by(QWEN35), nfc=True),
            "gpt-4o": family(split_by(GPT4O)),
        },
        "pieces": {
            "gemma4": pieces(normalizers.Replace(" ", "▁"), [AddedToken("<turn|>", normalized=False)]),
            "phi3": pieces(
                normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]),
                [AddedToken(name, rstrip=name == "<|end|>", normalized=False) for name in ["<|end|>", "<|endoftext|>"]],
            ),
        },
        "smol": [smol.encode(s).ids for s in texts()],
        "smolSpecial": special,
    }
    text = json.dumps(golden, ensure_ascii=False, separators=(",", ":"))
    Path(__file__).with_name("golden.json").write_text(text + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
