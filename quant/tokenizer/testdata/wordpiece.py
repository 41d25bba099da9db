"""Writes wordpiece.json: the ids that Hugging Face's tokenizers gives with BERT's vocabulary.

Usage: python wordpiece.py FOLDER, where FOLDER holds all-MiniLM-L6-v2.
"""

import json
import random
import sys
from pathlib import Path

from tokenizers import Tokenizer, normalizers

SAMPLES = ["", "a" * 100, "a" * 101, "é" * 100 + " " + "é" * 101, "[CLS] [MASK] ##ing", "unaffable\U0001f600ness"]
ATOMS = [
    *" \t\r\n\v\x00\x7f\x85\xa0\xad\u2028\u3000\u200b\ufffd\ue000'.$^`#¿—«€aZİıΣςßéÅ\u0301\u0903漢\uf900한がя٣½ﬁ▁😀≠",
    *[" ", " ", " ", "the", "Embedding", "naïve", "2024", "ΟΔΟΣ", "हिन्दी"],
]


def main() -> None:
    rng = random.Random(1)
    texts = SAMPLES + ["".join(rng.choices(ATOMS, k=rng.randint(1, 16))) for _ in range(120)]
    tokenizer = Tokenizer.from_file(f"{sys.argv[1]}/all-MiniLM-L6-v2/tokenizer.json")
    tokenizer.no_padding()
    tokenizer.no_truncation()
    tokenizer.encode_special_tokens = True
    cases = []
    for lower, strip in [(True, True), (False, False), (True, False), (False, True)]:
        tokenizer.normalizer = normalizers.BertNormalizer(lowercase=lower, strip_accents=strip)
        cases.append({"lower": lower, "strip": strip, "ids": [tokenizer.encode(text).ids for text in texts]})
    golden = json.dumps({"texts": texts, "cases": cases}, separators=(",", ":"))
    Path(__file__).with_name("wordpiece.json").write_text(golden + "\n")


if __name__ == "__main__":
    main()
