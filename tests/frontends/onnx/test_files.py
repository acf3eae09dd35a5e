"""Files as users bring them: sound, damaged, or something else altogether."""

import json
import pickle
import random
import subprocess
import sys
import tracemalloc

import pytest

from frontends.onnx.models import found, model_of, onnx, outputs, with_weights
from support import cli, report_of

DENSE = "g (float[batch, 100] x) => (y) { y = MatMul(x, w) }"


def dense(columns=100):
    return with_weights(model_of(DENSE), w=(100, columns))


def only_weights():
    model = dense()
    del model.graph.node[:], model.graph.output[:]
    return model.SerializeToString()


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "Git LFS pointer"),
        (dense().SerializeToString()[:20_000], "truncated: it has 20,000 bytes, of at least 40,"),
        (only_weights(), "only weights"),
        (pickle.dumps({"weight": [1.0]}), "a Python pickle"),
        (b"PK\x03\x04" + bytes(60), "a zip archive"),
        (b'\x20\0\0\0\0\0\0\0{"w": {}}', "safetensors"),
        (b"<!DOCTYPE html><title>Not found</title>", "a web page"),
        (b"Entry not found", "but text"),
        (b"\xff" + random.Random(0).randbytes(999), "not an ONNX model"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_is_no_model_says_what_it_is(tmp_path, content, words):
    (path := tmp_path / "m.onnx").write_bytes(content)
    result = cli("check", path)
    assert result.exit_code == 1
    assert "error[bad-file]" in result.stdout
    assert words in result.stdout


def test_a_file_cut_anywhere_before_its_opset_is_refused(tmp_path):
    model = dense(1)
    del model.opset_import[1:]
    data, path = model.SerializeToString(), tmp_path / "m.onnx"
    for length in range(len(data)):
        path.write_bytes(data[:length])
        assert found(report_of(path)) == [("error", "bad-file", None)]


def test_external_weights_may_be_missing(tmp_path):
    onnx.save(dense(), tmp_path / "m.onnx", save_as_external_data=True, location="m.data", size_threshold=0)
    (tmp_path / "m.data").unlink()
    report = report_of(tmp_path / "m.onnx")
    assert (outputs(report), report.parameters) == (["f32[batch, 100]"], 10_000)


def test_an_external_shape_is_not_read(tmp_path, monkeypatch):
    model = model_of("g (float[6] x) => (y) { y = Reshape(x, s) }")
    model.graph.initializer.append(
        onnx.helper.make_tensor("s", 7, [2], bytes([2, *[0] * 7, 3, *[0] * 7]), raw=True)
    )
    assert outputs(report_of(model)) == ["f32[2, 3]"]
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, location="m.data", size_threshold=0)
    monkeypatch.chdir(tmp_path)
    assert outputs(report_of("m.onnx")) == ["f32[?, ?]"]


def test_weights_are_stepped_over(tmp_path):
    onnx.save(dense(50_000), path := tmp_path / "m.onnx")
    report_of(path)  # so that imports don't count
    tracemalloc.start()
    report = report_of(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert report.parameters == 5_000_000
    assert peak < path.stat().st_size / 20


def test_any_label_becomes_a_python_expression(tmp_path):
    labels = [
        "batch size",
        "batch-size",
        "N/2",
        "class",
        "3d",
        "?",
        "",
        "a + b",
        "2*a",
        "past + 1",
        "ré",
        "min",
    ]
    model = model_of("g (float[1] x) => (y) { y = Relu(x) }")
    model.graph.input[0].CopyFrom(onnx.helper.make_tensor_value_info("x", 1, labels))
    onnx.save(model, path := tmp_path / "m.onnx")
    [report] = json.loads(cli("check", path, "--format", "json").stdout)["models"]
    assert report["outputs"][0]["shape"] == [
        "batch_size", "batch_size_1", "N_2", "class_", "n3d", None, None, "a + b", "2*a", "past_1", "r", "min_",
    ]  # fmt: skip


def test_input_overrides_a_files_own(tmp_path):
    onnx.save(dense(), path := tmp_path / "m.onnx")
    assert "gives f32[8, 100]" in cli("check", path, "--input", "x=f32[8, 100]").stdout
    assert cli("check", path, "--input", "x=f32[8, 99]").exit_code == 1
    assert cli("check", path, "--input", "w=f32[8, 100]").exit_code == 2


def test_without_the_extra_it_says_what_to_install(tmp_path):
    onnx.save(dense(), path := tmp_path / "m.onnx")
    code = "import sys; sys.modules['onnx'] = None; from modelviz.cli.main import main; main()"
    result = subprocess.run([sys.executable, "-c", code, "check", path], capture_output=True, text=True)
    assert result.returncode == 2
    assert "needs the onnx extra" in result.stderr
