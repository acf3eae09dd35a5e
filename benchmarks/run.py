"""Measure modelviz beside its peers and print the tables of docs/benchmarks.md. Exits 1 on a missed target."""

import argparse
import contextlib
import json
import os
import platform
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

from cases import FLOOR, TABLES, targets
from measure import Case, Figure, interleaved

HERE = Path(__file__).parent
PAGE = HERE.parent / "docs/benchmarks.md"
PEERS = "torch transformers torchview torchinfo keras pyrefly torchshapeflow onnx onnxruntime jax flax"
SHARE = "Search for training bugs"
INTERFACES = "Seconds through each interface"


class Measured(NamedTuple):
    figures: Mapping[Case, Figure]
    shares: Mapping[str, list[float]]
    interfaces: Mapping[str, Mapping[str, float]]


def measure(titles: Sequence[str], rounds: int) -> Measured:
    def printed_by(script: str, title: str, folder: str = ".") -> Any:
        command = [sys.executable, HERE / script]
        return json.loads(subprocess.check_output(command, cwd=folder)) if title in titles else {}

    os.environ["MODELVIZ_CACHE"] = f"{os.devnull}/none"  # nothing is kept, unless a case names a cache
    os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    os.environ["KERAS_BACKEND"] = "torch"
    os.environ.pop(
        "PYTHONDONTWRITEBYTECODE", None
    )  # an installed package is compiled, but an editable one is not
    cases = list(dict.fromkeys([FLOOR, *(case for title in titles for case in TABLES.get(title, ()))]))
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        # In a process of its own, because a child's peak memory starts from its parent's.
        commands = " ".join(case.command for case in cases)
        subprocess.run([sys.executable, HERE / "inputs.py", commands], check=True, stdout=sys.stderr)
        shares = printed_by("training_share.py", SHARE)
        interfaces = printed_by("interfaces.py", INTERFACES, "interfaces")
        return Measured(interleaved(cases, rounds), shares, interfaces)


def lines(titles: Sequence[str], measured: Measured, rounds: int) -> Iterator[str]:
    figures, shares, interfaces = measured
    peers = ", ".join(f"{name} {version(name)}" for name in PEERS.split())
    machine = f"{os.cpu_count()} {platform.machine()} cores, Python {platform.python_version()}"
    yield f"Medians of {rounds} rounds on {machine}, with {peers}."
    for title in filter(TABLES.__contains__, titles):
        yield f"\n| {title} | Seconds | In T | Peak MB |\n|---|--:|--:|--:|"
        for case in TABLES[title]:
            seconds, megabytes = figures[case]
            times = (f"{n:.{3 if n < 0.1 else 2}f}" for n in (seconds, seconds / figures[FLOOR].seconds))
            yield f"| {case.label} | {' | '.join(times)} | {megabytes:,.0f} |"
    if interfaces:
        ways = "Command", "`mv.*`", "Editor", "`--watch`", "MkDocs", "Sphinx"
        yield f"\n| {INTERFACES} | {' | '.join(ways)} |\n|---|{'--:|' * len(ways)}"
        for label, row in interfaces.items():
            yield f"| {label} | {' | '.join(f'{row[way]:#.2g}' if way in row else '' for way in ways)} |"
    if shares:
        yield f"\n| {SHARE} | Nodes | Check, ms | Search, ms | Share | Search, µs a node |\n|---|--:|--:|--:|--:|--:|"
    for label, (nodes, whole, part) in shares.items():
        cells = f"{nodes:,} | {whole * 1e3:,.1f} | {part * 1e3:,.1f} | {part / whole:.0%} | {part / nodes * 1e6:.0f}"
        yield f"| {label} | {cells} |"
    yield "\n| Target | Measured | At most | |\n|---|--:|--:|---|"
    for what, measured, most in targets(figures):
        yield f"| {what} | {measured:.3g} | {round(most, 3):,} | {'met' if measured <= most else 'missed'} |"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument(
        "--only", nargs="+", default=[""], metavar="WORD", help="the tables with it in their title"
    )
    choice.add_argument("--write", action="store_true", help="also put the tables in docs/benchmarks.md")
    asked = parser.parse_args()
    titles = [
        title
        for title in (*TABLES, INTERFACES, SHARE)
        if any(word.lower() in title.lower() for word in asked.only)
    ]
    if not titles:
        parser.error(f"the tables are: {'; '.join((*TABLES, INTERFACES, SHARE))}")
    measured = measure(titles, asked.rounds)
    print(text := "\n".join(lines(titles, measured, asked.rounds)))
    if asked.write:
        above, heading, _ = PAGE.read_text("utf-8").partition("## Figures\n")
        PAGE.write_text(f"{above}{heading}\n{text}\n", "utf-8")
    sys.exit(any(target.measured > target.most for target in targets(measured.figures)))
