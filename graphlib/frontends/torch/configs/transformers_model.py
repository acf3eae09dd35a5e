"""Builds the model that a Hugging Face `config.json` describes, from the classes in transformers alone."""

from __future__ import annotations

import inspect
import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import torch
import transformers
from transformers.models.auto.configuration_auto import CONFIG_MAPPING
from transformers.models.auto.modeling_auto import MODEL_MAPPING

from modelviz.graphlib.base.diagnostics import Diagnostic, Location
from modelviz.graphlib.base.errors import BadValue, Malformed, ModelvizError
from modelviz.graphlib.base.wording import did_you_mean, listed, quote
from modelviz.graphlib.frontends.common.request import Request
from modelviz.graphlib.frontends.torch.configs.keys import Built, read_settings, require_within_limits
from modelviz.graphlib.frontends.torch.forward_signature import Signature
from modelviz.graphlib.frontends.torch.loading import findings_of, model_of
from modelviz.graphlib.frontends.torch.tensors import dtype_name
from modelviz.graphlib.frontends.torch.weightless import replaced, weightless
from modelviz.graphlib.ir.model import Model
from modelviz.graphlib.shapes.parse_template import read_template
from modelviz.graphlib.shapes.tensor import Tensor

SLOW_IMPORTS = ("transformers.modeling_utils",)
_NOT_THE_MODELS = ("auto_map", "quantization_config", "attn_implementation", "experts_implementation")
"""Keys that choose code, which may be on the Hub. No shape depends on them."""
_MODALITIES = ("input_ids", "pixel_values", "input_values", "input_features")


@contextmanager
def quiet() -> Iterator[None]:
    verbosity = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity(logging.CRITICAL)
    try:
        yield
    finally:
        transformers.logging.set_verbosity(verbosity)


def build(written: Mapping[str, Any], path: str, settings: Mapping[str, object]) -> Built:
    kind = written["model_type"]
    if not isinstance(kind, str):
        raise Malformed("bad-file", f"model_type must be a name, got {quote(kind)}", Location(path))
    if kind not in CONFIG_MAPPING:
        hint = "it needs code from the Hub, which modelviz never runs" if "auto_map" in written else None
        hint = hint or did_you_mean(kind, CONFIG_MAPPING.keys()) or "a newer transformers may have it"
        raise ModelvizError(f"{path}: transformers {transformers.__version__} has no {quote(kind)}; {hint}")
    config_class = CONFIG_MAPPING[kind]
    keys = {**_without_code(written), **_settings(config_class, written, settings, path)}
    require_within_limits(keys, path)
    decode = getattr(
        config_class, "_decode_special_floats", dict
    )  # version 5 writes {"__float__": "Infinity"}
    config = config_class.from_dict(decode(keys))
    model_class = _class_for(config, path)
    with weightless(), replaced(transformers.PreTrainedModel, "initialize_weights", lambda _: None):
        module = model_class._from_config(config).eval()
        _untie_as_written(module, keys)
    is_another = config.architectures and model_class.__name__ not in config.architectures
    return Built(module, [_bare_model_warning(config, model_class, path)] if is_another else [])


def _untie_as_written(module: Any, keys: Mapping[str, Any]) -> None:
    """transformers 5 ties the head of every T5, and unties it only on finding both weights in the checkpoint."""
    if keys.get("tie_word_embeddings") is False and getattr(module.config, "tie_word_embeddings", False):
        head = module.get_output_embeddings()
        if head is not None and head.weight is module.get_input_embeddings().weight:
            head.weight = torch.nn.Parameter(torch.empty_like(head.weight))


def _bare_model_warning(config: Any, bare: type, path: str) -> Diagnostic:
    named = str(config.architectures[0])
    message = (
        f"transformers {transformers.__version__} has no {quote(named)}, "
        f"so the bare {bare.__name__} was checked in its place"
    )
    hint = f'to check the class itself, name it in its own file, as in "model.py:{named}(config)"'
    return Diagnostic("warning", "unknown-architecture", message, help=hint, location=Location(path))


def model_of_pretrained(module: Any, request: Request) -> Model:
    given, values = request.inputs, request.values
    takes = inspect.signature(module.forward).parameters
    defaults = _default_inputs(module, takes)
    main = next(iter(defaults), None)
    if main == "input_ids" and "attention_mask" in given and not given.keys() & {main, "inputs_embeds"}:
        given = {main: given["attention_mask"]._replace(dtype="i64"), **given}
    if given and ("inputs_embeds" in given or main in given):  # only a decoder can't do without its own
        batch = next(iter(given.values())).dims[:1]
        needed = {name: template for name, template in defaults.items() if name.startswith("decoder_")}
        has_own = any(name.startswith("decoder_input") or name == "labels" for name in given)
        defaults = {} if has_own else {k: t._replace(dims=(*batch, *t.dims[1:])) for k, t in needed.items()}
    if missing := Signature(module, values).missing({**given, **defaults}):
        raise ModelvizError(
            f"{type(module).__name__} has no default for {listed(missing)}; "
            f"give its inputs with --input NAME=TEMPLATE: it takes {listed(takes)}"
        )
    options = {"use_cache": False} if "use_cache" in takes else {}
    # No signature says whether a model of text and images can do with only one: LLaVA can, and BLIP can't.
    others = {} if given else _templates(module, [name for name in _MODALITIES if name in takes])
    attempts = [defaults, *({**defaults, name: x} for name, x in others.items() if name not in defaults)]
    failures = []
    for tried in attempts:
        inputs = {**given, **tried, **given}
        model = model_of(module, inputs, {**options, **values}, to_export=request.to_export)
        if not (error := _error_of_defaults(model, tried)):
            return model
        failures.append((len(model.groups), tried, error))
    _, tried, error = max(failures, key=lambda failure: failure[0])  # it got into the most modules
    spelled = listed(f"{name}={template}" for name, template in tried.items())
    raise ModelvizError(
        f"{type(module).__name__} fails on the default inputs, {spelled} ({error.node}: {error.message}); "
        f"give its own with --input NAME=TEMPLATE: it takes {listed(takes)}"
    )


def _error_of_defaults(model: Model, defaults: Mapping[str, Tensor]) -> Diagnostic | None:
    """An error that may be that of our inputs, not of the model. Only token ids are the same everywhere."""
    error = next((found for found in findings_of(model) if found.severity == "error"), None)
    are_ids = all(name.endswith("input_ids") for name in defaults)
    return error if defaults and error and (error.code == "trace" or not are_ids) else None


def _without_code(written: Mapping[str, Any]) -> dict[str, Any]:
    return {
        key: _without_code(value) if isinstance(value, dict) else value
        for key, value in written.items()
        if not key.lstrip("_").startswith(_NOT_THE_MODELS)
    }


def _settings(
    config_class: Any, written: Mapping[str, Any], settings: Mapping[str, object], path: str
) -> dict[str, object]:
    aliases = config_class.attribute_map
    known = (
        [*written, *inspect.signature(config_class).parameters, *aliases, "num_labels"] if settings else []
    )
    return _without_code({aliases.get(k, k): v for k, v in read_settings(settings, known, path).items()})


def _class_for(config: Any, path: str) -> Any:
    """The class that the config names, or else the bare model of its type."""
    for name in config.architectures or ():
        found = getattr(transformers, str(name), None)
        if isinstance(found, type) and issubclass(found, transformers.PreTrainedModel):
            return found
    if type(config) not in MODEL_MAPPING:
        raise ModelvizError(f"{path} names no class of transformers under architectures")
    found = MODEL_MAPPING[type(config)]
    return found[0] if isinstance(found, tuple) else found


def _default_inputs(module: Any, takes: Mapping[str, Any]) -> dict[str, Tensor]:
    config = module.config
    main = module.main_input_name if module.main_input_name in takes else next(iter(takes), "")
    names = [main]
    is_two_towers = hasattr(module, "vision_model") and hasattr(module, "text_model")
    if is_two_towers and not module.can_generate():
        names = ["input_ids", "pixel_values"]
    # This head reads the decoder at positions of `input_ids`, so the model makes the decoder's input itself.
    makes_its_own = type(module).__name__.endswith("ForSequenceClassification")
    if config.is_encoder_decoder and "decoder_input_ids" in takes and not makes_its_own:
        names.append("decoder_input_ids")
    return _templates(module, [name for name in names if name in takes])


def _templates(module: Any, names: Sequence[str]) -> dict[str, Tensor]:
    dtype = dtype_name(next((w.dtype for w in module.parameters() if w.is_floating_point()), torch.float32))
    defaults = {}
    for name in names:
        with suppress(AttributeError, BadValue, TypeError):  # the config lacks a size, or has a useless one
            if text := _default_template(name, module.config, dtype):
                defaults[name] = read_template(text)
    return defaults


def _default_template(name: str, config: Any, dtype: str | None) -> str | None:
    if name == "input_ids":
        is_choice = any(str(each).endswith("MultipleChoice") for each in config.architectures or ())
        return "i64[batch, choices, seq]" if is_choice else "i64[batch, seq]"
    if name == "decoder_input_ids":
        return "i64[batch, target]"
    if name == "pixel_values":
        vision = getattr(config, "vision_config", None) or getattr(config, "encoder", None) or config
        side = getattr(vision, "image_size", None) or 224
        height, width = side if isinstance(side, list | tuple) and len(side) == 2 else (side, side)
        frames = f"{vision.num_frames}, " if getattr(vision, "num_frames", None) else ""
        return f"{dtype}[batch, {frames}{getattr(vision, 'num_channels', 3)}, {height}, {width}]"
    if name == "input_values":
        is_spectrum = hasattr(config, "num_mel_bins")
        shape = f"{config.max_length}, {config.num_mel_bins}" if is_spectrum else "16000"
        return f"{dtype}[batch, {'1, ' * hasattr(config, 'codebook_size')}{shape}]"
    if name == "input_features" and hasattr(config, "num_mel_bins"):
        return f"{dtype}[batch, {config.num_mel_bins}, {2 * config.max_source_positions}]"
    if name == "input_features":
        width = getattr(config, "input_feat_per_channel", None) or config.feature_projection_input_dim
        return f"{dtype}[batch, 100, {width}]"
    return None
