"""The exported module is run, and must do what the check said."""

import inspect
import json
import textwrap

import numpy
import pytest

from export.random_models import is_sound, random_model
from export.running import hold_to_the_check, model_class, ruff_complaints, torch
from modelviz.graphlib.base.errors import ModelvizError
from modelviz.graphlib.export import exporting
from modelviz.graphlib.frontends.common.request import Request
from support import SAMPLES, report_of, report_of_text

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def export(path, language):
    return exporting.export(report_of(path), path, Request(), language)


@pytest.fixture
def exported(tmp_path):
    def export_text(text):
        path = tmp_path / "model.yaml"
        path.write_text(textwrap.dedent(text), encoding="utf-8")
        return export(str(path), "python")

    return export_text


def require_tidy(folder, codes):
    for at, code in enumerate(codes):
        (folder / f"exported_{at}.py").write_text(code, encoding="utf-8")
    assert ruff_complaints(folder) == ""


@pytest.mark.slow
def test_every_sound_sample(tmp_path):
    results = [export(str(path), "python") for path in sorted(SAMPLES.glob("*.*"))]
    for report, code, _ in results:
        assert "import modelviz" not in code
        hold_to_the_check(code, report)
    require_tidy(tmp_path, [result.text for result in results])


@pytest.mark.slow
def test_500_random_models(tmp_path):
    """Each also with other values for the vars that became arguments, and after a trip through a model file."""
    codes, varied, path = [], 0, tmp_path / "model.json"
    for seed in range(500):
        model = random_model(seed)
        path.write_text(json.dumps(model))
        try:
            report, code, _ = export(str(path), "python")
            hold_to_the_check(code, report)
            takes = inspect.signature(model_class(code)).parameters
            others = {"width": 8, "depth": 3, "kernel": 1, "rate": 0.5, "biased": False}
            model["vars"] |= (others := {key: value for key, value in others.items() if key in takes})
            if others and is_sound(model):
                hold_to_the_check(code, report_of_text(json.dumps(model)), others)
                varied += 1
            assert export(str(path), "yaml").notes == ()
        except Exception as error:
            error.add_note(f"seed {seed}")
            raise
        codes.append(code)
    assert varied > 250
    require_tidy(tmp_path, codes)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("gpt2.yaml", {"vocab": 50, "context": 99, "width": 24, "heads": 3, "depth": 2}),
        ("mixtral.yaml", {"vocab": 9, "width": 64, "hidden": 8, "depth": 1, "experts": 3, "chosen": 1}),
        ("swin.yaml", {"width": 32, "depths": [2, 4, 2, 2], "classes": 3}),
        ("unet.yaml", {"base": 2, "classes": 5}),
    ],
)
def test_vars_are_arguments(name, arguments):
    code = export(str(SAMPLES / name), "python").text
    hold_to_the_check(code, report_of(SAMPLES / name, vars=arguments), arguments)


def test_the_code_has_the_files_structure():
    code = export(str(SAMPLES / "gpt2.yaml"), "python").text
    for line in (
        "class Decoder(nn.Module):",
        "self.decoder = nn.ModuleList(Decoder(width, heads) for _ in range(depth))",
        "self.logits.weight = self.embed.weight",
        "return self.logits(x)  # f32[batch, seq, 50257]",
    ):
        assert line in map(str.strip, code.splitlines())


def test_copies_that_grow_keep_their_count_as_an_argument(exported):
    text = """
        framework: torch
        vars: {growth: 4, depth: 3, wide: 2*growth}
        inputs: {x: "f32[batch, 5, 4, 4]"}
        blocks:
          grow: {layers: [{name: new, op: conv, filters: growth}, {op: concatenate, axis: 1, inputs: [x, new]}]}
        layers: [{op: grow, repeat: depth}, flatten, {op: dense, units: wide}]
    """
    arguments = {"growth": 3, "depth": 5}
    hold_to_the_check(exported(text).text, report_of_text(text, vars=arguments), arguments)


def test_channels_last_is_permuted_once_each_way(exported):
    report, code, _ = exported("""
        inputs: {x: "f32[batch, 9, 8, 3]"}
        layers: [{op: conv, filters: 4, kernel_size: 3}, batch_norm, relu, {op: max_pool, kernel_size: 2}]
    """)
    hold_to_the_check(code, report)
    assert (code.count("permute(0, 3, 1, 2)"), code.count("permute(0, 2, 3, 1)")) == (1, 1)


@pytest.mark.parametrize(
    ("layer", "expected"),
    [
        ('{op: index, at: ":, ::-1, None, 4:0:-2"}', lambda x: x[:, ::-1, None, 4:0:-2]),
        ('{op: index, at: "..., -2::-3, 1"}', lambda x: x[..., -2::-3, 1]),
        (
            '{op: rearrange, pattern: "b (h p) w c -> (p b) h (c w)", sizes: {p: 2}}',
            lambda x: x.reshape(2, 2, 2, 5, 3).transpose(2, 0, 1, 4, 3).reshape(4, 2, 15),
        ),
        ("{op: roll, shift: [1, -2], axes: [1, 2]}", lambda x: numpy.roll(x, (1, -2), (1, 2))),
        (
            "{op: pad, padding_config: [[1, 0], [0, 2]]}",
            lambda x: numpy.pad(x, [(0, 0), (1, 0), (0, 2), (0, 0)]),
        ),
        ("{op: max_pool, kernel_size: 2, padding: same}", lambda x: x[:, 1::2, [1, 3, 4]]),
        ("{op: variance, axes: [1]}", lambda x: x.var(1)),
        ("{op: cumulative_sum, axis: 2, reverse: true}", lambda x: x[:, :, ::-1].cumsum(2)[:, :, ::-1]),
        ("{op: subtract, inputs: [3, x, -2]}", lambda x: 5 - x),
        ("{op: pow, inputs: [-2, 2]}", lambda x: 4),
        ("{op: slice_along_axis, start_index: -4, len: 3, axis: -2, strides: 2}", lambda x: x[:, :, 1:4:2]),
    ],
)
def test_the_values_are_numpys(exported, layer, expected):
    x = numpy.arange(120, dtype="float32").reshape(2, 4, 5, 3)
    model = model_class(exported(f'inputs: {{x: "f32[2, 4, 5, 3]"}}\nlayers: [{layer}]').text)()
    numpy.testing.assert_allclose(model(torch.from_numpy(x)).numpy(), expected(x), rtol=1e-5)


def test_attention_is_pytorchs_own(exported):
    code = exported("""
        framework: torch
        inputs: {x: "f32[2, 5, 8]", keep: "bool[2, 5]"}
        layers: [{name: a, op: attention, heads: 2, causal: true, inputs: {query: x, mask: keep}}]
    """).text
    model, twin = model_class(code)(), torch.nn.MultiheadAttention(8, 2, batch_first=True)
    for name in "weight", "bias":
        parts = [getattr(each, name) for each in (model.a.query, model.a.key, model.a.value)]
        getattr(twin, f"in_proj_{name}").data = torch.cat(parts)
    twin.out_proj.load_state_dict(model.a.output.state_dict())
    x, keep = torch.randn(2, 5, 8), torch.tensor([[1, 1, 0, 1, 0], [1, 0, 1, 1, 1]]).bool()
    expected, _ = twin(x, x, x, key_padding_mask=~keep, attn_mask=torch.ones(5, 5).triu(1).bool())
    torch.testing.assert_close(model(x=x, keep=keep), expected)


@pytest.mark.parametrize("kind", ["lstm", "gru"])
def test_the_plain_recurrent_layers_are_pytorchs_own(exported, kind):
    code = exported(
        f'framework: keras\ninputs: {{x: "f32[2, 5, 3]"}}\nlayers: [{{name: r, op: {kind}, units: 4, gate: relu}}]'
    )
    model, twin = model_class(code.text)(), getattr(torch.nn, kind.upper())(3, 4, batch_first=True)
    ours, model.r.gate = model.r, torch.sigmoid
    hidden = [ours.hidden] if kind == "lstm" else [ours.hidden_gates, ours.hidden_new]
    twin.weight_ih_l0.data, twin.bias_ih_l0.data = ours.input.weight, ours.input.bias
    twin.weight_hh_l0.data = torch.cat([each.weight for each in hidden])
    twin.bias_hh_l0.data = torch.zeros(16) if kind == "lstm" else torch.cat([each.bias for each in hidden])
    x = torch.randn(2, 5, 3)
    torch.testing.assert_close(model(x), twin(x)[0])


def test_an_optional_input_may_be_left_out(exported):
    code = exported("""
        inputs: {x: "f32[2, 3]", extra: {shape: [2, 3], optional: true}}
        layers: [{name: e, op: relu, inputs: extra}, {op: or_else, inputs: [e, x]}]
    """).text
    x = torch.ones(2, 3)
    assert (model_class(code)()(x).sum(), model_class(code)()(x, -x).sum()) == (6, 0)


HOSTILE = [
    '"""\nraise SystemExit',
    "a\\",
    "class",
    "torch",
    "self",
    "forward",
    "3a",
    "__init__",
    "l",
    "é ‮",
    "x\rprint(",
    "_s0",
]


def test_names_and_text_stay_names_and_text(exported, tmp_path):
    blocks = {
        name: {
            "label": name,
            "description": name,
            "vars": {"nn": 2, "i": 3},
            "layers": [{"op": "dense", "units": "nn*i"}],
        }
        for name in [*HOSTILE, "model", "tensor"]
    }
    model = {
        "name": HOSTILE[0],
        "description": HOSTILE[1],
        "vars": {"range": 2, "math": 1},
        "inputs": {"lambda x": "f32[self, 4]"},
        "blocks": blocks,
        "layers": [
            {"name": name, "op": name, "description": name, "nn": "range", "repeat": "math"}
            for name in blocks
        ],
    }
    report, code, _ = exported(json.dumps(model))
    hold_to_the_check(code, report)
    require_tidy(tmp_path, [code])


@pytest.mark.parametrize(
    ("layer", "words"),
    [
        ('{name: mine, op: custom, gives: "f32[2]"}', r"mine \(custom\)"),
        ("blur_pool", r"blur_pool_0 \(blur_pool\)"),
        ("{op: conv, filters: 2, input_dilation: 2}", "input_dilation"),
        ("flatten, {op: dense, units: 2}", "its weights depend on h"),
    ],
)
def test_what_has_no_translation_is_refused_by_name(exported, layer, words):
    with pytest.raises(ModelvizError, match=words):
        exported(f'inputs: {{x: "f32[2, h, 8, 3]"}}\nlayers: [{layer}]')
