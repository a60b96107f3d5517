#!/usr/bin/env python3
"""Write tests/fixtures/blocks.json: what the `gguf` package decodes from random blocks, and how it quantizes."""

import json
from pathlib import Path

import gguf
import numpy as np
from numpy.typing import NDArray

FIXTURE = Path(__file__).parent.parent / "tests/fixtures/blocks.json"
FLAT = ["Q4_0", "Q5_0", "Q8_0"]


def random_blocks(name: str, rng: np.random.Generator) -> dict[str, str]:
    kind = gguf.GGMLQuantizationType[name]
    block_len, block_bytes = gguf.GGML_QUANT_SIZES[kind]
    while True:
        blocks = rng.integers(256, size=(2 if block_len == 256 else 4, block_bytes), dtype=np.uint8)
        values = gguf.dequantize(blocks, kind)
        if np.isfinite(values).all():
            return {"blocks": blocks.tobytes().hex(), "values": values.tobytes().hex()}


def awkward_rows(rng: np.random.Generator) -> NDArray[np.float32]:
    def normal(deviation: float) -> NDArray[np.float64]:
        return rng.normal(0, deviation, 32)

    halves = np.arange(-15, 16) + 0.5
    rows = [
        *map(normal, [1e-20, 1e-6, 0.02, 1, 1e4]),
        np.zeros(32),
        np.full(32, 0.3),
        np.r_[normal(0.02)[1:], -40],
        # The first of two opposite extremes gives the scale its sign.
        np.r_[3, -3, normal(0.5)[2:]],
        np.r_[-3, 3, normal(0.5)[2:]],
        # Ties, and their neighbours, at a scale of one in each format.
        np.r_[-8, halves % 8],
        np.r_[-16, halves],
        np.r_[127, halves],
        np.r_[127, np.nextafter(halves.astype(np.float32), np.float32(0))],
    ]
    return np.array(rows, dtype=np.float32)


def main() -> None:
    rng = np.random.default_rng(0)
    rows = awkward_rows(rng)
    fixture = {
        "decoded": {name: random_blocks(name, rng) for name in [*FLAT, "Q4_K", "Q6_K"]},
        "quantized": {
            "values": rows.tobytes().hex(),
            **{name: gguf.quantize(rows, gguf.GGMLQuantizationType[name]).tobytes().hex() for name in FLAT},
        },
    }
    FIXTURE.write_text(json.dumps(fixture, indent=1) + "\n")


if __name__ == "__main__":
    main()
