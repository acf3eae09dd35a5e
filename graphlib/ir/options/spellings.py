"""Other libraries' names for our options."""

from __future__ import annotations

_SPELLINGS = {
    "units": "out_features hidden_size",
    "filters": "out_channels",
    "kernel_size": "pool_size kernel",
    "strides": "stride",
    "feature_group_size": "groups",
    "num_groups": "groups",
    "kernel_dilation": "dilation dilation_rate",
    "dilations": "dilation",
    "use_bias": "bias",
    "vocab_size": "num_embeddings input_dim",
    "embedding_size": "embedding_dim output_dim",
    "in_features": "input_size",
    "in_channels": "num_features num_channels",
    "heads": "num_heads nhead",
    "kv_heads": "num_key_value_heads",
    "head_size": "head_dim key_dim",
    "causal": "is_causal",
    "epsilon": "eps",
    "rate": "p drop_prob",
    "order": "p",
    "shift": "shifts",
    "from_logits": "logits with_logits",
    "max_length": "max_len",
    "axis": "dim",
    "axes": "axis dim dims",
    "channel_index": "axis",
    "keep_axes": "keepdim keepdims keep_axis",
    "keep_axis": "keepdim keepdims keep_axes",
    "channel_multiplier": "depth_multiplier",
    "classes": "num_classes",
    "scale": "scale_factor upscale_factor downscale_factor",
    "method": "mode interpolation",
    "alpha": "negative_slope",
    "dtype": "type",
    "type": "dtype",
    "repetitions": "reps",
}
"""What PyTorch and Keras call our options. A model file may use either."""


def other_spellings(option: str) -> list[str]:
    return _SPELLINGS.get(option, "").split()
