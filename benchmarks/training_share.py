"""Prints as JSON what the search for bugs that raise nothing takes of a warm check, in this process."""

import json
import statistics
import time
from collections.abc import Callable
from importlib import import_module
from typing import Any

import modelviz as mv

TOKENS = {"tokens": "i64[batch, seq]"}
MODELS: dict[str, tuple[str, dict[str, str], dict[str, int]]] = {
    **{f"gpt2.yaml, {n} layers": ("samples/gpt2.yaml", {}, {"depth": n}) for n in (12, 48, 192)},
    **{f"{n:,} distinct layers": (f"chain-{n}.yaml", {}, {}) for n in (1_000, 10_000)},
    "ResNet-50 of torchvision": ("torchvision.models:resnet50", {"x": "f32[batch, 3, 224, 224]"}, {}),
    **{f"PyTorch GPT, {n} layers": ("peers/gpt.py:GPT", TOKENS, {"depth": n}) for n in (12, 24, 48)},
}
spent: list[float] = []


def clock(module: str, name: str) -> None:
    real: Callable[..., Any] = getattr(import_module(module), name)

    def timed(*args: object) -> object:
        start = time.process_time()
        found = real(*args)
        spent.append(time.process_time() - start)
        return found

    setattr(import_module(module), name, timed)


def once(target: str, inputs: dict[str, str], vars: dict[str, int]) -> tuple[int, float, float]:
    """The nodes, the seconds of the whole check, and those of the search."""
    spent.clear()
    start = time.process_time()
    report = mv.check(target, inputs, vars=vars)
    seconds = time.process_time() - start
    assert report.ok and spent, report
    return len(report.graph), seconds, sum(spent)


if __name__ == "__main__":
    clock("modelviz.graphlib.infer", "analyse_training")
    clock("modelviz.graphlib.frontends.torch.loading", "add_findings_of_training")
    runs = {label: [once(*model) for _ in range(6)][1:] for label, model in MODELS.items()}
    print(json.dumps({label: [*map(statistics.median, zip(*each))] for label, each in runs.items()}))
