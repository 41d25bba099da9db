"""Writes what transformers makes of espeak-ng's speech with the published Whispers.

usage: make_goldens.py FOLDER, which holds whisper-tiny and whisper-base. It needs espeak-ng and sox.
"""

import json
import subprocess
import sys
import wave
from pathlib import Path
from typing import Any

import numpy as np
import torch
from transformers import WhisperForConditionalGeneration, WhisperProcessor

HERE = Path(__file__).parent
CASES = {
    "whisper-tiny": [
        ("en-us", 175, "Turn on the kitchen light."),
        ("en-us+f3", 130, "The roof of the small house must be repaired."),
        ("en", 200, "Have a wonderful weekend."),
        ("de", 150, "Guten Morgen. Das Wetter ist heute gut."),
    ],
    "whisper-base": [
        ("en-us", 175, "Turn on the kitchen light."),
        ("es", 160, "Buenos días. Hoy hace muy buen tiempo."),
        ("it", 160, "Oggi il tempo è molto bello."),
    ],
}


def record(voice: str, rate: int, text: str, path: Path) -> Any:
    """Writes speech at 16 kHz, and returns its samples."""
    said = subprocess.check_output(["espeak-ng", "--stdout", "-v", voice, "-s", str(rate), text])
    subprocess.run(["sox", "-V1", "-D", "-t", "wav", "-", "-r", "16000", path, "vol", "0.9"], input=said, check=True)
    with wave.open(str(path)) as file:
        return np.frombuffer(file.readframes(file.getnframes()), "<i2") / 32768


def sampled(values: Any, step: int) -> list[float]:
    return [round(v, 4) for v in values.flatten()[::step].tolist()]


def golden(model: Any, processor: Any, samples: Any) -> dict[str, Any]:
    features = processor(samples, sampling_rate=16000, return_tensors="pt").input_features
    output = model.generate(features, return_timestamps=True, force_unique_generate_call=True)[0]
    result = model(features, decoder_input_ids=output[None, :-1])
    return {
        "language": processor.tokenizer.convert_ids_to_tokens(int(output[1])).strip("<|>"),
        "text": processor.decode(output, skip_special_tokens=True).strip(),
        "levels": sampled(features, 601),
        "encoded": sampled(result.encoder_last_hidden_state, 1999),
        "tokens": output[:-1].tolist(),
        "logits": [{int(i): round(float(row[i]), 4) for i in row.topk(3).indices} for row in result.logits[0]],
    }


def main(folder: str) -> None:
    torch.set_grad_enabled(False)
    for name, cases in CASES.items():
        model = WhisperForConditionalGeneration.from_pretrained(Path(folder) / name)
        processor = WhisperProcessor.from_pretrained(Path(folder) / name)
        goldens = []
        for voice, rate, text in cases:
            file = f"{voice}-{rate}.wav"
            goldens.append({"file": file} | golden(model, processor, record(voice, rate, text, HERE / file)))
        (HERE / f"{name}.json").write_text(json.dumps(goldens, ensure_ascii=False, separators=(",", ":")) + "\n")


if __name__ == "__main__":
    main(sys.argv[1])
