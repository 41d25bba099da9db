"""Time ONNX Runtime's int8 on BERT or ViT, for the Go command beside this file.

Each line of input is a request in JSON, and each line of output its answer. The graphs are built from the fused
operators that ONNX Runtime's transformer optimizer aims for, so none is lost to a pattern that it fails to match.
"""

import functools
import json
import logging
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnxruntime.quantization import QuantType, quantize_dynamic
from safetensors.numpy import load_file

FUSED = {"Attention", "MultiHeadAttention", "BiasGelu", "SkipLayerNormalization"}


class Graph:
    def __init__(self, folder: Path, attention: str, masked: bool) -> None:
        self.weights: dict[str, Any] = load_file(folder / "model.safetensors")
        self.config = json.loads((folder / "config.json").read_text())
        self.attention, self.mask = attention, ["lengths"] if masked else []
        self.nodes: list[Any] = []
        self.constants: list[Any] = []

    def constant(self, value: Any) -> str:
        name = f"c{len(self.constants)}"
        self.constants.append(onnx.numpy_helper.from_array(np.ascontiguousarray(value), name))
        return name

    def op(self, kind: str, *inputs: Any, **attributes: Any) -> str:
        names, out = [x if isinstance(x, str) else self.constant(x) for x in inputs], f"n{len(self.nodes)}"
        domain = "com.microsoft" if kind in FUSED else ""
        outputs = [out, "", "", out + "sum"] if kind == "SkipLayerNormalization" else [out]
        self.nodes.append(onnx.helper.make_node(kind, names, outputs, out, domain=domain, **attributes))
        return out

    def pair(self, name: str) -> tuple[Any, Any]:
        return self.weights[name + ".weight"], self.weights[name + ".bias"]

    def norm(self, x: str, name: str) -> str:
        return self.op("LayerNormalization", x, *self.pair(name), epsilon=self.config["layer_norm_eps"])

    def add_and_norm(self, x: str, dense: str, stream: str, norm: str) -> str:
        """Return the norm of stream + dense(x). That name with "sum" after it is the sum itself."""
        weight, bias = self.pair(dense)
        y = self.op("MatMul", x, weight.T)
        return self.op("SkipLayerNormalization", y, stream, *self.pair(norm), bias, epsilon=1e-12)

    def attend(self, x: str, name: str) -> str:
        weights, biases = zip(*(self.pair(name + part) for part in ("query", "key", "value")), strict=True)
        bias, heads = np.concatenate(biases), self.config["num_attention_heads"]
        if self.attention == "Attention":
            return self.op("Attention", x, np.concatenate(weights).T, bias, *self.mask, num_heads=heads)
        projected = [self.op("MatMul", x, weight.T) for weight in weights]
        return self.op("MultiHeadAttention", *projected, bias, *self.mask, num_heads=heads)

    def widen(self, x: str, layer: str) -> str:
        weight, bias = self.pair(layer + "intermediate.dense")
        return self.op("BiasGelu", self.op("MatMul", x, weight.T), bias)

    def bert(self) -> str:
        words, positions, types = (
            self.weights[f"embeddings.{table}_embeddings.weight"] for table in ("word", "position", "token_type")
        )
        x = self.op("Add", self.op("Gather", words, "ids"), self.op("Gather", positions + types[0], "positions"))
        x = self.norm(x, "embeddings.LayerNorm")
        for layer in (f"encoder.layer.{i}." for i in range(self.config["num_hidden_layers"])):
            attended = self.attend(x, layer + "attention.self.")
            x = self.add_and_norm(attended, layer + "attention.output.dense", x, layer + "attention.output.LayerNorm")
            x = self.add_and_norm(self.widen(x, layer), layer + "output.dense", x, layer + "output.LayerNorm")
        return x

    def vit(self) -> str:
        width, patch = self.config["hidden_size"], self.config["patch_size"]
        x = self.op("Conv", "pixels", *self.pair("vit.embeddings.patch_embeddings.projection"), strides=[patch] * 2)
        x = self.op("Transpose", self.op("Reshape", x, np.array([1, width, -1])), perm=[0, 2, 1])
        x = self.op("Concat", self.weights["vit.embeddings.cls_token"], x, axis=1)
        stream = self.op("Add", x, self.weights["vit.embeddings.position_embeddings"])
        layers = [f"vit.encoder.layer.{i}." for i in range(self.config["num_hidden_layers"])]
        norms = [*(layer + "layernorm_before" for layer in layers), "vit.layernorm"]
        x = self.norm(stream, norms[0])
        for layer, next_norm in zip(layers, norms[1:], strict=True):
            attended = self.attend(x, layer + "attention.attention.")
            x = self.add_and_norm(attended, layer + "attention.output.dense", stream, layer + "layernorm_after")
            x = self.add_and_norm(self.widen(x, layer), layer + "output.dense", x + "sum", next_norm)
            stream = x + "sum"
        weight, bias = self.pair("classifier")
        return self.op("Add", self.op("MatMul", self.op("Gather", x, np.array([0]), axis=1), weight.T), bias)

    def model(self) -> Any:
        value, kinds = onnx.helper.make_tensor_value_info, onnx.TensorProto
        if self.config["model_type"] == "vit":
            out, inputs = self.vit(), [value("pixels", kinds.FLOAT, [1, 3, *[self.config["image_size"]] * 2])]
        else:
            out, inputs = self.bert(), [value("ids", kinds.INT32, ["b", "n"]), value("positions", kinds.INT32, ["n"])]
            inputs += [value(name, kinds.INT32, ["b"]) for name in self.mask]
        graph = onnx.helper.make_graph(self.nodes, "peer", inputs, [value(out, kinds.FLOAT, None)], self.constants)
        opsets = [onnx.helper.make_opsetid("", 17), onnx.helper.make_opsetid("com.microsoft", 1)]
        return onnx.helper.make_model(graph, opset_imports=opsets, ir_version=8)


@functools.cache
def session(folder: str, attention: str, masked: bool, threads: int) -> Any:
    """Weights get seven bits and a scale for each row: eight saturate on x86 without VNNI, and are no faster."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    with tempfile.TemporaryDirectory() as scratch:
        quantize_dynamic(
            Graph(Path(folder), attention, masked).model(),
            f"{scratch}/int8.onnx",
            op_types_to_quantize=["MatMul", "Attention"],
            weight_type=QuantType.QInt8,
            per_channel=True,
            reduce_range=True,
            extra_options={"DefaultTensorType": onnx.TensorProto.FLOAT},
        )
        return onnxruntime.InferenceSession(f"{scratch}/int8.onnx", options)


def batches(texts: list[list[int]], size: int) -> list[tuple[list[int], dict[str, Any]]]:
    """Group texts of like lengths, which wastes the least on padding."""
    order, feeds = sorted(range(len(texts)), key=lambda i: len(texts[i])), []
    for group in (order[i : i + size] for i in range(0, len(order), size)):
        lengths = [len(texts[i]) for i in group]
        ids = [texts[i] + [0] * (lengths[-1] - len(texts[i])) for i in group]
        feed = {"ids": ids, "positions": range(lengths[-1])} | ({"lengths": lengths} if size > 1 else {})
        feeds.append((group, {name: np.array(x, np.int32) for name, x in feed.items()}))
    return feeds


def answer(request: dict[str, Any]) -> dict[str, Any]:
    """Time only the session's runs: not tokenizing, padding or pooling."""
    texts, size = request["Texts"], request["Batch"]
    runner = session(request["Folder"], request["Attention"], size > 1, request["Threads"])
    if texts:
        feeds = batches(texts, size)
    else:
        feeds = [([0], {"pixels": np.array(request["Pixels"], np.float32).reshape(runner.get_inputs()[0].shape)})]
    times: list[float] = []
    while len(times) < 3 or sum(times) < request["Seconds"]:
        start = time.perf_counter()
        outputs = [runner.run(None, feed)[0] for _, feed in feeds]
        times.append(time.perf_counter() - start)
    rows = {i: row for (group, _), out in zip(feeds, outputs, strict=True) for i, row in zip(group, out, strict=True)}
    pooled = [rows[i][: len(texts[i]) if texts else 1].mean(0).tolist() for i in sorted(rows)]
    return {"Seconds": statistics.median(times), "Rows": pooled}


def main() -> None:
    logging.disable(logging.WARNING)  # it advises fusing operators, which these graphs already have
    for line in sys.stdin:
        print(json.dumps(answer(json.loads(line))), flush=True)


if __name__ == "__main__":
    main()
