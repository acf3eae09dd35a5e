"""Prints the figures that docs/onnx.md gives for a file: python -m frontends.onnx.measure FILE, from tests/."""

import re
import statistics
import subprocess
import sys
import time

from frontends.onnx.models import assert_exact, onnx, run
from support import process


def seconds(work):
    start = time.perf_counter()
    work().check_returncode()
    return time.perf_counter() - start


def main(path):
    model = onnx.load(path)
    labels = (dim.dim_param for given in model.graph.input for dim in given.type.tensor_type.shape.dim)
    names = sorted(set(filter(None, labels)))
    bindings = [{name: first + 5 * index for index, name in enumerate(names)} for first in (2, 3)]
    assert_exact(model, *bindings)
    print(f"all {len(run(model, bindings[0]))} computed tensors are exact at {bindings}")

    load = [sys.executable, "-c", "import onnx, sys; onnx.load(sys.argv[1])", path]
    pairs = [
        (seconds(lambda: process("check", path)), seconds(lambda: subprocess.run(load))) for _ in range(11)
    ]
    ours, theirs = map(statistics.median, zip(*pairs))
    print(f"check takes {ours:.2f} s and onnx.load {theirs:.2f} s: {ours / theirs:.2f} times")

    picture = process("render", path, "-o", "-").stdout
    width, height = re.search(r'width="(\d+)px" height="(\d+)px"', picture).groups()
    print(f"the picture is {width} × {height} px, with the folds {re.findall(r' × [0-9]+', picture)}")


if __name__ == "__main__":
    main(sys.argv[1])
