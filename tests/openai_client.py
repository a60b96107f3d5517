"""Starts the daemon and talks to it with the openai package.

Usage: python tests/openai_client.py target/debug/paced
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import openai
from openai.types.chat import ChatCompletionMessageParam

CONFIG = """
[server]
listen = "127.0.0.1:0"
control_socket = "control.sock"
api_keys_file = "keys"

[models.smol]
source = "hf:HuggingFaceTB/SmolLM2-135M-Instruct"
"""
KEY = "test-key"
QUESTION: list[ChatCompletionMessageParam] = [{"role": "user", "content": "What is the capital of France?"}]
# What transformers generates in float32.
ANSWER = "The capital of France is Paris."


def find_address(daemon: subprocess.Popen[bytes], pacectl: Path, socket: Path) -> str:
    for _ in range(600):
        assert daemon.poll() is None, "the daemon exited"
        status = subprocess.run([pacectl, "--socket", socket, "status", "--json"], capture_output=True, check=False)
        if status.returncode == 0:
            return str(json.loads(status.stdout)["listen"])
        time.sleep(0.1)
    raise TimeoutError("the daemon never listened")


def check(client: openai.OpenAI) -> None:
    assert [model.id for model in client.models.list()] == ["smol"]

    *chunks, last = client.chat.completions.create(
        model="smol",
        messages=QUESTION,
        temperature=0,
        max_tokens=7,
        stream=True,
        stream_options={"include_usage": True},
    )
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == ANSWER
    assert last.usage and (last.usage.prompt_tokens, last.usage.completion_tokens) == (37, 7)

    with client.chat.completions.stream(model="smol", messages=QUESTION, temperature=0, stop=".") as stream:
        assert stream.get_final_completion().choices[0].message.content == ANSWER.removesuffix(".")

    chat = client.chat.completions.create(model="smol", messages=QUESTION, temperature=0, max_tokens=7, logprobs=True)
    logprobs = chat.choices[0].logprobs
    assert logprobs and "".join(entry.token for entry in logprobs.content or []) == ANSWER

    completion = client.completions.create(model="smol", prompt="The capital of France is", temperature=0, stop=".")
    assert completion.choices[0].text == " Paris"

    try:
        client.chat.completions.create(model="absent", messages=QUESTION)
    except openai.NotFoundError as error:
        assert error.code == "model_not_found"
    else:
        raise AssertionError("an unknown model answered")


def main() -> None:
    paced = Path(sys.argv[1]).resolve()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "paced.toml").write_text(CONFIG)
        (folder / "keys").write_text(KEY)
        with subprocess.Popen([paced, "--config", folder / "paced.toml"]) as daemon:
            try:
                address = find_address(daemon, paced.with_name("pacectl"), folder / "control.sock")
                direct = openai.DefaultHttpxClient(trust_env=False)
                check(openai.OpenAI(base_url=f"http://{address}/v1", api_key=KEY, max_retries=0, http_client=direct))
            finally:
                daemon.kill()
    print("the openai client works")


if __name__ == "__main__":
    main()
