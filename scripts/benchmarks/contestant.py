"""A named command, and the order in which contestants run."""

import argparse
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self


class Failure(Exception):
    """A contestant could not be measured."""


@dataclass(frozen=True)
class Contestant:
    name: str
    template: str

    @classmethod
    def parse(cls, text: str) -> Self:
        name, _, template = text.partition("=")
        try:
            words = shlex.split(template)
        except ValueError as error:
            raise argparse.ArgumentTypeError(f"{text!r}: {error}") from error
        if not name.strip() or not words:
            raise argparse.ArgumentTypeError(f"{text!r} is not NAME=COMMAND")
        return cls(name.strip(), template)

    def command(self, **values: object) -> list[str]:
        """Values are filled in after splitting, so a path may hold spaces. Other braces stay as they are."""
        words = shlex.split(self.template)
        for key, value in values.items():
            words = [word.replace(f"{{{key}}}", str(value)) for word in words]
        return words


def running_order(contestants: Sequence[Contestant], round_number: int) -> Sequence[Contestant]:
    """Every other round runs backwards, so that a machine that drifts favours nobody."""
    return contestants[::-1] if round_number % 2 else contestants
