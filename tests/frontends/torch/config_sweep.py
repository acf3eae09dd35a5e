"""Checks the default config of many transformers model types. None may get an error.

    python tests/frontends/torch/config_sweep.py [MODEL_TYPE ...]

It prints a line for each, and exits with 1 if any has an error or the wrong number of parameters.
"""

import json
import sys
import tempfile
import time
from pathlib import Path

import torch
import torch._dynamo  # PyTorch 2.6 can't import it while the meta device is the default
import transformers

import modelviz as mv

FAMILIES = {
    "ForCausalLM": "gpt2 gptj gpt_neo gpt_neox gpt_bigcode llama mistral mixtral qwen2 qwen3 qwen2_moe qwen3_moe "
    "gemma gemma2 gemma3_text phi phi3 opt bloom falcon mpt olmo olmo2 olmoe starcoder2 stablelm cohere granite "
    "codegen xglm biogpt deepseek_v3 gpt_oss mamba",
    "ForMaskedLM": "bert roberta distilbert albert electra xlm-roberta deberta deberta-v2 mpnet mobilebert "
    "modernbert convbert roformer",
    "ForSeq2SeqLM": "t5 mt5 bart mbart marian pegasus m2m_100 blenderbot switch_transformers",
    "ForImageClassification": "vit deit beit swin swinv2 convnext convnextv2 resnet regnet mobilenet_v2 "
    "mobilevit efficientnet dinov2 segformer poolformer",
    "ForCTC": "wav2vec2 hubert wavlm",
    "ForSpeechSeq2Seq": "whisper speech_to_text",
    "ForAudioClassification": "audio-spectrogram-transformer",
    "": "clip siglip videomae yolos",
}
HEADS = {kind: head for head, kinds in FAMILIES.items() for kind in kinds.split()}


def judge(kind, folder, **changes):
    """The report on a model type, and its parameters as PyTorch counts them."""
    config = transformers.AutoConfig.for_model(kind, architectures=[], **changes)
    with torch.device("meta"):
        module = getattr(transformers, f"AutoModel{HEADS.get(kind, '')}").from_config(config)
    path = Path(folder) / f"{kind}.json"
    path.write_text(
        json.dumps({**json.loads(config.to_json_string()), "architectures": [type(module).__name__]})
    )
    return mv.check(path), sum(weight.numel() for weight in module.parameters() if weight.requires_grad)


def main(kinds):
    transformers.logging.set_verbosity_error()
    right = 0
    with tempfile.TemporaryDirectory() as folder:
        for kind in kinds:
            start = time.process_time()
            report, parameters = judge(kind, folder)
            right += report.ok and report.parameters == parameters
            count = (
                ""
                if report.parameters == parameters
                else f" {report.parameters} parameters, not {parameters}"
            )
            print(
                f"{time.process_time() - start:4.1f} s", str(report).replace(folder, "") + count, flush=True
            )
    print(f"{right} of {len(kinds)} model types have no error")
    return right < len(kinds)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:] or list(HEADS)))
