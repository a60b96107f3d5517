"""A Llama model of random weights, small enough for an emulated CPU."""

import json
import math
import random
import struct

WIDTH = 64
CONTEXT = 8192


def files() -> dict[str, bytes]:
    config = {
        "model_type": "llama",
        "hidden_size": WIDTH,
        "intermediate_size": WIDTH,
        "num_hidden_layers": 1,
        "num_attention_heads": 1,
        "max_position_embeddings": CONTEXT,
        "rms_norm_eps": 1e-5,
        "tie_word_embeddings": True,
    }
    template = "{% for message in messages %}{{ message.content }}{% endfor %}"
    return {
        "config.json": json.dumps(config).encode(),
        "tokenizer.json": json.dumps(tokenizer()).encode(),
        "tokenizer_config.json": json.dumps({"chat_template": template}).encode(),
        "model.safetensors": weights(),
    }


def tokenizer() -> dict[str, object]:
    """One token for each byte."""
    alphabet = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x144)]
    level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True}
    model = {"type": "BPE", "vocab": {chr(code): token for token, code in enumerate(alphabet)}, "merges": []}
    return {"version": "1.0", "added_tokens": [], "pre_tokenizer": level, "decoder": level, "model": model}


def weights() -> bytes:
    matrices = [f"self_attn.{part}" for part in "qkvo"] + ["mlp.gate", "mlp.up", "mlp.down"]
    shapes = {f"layers.0.{name}_proj": [WIDTH, WIDTH] for name in matrices}
    shapes |= {name: [WIDTH] for name in ["layers.0.input_layernorm", "layers.0.post_attention_layernorm", "norm"]}
    shapes["embed_tokens"] = [256, WIDTH]

    rng, header, data = random.Random(0), {}, b""
    for name, shape in shapes.items():
        count = math.prod(shape)
        offsets = [len(data), len(data) + 4 * count]
        header[f"model.{name}.weight"] = {"dtype": "F32", "shape": shape, "data_offsets": offsets}
        data += struct.pack(f"<{count}f", *(rng.random() - 0.5 for _ in range(count)))
    text = json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + data
