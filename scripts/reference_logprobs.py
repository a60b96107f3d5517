#!/usr/bin/env python3
"""Measure the error of logprobs against float32 `transformers` on the same weights, over the texts in texts/.

    reference_logprobs.py fixture
        writes tests/fixtures/logprobs.json, which tests/accuracy checks paced against
    reference_logprobs.py compare model.gguf http://127.0.0.1:8080 [--kv-type q8_0]
        prints the mean error of llama.cpp, and of a running paced that serves the same file

llama.cpp's `llama-results` and `llama-quantize` must be on the PATH.
"""

import argparse
import json
import subprocess
import tempfile
import urllib.request
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import gguf
import torch
from gguf import GGMLQuantizationType as Format
from transformers import LlamaConfig, LlamaForCausalLM

from llama_gguf import SMALL_MODEL, open_checkpoint, read_gguf, write_gguf

TEXTS = sorted(Path(__file__).with_name("texts").glob("*.txt"))
FIXTURE = Path(__file__).parent.parent / "tests/fixtures/logprobs.json"

# tests/accuracy writes the same files.
FILES: dict[str, Callable[[str], Format]] = {
    "bf16": lambda _: Format.BF16,
    "q8_0": lambda _: Format.Q8_0,
    "mixed": lambda name: Format.Q4_0 if any(part in name for part in ("_q.", "_up.", "_down.")) else Format.Q5_0,
}


@dataclass
class Scores:
    prompts: list[list[int]]
    logprobs: list[float]
    """Of every prompt's tokens but its first."""

    def error(self, reference: "Scores") -> float:
        return float((torch.tensor(self.logprobs) - torch.tensor(reference.logprobs)).abs().mean())


def next_token_logprobs(logits: torch.Tensor, prompt: list[int]) -> list[float]:
    return list(logits.double().log_softmax(-1)[range(len(prompt) - 1), prompt[1:]].tolist())


def run(*command: str | Path) -> None:
    outcome = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if outcome.returncode != 0:
        raise SystemExit(f"{command[0]} failed:\n{outcome.stderr[-2000:]}")


def llama_cpp_scores(model: Path, kv_type: str = "f16") -> Scores:
    # A build with BLAS multiplies batches of 32 or more in float32, and not with llama.cpp's own kernels.
    options = ["--ubatch-size", "16", "--ctx-size", "1024", "--cache-type-k", kv_type, "--cache-type-v", kv_type]
    scores = Scores([], [])
    for text in TEXTS:
        with tempfile.NamedTemporaryFile(suffix=".gguf") as output:
            run("llama-results", "--model", model, "--file", text, "--no-escape", "--output", output.name, *options)
            tokens, logits = (torch.tensor(tensor.data) for tensor in gguf.GGUFReader(output.name).tensors)
        scores.prompts.append(tokens.tolist())
        scores.logprobs += next_token_logprobs(logits.reshape(len(tokens), -1), tokens.tolist())
    return scores


def transformers_scores(model: Path, prompts: list[list[int]]) -> Scores:
    config, tensors, rope_divisors = read_gguf(model)
    weights = {name: torch.from_numpy(values) for name, values in tensors.items()}
    llama = LlamaForCausalLM.from_pretrained(
        None, config=LlamaConfig.from_dict(config), state_dict=weights, dtype=torch.float32
    ).requires_grad_(False)
    if rope_divisors is not None:
        llama.get_buffer("model.rotary_emb.inv_freq").div_(torch.tensor(rope_divisors))
    scores = Scores(prompts, [])
    for prompt in prompts:
        scores.logprobs += next_token_logprobs(llama(torch.tensor([prompt])).logits[0], prompt)
    return scores


def server_scores(url: str, model: str | None, prompts: list[list[int]]) -> Scores:
    if model is None:
        with urllib.request.urlopen(f"{url}/v1/models") as response:
            model = json.load(response)["data"][0]["id"]
    scores = Scores(prompts, [])
    for prompt in prompts:
        body = json.dumps({"model": model, "prompt": prompt, "echo": True, "logprobs": 1, "max_tokens": 0}).encode()
        request = urllib.request.Request(f"{url}/v1/completions", body, {"Content-Type": "application/json"})
        with urllib.request.urlopen(request) as response:
            scores.logprobs += json.load(response)["choices"][0]["logprobs"]["token_logprobs"][1:]
    return scores


def write_fixture(folder: Path) -> None:
    checkpoint = open_checkpoint(SMALL_MODEL)
    files, references = {}, {}
    for name, matrix_format in FILES.items():
        model = folder / f"{name}.gguf"
        digest = write_gguf(checkpoint, model, matrix_format)
        peer = llama_cpp_scores(model)
        references[name] = reference = transformers_scores(model, peer.prompts)
        files[name] = {
            "tensors_sha256": digest,
            "llama_cpp_error": round(peer.error(reference), 6),
            "logprobs": [round(logprob, 5) for logprob in reference.logprobs],
        }

    # No other quantizer makes paced's K formats bit for bit, so these errors include that of the weights.
    quantized_errors = {}
    for name, fallback in [("q4_k", "q5_0"), ("q6_k", "q8_0")]:
        # Only ffn_down has rows of whole 256-value blocks.
        formats = ["--token-embedding-type", fallback, "--tensor-type", f"ffn_down={name}"]
        run("llama-quantize", *formats, folder / "bf16.gguf", folder / f"{name}.gguf", fallback)
        quantized_errors[name] = round(llama_cpp_scores(folder / f"{name}.gguf").error(references["bf16"]), 6)

    fixture = {
        "prompts": references["bf16"].prompts,
        "files": files,
        "llama_quantize_errors": quantized_errors,
        "q8_kv_error": round(llama_cpp_scores(folder / "q8_0.gguf", "q8_0").error(references["q8_0"]), 6),
    }
    FIXTURE.write_text(json.dumps(fixture, separators=(",", ":")) + "\n")


def compare(file: Path, url: str, model: str | None, kv_type: str) -> None:
    peer = llama_cpp_scores(file, kv_type)
    served = server_scores(url.rstrip("/"), model, peer.prompts)
    reference = transformers_scores(file, peer.prompts)
    ours, theirs = served.error(reference), peer.error(reference)
    print(f"{file.name}, {kv_type} KV: paced {ours:.5f}, llama.cpp {theirs:.5f}, ratio {ours / theirs:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    modes = parser.add_subparsers(dest="mode", required=True)
    modes.add_parser("fixture")
    comparing = modes.add_parser("compare")
    comparing.add_argument("file", type=Path)
    comparing.add_argument("url")
    comparing.add_argument("--model", help="the server's name for the file (default: its first model)")
    comparing.add_argument("--kv-type", choices=["f16", "q8_0"], default="f16", help="llama.cpp's cache type")
    args = parser.parse_args()
    if args.mode == "compare":
        compare(args.file, args.url, args.model, args.kv_type)
    else:
        with tempfile.TemporaryDirectory() as folder:
            write_fixture(Path(folder))


if __name__ == "__main__":
    main()
