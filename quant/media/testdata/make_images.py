"""Writes small images into images/, and what transformers' processors make of them, as float16.

With a folder as its argument it writes a 12-megapixel photo there instead, with the results of
the published processors' settings, and prints how long Pillow and transformers take.
"""

import json
import struct
import sys
import time
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps
from transformers import Idefics3ImageProcessorPil, ViTImageProcessorPil

HERE = Path(__file__).parent / "images"
NORMAL = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225], "do_convert_rgb": True}
SIZES = [
    (4032, 3024),
    (3024, 4032),
    (1920, 1080),
    (640, 640),
    (1, 1),
    (3000, 1),
    (2, 900),
    (2049, 513),
    (1000, 251),
    (700, 525),
]


def scene(width: int, height: int, noise: float = 12) -> Image.Image:
    """Gradients, hard edges and grain, with no symmetry."""
    y, x = np.mgrid[:height, :width].astype(np.float32)
    u, v = x / width, y / height
    pixels = np.stack([255 * u, 128 + 120 * np.sin(9 * u * v + 4 * v), 255 * (1 - v) * u], axis=-1)
    pixels[(u - 0.3) ** 2 + (v - 0.35) ** 2 < 0.03] = (250, 240, 20)
    pixels[(u > 0.7) & (v > 0.6) & (v < 0.8)] = 5
    pixels += noise * np.random.default_rng(1).standard_normal((height, width, 1), dtype=np.float32)
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def turned(orientation: int) -> Image.Exif:
    exif = Image.Exif()
    exif[0x010F], exif[0x0112] = "camera", orientation
    exif.endian = "<>"[orientation % 2]
    return exif


def write_deep_png(path: Path, pixels: Any, colour: int) -> None:
    """Pillow reads 16-bit colour, but does not write it."""

    def chunk(name: bytes, body: bytes) -> bytes:
        return struct.pack(">I", len(body)) + name + body + struct.pack(">I", zlib.crc32(name + body))

    rows = b"".join(b"\0" + row.tobytes() for row in (pixels.astype(np.uint16) * 256 + 77).astype(">u2"))
    header = struct.pack(">IIBBBBB", pixels.shape[1], pixels.shape[0], 16, colour, 0, 0, 0)
    path.write_bytes(
        b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")
    )


def write_images() -> None:
    plain = scene(61, 27)
    glass = plain.convert("RGBA")
    glass.putalpha(Image.linear_gradient("L").resize(plain.size))
    for orientation in range(1, 9):
        plain.save(HERE / f"turned{orientation}.jpg", exif=turned(orientation), quality=90)
    plain.save(HERE / "turned6.png", exif=turned(6))
    plain.save(HERE / "444.jpg", subsampling=0)
    plain.save(HERE / "422.jpg", subsampling=1)
    plain.save(HERE / "progressive.jpg", progressive=True)
    plain.save(HERE / "rgb.jpg", keep_rgb=True)
    plain.convert("L").save(HERE / "grey.jpg")
    Image.merge("CMYK", (*plain.split(), glass.getchannel("A"))).save(HERE / "cmyk.jpg")
    scene(9, 13).save(HERE / "tiny.png")
    scene(500, 170).save(HERE / "large.jpg")
    plain.convert("1").save(HERE / "bits.png")
    plain.convert("L").save(HERE / "greykey.png", transparency=5)
    plain.quantize(40).save(HERE / "palette.png")
    glass.quantize(40).save(HERE / "palettealpha.png")
    glass.save(HERE / "alpha.png")
    glass.convert("LA").save(HERE / "greyalpha.png")
    write_deep_png(HERE / "deep.png", np.array(plain), 2)
    write_deep_png(HERE / "deepalpha.png", np.array(glass), 6)
    # These two are for measuring memory, and have no results.
    Image.new("RGB", (640, 480)).save(HERE / "flat-progressive.bin", "JPEG", progressive=True)
    Image.new("CMYK", (640, 480)).save(HERE / "flat-cmyk.bin", "JPEG", optimize=True)


def vit(side: int) -> Any:
    return ViTImageProcessorPil(size={"height": side, "width": side}, **NORMAL)


def idefics(side: int, longest: int, split: bool = True) -> Any:
    sizes = {"size": {"longest_edge": longest}, "max_image_size": {"longest_edge": side}}
    return Idefics3ImageProcessorPil(do_image_splitting=split, return_row_col_info=True, **sizes, **NORMAL)


def process(processor: Any, path: Path) -> bytes:
    pixels = processor(ImageOps.exif_transpose(Image.open(path)), return_tensors="np").pixel_values
    return bytes(pixels.astype("<f2").tobytes())


def write_goldens() -> None:
    HERE.mkdir(exist_ok=True)
    write_images()
    for path in [*HERE.glob("*.jpg"), *HERE.glob("*.png")]:
        results = [process(p, path) for p in (vit(12), idefics(12, 34), idefics(12, 34, split=False))]
        Path(f"{path}.f16").write_bytes(b"".join(results))
    grids = [idefics(512, 2048)(Image.new("RGB", size), input_data_format="channels_last") for size in SIZES]
    table = [[*size, grid.rows[0][0], grid.cols[0][0]] for size, grid in zip(SIZES, grids, strict=True)]
    (HERE / "grids.json").write_text(json.dumps(table) + "\n")


def write_photo(folder: Path) -> None:
    path = folder / "photo.jpg"
    scene(4032, 3024, noise=9).save(path, quality=94, exif=turned(6))
    Path(f"{path}.f16").write_bytes(process(vit(224), path) + process(idefics(512, 2048), path))
    works: dict[str, Callable[[], object]] = {
        "decode": lambda: Image.open(path).load(),
        "vit": lambda: process(vit(224), path),
        "smolvlm": lambda: process(idefics(512, 2048), path),
    }
    for name, work in works.items():
        times = []
        for _ in range(3):
            start = time.process_time()
            work()
            times.append(time.process_time() - start)
        print(f"{name}: {1000 * min(times):.0f} ms of CPU")


if __name__ == "__main__":
    if len(sys.argv) > 1:
        write_photo(Path(sys.argv[1]))
    else:
        write_goldens()
