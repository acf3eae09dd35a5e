"""Measure modelviz beside its peers and print the tables of docs/benchmarks.md. Exits 1 on a missed target."""

import argparse
import contextlib
import os
import platform
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path

from cases import FLOOR, TABLES, targets
from measure import Case, Figure, interleaved

HERE = Path(__file__).parent
PEERS = "torch transformers torchview torchinfo keras pyrefly torchshapeflow onnx onnxruntime"


def measure(rounds: int) -> dict[Case, Figure]:
    os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    os.environ["KERAS_BACKEND"] = "torch"
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        # In a process of its own, because a child's peak memory starts from its parent's.
        subprocess.run([sys.executable, HERE / "inputs.py"], check=True, stdout=sys.stderr)
        return interleaved([case for table in TABLES.values() for case in table], rounds)


def show(figures: Mapping[Case, Figure], rounds: int) -> None:
    peers = ", ".join(f"{name} {version(name)}" for name in PEERS.split())
    machine = f"{os.cpu_count()} {platform.machine()} cores, Python {platform.python_version()}"
    print(f"Medians of {rounds} rounds on {machine}, with {peers}.")
    for title, table in TABLES.items():
        print(f"\n| {title} | Seconds | In T | Peak MB |\n|---|--:|--:|--:|")
        for case in table:
            seconds, megabytes = figures[case]
            print(
                f"| {case.label} | {seconds:.2f} | {seconds / figures[FLOOR].seconds:.2f} | {megabytes:,.0f} |"
            )
    print("\n| Target | Measured | At most | |\n|---|--:|--:|---|")
    for what, measured, most in targets(figures):
        print(f"| {what} | {measured:.3g} | {round(most, 3):,} | {'met' if measured <= most else 'missed'} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    rounds = parser.parse_args().rounds
    figures = measure(rounds)
    show(figures, rounds)
    sys.exit(any(target.measured > target.most for target in targets(figures)))
