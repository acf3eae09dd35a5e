"""The inputs of a diffusers model, from its config."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from modelviz.graphlib.frontends.torch.forward_signature import Signature
from modelviz.graphlib.frontends.torch.tensors import dtype_name

_TOKENS = 77
"""The length of a prompt in CLIP."""
_TIME_IDS = 6
"""Stable Diffusion XL also embeds three pairs of numbers: two sizes and a crop."""


def guesses(module: Any, signature: Signature) -> Iterator[dict[str, str]]:
    config, dtype = module.config, dtype_name(module.dtype)
    if not signature.names or not config.get("in_channels"):
        return
    side = config.get("sample_size") or 64
    rank = 1 if "1D" in type(module).__name__ else 2
    extent = side if isinstance(side, list | tuple) else [side] * rank
    shapes = {signature.names[0]: f"{dtype}[batch, {config['in_channels']}, {', '.join(map(str, extent))}]"}
    widths = ("encoder_hid_dim", "caption_channels", "joint_attention_dim", "cross_attention_dim")
    context = next((config[key] for key in widths if isinstance(config.get(key), int)), None)
    more = {"timestep": "i64[batch]"}
    if context:
        more["encoder_hidden_states"] = f"{dtype}[batch, {_TOKENS}, {context}]"
    if config.get("pooled_projection_dim"):
        more["pooled_projections"] = f"{dtype}[batch, {config['pooled_projection_dim']}]"
    if config.get("num_class_embeds") or config.get("norm_type") == "ada_norm_zero":
        more["class_labels"] = "i64[batch]"
    if config.get("addition_embed_type") == "text_time":
        width = (
            config["projection_class_embeddings_input_dim"] - _TIME_IDS * config["addition_time_embed_dim"]
        )
        more["added_cond_kwargs.text_embeds"] = f"{dtype}[batch, {width}]"
        more["added_cond_kwargs.time_ids"] = f"{dtype}[batch, {_TIME_IDS}]"
    yield shapes | {name: text for name, text in more.items() if name.partition(".")[0] in signature.names}
