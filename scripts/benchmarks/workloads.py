"""What clients ask of a server, and the figures that they feel."""

import statistics
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import pairwise
from random import Random

from .results import RATE, Figure
from .server import Server

EVERYDAY_PROMPTS = [
    "Describe what happens, stage by stage, when a Linux computer boots.",
    "Write a Python function that counts the words in a file and returns the ten most common, with a docstring.",
    "Tell a short story about a night-shift baker who finds a key in a sack of flour.",
    (
        "A train covers 84 km in the first hour and 96 km in each of the next three. What is its average speed? "
        "Explain each step."
    ),
    (
        "Correct the mistakes in this notice and give it back in full:\n\nThe libary will be closed next Monday while "
        "the heating is repared. Books that are due on that day can be returned untill Wednesday without a fine. The "
        "reading group will meet in the town hall insted, at the usual time, and we apologise for any inconveniance."
    ),
    (
        "Write these as a YAML list with the fields name, city and year:\n\nInes moved to Porto in 2014\nTomas moved "
        "to Brno in 2009\nAiko moved to Sendai in 2021\nKofi moved to Kumasi in 2017"
    ),
]

# Each is one token in common vocabularies.
VOCABULARY = """
    bridge forest island kitchen mountain station valley village harbor engine basket candle ladder mirror
    pilot nurse singer hunter horse rabbit takes brings leaves keeps meets hides turns cold heavy narrow golden
    gentle empty beside behind across before and one every
"""
# About what the instruction below and a chat template add to a prompt.
FRAME_TOKENS = 40


@dataclass
class Sizes:
    """In tokens, but for `users`."""

    reply: int = 128
    users: int = 8
    crowd_prompt: int = 128
    long_prompt: int = 3500
    long_reply: int = 48
    stall_prompt: int = 1000
    stall_reply: int = 200


def fresh_prompt(rng: Random, tokens: int) -> str:
    """Text that no cache has seen."""
    words = rng.choices(VOCABULARY.split(), k=max(tokens - FRAME_TOKENS, 1))
    return " ".join(words) + "\n\nTell a very long tale that uses these words."


def everyday_rate(server: Server, sizes: Sizes, temperature: float, top_p: float) -> float:
    replies = (
        server.chat(prompt, max_tokens=sizes.reply, temperature=temperature, top_p=top_p, seed=1)
        for prompt in EVERYDAY_PROMPTS
    )
    return statistics.geometric_mean(reply.rate_after_first_token for reply in replies)


def start(server: Server, _sizes: Sizes, _rng: Random) -> Iterator[Figure]:
    """seconds from the command to a healthy server, with the file in the page cache"""
    yield Figure("start to ready", "seconds", server.ready_after_s)


def chat(server: Server, sizes: Sizes, _rng: Random) -> Iterator[Figure]:
    """one user's everyday prompts at temperature 0: the rate after the first token, then peak memory"""
    yield Figure("chat", RATE, everyday_rate(server, sizes, temperature=0, top_p=1))
    yield Figure("peak memory after chat", "MB", server.peak_memory_bytes() / 1e6)


def sampled(server: Server, sizes: Sizes, _rng: Random) -> Iterator[Figure]:
    """the same prompts at temperature 0.7 and top-p 0.9"""
    yield Figure("sampled", RATE, everyday_rate(server, sizes, temperature=0.7, top_p=0.9))


def crowd(server: Server, sizes: Sizes, rng: Random) -> Iterator[Figure]:
    """users who all ask at once: tokens generated a second in all, the time for their prompts included"""
    prompts = [fresh_prompt(rng, sizes.crowd_prompt) for _ in range(sizes.users)]
    started = time.perf_counter()
    with ThreadPoolExecutor(sizes.users) as users:
        replies = users.map(lambda prompt: server.chat(prompt, max_tokens=sizes.reply, ignore_eos=True), prompts)
        generated = sum(reply.usage["completion_tokens"] for reply in replies)
    yield Figure(f"crowd of {sizes.users}", RATE, generated / (time.perf_counter() - started))


def long(server: Server, sizes: Sizes, rng: Random) -> Iterator[Figure]:
    """a long prompt: its rate, the rate of the reply, and the wait for the next turn's first token"""
    prompt, name = fresh_prompt(rng, sizes.long_prompt), f"long {sizes.long_prompt}"
    first = server.chat(prompt, max_tokens=sizes.long_reply, ignore_eos=True)
    second = server.chat(prompt, first.text, "Now name the tale.", max_tokens=4)
    yield Figure(f"{name}: prompt", RATE, first.usage["prompt_tokens"] / first.first_token_s)
    yield Figure(f"{name}: reply", RATE, first.rate_after_first_token)
    yield Figure(f"{name}: next turn", "seconds", second.first_token_s)


def stall(server: Server, sizes: Sizes, rng: Random) -> Iterator[Figure]:
    """a prompt that arrives during a stream: the stream's longest pause, and the newcomer's first token"""
    streaming, name = threading.Event(), f"stall {sizes.stall_prompt}"
    with ThreadPoolExecutor(1) as background:
        prompt = fresh_prompt(rng, FRAME_TOKENS + 20)
        stream = background.submit(
            server.chat, prompt, streaming=streaming, max_tokens=sizes.stall_reply, ignore_eos=True
        )
        stream.add_done_callback(lambda _: streaming.set())
        streaming.wait()
        newcomer = server.chat(fresh_prompt(rng, sizes.stall_prompt), max_tokens=4)
    pauses = (later - earlier for earlier, later in pairwise(stream.result().arrivals))
    yield Figure(f"{name}: longest pause", "seconds", max(pauses))
    yield Figure(f"{name}: newcomer", "seconds", newcomer.first_token_s)


WORKLOADS: dict[str, Callable[[Server, Sizes, Random], Iterator[Figure]]] = {
    workload.__name__: workload for workload in (start, chat, sampled, crowd, long, stall)
}


def measure(server: Server, only: list[str], sizes: Sizes, seed: int) -> Iterator[Figure]:
    server.chat("Good morning!", max_tokens=4)
    for name, workload in WORKLOADS.items():
        if name in only:
            yield from workload(server, sizes, Random(f"{name} {seed}"))
