#!/usr/bin/env python3
"""Write a Llama-family checkpoint, or random weights in a real model's shape, as a BF16 GGUF file.

    make_gguf.py HuggingFaceTB/SmolLM2-1.7B-Instruct smol-1.7B-BF16.gguf
    make_gguf.py --random llama-3.2-3b llama3b-BF16.gguf
    llama-quantize smol-1.7B-BF16.gguf smol-1.7B-Q4_K_M.gguf Q4_K_M

Random models have SmolLM2's tokenizer, padded to size, and choose only tokens that have text.
"""

import argparse
from pathlib import Path

import numpy as np
from gguf import GGMLQuantizationType as Format
from tokenizers import Tokenizer

from llama_gguf import SMALL_MODEL, Checkpoint, Config, Floats, Shape, find_folder, open_checkpoint, write_gguf


def llama3(*, layers: int, hidden: int, ffn: int, heads: int, tied: bool, rope_factor: int) -> Config:
    return {
        "num_hidden_layers": layers,
        "hidden_size": hidden,
        "intermediate_size": ffn,
        "num_attention_heads": heads,
        "num_key_value_heads": 8,
        "head_dim": hidden // heads,
        "vocab_size": 128256,
        "tie_word_embeddings": tied,
        "max_position_embeddings": 131072,
        "rms_norm_eps": 1e-5,
        "rope_theta": 5e5,
        "rope_scaling": {
            "rope_type": "llama3",
            "factor": rope_factor,
            "low_freq_factor": 1,
            "high_freq_factor": 4,
            "original_max_position_embeddings": 8192,
        },
    }


SHAPES = {
    "llama-3.2-1b": llama3(layers=16, hidden=2048, ffn=8192, heads=32, tied=True, rope_factor=32),
    "llama-3.2-3b": llama3(layers=28, hidden=3072, ffn=8192, heads=24, tied=True, rope_factor=32),
    "llama-3.1-8b": llama3(layers=32, hidden=4096, ffn=14336, heads=32, tied=False, rope_factor=8),
}


def random_checkpoint(config: Config) -> Checkpoint:
    folder = find_folder(SMALL_MODEL, "*config.json", "tokenizer.json")
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    texts = (tokenizer.decode([token]) for token in range(config["vocab_size"]))
    # A client cannot time the arrival of padding, a control token or part of a character.
    silent = [not text or "\N{REPLACEMENT CHARACTER}" in text for text in texts]
    rng = np.random.default_rng(0)

    def load(_name: str, shape: Shape) -> Floats:
        values = rng.standard_normal(shape, dtype=np.float32)
        values *= 0.02
        if len(shape) == 1:
            values += 1
        if shape[0] == config["vocab_size"]:
            values[silent] *= 0.1
        return values

    return Checkpoint(config, folder, load)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    weights = parser.add_mutually_exclusive_group(required=True)
    weights.add_argument("source", nargs="?", help="a Hugging Face repository, or a folder of safetensors")
    weights.add_argument("--random", choices=SHAPES, help="random weights in this shape")
    parser.add_argument("output", type=Path)
    args = parser.parse_args()
    checkpoint = random_checkpoint(SHAPES[args.random]) if args.random else open_checkpoint(args.source)
    write_gguf(checkpoint, args.output, lambda _: Format.BF16)


if __name__ == "__main__":
    main()
