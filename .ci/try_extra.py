"""Does one extra's main job, in an environment that has no other: python .ci/try_extra.py EXTRA"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

NET = 'inputs: {x: "f32[batch, 8]"}\nlayers: [{op: dense, units: 2}]\n'


def run(program, *arguments):
    subprocess.run(
        [Path(sys.executable).with_name(program), *arguments], check=True, stdin=subprocess.DEVNULL
    )


def try_torch():
    import torch
    from safetensors.torch import save_model

    run("modelviz", "export", "net.yaml", "-o", "net.py")
    save_model(torch.nn.Linear(8, 2), "w.safetensors")
    run("modelviz", "check", ".")
    run("modelviz", "check", "torch.nn:Linear(8, 2)", "--weights", "w.safetensors")


def try_transformers():
    import transformers

    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "image_size": 32}
    transformers.ViTForImageClassification(transformers.ViTConfig(**sizes)).save_pretrained("saved")
    run("modelviz", "check", "saved", "--weights", "saved")


def try_timm():
    Path("config.json").write_text('{"architecture": "resnet18", "num_classes": 10}')
    run("modelviz", "check", "config.json")


def try_diffusers():
    import diffusers

    diffusers.AutoencoderKL(block_out_channels=(32,), sample_size=16).save_pretrained("saved")
    run("modelviz", "check", "saved", "--weights", "saved")


def try_onnx():
    import onnx.parser

    text = '<ir_version: 8, opset_import: ["": 18]> net (float[n, 8] x) => (float[n, 8] y) { y = Relu(x) }'
    onnx.save(onnx.parser.parse_model(text), "net.onnx")
    run("modelviz", "check", "net.onnx")


def try_keras():
    import h5py

    layer = {"class_name": "Dense", "config": {"name": "d", "units": 2, "batch_input_shape": [None, 8]}}
    with h5py.File("net.h5", "w") as file:
        file.attrs["model_config"] = json.dumps({"class_name": "Sequential", "config": {"layers": [layer]}})
    run("modelviz", "check", "net.h5")


def try_jax():
    Path("net.py").write_text("import jax\n\ndef net(params, x):\n    return jax.nn.softmax(x @ params)\n")
    run("modelviz", "check", "net.py:net", "--input", "params=f32[8, 2]", "--input", "x=f32[batch, 8]")


def try_editor():
    start = {"id": 1, "method": "initialize", "params": {"processId": None, "capabilities": {}}}
    bodies = [json.dumps({"jsonrpc": "2.0", **each}) for each in (start, {"id": 2, "method": "shutdown"})]
    text = "".join(f"Content-Length: {len(body)}\r\n\r\n{body}" for body in bodies)
    command = [Path(sys.executable).with_name("modelviz"), "lsp"]
    assert b"hoverProvider" in subprocess.run(command, input=text.encode(), stdout=subprocess.PIPE).stdout


def try_docs():
    Path("conf.py").write_text('extensions = ["modelviz.sphinx"]')
    Path("index.rst").write_text(".. modelviz:: net.yaml\n")
    run("sphinx-build", "-q", "-W", ".", "site")


with tempfile.TemporaryDirectory() as folder:
    os.chdir(folder)
    Path("net.yaml").write_text(NET)
    globals()[f"try_{sys.argv[1]}"]()
