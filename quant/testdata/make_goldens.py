#!/usr/bin/env python3
"""Write weights.f32, its blocks as llama-quantize packs them (FORMAT.bin), and their values (FORMAT.f32).

Usage: make_goldens.py PATH_OF_LLAMA_QUANTIZE
Needs: pip install gguf numpy

The values come from llama-quantize too, by converting back to F32, and must equal gguf-py's where it
has the format. Q2_0 is newer than both (llama.cpp b9222, gguf 0.19), so it has no golden.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import gguf
import numpy as np
from numpy.typing import NDArray

HERE = Path(__file__).parent
FORMATS = "F16 BF16 Q4_0 Q4_1 Q5_0 Q5_1 Q8_0 Q2_K Q3_K Q4_K Q5_K Q6_K IQ4_NL IQ4_XS TQ2_0 Q1_0"
TENSOR = "blk.0.attn_q.weight"


def weights() -> NDArray[np.float32]:
    rng = np.random.default_rng(0)
    rows = rng.standard_normal((8, 256))
    rows[1] *= 0.02
    rows[2] = rng.standard_t(2, 256) * 30  # outliers
    rows[3] = np.abs(rows[3]) + 1  # one sign
    rows[4] *= 1e-5  # scales that are subnormal as F16
    rows[5] *= np.repeat(rng.uniform(0, 1, 16), 16)  # unequal groups
    rows[6, :32], rows[6, 32:64], rows[6, 64:96] = 0, -3, np.tile([2, -2], 16)  # zeros; equal extremes
    rows[7] = rng.integers(-15, 16, 256) / 2  # ties, when the scale is 1
    rows[7, ::32] = [127, -127, -8, 8, -16, 16, 127, -8]
    return rows.astype(np.float32)


def write_source(path: Path, rows: NDArray[np.float32]) -> None:
    out = gguf.GGUFWriter(path, "llama")
    out.add_block_count(1)
    out.add_context_length(8)
    out.add_embedding_length(256)
    out.add_feed_forward_length(256)
    out.add_head_count(1)
    out.add_layer_norm_rms_eps(1e-5)
    out.add_tensor(TENSOR, rows)
    out.write_header_to_file()
    out.write_kv_data_to_file()
    out.write_tensors_to_file()
    out.close()


def convert(source: Path, name: str) -> tuple[Path, gguf.ReaderTensor]:
    target = source.with_name(f"{source.stem}-{name}.gguf")
    command = [sys.argv[1], "--pure", "--allow-requantize", str(source), str(target), name]
    subprocess.run(command, check=True, capture_output=True)
    tensor = gguf.GGUFReader(target).tensors[0]
    assert tensor.tensor_type.name == name
    return target, tensor


def main() -> None:
    rows = weights()
    rows.tofile(HERE / "weights.f32")
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder) / "source.gguf"
        write_source(source, rows)
        for name in FORMATS.split():
            path, packed = convert(source, name)
            values = convert(path, "F32")[1].data
            if name != "Q1_0":
                assert np.array_equal(values, gguf.dequantize(packed.data, packed.tensor_type)), name
            packed.data.tofile(HERE / f"{name}.bin")
            values.tofile(HERE / f"{name}.f32")


if __name__ == "__main__":
    main()
