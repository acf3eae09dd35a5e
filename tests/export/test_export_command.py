import pytest

from support import SAMPLES, cli, report_of


@pytest.mark.parametrize(("source", "name"), [("cnn.yaml", "net.py"), ("bigram.py", "net.yaml")])
def test_an_existing_file_is_replaced_only_with_force(tmp_path, source, name):
    output = tmp_path / name
    output.write_text("mine")
    result = cli("export", SAMPLES / source, "-o", output)
    assert (result.exit_code, output.read_text()) == (2, "mine") and "--force" in result.stderr
    assert cli("export", SAMPLES / source, "-o", output, "--force").exit_code == 0
    assert f"Exported by modelviz from {source}" in output.read_text()
    assert [path.name for path in tmp_path.iterdir()] == [name]


@pytest.mark.parametrize("name", ["cnn.yaml", "bigram.py"])
def test_the_model_is_never_its_own_output(tmp_path, name):
    model = tmp_path / name
    model.write_text(text := (SAMPLES / name).read_text())
    result = cli("export", model, "-o", model, "--force")
    assert (result.exit_code, model.read_text()) == (2, text) and "it is the model itself" in result.stderr


def test_a_model_with_errors_is_refused(tmp_path):
    output = tmp_path / "net.py"
    output.write_text("mine")
    result = cli("export", SAMPLES / "broken/float-indices.yaml", "-o", output, "--force")
    assert (result.exit_code, output.read_text()) == (1, "mine") and "embedding_0" in result.stderr


def test_another_kind_of_output_is_refused(tmp_path):
    result = cli("export", SAMPLES / "cnn.yaml", "-o", tmp_path / "net.onnx")
    assert (result.exit_code, list(tmp_path.iterdir())) == (2, []) and ".yaml" in result.stderr


def test_set_and_input_are_written_into_the_export(tmp_path):
    flags = "--set", "depth=2", "--input", "tokens=i64[1, 16]"
    for name in "net.yaml", "net.py":
        assert cli("export", SAMPLES / "gpt2.yaml", "-o", tmp_path / name, *flags).exit_code == 0
    assert "depth: int = 2" in (tmp_path / "net.py").read_text()
    assert str(report_of(tmp_path / "net.yaml").outputs[0].tensor) == "f32[1, 16, 50257]"
