"""Measured rows, the file that keeps them, and its Markdown report."""

import json
import statistics
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import NamedTuple

RATE = "tokens/s"


class Figure(NamedTuple):
    test: str
    unit: str
    value: float


@dataclass
class Row:
    """One test on one model, for all contestants of one run."""

    model: str
    test: str
    unit: str
    cpu: str
    threads: int
    commands: dict[str, str] = field(default_factory=dict)
    samples: dict[str, list[float]] = field(default_factory=dict)

    @property
    def more_is_better(self) -> bool:
        return self.unit == RATE

    def medians(self) -> dict[str, float]:
        return {name: statistics.median(samples) for name, samples in self.samples.items()}

    def lead(self, subject: str) -> str:
        """How many times better `subject` is than the best of the others, if both were measured."""
        peers = self.medians()
        own = peers.pop(subject, None)
        if own is None or not peers:
            return ""
        ratio = own / max(peers.values()) if self.more_is_better else min(peers.values()) / own
        return f"{rounded(ratio)}\N{MULTIPLICATION SIGN}"


Rows = dict[tuple[str, str], Row]


def rounded(value: float) -> str:
    return f"{value:,.0f}" if value >= 99.95 else f"{value:#.3g}"


def load(path: Path) -> Rows:
    try:
        rows = [Row(**row) for row in json.loads(path.read_bytes())]
    except (ValueError, TypeError) as error:
        raise SystemExit(f"{path} is not a file of results: {error}") from error
    return {(row.model, row.test): row for row in rows}


def merge(path: Path, rows: Rows) -> None:
    """Replaces rows whole, so that a ratio never compares figures from different runs."""
    merged = (load(path) if path.exists() else {}) | rows
    path.write_text("[\n" + ",\n".join(json.dumps(asdict(row)) for row in merged.values()) + "\n]\n")


def contestant_names(rows: list[Row], subject: str) -> list[str]:
    return sorted(dict.fromkeys(name for row in rows for name in row.samples), key=lambda name: name != subject)


def report(rows: Rows, subject: str) -> str:
    """A table for each model."""
    tables = []
    for model in dict.fromkeys(model for model, _ in rows):
        its_rows = [row for row in rows.values() if row.model == model]
        names = contestant_names(its_rows, subject)
        lines = [["Test", "Unit", *names, "Against the best peer"], ["---", "---", *["---:"] * (len(names) + 1)]]
        for row in its_rows:
            figures = {name: rounded(median) for name, median in row.medians().items()}
            lines.append([row.test, row.unit, *(figures.get(name, "") for name in names), row.lead(subject)])
        table = "\n".join("| " + " | ".join(cell.replace("|", r"\|") for cell in line) + " |" for line in lines)
        tables.append(f"### {model}\n\n{table}\n")
    return "\n".join(tables)
