"""What is measured, and the targets that the figures must meet."""

import json
import shlex
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from measure import Case, Figure

IMAGE = '--input "image=f32[4, 1, 28, 28]"'
CONFIG = "samples/torch/gpt2/config.json"


def refusal(label: str, file: str, says: str) -> Case:
    return Case(label, f"modelviz check {file}", status=1, says=says, memory_cap=2**31)


def fault(label: str, command: str, says: str = "1500") -> Case:
    return Case(label, command, status=1, says=says)


def edit(label: str, file: str, right: str, wrong: str) -> Case:
    return Case(label, f'python editing.py edited/{file} "{right}" "{wrong}"', times_itself=True)


def warm(label: str, function: str, model: str, **keywords: object) -> Case:
    return Case(
        label, shlex.join(["python", "warm.py", function, model, json.dumps(keywords)]), times_itself=True
    )


def with_sizes(label: str, model: str, numbers: dict[str, str], names: dict[str, str]) -> list[Case]:
    """The command and a warm `mv.check`, each with numbers and then with names."""
    target, cases = f"peers/libraries.py:{model}", []
    for kind, inputs in ("numbers", numbers), ("names", names):
        flags = shlex.join(f"--input={name}={template}" for name, template in inputs.items())
        cases.append(Case(f"{label} with {kind}, the command", f"modelviz check {target} {flags}"))
        cases.append(warm(f"{label} with {kind}, a warm `mv.check`", "check", target, inputs=inputs))
    return [*cases[::2], *cases[1::2]]


def project(classes: int, label: str = "", flags: str = "--no-cache") -> Case:
    command = f"env MODELVIZ_CACHE=cache modelviz check project-{classes} {flags}"
    return Case(
        f"`check` on a project of {classes} classes{label}", command, says=f"{classes} of {classes} modules"
    )


def witnessed(depth: int) -> Case:
    keywords = {"inputs": {"tokens": "i64[8, 64]"}, "vars": {"depth": depth, "width": 192}}
    return warm(
        f"a warm `mv.check` of a GPT of {depth} layers, with witnesses",
        "check",
        "peers/gpt.py:GPT",
        **keywords,
    )


def rehearsed(depth: int) -> Case:
    return Case(f"`run` of a GPT of {depth} layers on {depth},000 rows", f"modelviz run train-{depth}.py")


def with_insets(count: int) -> Case:
    label = f"a warm `mv.draw` with insets, of {count} kinds of block"
    return warm(label, "draw", f"stages-{count}.yaml", style="compact", layout="insets")


FLOOR = Case('T: `python -c "import torch"`', 'python -c "import torch"')
BIGRAM = Case("modelviz, check the bigram", "modelviz check samples/bigram.yaml")
COLD = fault("modelviz, from the PyTorch module", f"modelviz check faulty.py:Net {IMAGE}")
PYREFLY = fault("pyrefly, annotated module", "pyrefly check for_pyrefly.py")
SHAPEFLOW = fault("torchshapeflow, annotated module", "tsf check for_tsf.py")
SAVED_CNN = edit("modelviz, save the small CNN in PyTorch", "cnn.py", "1600", "1500")
SAVED_GPT = edit(
    "modelviz, save a 12-layer GPT with named sizes", "gpt.py", "Linear(4 * width", "Linear(3 * width"
)
KEYSTROKE = edit(
    "modelviz, a keystroke in gpt2.yaml",
    "gpt2.yaml",
    "down, op: dense, units: ",
    "down, op: dense, units: 2*",
)
GPT2 = Case("modelviz, from YAML", "modelviz render samples/gpt2.yaml -o out.svg")
GPT2_COLD = Case("modelviz, from `config.json`", f"modelviz render {CONFIG} -o out.svg")
GPT2_AGAIN = Case("modelviz, from `config.json`, again", f"env MODELVIZ_CACHE=cache {GPT2_COLD.command}")
GPT2_FLOOR = Case(
    "importing transformers' GPT-2",
    'python -c "import os, transformers.models.gpt2.modeling_gpt2; os._exit(0)"',
)
TORCHVIEW = Case("torchview", f"python peers/on_torch.py torchview {CONFIG} cpu")
TORCHVIEW_META = Case("torchview, meta device", f"python peers/on_torch.py torchview {CONFIG} meta")
SHORT = Case("check 10,000 layers", "modelviz check chain-10000.yaml")
LONG = Case("check 100,000 layers", "modelviz check chain-100000.yaml")
VARIED = Case("check 100,000 varied layers", "modelviz check varied.yaml", says="no errors; gives")
FOLDER = Case("check a folder of 1,000 models", "modelviz check folder")
REPEAT = Case(
    "draw GPT-2 with `repeat: 10000`", "modelviz render samples/gpt2.yaml --set depth=10000 -o out.svg"
)
UNFOLDED = Case("draw 1,000 distinct layers, unfolded", "modelviz render chain-1000.yaml --unfold -o out.svg")
BILLION = refusal("`range(10**9)` layers in the builder", "billion.py", "more than 1,000,000 nodes")
REFUSALS = [
    refusal("an alias bomb", "aliases.yaml", "aliases stand for"),
    refusal("100,000 nested brackets", "brackets.yaml", "nested more than"),
    refusal("a block that uses itself", "recursive.yaml", "uses itself"),
    refusal("nested repeats of 10^12 nodes", "repeats.yaml", "the limit is"),
    refusal("`9**9**9` as a size", "tower.yaml", "too large"),
    refusal("a 1 GB file", "gigabyte.yaml", "larger than"),
    BILLION,
]
LOOP = Case("modelviz", 'modelviz check peers/farthest.py:Sampler --input "x=f32[batch, 300, 3]"')
LOOP_FLOOR = Case(
    "importing PyTorch, and SymPy for its meta kernels",
    'python -c "import os, torch.fx.experimental.symbolic_shapes; os._exit(0)"',
)
SIZES = [
    *with_sizes("Llama 7B", "llama", {"input_ids": "i64[2, 128]"}, {"input_ids": "i64[batch, seq]"}),
    *with_sizes("Swin", "swin", {"x": "f32[2, 3, 224, 224]"}, {"x": "f32[batch, 3, h, w]"}),
    *with_sizes(
        "a diffusion U-Net",
        "unet",
        {"sample": "f32[2, 4, 64, 64]", "timestep": "i64[2]", "encoder_hidden_states": "f32[2, 77, 768]"},
        {"sample": "f32[b, 4, h, w]", "timestep": "i64[b]", "encoder_hidden_states": "f32[b, n, 768]"},
    ),
]
GROWTH = {
    "discovery": (project(30), project(300)),
    "witnesses": (witnessed(6), witnessed(60)),
    "`run`": (rehearsed(4), rehearsed(40)),
    "insets": (with_insets(20), with_insets(200)),
}

FLAX = Case("Importing JAX and Flax", 'python -c "import jax, flax.nnx"')
FLAX_MODELS = {
    "cnn": ("the small CNN", 'peers/flax_cnn.py:Net --input "image=f32[4, 28, 28, 1]"'),
    "gpt": ("GPT-2", 'samples/jax/gpt.py:GPT --input "tokens=i32[1, 16]"'),
}
FLAX_CHECKS = [
    Case(f"modelviz, check {label}", f"modelviz check {model}") for label, model in FLAX_MODELS.values()
]
TABULATE = [
    Case(f"`nnx.tabulate`, {label}", f"python peers/on_flax.py {name}")
    for name, (label, _) in FLAX_MODELS.items()
]

TABLES = {
    "The smallest jobs": [
        FLOOR,
        Case("Python with click and PyYAML, and nothing of ours", 'python -c "import click, yaml"'),
        BIGRAM,
        Case("modelviz, draw the bigram", "modelviz render samples/bigram.yaml -o out.svg"),
    ],
    "Find a wrong size in a small CNN": [
        fault("modelviz, from YAML", "modelviz check faulty.yaml"),
        COLD,
        PYREFLY,
        SHAPEFLOW,
        fault("torchinfo", "python peers/on_torch.py torchinfo faulty.py cpu", "1500x10"),
    ],
    "From an edit to its diagnostics": [SAVED_CNN, PYREFLY, SHAPEFLOW, SAVED_GPT, KEYSTROKE],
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
        GPT2_COLD,
        GPT2_AGAIN,
        GPT2_FLOOR,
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
        warm("modelviz, a warm `mv.check`", "check", "minilm.onnx"),
        Case("onnxruntime's symbolic inference", "python peers/on_onnx.py minilm.onnx"),
        Case("`onnx.load` alone", "python -c \"import onnx; onnx.load('minilm.onnx')\""),
    ],
    "Check a Flax module": [FLAX, *(case for pair in zip(FLAX_CHECKS, TABULATE) for case in pair)],
    "A loop of 256 masked updates": [LOOP, LOOP_FLOOR],
    "Named sizes against numbers": SIZES,
    "Ten times the size": [*(case for pair in GROWTH.values() for case in pair), project(300, ", again", "")],
    "Large inputs": [SHORT, LONG, VARIED, FOLDER, REPEAT, UNFOLDED],
    "Refusals, under a 2 GB cap": REFUSALS,
}


class Target(NamedTuple):
    what: str
    measured: float
    most: float


def targets(figures: Mapping[Case, Figure]) -> Iterator[Target]:
    """Those whose cases were measured."""

    def ratio(case: Case, base: Case = FLOOR) -> float:
        return figures[case].seconds / figures[base].seconds

    def megabytes(*cases: Case) -> float:
        return max(figures[case].megabytes for case in cases)

    def growth(usual: Case, large: Case) -> float:
        """Of time or of memory, whichever grows more."""
        return max(ratio(large, usual), megabytes(large) / megabytes(usual))

    wanted: list[tuple[str, Callable[[], float], float]] = [
        ("save the small CNN, over pyrefly's run", lambda: ratio(SAVED_CNN, PYREFLY), 1),
        ("save the GPT, in T", lambda: ratio(SAVED_GPT), 0.12),
        ("a keystroke in gpt2.yaml, in T", lambda: ratio(KEYSTROKE), 0.02),
        ("cold check of the small CNN, in T", lambda: ratio(COLD), 1.15),
        ("cold check of the small CNN, over T's memory", lambda: megabytes(COLD) / megabytes(FLOOR), 1.18),
        ("check the bigram, over torchshapeflow's run", lambda: ratio(BIGRAM, SHAPEFLOW), 1),
        ("check the bigram, in T", lambda: ratio(BIGRAM), 1 / 8),
        ("draw GPT-2, in T", lambda: ratio(GPT2), 1 / 3),
        ("the larger of those two, in MB", lambda: megabytes(BIGRAM, GPT2), 100),
        (
            "draw GPT-2, over torchview",
            lambda: max(ratio(GPT2, c) for c in (TORCHVIEW, TORCHVIEW_META)),
            1 / 15,
        ),
        ("draw GPT-2's config, over torchview on meta", lambda: ratio(GPT2_COLD, TORCHVIEW_META), 0.5),
        ("draw GPT-2's config again, in T", lambda: ratio(GPT2_AGAIN), 0.2),
        ("check the CNN in Flax, over its imports", lambda: ratio(FLAX_CHECKS[0], FLAX), 1.3),
        ("check GPT-2 in Flax, over its imports", lambda: ratio(FLAX_CHECKS[1], FLAX), 1.3),
        ("those two, over `nnx.tabulate`", lambda: max(map(ratio, FLAX_CHECKS, TABULATE)), 1),
        ("the loop of masked updates, in T", lambda: ratio(LOOP), 1.5),
        ("names over numbers, the command", lambda: max(map(ratio, SIZES[1::4], SIZES[::4])), 2),
        ("names over numbers, a warm `mv.check`", lambda: max(map(ratio, SIZES[3::4], SIZES[2::4])), 2),
        ("300 classes, in T", lambda: ratio(GROWTH["discovery"][1]), 30),
        *((f"ten times the size, for {name}", partial(growth, *pair), 12) for name, pair in GROWTH.items()),
        ("100,000 layers, in T", lambda: ratio(LONG), 2),
        ("100,000 varied layers, in T", lambda: ratio(VARIED), 2),
        ("100,000 layers, in MB", lambda: megabytes(LONG), 1000),
        ("100,000 layers, over 10,000", lambda: ratio(LONG, SHORT), 12),
        ("1,000 models, in T", lambda: ratio(FOLDER), 2),
        ("`repeat: 10000`, in T", lambda: ratio(REPEAT), 2),
        ("1,000 layers unfolded, in T", lambda: ratio(UNFOLDED), 2),
        ("refuse `range(10**9)` layers, in seconds", lambda: figures[BILLION].seconds, 1),
        ("the slowest refusal, in seconds", lambda: max(figures[case].seconds for case in REFUSALS), 5),
    ]
    for what, measured, most in wanted:
        with suppress(KeyError):
            yield Target(what, measured(), most)
