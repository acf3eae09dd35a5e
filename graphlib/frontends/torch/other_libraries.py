"""What we know of libraries other than PyTorch, and of common habits, each with its reason."""

from __future__ import annotations

WHOLE_LAYERS = ("Experts",)
"""How the names of some library classes end. Transformers' experts loop over the data, so they are one node."""

TAKE_ONLY_A_SHAPE = ("RotaryEmbedding",)
"""Parts of class names. Such a layer is given the hidden state only for its device and dtype."""

TRANSPOSED_LINEAR = "Conv1D"
"""GPT-2's linear layer, which is no convolution."""

MASK_ENDINGS = ("mask", "masks")
"""An input of floats is known to be a mask only by its name, such as `attention_mask`. A `masked_image` is none."""

CACHES = ("past_key_values", "cache_params", "mems", "past_buckets_states")
"""Outputs of transformers that only speed up the next call, and so are left out of a report."""

SWITCHES = frozenset(
    (
        "use_cache",
        "return_dict",
        "output_attentions",
        "output_hidden_states",
        "output_router_logits",
        "is_causal",
    )
)
"""What a model of transformers takes through its `**kwargs`."""
