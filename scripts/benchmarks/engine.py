"""Timing a command that takes llama-bench's flags."""

import json
import re
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass

from .contestant import Failure
from .results import RATE, Figure


@dataclass
class Tests:
    prompts: list[int]
    replies: list[int]
    depths: list[int]
    repetitions: int


def run(command: list[str]) -> subprocess.CompletedProcess[str]:
    return subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)


def commas(numbers: list[int]) -> str:
    return ",".join(map(str, numbers))


def size_flags(command: list[str], tests: Tests) -> list[str]:
    flags = ["-p", commas(tests.prompts), "-n", commas(tests.replies)]
    if not any(tests.depths):
        return flags
    if "-gp" not in run([*command, "--help"]).stdout.split():
        return [*flags, "-d", commas(tests.depths)]
    # ik_llama.cpp has no -d. Its -gp times a reply at a depth, and nothing times a prompt there.
    deep = [f"{depth},{reply}" for depth in tests.depths for reply in tests.replies if depth and reply]
    return (flags if 0 in tests.depths else ["-p", "0", "-n", "0"]) + [word for pair in deep for word in ("-gp", pair)]


def parse(output: str) -> Iterator[Figure]:
    """Reads the objects one by one, because ik_llama.cpp logs in between them."""
    for start in re.finditer(r'\{\s*"', output):
        result, _ = json.JSONDecoder().raw_decode(output, start.start())
        prompt, reply, depth = result["n_prompt"], result["n_gen"], result.get("n_depth", 0)
        test, depth = (f"tg{reply}", depth + prompt) if reply else (f"pp{prompt}", depth)
        yield Figure(f"{test} @ d{depth}" if depth else test, RATE, result["avg_ts"])


def measure(command: list[str], tests: Tests) -> list[Figure]:
    outcome = run([*command, *size_flags(command, tests), "-r", str(tests.repetitions), "-o", "json"])
    if outcome.returncode != 0:
        raise Failure(f"exit status {outcome.returncode}:\n{outcome.stderr[-2000:]}")
    try:
        figures = list(parse(outcome.stdout))
    except (ValueError, KeyError) as error:
        raise Failure(f"its output is not llama-bench's JSON: {error!r}") from error
    if not figures:
        raise Failure("it printed no results")
    return figures
