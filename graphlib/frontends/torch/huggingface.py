"""Builds the model that a Hugging Face `config.json` describes, from the classes in transformers alone."""

from __future__ import annotations

import inspect
import logging
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers.models.auto.configuration_auto import CONFIG_MAPPING
from transformers.models.auto.modeling_auto import MODEL_MAPPING

from modelviz.graphlib.base.diagnostics import Location
from modelviz.graphlib.base.errors import BadValue, Malformed, ModelvizError, NoSuchName
from modelviz.graphlib.base.wording import did_you_mean, listed, quote
from modelviz.graphlib.frontends.common.request import Request
from modelviz.graphlib.frontends.common.user_code import literal
from modelviz.graphlib.frontends.torch.emit.replay import Replay
from modelviz.graphlib.frontends.torch.faults import torch_errors
from modelviz.graphlib.frontends.torch.loading import model_of
from modelviz.graphlib.frontends.torch.tensors import dtype_name, leaves
from modelviz.graphlib.frontends.torch.weightless import replaced, weightless
from modelviz.graphlib.ir.model import Model
from modelviz.graphlib.shapes.parse_template import read_template
from modelviz.graphlib.shapes.tensor import Tensor

_NOT_THE_MODELS = ("auto_map", "quantization_config", "attn_implementation", "experts_implementation")
"""Keys that choose code, which may be on the Hub. No shape depends on them."""

_MOST = {r"(?!max_).*(layers?|depths?|blocks)": 4096, "num_labels": 1_000_000}
"""By key, the limits on what transformers makes one at a time."""


def model_of_config(written: Mapping[str, Any], path: str, request: Request) -> Model:
    import huggingface_hub.constants

    verbosity = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity(logging.CRITICAL)
    try:
        with replaced(huggingface_hub.constants, "HF_HUB_OFFLINE", True):
            module = _build(written, path, request.vars)
            model = model_of_pretrained(module, request.inputs)
    finally:
        transformers.logging.set_verbosity(verbosity)
    file = Path(path).absolute()
    return model._replace(path=path, name=model.name if file.stem == "config" else file.stem)


def model_of_pretrained(module: Any, given: Mapping[str, Tensor]) -> Model:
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
    options = {"use_cache": False} if "use_cache" in takes else {}
    model = model_of(module, {**given, **defaults, **given}, options)
    if defaults:
        _vouch_for_defaults(model, defaults, list(takes))
    return model


def _vouch_for_defaults(model: Model, defaults: Mapping[str, Tensor], takes: Sequence[str]) -> None:
    """An error may be that of our inputs, not of the model. Only token ids are the same everywhere."""
    found = (
        each.diagnostic for node in model.nodes if isinstance(node.op, Replay) for each in node.op.recorded
    )
    error = next((diagnostic for diagnostic in found if diagnostic.severity == "error"), None)
    if error and (error.code == "trace" or not all(name.endswith("input_ids") for name in defaults)):
        tried = listed(f"{name}={template}" for name, template in defaults.items())
        raise ModelvizError(
            f"{model.name} fails on the default inputs, {tried} ({error.node}: {error.message}); "
            f"give its own with --input NAME=TEMPLATE: it takes {listed(takes)}"
        )


def _build(written: Mapping[str, Any], path: str, settings: Mapping[str, object]) -> Any:
    kind = written["model_type"]
    if not isinstance(kind, str):
        raise Malformed("bad-file", f"model_type must be a name, got {quote(kind)}", Location(path))
    if kind not in CONFIG_MAPPING:
        hint = "it needs code from the Hub, which modelviz never runs" if "auto_map" in written else None
        hint = hint or did_you_mean(kind, CONFIG_MAPPING.keys()) or "a newer transformers may have it"
        raise ModelvizError(f"{path}: transformers {transformers.__version__} has no {quote(kind)}; {hint}")
    config_class = CONFIG_MAPPING[kind]
    try:
        keys = {**_without_code(written), **_settings(config_class, written, settings, path)}
        _require_within_limits(keys, path)
        config = config_class.from_dict(keys)
        model_class = _class_for(config, path)
        with weightless(), replaced(transformers.PreTrainedModel, "initialize_weights", lambda _: None):
            return model_class._from_config(config).eval()
    except (Malformed, ModelvizError):
        raise
    except ImportError as error:
        raise ModelvizError(f"{path}: {torch_errors.gist(error)}") from None
    except Exception as error:
        message = f"transformers can't build this config: {type(error).__name__}: {torch_errors.gist(error)}"
        raise Malformed("bad-file", message, Location(path)) from None


def _require_within_limits(keys: Mapping[str, Any], path: str) -> None:
    for key, value in keys.items():
        if isinstance(value, dict):
            _require_within_limits(value, path)
        elif most := next((most for pattern, most in _MOST.items() if re.fullmatch(pattern, key)), None):
            for count in leaves(value):
                if isinstance(count, int) and count > most:
                    raise Malformed("limit", f"{key} has {count:,}; the limit is {most:,}", Location(path))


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
    for key in settings:
        if key not in known:
            hint = did_you_mean(key, known) or "--set takes the keys of the config"
            raise NoSuchName(f"{path} has no key {quote(key)}; {hint}", "vars", key)
    return _without_code({aliases.get(key, key): literal(value) for key, value in settings.items()})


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
    dtype = dtype_name(next((w.dtype for w in module.parameters() if w.is_floating_point()), torch.float32))
    main = module.main_input_name if module.main_input_name in takes else next(iter(takes), "")
    names = [main]
    is_two_towers = hasattr(module, "vision_model") and hasattr(module, "text_model")
    if is_two_towers and not module.can_generate():
        names = ["input_ids", "pixel_values"]
    if config.is_encoder_decoder and "decoder_input_ids" in takes:
        names.append("decoder_input_ids")
    defaults = {}
    for name in names:
        with suppress(AttributeError, BadValue, TypeError):  # the config lacks a size, or has a useless one
            if name in takes and (text := _default_template(name, config, dtype)):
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
