"""Write the files that the benchmark reads into the current folder. The argument is the commands that will run."""

import shutil
import subprocess
import sys
from itertools import count
from pathlib import Path
from random import Random

import growth
from huggingface_hub import hf_hub_download

HERE = Path(__file__).parent
START = "inputs:\n  x: f32[batch, 8]\n"


def write(name: str, text: str) -> None:
    Path(name).parent.mkdir(exist_ok=True, parents=True)
    Path(name).write_text(text)


def chain(length: int) -> str:
    """No layer is like another, so that neither folding nor a cache can help. The run gets `no-activation`."""
    return START + "layers:\n" + "".join(f"  - {{op: dense, units: {8 + n}}}\n" for n in range(length))


def varied(length: int) -> str:
    """Residual branches of several kinds and many widths, on named sizes. Nothing in it is wrong."""
    random, layers = Random(0), ["{op: layer_norm, name: sum0}"]
    for n in count():
        width = random.randrange(8, 4000)
        branches = [
            [f"{{op: dense, units: {width}}}", "gelu", "{op: dropout, rate: 0.1}", "{op: dense, units: 64}"],
            ["layer_norm", f"{{op: attention, heads: {random.choice([2, 4, 8])}}}"],
            ["{op: reshape, shape: [batch, seq, 8, 8]}", "softmax", "{op: reshape, shape: [batch, seq, 64]}"],
            [f"{{op: conv, filters: {width}, kernel_size: 3, padding: same}}", "{op: dense, units: 64}"],
        ]
        layers += [*random.choice(branches), f"{{op: relu, name: branch{n}}}"]
        layers.append(f"{{op: add, name: sum{n + 1}, inputs: [sum{n}, branch{n}]}}")
        if len(layers) >= length:
            break
    return "inputs:\n  x: f32[batch, seq, 64]\nlayers:\n" + "".join(f"  - {layer}\n" for layer in layers)


def faulty_cnns() -> None:
    """One wrong size, in each checker's own spelling."""
    write("faulty.yaml", Path("samples/cnn.yaml").read_text().replace("1600", "1500"))
    module = (HERE / "peers/cnn.py").read_text().replace("1600", "1500")
    write("faulty.py", module)
    write("for_pyrefly.py", module.replace("image: Tensor", "image: Tensor[[4, 1, 28, 28]]"))
    write("pyrefly.toml", f"python-interpreter-path = '{sys.executable}'")
    imports = "from typing import Annotated\nfrom torchshapeflow import Shape\nimport torch\n"
    annotated = module.replace("image: Tensor", "image: Annotated[torch.Tensor, Shape(4, 1, 28, 28)]")
    write("for_tsf.py", annotated.replace("import torch\n", imports))


def edited_models() -> None:
    """A project of its own, so that its settings touch no other case."""
    for file in "peers/cnn.py", "peers/gpt.py", "samples/gpt2.yaml":
        write(f"edited/{Path(file).name}", Path(file).read_text())
    shutil.copy(HERE / "editing.py", "editing.py")
    write(
        "edited/pyproject.toml",
        """[tool.modelviz]
models = [
  { path = "cnn.py:Net", inputs = { image = "f32[4, 1, 28, 28]" } },
  { path = "gpt.py:GPT", inputs = { tokens = "i64[batch, seq]" } },
]
""",
    )


def for_each_interface() -> None:
    """A project of its own."""
    for file in "samples/cnn.yaml", "samples/torch/unet.py":
        write(f"interfaces/{Path(file).name}", Path(file).read_text())
    write("interfaces/varied.yaml", varied(5_000))
    write(
        "interfaces/large.py",
        """import torchvision
from torch import nn

class Large(nn.Sequential):
    def __init__(self):
        super().__init__(torchvision.models.efficientnet_v2_l(), nn.ReLU(), nn.Linear(1000, 10))
""",
    )
    write(
        "interfaces/pyproject.toml",
        """[tool.modelviz]
models = [
  { path = "unet.py:UNet", inputs = { image = "f32[batch, 3, 224, 224]" } },
  { path = "large.py:Large", inputs = { input = "f32[batch, 3, 224, 224]" } },
]
""",
    )


def large_models() -> None:
    for length in 1_000, 10_000, 100_000:
        write(f"chain-{length}.yaml", chain(length))
    write("varied.yaml", varied(100_000))
    cnn = Path("samples/cnn.yaml").read_text()
    for n in range(1_000):
        write(f"folder/{n}.yaml", cnn.replace("filters: 32", f"filters: {n + 1}"))


def hostile_files() -> None:
    aliases = "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}, *a{n}]\n" for n in range(30))
    write("aliases.yaml", f"a0: &a0 [relu]\n{aliases}{START}layers: *a30")
    write("brackets.yaml", f"{START}layers: {'[' * 100_000}{']' * 100_000}")
    write("recursive.yaml", START + "blocks: {a: {layers: [a]}}\nlayers: [a]")
    blocks = "".join(f"  b{n + 1}: {{layers: [{{op: b{n}, repeat: 1000}}]}}\n" for n in range(4))
    write("repeats.yaml", f"{START}blocks:\n  b0: {{layers: [relu]}}\n{blocks}layers: [b4]")
    write("tower.yaml", START + "layers: [{op: dense, units: 9**9**9}]")
    loop = "for _ in range(10**9):\n    x = mv.Dense(8)(x)\n"
    write("billion.py", f"import modelviz as mv\nx = mv.Input('x', 'f32[batch, 8]')\n{loop}")
    with open("gigabyte.yaml", "wb") as file:
        file.truncate(2**30)


if __name__ == "__main__":
    shutil.copytree(HERE.parent / "samples", "samples")
    shutil.copytree(HERE / "peers", "peers")
    shutil.copy(HERE / "warm.py", "warm.py")
    faulty_cnns()
    large_models()
    hostile_files()
    edited_models()
    for_each_interface()
    for name, text in growth.files():
        write(name, text)
    if "cnn.keras" in sys.argv[1]:
        subprocess.run([sys.executable, "peers/on_keras.py", "cnn.keras"], check=True)
    if "minilm.onnx" in sys.argv[1]:
        shutil.copy(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), "minilm.onnx")
