#!/usr/bin/env python3
"""Time inference engines and servers side by side. Needs only the standard library.

    benchmark.py engine -m model.gguf -p 4,512 -n 64 \\
        'paced=pacectl bench -m {model} -t {threads}' 'ik_llama.cpp=llama-bench -m {model} -t {threads} -rtr 1'
    benchmark.py server -m model.gguf --only chat,long \\
        'paced=paced {model} --listen 127.0.0.1:{port}' \\
        'ik_llama.cpp=llama-server -m {model} -t {threads} --port {port} -c 4096 -rtr'
    benchmark.py report
    benchmark.py chart chart.svg 'model.gguf/pp512=Reading a prompt' model.gguf/chat

Contestants take turns in each round, and a figure is the median of the rounds.
Give a server a slot for each user of `crowd`, and two for `stall`: with one, the newcomer only queues.
A run replaces the rows that it measures in the results file, and keeps the others.
"""

import argparse
import dataclasses
import os
import re
import signal
import sys
from collections.abc import Callable, Iterator
from itertools import product
from pathlib import Path

from benchmarks import chart, engine, results, workloads
from benchmarks.contestant import Contestant, Failure, running_order
from benchmarks.results import Figure, Row, Rows
from benchmarks.server import free_port, serving


def time_engine(args: argparse.Namespace, contestant: Contestant, model: Path, _round: int) -> Iterator[Figure]:
    tests = engine.Tests(args.n_prompt, args.n_gen, args.n_depth, args.repetitions)
    yield from engine.measure(contestant.command(model=model, threads=args.threads), tests)


def time_server(args: argparse.Namespace, contestant: Contestant, model: Path, round_number: int) -> Iterator[Figure]:
    sizes = workloads.Sizes(**{size.name: getattr(args, size.name) for size in dataclasses.fields(workloads.Sizes)})
    port = free_port()
    with serving(contestant.command(model=model, threads=args.threads, port=port), port) as server:
        yield from workloads.measure(server, args.only, sizes, args.seed + round_number)


def read_into_page_cache(model: Path) -> None:
    with model.open("rb") as file:
        while file.read(1 << 24):
            pass


def compete(args: argparse.Namespace) -> None:
    if len({contestant.name for contestant in args.contestants}) < len(args.contestants):
        raise SystemExit("two contestants have the same name")
    cpu = "".join(re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[:1])
    rows: Rows = {}
    results.merge(args.results, rows)  # A bad path should fail now, and not after the first round.
    for model, round_number in product(args.model, range(args.rounds)):
        for contestant in running_order(args.contestants, round_number):
            read_into_page_cache(model)
            try:
                for test, unit, value in args.measure(args, contestant, model, round_number):
                    print(f"{model.name}, {contestant.name}, {test}: {results.rounded(value)} {unit}", file=sys.stderr)
                    row = rows.setdefault((model.name, test), Row(model.name, test, unit, cpu, args.threads))
                    row.commands[contestant.name] = contestant.template
                    row.samples.setdefault(contestant.name, []).append(float(f"{value:.5g}"))
            except Failure as failure:
                raise SystemExit(f"{contestant.name} failed on {model.name}: {failure}") from failure
        results.merge(args.results, rows)
    print(results.report(rows, args.subject))


def print_report(args: argparse.Namespace) -> None:
    print(results.report(results.load(args.results), args.subject))


def write_chart(args: argparse.Namespace) -> None:
    rows = {f"{row.model}/{row.test}": row for row in results.load(args.results).values()}
    labelled = []
    for key, _, label in (choice.partition("=") for choice in args.rows):
        if key not in rows:
            raise SystemExit("\n  ".join([f"{args.results} has no row {key!r}. It has:", *rows]))
        labelled.append((label or rows[key].test, rows[key]))
    args.output.write_text(chart.draw(labelled, args.subject), encoding="utf-8")


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def numbers(text: str) -> list[int]:
    return [int(number) for number in text.split(",")]


def workload_names(text: str) -> list[str]:
    names = [name.strip().lower() for name in text.split(",")]
    if unknown := [name for name in names if name not in workloads.WORKLOADS]:
        raise argparse.ArgumentTypeError(f"{unknown[0]!r} is not one of {', '.join(workloads.WORKLOADS)}")
    return names


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(dest="command", required=True)
    default = "(default: %(default)s)"

    def command(name: str, run: Callable[[argparse.Namespace], None], summary: str) -> argparse.ArgumentParser:
        added = commands.add_parser(name, help=summary, description=summary, formatter_class=parser.formatter_class)
        added.set_defaults(run=run)
        added.add_argument("--results", type=Path, default="benchmark.json", help=default)
        added.add_argument("--subject", default="paced", help=f"the contestant to compare with the rest {default}")
        return added

    engines = command("engine", compete, "time commands that take llama-bench's flags")
    servers = command("server", compete, "time OpenAI-compatible servers")
    for contest, measure in [(engines, time_engine), (servers, time_server)]:
        contest.set_defaults(measure=measure)
        contest.add_argument("contestants", type=Contestant.parse, nargs="+", metavar="NAME=COMMAND")
        contest.add_argument("-m", "--model", type=Path, action="append", required=True, help="a file; may repeat")
        contest.add_argument("-t", "--threads", type=positive, default=len(os.sched_getaffinity(0)), help=default)
        contest.add_argument("--rounds", type=positive, default=3, help=default)

    engines.add_argument("-p", "--n-prompt", type=numbers, default="4,512", help=default)
    engines.add_argument("-n", "--n-gen", type=numbers, default="64", help=default)
    engines.add_argument("-d", "--n-depth", type=numbers, default="0", help=default)
    engines.add_argument("-r", "--repetitions", type=positive, default=3, help=f"in each round {default}")

    servers.epilog = "\n".join(f"{name:8} {workload.__doc__}" for name, workload in workloads.WORKLOADS.items())
    servers.add_argument("--only", type=workload_names, default=",".join(workloads.WORKLOADS), help=default)
    servers.add_argument("--seed", type=int, default=0, help=f"of the prompts {default}")
    for size in dataclasses.fields(workloads.Sizes):
        flag = "--" + size.name.replace("_", "-")
        servers.add_argument(flag, type=positive, default=size.default, metavar="N", help=default)

    command("report", print_report, "print the results as Markdown tables")
    charting = command("chart", write_chart, "draw rows of the results as an SVG bar chart")
    charting.add_argument("output", type=Path)
    charting.add_argument("rows", nargs="+", metavar="MODEL/TEST[=LABEL]")
    return parser.parse_args()


def main() -> None:
    args = parse_arguments()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Unwinding stops the server that is running.
    try:
        args.run(args)
    except OSError as error:
        raise SystemExit(error) from error
    except KeyboardInterrupt:
        raise SystemExit("interrupted") from None


if __name__ == "__main__":
    main()
