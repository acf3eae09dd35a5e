"""What is measured, and the targets that the figures must meet."""

from collections.abc import Mapping
from typing import NamedTuple

from measure import Case, Figure

IMAGE = '--input "image=f32[4, 1, 28, 28]"'
CONFIG = "samples/torch/gpt2/config.json"


def refusal(label: str, file: str, says: str) -> Case:
    return Case(label, f"modelviz check {file}", status=1, says=says, memory_cap=2**31)


def fault(label: str, command: str, says: str = "1500") -> Case:
    return Case(label, command, status=1, says=says)


FLOOR = Case('T: `python -c "import torch"`', 'python -c "import torch"')
BIGRAM = Case("modelviz, check the bigram", "modelviz check samples/bigram.yaml")
GPT2 = Case("modelviz, from YAML", "modelviz render samples/gpt2.yaml -o out.svg")
TORCHVIEW = Case("torchview", f"python peers/on_torch.py torchview {CONFIG} cpu")
TORCHVIEW_META = Case("torchview, meta device", f"python peers/on_torch.py torchview {CONFIG} meta")
SHORT = Case("check 10,000 layers", "modelviz check chain-10000.yaml")
LONG = Case("check 100,000 layers", "modelviz check chain-100000.yaml")
FOLDER = Case("check a folder of 1,000 models", "modelviz check folder")
REPEAT = Case(
    "draw GPT-2 with `repeat: 10000`", "modelviz render samples/gpt2.yaml --set depth=10000 -o out.svg"
)
UNFOLDED = Case("draw 1,000 distinct layers, unfolded", "modelviz render chain-1000.yaml --unfold -o out.svg")
REFUSALS = [
    refusal("an alias bomb", "aliases.yaml", "aliases stand for"),
    refusal("100,000 nested brackets", "brackets.yaml", "nested more than"),
    refusal("a block that uses itself", "recursive.yaml", "uses itself"),
    refusal("nested repeats of 10^12 nodes", "repeats.yaml", "the limit is"),
    refusal("`9**9**9` as a size", "tower.yaml", "uses **"),
    refusal("a 1 GB file", "gigabyte.yaml", "larger than"),
]

TABLES = {
    "The smallest jobs": [
        FLOOR,
        BIGRAM,
        Case("modelviz, draw the bigram", "modelviz render samples/bigram.yaml -o out.svg"),
    ],
    "Find a wrong size in a small CNN": [
        fault("modelviz, from YAML", "modelviz check faulty.yaml"),
        fault("modelviz, from the PyTorch module", f"modelviz check faulty.py:Net {IMAGE}"),
        fault("pyrefly, annotated module", "pyrefly check for_pyrefly.py"),
        fault("torchshapeflow, annotated module", "tsf check for_tsf.py"),
        fault("torchinfo", "python peers/on_torch.py torchinfo faulty.py cpu", "1500x10"),
    ],
    "Draw a small CNN": [
        Case("modelviz, from YAML", "modelviz render samples/cnn.yaml -o out.svg"),
        Case("modelviz, from the Keras file", "modelviz render cnn.keras -o out.svg"),
        Case("modelviz, from the PyTorch module", f"modelviz render peers/cnn.py:Net {IMAGE} -o out.svg"),
        Case("torchview", "python peers/on_torch.py torchview peers/cnn.py cpu"),
        Case("torchview, meta device", "python peers/on_torch.py torchview peers/cnn.py meta"),
        Case("Keras `plot_model`", "python peers/on_keras.py keras.png"),
    ],
    "Draw GPT-2": [
        GPT2,
        Case("modelviz, from `config.json`", f"modelviz render {CONFIG} -o out.svg"),
        TORCHVIEW,
        TORCHVIEW_META,
    ],
    "Tabulate GPT-2": [
        Case("modelviz, from YAML", "modelviz summary samples/gpt2.yaml"),
        Case("modelviz, from `config.json`", f"modelviz summary {CONFIG}"),
        Case("torchinfo", f"python peers/on_torch.py torchinfo {CONFIG} cpu"),
    ],
    "Infer the shapes of MiniLM's ONNX export": [
        Case("modelviz", "modelviz check minilm.onnx"),
        Case("onnxruntime's symbolic inference", "python peers/on_onnx.py minilm.onnx"),
        Case("`onnx.load` alone", "python -c \"import onnx; onnx.load('minilm.onnx')\""),
    ],
    "Large inputs": [SHORT, LONG, FOLDER, REPEAT, UNFOLDED],
    "Refusals, under a 2 GB cap": REFUSALS,
}


class Target(NamedTuple):
    what: str
    measured: float
    most: float


def targets(figures: Mapping[Case, Figure]) -> list[Target]:
    def ratio(case: Case, base: Case = FLOOR) -> float:
        return figures[case].seconds / figures[base].seconds

    return [
        Target("check the bigram, in T", ratio(BIGRAM), 1 / 8),
        Target("draw GPT-2, in T", ratio(GPT2), 1 / 3),
        Target("the larger of those two, in MB", max(figures[c].megabytes for c in (BIGRAM, GPT2)), 100),
        Target(
            "draw GPT-2, over torchview", max(ratio(GPT2, c) for c in (TORCHVIEW, TORCHVIEW_META)), 1 / 15
        ),
        Target("100,000 layers, in T", ratio(LONG), 5),
        Target("100,000 layers, in MB", figures[LONG].megabytes, 1000),
        Target("100,000 layers, over 10,000", ratio(LONG, SHORT), 12),
        Target("1,000 models, in T", ratio(FOLDER), 2),
        Target("`repeat: 10000`, in T", ratio(REPEAT), 2),
        Target("1,000 layers unfolded, in T", ratio(UNFOLDED), 2),
        Target("the slowest refusal, in seconds", max(figures[case].seconds for case in REFUSALS), 5),
    ]
