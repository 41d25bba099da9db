"""Times whisper.cpp, through the pywhispercpp package, on a Hugging Face Whisper folder.

usage: whisper_cpp.py FOLDER FORMAT THREADS

It writes the weights in whisper.cpp's format, loads them and prints whisper.cpp's system info. Then for each
line of input, `LANGUAGE FLASH_ATTENTION PATH`, it transcribes that 16 kHz mono WAV and prints a line of JSON.
"""

import json
import platform
import struct
import sys
import tempfile
import time
import wave
from pathlib import Path
from typing import Any, BinaryIO

import _pywhispercpp as whisper
import gguf
import numpy as np
from safetensors.numpy import load_file

MAGIC = 0x67676D6C
FILE_TYPES = {"F16": 1, "Q4_0": 2002, "Q8_0": 2007, "Q5_0": 2008}
SIZES = [
    "vocab_size", "max_source_positions", "d_model", "encoder_attention_heads", "encoder_layers",
    "max_target_positions", "d_model", "decoder_attention_heads", "decoder_layers", "num_mel_bins",
]  # fmt: skip
RENAMES = {
    "model.": "", "layers": "blocks", "embed_positions.weight": "positional_embedding",
    "embed_tokens": "token_embedding", "encoder.layer_norm": "encoder.ln_post", "final_layer_norm": "mlp_ln",
    "_layer_norm": "_ln", "layer_norm": "ln", "self_attn": "attn", "encoder_attn": "cross_attn",
    "q_proj": "query", "k_proj": "key", "v_proj": "value", "out_proj": "out", "fc1": "mlp.0", "fc2": "mlp.2",
}  # fmt: skip


def write_vocabulary(out: BinaryIO, folder: Path) -> None:
    visible = [*range(33, 127), *range(161, 173), *range(174, 256)]
    hidden = [b for b in range(256) if b not in visible]
    byte_of = {chr(b): b for b in visible} | {chr(256 + i): b for i, b in enumerate(hidden)}
    ids = json.loads((folder / "vocab.json").read_text())
    out.write(struct.pack("<i", len(ids)))
    for token in sorted(ids, key=ids.get):
        out.write(struct.pack("<i", len(token)) + bytes(byte_of[c] for c in token))


def write_tensor(out: BinaryIO, name: str, values: Any, matrix_format: str) -> None:
    for old, new in RENAMES.items():
        name = name.replace(old, new)
    kind = "F32" if "positional" in name else {1: "F32", 2: matrix_format, 3: "F16"}[values.ndim]
    if "conv" in name and values.ndim == 1:
        values = values[:, None]
    packing = gguf.GGMLQuantizationType[kind]
    out.write(struct.pack(f"<{3 + values.ndim}i", values.ndim, len(name), packing, *values.shape[::-1]))
    out.write(name.encode() + gguf.quants.quantize(values.astype(np.float32), packing).tobytes())


def convert(out: BinaryIO, folder: Path, matrix_format: str) -> None:
    config = json.loads((folder / "config.json").read_text())
    out.write(struct.pack("<12i", MAGIC, *(config[size] for size in SIZES), FILE_TYPES[matrix_format]))
    filters = np.array(json.loads((folder / "preprocessor_config.json").read_text())["mel_filters"], "<f4")
    out.write(struct.pack("<2i", *filters.shape) + filters.tobytes())
    write_vocabulary(out, folder)
    for name, values in load_file(folder / "model.safetensors").items():
        write_tensor(out, name, values, matrix_format)


def load(path: str, flash_attention: bool) -> Any:
    options = whisper.whisper_context_default_params()
    options.use_gpu, options.flash_attn = False, flash_attention
    return whisper.whisper_init_from_file_with_params(path, options)


def transcribe(model: Any, language: str, path: str, threads: int) -> dict[str, Any]:
    """Decodes greedily, once, with timestamps and without earlier text as a prompt."""
    with wave.open(path) as file:
        samples = np.frombuffer(file.readframes(file.getnframes()), "<i2").astype(np.float32) / 32768
    options = whisper.whisper_full_default_params(whisper.whisper_sampling_strategy.WHISPER_SAMPLING_GREEDY)
    options.n_threads, options.language, options.print_progress = threads, language, False
    options.temperature_inc, options.n_max_text_ctx, options.greedy = 0, 0, {"best_of": 1}
    start = time.perf_counter()
    if whisper.whisper_full(model, options, samples, samples.size) != 0:
        sys.exit("whisper.cpp failed")
    seconds = time.perf_counter() - start
    segments = (whisper.whisper_full_get_segment_text(model, i) for i in range(whisper.whisper_full_n_segments(model)))
    return {"seconds": seconds, "text": b"".join(segments).decode(errors="replace")}


def main(folder: str, matrix_format: str, threads: str) -> None:
    info = whisper.whisper_print_system_info()
    if platform.machine() == "x86_64" and "AVX2 = 1" not in info:
        sys.exit(f"this build of whisper.cpp has no AVX2, so it is no fair peer: {info}")
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch) / "model.bin"
        with path.open("wb") as out:
            convert(out, Path(folder), matrix_format)
        models = {str(flash).lower(): load(str(path), flash) for flash in (False, True)}
    print(json.dumps({"text": info}), flush=True)
    for line in sys.stdin:
        language, flash, recording = line.strip().split(maxsplit=2)
        print(json.dumps(transcribe(models[flash], language, recording, int(threads))), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
