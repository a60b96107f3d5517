"""Llama-family checkpoints in Hugging Face's form, and how GGUF stores them."""

import hashlib
import json
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Format
from gguf.utility import SafetensorsLocal
from huggingface_hub import snapshot_download
from numpy.typing import NDArray

SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"

Config = dict[str, Any]
Floats = NDArray[np.float32]
Shape = tuple[int, ...]

# Each field of config.json, and its GGUF key.
CONFIG_KEYS = {
    "num_hidden_layers": "llama.block_count",
    "max_position_embeddings": "llama.context_length",
    "hidden_size": "llama.embedding_length",
    "intermediate_size": "llama.feed_forward_length",
    "num_attention_heads": "llama.attention.head_count",
    "num_key_value_heads": "llama.attention.head_count_kv",
    "head_dim": "llama.rope.dimension_count",
    "vocab_size": "llama.vocab_size",
    "rms_norm_eps": "llama.attention.layer_norm_rms_epsilon",
    "rope_theta": "llama.rope.freq_base",
}
ROPE_DIVISORS = "rope_freqs.weight"


@dataclass
class Checkpoint:
    config: Config
    tokenizer_folder: Path
    load: Callable[[str, Shape], Floats]


def find_folder(source: str, *patterns: str) -> Path:
    """`source` if it is a folder, or else the download of that repository's files that match `patterns`."""
    return Path(source) if Path(source).is_dir() else Path(snapshot_download(source, allow_patterns=list(patterns)))


def open_checkpoint(source: str) -> Checkpoint:
    folder = find_folder(source, "*config.json", "tokenizer.json", "chat_template.jinja", "model*.safetensors")
    config = json.loads((folder / "config.json").read_bytes())
    if config["model_type"] != "llama" or config.get("attention_bias") or config.get("mlp_bias"):
        raise SystemExit(f"{source}: only Llama models without biases are supported")
    rope = config.get("rope_parameters") or config.get("rope_scaling") or {}
    heads = config["num_attention_heads"]
    defaults = {"num_key_value_heads": heads, "head_dim": config["hidden_size"] // heads, "rope_theta": 1e4}
    config = defaults | config | {"rope_scaling": rope}
    config["rope_theta"] = float(rope.get("rope_theta", config["rope_theta"]))
    shards = [SafetensorsLocal(path).tensors for path in folder.glob("model*.safetensors")]
    tensors = {name: tensor for shard in shards for name, tensor in shard.items()}

    def load(name: str, shape: Shape) -> Floats:
        rows = tensors[name].mmap_bytes().reshape(*shape[:-1], -1)
        return gguf.dequantize(rows, Format[tensors[name].dtype])

    return Checkpoint(config, folder, load)


def tensor_shapes(config: Config) -> Iterator[tuple[str, str, Shape]]:
    """Each tensor's Hugging Face name, GGUF name and shape."""
    hidden, ffn, vocab = config["hidden_size"], config["intermediate_size"], config["vocab_size"]
    queries, keys = (config[heads] * config["head_dim"] for heads in ("num_attention_heads", "num_key_value_heads"))
    yield "model.embed_tokens.weight", "token_embd.weight", (vocab, hidden)
    for layer in range(config["num_hidden_layers"]):
        for source, name, shape in [
            ("input_layernorm", "attn_norm", (hidden,)),
            ("self_attn.q_proj", "attn_q", (queries, hidden)),
            ("self_attn.k_proj", "attn_k", (keys, hidden)),
            ("self_attn.v_proj", "attn_v", (keys, hidden)),
            ("self_attn.o_proj", "attn_output", (hidden, queries)),
            ("post_attention_layernorm", "ffn_norm", (hidden,)),
            ("mlp.gate_proj", "ffn_gate", (ffn, hidden)),
            ("mlp.up_proj", "ffn_up", (ffn, hidden)),
            ("mlp.down_proj", "ffn_down", (hidden, ffn)),
        ]:
            yield f"model.layers.{layer}.{source}.weight", f"blk.{layer}.{name}.weight", shape
    yield "model.norm.weight", "output_norm.weight", (hidden,)
    if not config.get("tie_word_embeddings"):
        yield "lm_head.weight", "output.weight", (vocab, hidden)


def row_order(name: str, rows: int, head_dim: int) -> NDArray[np.intp] | slice:
    """The Hugging Face row in each GGUF row. RoPE pairs the halves of a head there, and neighbours here."""
    if not name.endswith(("attn_q.weight", "attn_k.weight")):
        return slice(None)
    return np.arange(rows).reshape(-1, 2, head_dim // 2).transpose(0, 2, 1).ravel()


def rope_divisors(config: Config) -> Floats | None:
    """Llama 3's scaling, which GGUF stores as a divisor for each frequency."""
    scaling = config["rope_scaling"]
    kind = scaling.get("rope_type", scaling.get("type", "default"))
    if kind == "default":
        return None
    if kind != "llama3":
        raise SystemExit(f"RoPE scaling of type {kind} is not supported")
    frequencies = config["rope_theta"] ** -np.linspace(0, 1, config["head_dim"] // 2, endpoint=False)
    turns = scaling["original_max_position_embeddings"] * frequencies / math.tau
    kept = np.interp(turns, [scaling["low_freq_factor"], scaling["high_freq_factor"]], [0, 1])
    return np.asarray(1 / (kept + (1 - kept) / scaling["factor"]), dtype=np.float32)


def add_tokenizer(writer: gguf.GGUFWriter, folder: Path, vocab_size: int) -> None:
    tokenizer = json.loads((folder / "tokenizer.json").read_bytes())
    splitting = json.dumps(tokenizer["pre_tokenizer"])
    known = [name for name, mark in [("smollm", '"Digits"'), ("llama-bpe", "{N}{1,3}")] if mark in splitting]
    if not known:
        raise SystemExit(f"{folder}: only the tokenizers of SmolLM2 and Llama 3 are supported")
    tokens = [(f"[PAD{index}]", gguf.TokenType.UNUSED) for index in range(vocab_size)]
    for text, index in tokenizer["model"]["vocab"].items():
        tokens[index] = text, gguf.TokenType.NORMAL
    for added in tokenizer["added_tokens"]:
        kind = gguf.TokenType.CONTROL if added["special"] else gguf.TokenType.USER_DEFINED
        tokens[added["id"]] = added["content"], kind
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(known[0])
    writer.add_token_list([text for text, _ in tokens])
    writer.add_token_types([kind for _, kind in tokens])
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer, quiet=True)


def write_gguf(checkpoint: Checkpoint, path: Path, matrix_format: Callable[[str], Format]) -> str:
    """Write the file a tensor at a time, and return the SHA-256 of the checkpoint's tensors as it stores them."""
    config = checkpoint.config
    writer = gguf.GGUFWriter(path, "llama")
    for field, key in CONFIG_KEYS.items():
        (writer.add_float32 if isinstance(config[field], float) else writer.add_uint32)(key, config[field])
    writer.add_key_length(config["head_dim"])
    writer.add_value_length(config["head_dim"])
    add_tokenizer(writer, checkpoint.tokenizer_folder, config["vocab_size"])

    tensors = list(tensor_shapes(config))
    formats = {name: matrix_format(name) if len(shape) == 2 else Format.F32 for _, name, shape in tensors}
    for _, name, shape in tensors:
        stored = gguf.quant_shape_to_byte_shape(shape, formats[name])
        writer.add_tensor_info(name, stored, np.dtype(np.uint8), math.prod(stored), formats[name])
    if (divisors := rope_divisors(config)) is not None:
        writer.add_tensor_info(ROPE_DIVISORS, divisors.shape, divisors.dtype, divisors.nbytes)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()

    digest = hashlib.sha256()
    for source, name, shape in tensors:
        values = checkpoint.load(source, shape)[row_order(name, shape[0], config["head_dim"])]
        data = gguf.quantize(values, formats[name])
        digest.update(data.data)
        writer.write_tensor_data(data)
    if divisors is not None:
        writer.write_tensor_data(divisors)
    writer.close()
    return digest.hexdigest()


def read_gguf(path: Path) -> tuple[Config, dict[str, Floats], Floats | None]:
    """The file's config, its dequantized tensors in Hugging Face's form, and its RoPE divisors."""
    reader = gguf.GGUFReader(path)
    if missing := [key for key in CONFIG_KEYS.values() if key not in reader.fields]:
        raise SystemExit(f"{path} is not a complete Llama model: it has no {missing[0]}")
    config = {field: reader.fields[key].contents() for field, key in CONFIG_KEYS.items()}
    stored = {tensor.name: gguf.dequantize(tensor.data, tensor.tensor_type) for tensor in reader.tensors}
    config["tie_word_embeddings"] = "output.weight" not in stored
    tensors = {}
    for source, name, shape in tensor_shapes(config):
        tensors[source] = np.empty(shape, np.float32)
        tensors[source][row_order(name, shape[0], config["head_dim"])] = stored.pop(name)
    return config, tensors, stored.get(ROPE_DIVISORS)
