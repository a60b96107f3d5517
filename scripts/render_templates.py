"""Writes what transformers renders from each chat template in a folder, for the tests to compare with.

Usage: python scripts/render_templates.py FOLDER > tests/fixtures/chat_templates.json
"""

import json
import sys
from datetime import datetime
from pathlib import Path
from typing import Any

from jinja2 import TemplateError
from transformers.utils.chat_template_utils import render_jinja_template

USER = {"role": "user", "content": " Héllo <b>\n"}
THINKER = {"role": "assistant", "content": "<think>\nhm\n</think>\n\nHi."}
PARAMETERS = {"type": "object", "properties": {"z": {"type": "string"}, "a": {"type": "number"}}, "required": []}
TOOL = {"type": "function", "function": {"name": "f", "description": "a < é", "parameters": PARAMETERS}}
CONVERSATIONS: list[dict[str, Any]] = [
    {"messages": [USER], "add_generation_prompt": True},
    {"messages": [{"role": "system", "content": "Be brief."}, USER, THINKER, USER], "add_generation_prompt": True},
    {"messages": [USER, THINKER], "add_generation_prompt": False},
    {"messages": [USER], "add_generation_prompt": True, "enable_thinking": False, "tools": [TOOL]},
]


def render(template: str, conversation: dict[str, Any]) -> str | None:
    """None where the template refuses the conversation."""
    variables = {"bos_token": "<s>", "eos_token": "</s>", **conversation}
    try:
        text: str = render_jinja_template([variables.pop("messages")], chat_template=template, **variables)[0][0]
    except TemplateError:
        return None
    for date_format in ("%Y-%m-%d", "%d %b %Y"):
        text = text.replace(datetime.now().astimezone().strftime(date_format), date_format)
    return text


def main() -> None:
    files = sorted(Path(sys.argv[1]).glob("*.jinja"))
    rendered = {file.name: [render(file.read_text(), each) for each in CONVERSATIONS] for file in files}
    print(json.dumps({"conversations": CONVERSATIONS, "rendered": rendered}, ensure_ascii=False, indent=1))


if __name__ == "__main__":
    main()
