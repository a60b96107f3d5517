"""Starting an OpenAI-compatible server on loopback, and timing its streamed replies."""

import contextlib
import json
import os
import re
import signal
import socket
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from http.client import HTTPConnection, HTTPException, HTTPResponse
from pathlib import Path

from .contestant import Failure

LOOPBACK = "127.0.0.1"
TIMEOUT_S = 900


@dataclass
class Reply:
    sent: float
    arrivals: list[float] = field(default_factory=list)
    text: str = ""
    usage: dict[str, int] = field(default_factory=dict)

    @property
    def first_token_s(self) -> float:
        return self.arrivals[0] - self.sent

    @property
    def rate_after_first_token(self) -> float:
        if self.arrivals[-1] == self.arrivals[0]:
            raise Failure("a reply came in one piece, which has no rate")
        return (self.usage["completion_tokens"] - 1) / (self.arrivals[-1] - self.arrivals[0])


def parse_stream(sent: float, reads: list[tuple[float, bytes]]) -> Reply:
    reply, unfinished = Reply(sent), b""
    for arrival, data in reads:
        *lines, unfinished = (unfinished + data).split(b"\n")
        for event in (json.loads(line[5:]) for line in lines if re.match(rb"data: ?\{", line)):
            if "error" in event:
                raise Failure(f"a stream ended with {event['error']}")
            reply.usage = event.get("usage") or reply.usage
            if text := "".join(choice["delta"].get("content") or "" for choice in event["choices"]):
                reply.arrivals.append(arrival)
                reply.text += text
    return reply


@contextlib.contextmanager
def request(port: int, path: str, body: object = None) -> Iterator[HTTPResponse]:
    with contextlib.closing(HTTPConnection(LOOPBACK, port, timeout=TIMEOUT_S)) as connection:
        method, data = ("GET", None) if body is None else ("POST", json.dumps(body).encode())
        connection.request(method, path, data, {"Content-Type": "application/json"})
        yield connection.getresponse()


@dataclass
class Server:
    port: int
    process_group: int
    model: str
    ready_after_s: float

    def chat(self, *turns: str, streaming: threading.Event | None = None, **options: object) -> Reply:
        """Sends the user's and the assistant's `turns`, and sets `streaming` at the first text."""
        messages = [{"role": "assistant" if i % 2 else "user", "content": turn} for i, turn in enumerate(turns)]
        body = {"model": self.model, "messages": messages, "stream": True, "stream_options": {"include_usage": True}}
        sent, reads = time.perf_counter(), []
        with request(self.port, "/v1/chat/completions", body | {"temperature": 0} | options) as response:
            if response.status != 200:
                raise Failure(f"HTTP {response.status}: {response.read(500)!r}")
            # The server may need every core, so parsing waits until the reply is over.
            while data := response.read1():
                reads.append((time.perf_counter(), data))
                if streaming and not streaming.is_set() and parse_stream(sent, reads).text:
                    streaming.set()
        reply = parse_stream(sent, reads)
        if not reply.text or not reply.usage:
            raise Failure("a reply came without text or without usage")
        return reply

    def peak_memory_bytes(self) -> int:
        """Counts the whole process group, since a server may have a wrapper or workers."""
        total = 0
        for process in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                if os.getpgid(int(process.name)) == self.process_group:
                    peaks = re.findall(rb"VmHWM:\s*(\d+) kB", (process / "status").read_bytes())
                    total += 1024 * sum(map(int, peaks))
        return total


def free_port() -> int:
    with socket.create_server((LOOPBACK, 0)) as listener:
        return int(listener.getsockname()[1])


def wait_until_ready(process: subprocess.Popen[bytes], port: int) -> None:
    deadline = time.monotonic() + TIMEOUT_S
    while process.poll() is None:
        if time.monotonic() > deadline:
            raise Failure(f"it was not ready after {TIMEOUT_S} s")
        with contextlib.suppress(ConnectionError), request(port, "/health") as response:
            if response.status in (200, 404):  # A server without this route is ready once it answers.
                return
        time.sleep(0.01)
    raise Failure(f"it exited with status {process.returncode} before it was ready")


def stop(process: subprocess.Popen[bytes]) -> None:
    for how in (signal.SIGTERM, signal.SIGKILL):
        with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired):
            os.killpg(process.pid, how)
            process.wait(10)


@contextlib.contextmanager
def serving(command: list[str], port: int) -> Iterator[Server]:
    with tempfile.TemporaryFile("a+", errors="replace") as log:
        started = time.perf_counter()
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True)
        try:
            wait_until_ready(process, port)
            ready_after_s = time.perf_counter() - started
            with request(port, "/v1/models") as response:
                model = json.load(response)["data"][0]["id"]
            yield Server(port, process.pid, model, ready_after_s)
        except (Failure, OSError, HTTPException, ValueError, LookupError) as error:
            log.seek(0)
            raise Failure(f"{error}\nThe end of its log:\n{log.read()[-2000:]}") from error
        finally:
            stop(process)
