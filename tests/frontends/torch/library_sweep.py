"""Checks models of torchvision, timm, transformers and diffusers, and holds each report against real meta runs.

    python tests/frontends/torch/library_sweep.py [LIBRARY:NAME ...]

Each model is checked twice: in eval mode with named sizes, and in training mode with numbers. It prints a line for
each, and exits with 1 after a false error, a false condition, a wrong size, or a warning that isn't in `TRUE`.
"""

import copy
import inspect
import json
import sys
import time
import warnings
from pathlib import Path

import torch

import modelviz as mv

sys.path.insert(0, str(Path(__file__).parents[2]))
from real_runs import compare  # noqa: E402

IMAGES = {"x": ("f32", "b", 3, "h", "w")}
CLIPS = {"x": ("f32", "b", 3, "t", "h", "w")}
WORDS = {"input_ids": ("i64", "b", "n")}
PAIRS = {**WORDS, "decoder_input_ids": ("i64", "b", "m")}
PIXELS = {"pixel_values": IMAGES["x"]}
PROMPTED = {"pixel_values": ("f32", "b", 3, 1024, 1024), "input_points": ("f32", "b", 1, 2, 2)}
SOUND = {"input_values": ("f32", "b", "s")}
LATENTS = {"sample": ("f32", "b", 4, "h", "w")}
SIZES = [
    {"b": 2, "h": 224, "w": 224, "t": 16, "n": 12, "m": 7, "s": 8000},
    {"b": 3, "h": 256, "w": 256, "t": 8, "n": 64, "m": 33, "s": 16001},
    {"b": 5, "h": 288, "w": 1312, "t": 5, "n": 509, "m": 130, "s": 24000},
    {"b": 7, "h": 131, "w": 1021, "t": 37, "n": 33, "m": 401, "s": 99_991},
    {"b": 17, "h": 896, "w": 448, "t": 32, "n": 300, "m": 3, "s": 480_000},
]

TORCHVISION = """alexnet vgg11 vgg13_bn resnet18 resnet50 resnext50_32x4d wide_resnet50_2 squeezenet1_0 squeezenet1_1
densenet121 googlenet inception_v3 shufflenet_v2_x0_5 mobilenet_v2 mobilenet_v3_small mobilenet_v3_large mnasnet0_5
efficientnet_b0 efficientnet_v2_s regnet_x_400mf regnet_y_400mf convnext_tiny vit_b_32 swin_t swin_v2_t maxvit_t
fcn_resnet50 deeplabv3_mobilenet_v3_large lraspp_mobilenet_v3_large r3d_18 mc3_18 r2plus1d_18 s3d swin3d_t raft_small"""
TIMM = """resnet10t resnetv2_50 resnest14d res2net50_48w_2s seresnext26d_32x4d ecaresnet26t skresnet18 dla34 dpn68
cspresnet50 darknet17 ese_vovnet19b_dw ghostnet_050 lcnet_050 tinynet_e tf_efficientnet_lite0 tf_mobilenetv3_small_075
mixnet_s mobilenetv4_conv_small rexnet_100 repvgg_a0 mobileone_s0 hardcorenas_a selecsls42 legacy_xception nf_resnet26
convnext_atto convnextv2_atto inception_next_atto starnet_s050 hgnetv2_b0 fasternet_t0 mambaout_femto convmixer_768_32
poolformer_s12 focalnet_tiny_srf edgenext_xx_small mobilevit_xxs mobilevitv2_050 efficientvit_b0 efficientformer_l1
repvit_m0_9 levit_128s pvt_v2_b0 twins_svt_small xcit_nano_12_p16_224 coat_lite_tiny pit_ti_224 crossvit_9_240
vit_tiny_patch16_224 deit_tiny_distilled_patch16_224 beit_base_patch16_224 eva02_tiny_patch14_224 convit_tiny
swin_tiny_patch4_window7_224 davit_tiny tiny_vit_5m_224 mixer_s32_224 resmlp_12_224 gmlp_ti16_224 sequencer2d_s
visformer_tiny nest_tiny gcvit_xxtiny botnet26t_256 halonet26t lambda_resnet26t tnt_s_patch16_224"""
TRANSFORMERS = {
    "ForCausalLM": "gpt2 gptj gpt_neox gpt_bigcode llama mistral mixtral qwen2 qwen3 gemma gemma2 phi phi3 opt bloom "
    "falcon mpt olmo2 starcoder2 stablelm cohere codegen xglm biogpt",
    "ForMaskedLM": "bert roberta distilbert albert electra deberta deberta-v2 mpnet mobilebert convbert roformer",
    "ForSeq2SeqLM": "t5 bart mbart marian pegasus m2m_100",
    "ForImageClassification": "vit cvt beit swin swinv2 convnext resnet regnet mobilevit dinov2 segformer poolformer",
    "ForCTC": "wav2vec2 hubert wavlm",
    "": "encodec rt_detr sam xlnet",
}
HEADS = {kind: head for head, kinds in TRANSFORMERS.items() for kind in kinds.split()}
SMALL = {"block_out_channels": (32, 64), "layers_per_block": 1}
ENCODER = {
    "down_block_types": ("DownEncoderBlock2D",) * 2,
    "up_block_types": ("UpDecoderBlock2D",) * 2,
    **SMALL,
}
DIFFUSERS = {
    "UNet2DModel": (
        {
            "in_channels": 4,
            "down_block_types": ("DownBlock2D", "AttnDownBlock2D"),
            "up_block_types": ("AttnUpBlock2D", "UpBlock2D"),
            **SMALL,
        },
        {**LATENTS, "timestep": ("i64", "b")},
    ),
    "UNet2DConditionModel": (
        {
            "down_block_types": ("CrossAttnDownBlock2D", "DownBlock2D"),
            "up_block_types": ("UpBlock2D", "CrossAttnUpBlock2D"),
            **SMALL,
        },
        {**LATENTS, "timestep": ("i64", "b"), "encoder_hidden_states": ("f32", "b", "n", 1280)},
    ),
    "AutoencoderKL": ({"in_channels": 4, **ENCODER}, LATENTS),
    "VQModel": ({"in_channels": 4, **ENCODER}, LATENTS),
    "AutoencoderTiny": ({"in_channels": 4}, LATENTS),
    "DiTTransformer2DModel": (
        {"num_layers": 2},
        {"hidden_states": ("f32", "b", 4, 32, 32), "timestep": ("i64", "b"), "class_labels": ("i64", "b")},
    ),
    "PriorTransformer": (
        {"num_layers": 2},
        {
            "hidden_states": ("f32", "b", 768),
            "timestep": ("i64", "b"),
            "proj_embedding": ("f32", "b", 768),
            "encoder_hidden_states": ("f32", "b", 77, 768),
        },
    ),
}
MODELS = [
    *(f"torchvision:{name}" for name in TORCHVISION.split()),
    *(f"timm:{name}" for name in TIMM.split()),
    *(f"transformers:{name}" for name in HEADS),
    *(f"diffusers:{name}" for name in DIFFUSERS),
]
TRUE = {"transformers:encodec": ["no-gradient"], "diffusers:AutoencoderTiny": ["no-gradient"]}
"""The warnings that are proved true on real tensors, in test_libraries.py."""


def build(model):
    """The module, and the dtype and sizes of each input."""
    library, name = model.split(":")
    if library == "torchvision":
        from torchvision import models

        options = {"weights_backbone": None} if name.startswith(("fcn", "deeplab", "lraspp")) else {}
        options |= {"init_weights": False} if name in ("googlenet", "inception_v3") else {}
        if name.startswith("raft"):
            return models.get_model(name), dict.fromkeys(("image1", "image2"), IMAGES["x"])
        return models.get_model(name, **options), CLIPS if name in models.list_models(
            models.video
        ) else IMAGES
    if library == "timm":
        import timm

        return timm.create_model(name), IMAGES
    if library == "diffusers":
        import diffusers

        options, inputs = DIFFUSERS[name]
        return getattr(diffusers, name)(**options), inputs
    import transformers

    config = transformers.AutoConfig.for_model(name)
    if not hasattr(config, "depths"):
        for key in ("num_hidden_layers", "decoder_layers", "num_decoder_layers"):
            if hasattr(config, key):
                setattr(config, key, 2)
    by_name = {"encodec": {"input_values": ("f32", "b", 1, "s")}, "rt_detr": PIXELS, "sam": PROMPTED}
    by_head = {"ForSeq2SeqLM": PAIRS, "ForImageClassification": PIXELS, "ForCTC": SOUND}
    module = getattr(transformers, f"AutoModel{HEADS[name]}").from_config(config)
    return module, by_name.get(name) or by_head.get(HEADS[name], WORDS)


def without_weights(model):
    try:
        with torch.device("meta"):
            return build(model)
    except (NotImplementedError, RuntimeError):  # its constructor reads a tensor
        module, inputs = build(model)
        return module.to("meta"), inputs


def shapes_in(result):
    if isinstance(result, torch.Tensor):
        return [tuple(result.shape)]
    parts = (
        result.values() if isinstance(result, dict) else result if isinstance(result, list | tuple) else ()
    )
    return [shape for part in parts for shape in shapes_in(part)]


def real_run(module, inputs, binding):
    """The outputs' shapes, or None if the module refuses these sizes."""
    tensors = [
        torch.zeros(
            [binding.get(n, n) for n in shape], dtype=torch.long if dtype == "i64" else None, device="meta"
        )
        for dtype, *shape in inputs.values()
    ]
    module = copy.deepcopy(module)  # a run may change it for good, as a small image does to Swin's windows
    try:
        with torch.no_grad():
            return shapes_in(module(*tensors) if "x" in inputs else module(**dict(zip(inputs, tensors))))
    except Exception:
        return None


def check(module, inputs, binding):
    names = [
        next(iter(inspect.signature(module.forward).parameters)) if name == "x" else name for name in inputs
    ]
    templates = [
        f"{dtype}[{', '.join(str(binding.get(n, n)) for n in shape)}]" for dtype, *shape in inputs.values()
    ]
    return mv.check(module, dict(zip(names, templates)))


def judge(model):
    module, inputs = without_weights(model)
    module.eval()
    runs = [(binding, shapes) for binding in SIZES if (shapes := real_run(module, inputs, binding))]
    fixed = {}
    if len(runs) == 1:  # it takes one size of image, so only the batch is named
        fixed = {name: size for name, size in runs[0][0].items() if name != "b"}
        runs = [({"b": b}, real_run(module, inputs, {**fixed, "b": b})) for b in (2, 19, 300)]
    started = time.perf_counter()
    named = check(module, inputs, fixed)
    seconds = time.perf_counter() - started
    faults, exact, sizes = compare(named, runs)
    training = check(module.train(), inputs, {**fixed, **(runs[-1][0] if runs else SIZES[0])})
    found = [d for report in (named, training) for d in report.diagnostics if d.code != "size-condition"]
    said = {(d.code, d.node, d.message) for d in found if d.severity != "note" or d.code == "internal"}
    faults += [
        f"{code} at {node}: {message}"
        for code, node, message in sorted(said)
        if code not in TRUE.get(model, ())
    ]
    return {
        "model": model,
        "runs": len(runs),
        "exact": exact,
        "sizes": sizes,
        "seconds": round(seconds, 1),
        "faults": faults,
    }


def main(models):
    warnings.simplefilter("ignore")
    rows = []
    for model in models:
        rows.append(judge(model))
        print(json.dumps(rows[-1]), flush=True)
    compared = [row for row in rows if row["runs"]]
    print(
        f"{len(rows)} models, {len(compared)} of them run on meta tensors; "
        f"{sum(bool(row['faults']) for row in rows)} have a fault; "
        f"{sum(row['exact'] == row['sizes'] for row in compared)} have every size exact; "
        f"{sum(row['exact'] for row in compared)} of {sum(row['sizes'] for row in compared)} sizes are exact"
    )
    return any(row["faults"] for row in rows)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:] or MODELS))
