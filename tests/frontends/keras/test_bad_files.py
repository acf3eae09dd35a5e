"""A file that gives no model says what it is."""

import base64
import json
import marshal
import sys
import zipfile

import pytest

from frontends.keras.configs import functional, layer, sequential, source
from modelviz.graphlib.base import limits
from support import cli, need_module, report_of

GOOD = json.dumps(sequential(source("x", 4), layer("Dense", "y", units=3)))


def archive(path, members, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(path, "w", method) as file:
        for name, content in members.items():
            file.writestr(name, content)


def hdf5(path, groups=(), **attributes):
    with need_module("h5py").File(path, "w") as file:
        file.attrs.update(attributes)
        for name in groups:
            file.create_group(name)


def halved(write):
    return lambda path: (write(path), path.write_bytes(path.read_bytes()[: path.stat().st_size // 2]))


def nested(depth, calls):
    """Each model calls the one inside it `calls` times."""
    inner = layer("ReLU", "m", *["x"] * calls)
    for _ in range(depth):
        inner = functional(source("x", 4), inner, name="m", calls=["x"] * calls)
    return json.dumps(inner)


def with_config(text):
    return lambda path: archive(path, {"config.json": text})


FILES = {
    "the file is empty": ("bad-file", lambda path: path.write_bytes(b"")),
    "Git LFS pointer": (
        "bad-file",
        lambda path: path.write_text("version https://git-lfs.github.com/spec/v1\n"),
    ),
    "neither a zip archive nor an HDF5 file": ("bad-file", lambda path: path.write_text("<html>")),
    "archive is truncated": ("bad-file", halved(with_config(GOOD))),
    "HDF5 file is truncated": ("bad-file", halved(lambda path: hdf5(path, model_config=GOOD))),
    "archive holds only weights": ("bad-file", lambda path: archive(path, {"model.weights.h5": ""})),
    "archive is not a Keras model": ("bad-file", lambda path: archive(path, {"data.pkl": ""})),
    "file holds only weights": ("bad-file", lambda path: hdf5(path, ["layers", "vars"])),
    "holds no Keras model": ("bad-file", lambda path: hdf5(path, ["images"])),
    "method that Keras doesn't use": (
        "bad-file",
        lambda path: archive(path, {"config.json": GOOD}, zipfile.ZIP_BZIP2),
    ),
    "not valid JSON": ("bad-file", with_config("[" * 100_000)),
    "no class_name and config": ("bad-file", with_config("[]")),
    "Net is a subclassed model": ("bad-file", with_config('{"class_name": "Net", "config": {}}')),
    "one Dense layer": ("bad-file", with_config(json.dumps(layer("Dense", "y")))),
    "two layers are named 'x'": (
        "bad-file",
        with_config(json.dumps(functional(source("x", 4), source("x", 4)))),
    ),
    "more than 32 MB": ("limit", lambda path: archive(path, {"config.json": " " * (limits.FILE_BYTES + 1)})),
    "nested more than 64 deep": ("limit", with_config(nested(70, 1))),
    "more than 200,000 connections": ("limit", with_config(nested(30, 2))),
}


@pytest.mark.parametrize("words", FILES)
def test_a_bad_file_says_what_it_is(tmp_path, words):
    code, write = FILES[words]
    write(tmp_path / "model.keras")
    run = cli("check", tmp_path / "model.keras", "--format", "json")
    (diagnostic,) = json.loads(run.stdout)["models"][0]["diagnostics"]
    assert (run.exit_code, diagnostic["code"]) == (1, code)
    assert words in diagnostic["message"]


@pytest.mark.parametrize(
    ("mark", "offset", "byte"),
    [(b"model_config", 17, 5), (b"GCOL", 57, 11), (b"model_config", 51, 110)],
    ids=["crash", "endless loop", "gigabytes"],
)
def test_damage_that_the_hdf5_library_does_not_survive(tmp_path, mark, offset, byte):
    hdf5(path := tmp_path / "model.h5", ["model_weights"], backend="tensorflow", model_config=GOOD)
    data = bytearray(path.read_bytes())
    data[data.index(mark) + offset] = byte
    path.write_bytes(data)
    assert [d.message for d in report_of(path).diagnostics] == ["the HDF5 file is truncated or damaged"]


def test_hdf5_without_the_extra_names_it(tmp_path, monkeypatch):
    hdf5(tmp_path / "model.h5", model_config=GOOD)
    assert report_of(tmp_path / "model.h5").parameters == 15
    monkeypatch.setitem(sys.modules, "h5py", None)
    run = cli("check", tmp_path / "model.h5")
    assert run.exit_code == 2
    assert "keras extra" in run.stderr


def test_a_lambda_is_never_run(tmp_path):
    marker = tmp_path / "ran"
    code = base64.b64encode(marshal.dumps(compile(f"open({str(marker)!r}, 'w')", "", "exec"))).decode()
    function = {"class_name": "__lambda__", "config": {"code": code}}
    config = sequential(source("x", 4), layer("Lambda", "y", function=function, output_shape=function))
    archive(tmp_path / "model.keras", {"config.json": json.dumps(config)})
    assert report_of(tmp_path / "model.keras").unchecked == ["y"]
    assert not marker.exists()
