import pytest

import modelviz as mv
from support import SAMPLES, findings, gives, report_of, report_of_text


@pytest.mark.parametrize(
    ("name", "parameters", "output"),
    [
        ("resnet50.yaml", 25_557_032, "f32[batch, 1000]"),
        ("gpt2.yaml", 124_439_808, "f32[batch, seq, 50257]"),
        ("vit.yaml", 86_567_656, "f32[batch, 1000]"),
        ("llama-7b.yaml", 6_738_415_616, "bf16[batch, seq, 32000]"),
        ("transformer.yaml", 63_082_496, "f32[batch, tgt, 37000]"),
        ("mixtral.yaml", 46_702_792_704, "bf16[batch, seq, 32000]"),
        ("clip.yaml", 151_277_313, "f32[images, texts]"),
        ("swin.yaml", 28_288_354, "f32[batch, 1000]"),
        ("ddpm.py", 35_746_307, "f32[batch, 3, 32, 32]"),
        ("bigram.yaml", 4225, "f32[4, 8, 65]"),
        ("cnn.yaml", 34_826, "f32[batch, 10]"),
    ],
)
def test_a_real_model_is_clean_short_and_has_the_published_count(name, parameters, output):
    report = report_of(SAMPLES / name)
    assert (findings(report), report.unchecked, report.parameters, gives(report)) == (
        [],
        [],
        parameters,
        [output],
    )
    assert len((SAMPLES / name).read_text().splitlines()) < 80


def test_the_vae_gives_an_image_and_two_losses():
    report = report_of(SAMPLES / "vae.yaml")
    assert (findings(report), report.unchecked, report.parameters) == ([], [], 258_025)
    assert gives(report) == ["f32[batch, 1, 28, 28]", "f32[]", "f32[]"]


def test_vars_turn_llama_7b_into_70b():
    vars = {"width": 8192, "hidden": "28672", "heads": 64, "kv_heads": 8, "depth": 80}
    assert report_of(SAMPLES / "llama-7b.yaml", vars=vars).parameters == 68_976_648_192


@pytest.mark.parametrize("stem", ["bigram", "gpt2"])
def test_python_and_yaml_give_one_report(stem):
    python, yaml = (mv.check(SAMPLES / f"{stem}.{suffix}").to_dict() for suffix in ("py", "yaml"))
    assert {**python, "path": None, "target": None} == {**yaml, "path": None, "target": None}


def test_the_unet_states_its_condition_once():
    (warning,) = report_of(SAMPLES / "unet.yaml").diagnostics
    assert (warning.code, warning.message) == ("size-condition", "height and width must be multiples of 16")


@pytest.mark.parametrize("side", [64, 72, 99, 101])
def test_the_unet_fails_once_at_sizes_that_break_its_condition(side):
    report = report_of(SAMPLES / "unet.yaml", {"image": f"f32[1, 3, {side}, {side}]"})
    assert [found.code for found in report.diagnostics] == ["size-mismatch"] * (side % 16 != 0)


def test_take_is_a_gather_and_a_transpose():
    report = report_of(SAMPLES / "take-via-gather.yaml")
    assert (findings(report), gives(report)) == ([], ["f32[batch, 4, 6, 3]"] * 2)


@pytest.mark.parametrize(
    ("name", "inputs"), [("broken/float-indices.yaml", None), ("bigram.yaml", {"sequence": "f32[4, 8]"})]
)
def test_float_indices_blame_the_input(name, inputs):
    report = report_of(SAMPLES / name, inputs)
    (error,) = report.diagnostics
    assert (error.node, error.origin, error.line, error.column) == ("embedding_0", "sequence", 5, 5)
    assert (error.message, error.help) == (
        "indices must be integers, got f32",
        "declare sequence as u32[4, 8]",
    )
    assert gives(report) == ["f32[4, 8, 65]"]


def test_three_faults_on_one_path_give_three_errors():
    assert findings(report_of(SAMPLES / "broken/three-faults.yaml")) == [
        ("dtype-mismatch", "conv_0"),
        ("not-divisible", "group_norm_0"),
        ("size-mismatch", "logits"),
    ]


@pytest.mark.parametrize(
    ("changes", "codes"),
    [
        ({}, ["no-gradient", "squeeze-all"]),
        (
            {"top_k, k: 1": "argmax, axis: -1, keep_axis: true", "best.indices": "best, axes: [-1]"},
            ["no-gradient"],
        ),
        ({"best.indices": "best.values, axes: [-1]"}, []),
    ],
)
def test_top_k_and_its_fixes(changes, codes):
    text = (SAMPLES / "broken/top-k.yaml").read_text()
    for old, new in changes.items():
        text = text.replace(old, new)
    assert [code for code, _ in findings(report_of_text(text))] == codes
