#!/usr/bin/env python3
"""Check that llama.cpp gives the goldens' logits from the GGUF files that pipit makes of the tiny models.

Usage: go test ./quant/reference -run Families -gguf FOLDER && check_llama_cpp.py FOLDER
Needs: pip install llama-cpp-python
"""

import json
import sys
from pathlib import Path

from llama_cpp import GGML_TYPE_F32, Llama

TOLERANCE = 0.02  # llama.cpp looks GELU up in a table of float16
UNSUPPORTED = {"phi3-window", "smollm3-odd"}  # llama.cpp ignores Phi-3's window, and SmolLM3's list of layers


def difference(path: Path) -> float:
    golden = json.loads((Path(__file__).parent / f"{path.stem}.json").read_text())
    model = Llama(
        str(path),
        n_ctx=256,
        n_threads=1,
        n_threads_batch=1,
        type_k=GGML_TYPE_F32,
        type_v=GGML_TYPE_F32,
        logits_all=True,
        verbose=False,
    )
    model.eval(golden["tokens"])
    rows = enumerate(golden["logits"])
    return max(abs(float(model.scores[p, int(token)] - want)) for p, row in rows for token, want in row.items())


def main() -> None:
    found = {p.stem: difference(p) for p in sorted(Path(sys.argv[1]).glob("*.gguf")) if p.stem not in UNSUPPORTED}
    for name, worst in found.items():
        print(f"{name}: {worst:.2g}")
    sys.exit(not found or not all(worst <= TOLERANCE for worst in found.values()))


if __name__ == "__main__":
    main()
