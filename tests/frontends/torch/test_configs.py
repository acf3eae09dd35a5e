"""Hugging Face configs. config_sweep.py runs many more model types."""

import json
import re
import runpy
from pathlib import Path

import pytest

import modelviz as mv
from support import SAMPLES, cli, need_module, report_of

transformers = need_module("transformers")

GPT2 = SAMPLES / "torch/gpt2/config.json"
judge = runpy.run_path(str(Path(__file__).with_name("config_sweep.py")))["judge"]
SHALLOW = {"num_hidden_layers": 1}


@pytest.mark.parametrize(
    ("kind", "changes", "output"),
    [
        ("bert", SHALLOW, "f32[batch, seq, 30522]"),
        ("mixtral", SHALLOW, "f32[batch, seq, 32000]"),
        ("t5", {"num_layers": 1}, "f32[batch, target, 32128]"),
        ("whisper", {"encoder_layers": 1, "decoder_layers": 1}, "f32[batch, target, 51865]"),
        ("vit", SHALLOW, "f32[batch, 2]"),
        ("wav2vec2", SHALLOW, "f32[batch, 49, 32]"),
    ],
)
def test_a_model_type_checks_with_its_default_inputs(tmp_path, kind, changes, output):
    report, parameters = judge(kind, tmp_path, **changes)
    found = [d for d in report.diagnostics if (d.severity, d.code) != ("note", "unused")]
    assert (found, report.unchecked, report.parameters) == ([], [], parameters)
    assert report.outputs["logits"] == output


@pytest.mark.parametrize("main", ["input_ids", "pixel_values"])
@pytest.mark.parametrize("needs_both", [True, False])
def test_a_second_kind_of_input_is_given_if_the_model_needs_it(main, needs_both):
    class Net(transformers.PreTrainedModel):
        main_input_name = main

        def forward(self, input_ids=None, pixel_values=None):
            given = {"input_ids": input_ids, "pixel_values": pixel_values}
            return {name: x.sum(-1) for name, x in given.items() if needs_both or name == main}

    report = mv.check(Net(transformers.PretrainedConfig(image_size=8)))
    both = {"input_ids": "i64[batch]", "pixel_values": "f32[batch, 3, 8]"}
    assert report.outputs == (both if needs_both else {main: both[main]})


def test_gpt2_agrees_with_its_model_file_and_fits_a_page(tmp_path):
    ours, theirs = report_of(SAMPLES / "gpt2.yaml"), report_of(GPT2)
    assert (theirs.parameters, str(theirs.outputs[0].tensor)) == (
        ours.parameters,
        str(ours.outputs[0].tensor),
    )
    mv.draw(GPT2, tmp_path / "gpt2.svg")
    svg = (tmp_path / "gpt2.svg").read_text()
    width, height = (float(re.search(f'{side}="([\\d.]+)', svg)[1]) for side in ("width", "height"))
    assert width <= 900 and height <= 1600
    assert "× 12" in svg and "c_attn" in svg


def test_set_overrides_a_key_and_a_bound_is_checked():
    report = mv.check(GPT2, {"input_ids": "i64[1, 2000]"}, vars={"n_layer": "1"})
    assert [(d.code, d.node) for d in report.diagnostics] == [("index-range", "transformer.wpe")]


@pytest.mark.parametrize(
    ("config", "status", "words"),
    [
        ({"model_type": "lama"}, 2, "did you mean 'llama'"),
        ({"model_type": "mine", "auto_map": {"AutoModel": "mine.Model"}}, 2, "never runs"),
        ({"model_type": "xmod", **SHALLOW}, 2, "fails on the default inputs"),
        ({"model_type": ["bert"]}, 1, "must be a name"),
        ({"model_type": "bert", "num_attention_heads": 7}, 2, "can't build this config"),
        ({"model_type": "bert", "num_hidden_layers": 10**9}, 1, "limit"),
        ({"model_type": "qwen2", "num_hidden_layers": 10**9}, 1, "the limit is 4,096"),
        ({"model_type": "resnet", "depths": [1, 10**9]}, 1, "depths has 1,000,000,000"),
        ({"model_type": "clip", "text_config": {"num_hidden_layers": 10**9}}, 1, "the limit is 4,096"),
        ({"model_type": "resnet", "depths": [1], "image_size": 10**30}, 2, "--input"),
        ({"model_type": "bert", "num_labels": 10**9}, 1, "the limit is 1,000,000"),
        ({"model_type": "bert", **SHALLOW, "max_position_embeddings": 10**12}, 0, "no errors"),
        ({"model_type": "bert", **SHALLOW, "attn_implementation": "someone/kernel"}, 0, "no errors"),
        ({"model_type": "bert", **SHALLOW, "auto_map": {"AutoModel": "mine.Model"}}, 0, "no errors"),
    ],
)
def test_odd_configs(tmp_path, config, status, words):
    (tmp_path / "mine.py").write_text("raise SystemExit('this must never run')")
    (tmp_path / "config.json").write_text(json.dumps(config))
    result = cli("check", tmp_path / "config.json")
    assert result.exit_code == status and words in " ".join(result.output.split())


def checked(write, **config):
    return mv.check(write("config.json", json.dumps(config)))


@pytest.mark.parametrize(
    "config",
    [
        {"model_type": "bart", "encoder_layers": 1, "decoder_layers": 1},
        {"model_type": "t5", "num_layers": 1, "num_labels": 3, "decoder_start_token_id": 0},
    ],
)
def test_an_encoder_decoders_classifier_is_clean_with_its_default_inputs(write, config):
    name = f"{config['model_type'].title()}ForSequenceClassification"
    report = checked(write, **config, architectures=[name])
    assert (report.diagnostics, report.unchecked, report.outputs["logits"]) == ([], [], "f32[batch, 3]")


@pytest.mark.parametrize(("is_tied", "parameters"), [(False, 76_961_152), (True, 76_961_152 - 32128 * 512)])
def test_flan_t5_small_counts_what_its_checkpoint_holds(write, is_tied, parameters):
    sizes = {"d_ff": 1024, "d_kv": 64, "d_model": 512, "num_heads": 6, "num_layers": 8, "vocab_size": 32128}
    kind = {
        "model_type": "t5",
        "architectures": ["T5ForConditionalGeneration"],
        "feed_forward_proj": "gated-gelu",
    }
    file = write("config.json", json.dumps({**kind, **sizes, "tie_word_embeddings": is_tied}))
    assert mv.check(file, {"input_ids": "i64[1, 4]", "labels": "i64[1, 4]"}).parameters == parameters


def test_the_bare_model_in_place_of_an_unknown_class_fails_strict(write):
    config = {"model_type": "bert", "architectures": ["OwnBertForMaskedLM"], **SHALLOW}
    result = cli("check", write("config.json", json.dumps(config)), "--strict")
    assert result.exit_code == 1 and "warning[unknown-architecture]" in result.stdout
    assert "OwnBertForMaskedLM" in result.stdout and cli("check", "config.json").exit_code == 0


def test_a_required_input_with_no_default_is_asked_for():
    class Own(transformers.PreTrainedModel):
        def forward(self, input_ids, lengths):
            return input_ids + lengths

    with pytest.raises(mv.ModelvizError, match="no default for lengths"):
        mv.check(Own(transformers.BertConfig()), {"input_ids": "i64[2, 3]"})


def test_a_fault_inside_transformers_is_annotated_on_the_config(write):
    sizes = {"hidden_size": 64, "num_attention_heads": 4, "num_key_value_heads": 3, **SHALLOW}
    file = write("mine/config.json", json.dumps({"model_type": "llama", **sizes}))
    assert cli("check", file, "--format", "github").stdout.startswith("::error file=mine/config.json,")
    [result] = json.loads(cli("check", file, "--format", "sarif").stdout)["runs"][0]["results"]
    assert result["locations"][0]["physicalLocation"]["artifactLocation"]["uri"] == file
