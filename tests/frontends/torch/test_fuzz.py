"""Mutated Hugging Face configs give a report or a refusal: never a traceback, nor an `internal` note.

For a long run, from tests/: python -m frontends.torch.test_fuzz SECONDS
"""

import json
import random
from contextlib import suppress
from functools import cache

import pytest

from fuzz import campaign
from modelviz.graphlib.base.errors import ModelvizError
from support import need_module, report_of

transformers = need_module("transformers")

BLOCK = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 24}
TEXT = {**BLOCK, "vocab_size": 50}
VISION = {**BLOCK, "image_size": 8, "patch_size": 4}
SEQ2SEQ = {"d_model": 48, "encoder_layers": 1, "decoder_layers": 1}
TINY = {
    "GPT2LMHeadModel": {"n_embd": 16, "n_layer": 1, "n_head": 2},
    "BertForSequenceClassification": TEXT,
    "LlamaForCausalLM": TEXT,
    "Qwen2ForCausalLM": {**TEXT, "num_key_value_heads": 1},
    "MixtralForCausalLM": {**TEXT, "num_key_value_heads": 1, "num_local_experts": 2},
    "T5ForConditionalGeneration": {"d_model": 16, "num_layers": 1},
    "WhisperForConditionalGeneration": SEQ2SEQ,
    "ViTForImageClassification": VISION,
    "ResNetForImageClassification": {"depths": [1, 1], "hidden_sizes": [8, 16]},
    "SwinModel": {"depths": [1], "num_heads": [3], "image_size": 28},
    "Wav2Vec2ForCTC": {**TEXT, "conv_dim": [8], "conv_kernel": [10], "conv_stride": [5]},
    "CLIPModel": {"text_config": TEXT, "vision_config": VISION},
}
NUMBERS = [0, 1, 2, 3, -1, 7, 64, 10**5, 10**9, 2**63 - 1, 10**30]
ODD = [
    *(*NUMBERS, None, True, False, 0.5, float("nan"), "", "8", "relu", "float16", "int8", "bert", "BertModel"),
    *([], {}, [0], [1, 1], [-1, 2], [None], [[]], ["BertModel"], ["PreTrainedModel"], [10**9] * 2, {"a": 1}),
]  # fmt: skip
COMMON = "architectures dtype torch_dtype num_labels id2label is_encoder_decoder is_decoder return_dict"


@cache
def sound(name):
    config = getattr(transformers, name).config_class(**TINY[name], architectures=[name])
    return config.to_json_string()


def mutant(seed):
    dice = random.Random(seed)
    config = json.loads(sound(dice.choice(list(TINY))))
    for _ in range(dice.randint(1, 2)):
        holder = dice.choice([config, config, *(v for v in config.values() if v and isinstance(v, dict))])
        key = dice.choice(sorted(holder) if dice.random() < 0.85 else COMMON.split())
        value = dice.choice(NUMBERS if type(holder.get(key)) is int and dice.random() < 0.7 else ODD)
        if isinstance(holder.get(key), list) and holder[key] and dice.random() < 0.5:
            holder, key = holder[key], dice.randrange(len(holder[key]))
        holder[key] = json.loads(json.dumps(value))
    return json.dumps(config)


def trial(seed, folder):
    (folder / "config.json").write_text(mutant(seed))
    with suppress(ModelvizError):
        campaign.survived(report_of(folder / "config.json"))


@pytest.mark.parametrize("seed", range(30))
def test_a_mutated_config_is_handled(seed, tmp_path):
    trial(seed, tmp_path)


if __name__ == "__main__":
    transformers.logging.set_verbosity_error()
    for name in TINY:  # transformers imports a model's code when it is first named
        sound(name)
    campaign.main(trial)
