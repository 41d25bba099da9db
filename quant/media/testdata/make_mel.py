"""Writes mel.wav, and transformers' features of it with 80 and 128 filters, a frame after another."""

import wave
from pathlib import Path

import numpy as np
from transformers import WhisperFeatureExtractor

HERE = Path(__file__).parent
RATE, FRAMES = 16000, 48


def main() -> None:
    time = np.arange(6543) / RATE
    sweep = np.sin(2 * np.pi * (50 + 9500 * time) * time)
    noise = np.random.default_rng(1).normal(size=len(time)) * 10 ** (-1 - 9 * time)
    samples = np.round((0.4 * sweep + noise) * 32768).astype("<i2")
    with wave.open(str(HERE / "mel.wav"), "wb") as file:
        file.setparams((1, 2, RATE, 0, "NONE", ""))
        file.writeframes(samples.tobytes())
    for mels in (80, 128):
        features = WhisperFeatureExtractor(feature_size=mels)(samples / 32768, sampling_rate=RATE)
        features.input_features[0].T[:FRAMES].astype("<f4").tofile(HERE / f"mel{mels}.f32")


if __name__ == "__main__":
    main()
