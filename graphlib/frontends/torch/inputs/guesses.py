"""Guesses a module's inputs from its first layers, the likeliest first. `choose.py` tries them."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice, product, zip_longest
from typing import Any

from torch import nn

from modelviz.graphlib.frontends.common.front_end import Target
from modelviz.graphlib.frontends.common.request import Request, read_overrides
from modelviz.graphlib.frontends.torch import compat
from modelviz.graphlib.frontends.torch.forward_signature import Signature
from modelviz.graphlib.frontends.torch.inputs import diffusion
from modelviz.graphlib.frontends.torch.tensors import dtype_name
from modelviz.graphlib.shapes.tensor import Tensor

_SIDES = {1: (1024, 16000, 128), 2: (224, 32, 28, 64, 256, 299, 128, 96, 384, 512), 3: (32, 64, 16)}
"""By the number of spatial axes, the sizes that data sets commonly have."""
_FIRST_LAYERS = 3
_ONE_FOR_EACH_SAMPLE = ("i64[batch]", "f32[batch]", "f32[batch, 1]")
_SAMPLE_NAMES = r"t|y|times?(_?steps?)?|sigmas?|(class_)?labels?|targets?"
_PLAIN = {"int": "2", "float": "0.5", "bool": "False", "str": "'text'"}


def for_arguments(
    module: nn.Module, signature: Signature, missing: Sequence[str], example: Request | None
) -> Iterator[dict[str, Tensor]]:
    """No guess at all if an argument is a plain value or a mask, which no layer says anything about."""
    if signature.method == "forward" and Target(value=module).is_instance_of("diffusers", "ModelMixin"):
        yield from map(read_overrides, diffusion.guesses(module, signature))
    if any(plain_example(signature.annotations.get(name)) or name.endswith("mask") for name in missing):
        return
    first, *others = missing
    is_a_step = signature.method.endswith("_step")
    own = [str(template) for template in example.inputs.values()][:1] if example and is_a_step else []
    own = [re.sub(r"\[[^,\]]+", "[batch", text) for text in own]
    # A method other than `forward` may start anywhere. One called `decode` most likely starts at the decoder.
    stem = signature.method[:3]
    namesakes = [child for name, child in module.named_children() if name.startswith(stem)]
    parts = [module] if signature.method == "forward" else [*namesakes, module, *module.children()]
    for main in own or dict.fromkeys(text for part in parts for text in for_first_layers(part)):
        if is_a_step:
            targets = (*_ONE_FOR_EACH_SAMPLE, main) if main.startswith("i") else _ONE_FOR_EACH_SAMPLE
            yield from (read_overrides({f"{first}.0": main, f"{first}.1": target}) for target in targets)
        choices = [
            (*_ONE_FOR_EACH_SAMPLE, main) if re.fullmatch(_SAMPLE_NAMES, name) else (main,) for name in others
        ]
        for rest in product(*choices):
            yield read_overrides(dict(zip(missing, (main, *rest))))


def plain_example(annotation: object) -> str | None:
    return _PLAIN.get(getattr(annotation, "__name__", str(annotation)))


def for_first_layers(module: nn.Module) -> Iterator[str]:
    """Templates, as text. Layers are met in the order in which they were made, so several are asked."""
    weight = next((each for each in module.parameters() if each.is_floating_point()), None)
    dtype = "f32" if weight is None else dtype_name(weight.dtype)
    asked = (shapes for layer in module.modules() if (shapes := _shapes_for(layer, module)))
    layers = list(islice(asked, _FIRST_LAYERS))
    # A stem that is made after a time embedding or a head is still the likeliest start of a convolutional net.
    stems = (each for each in module.modules() if isinstance(each, nn.Conv1d | nn.Conv2d | nn.Conv3d))
    layers += [_shapes_for(stem, module) for stem in islice(stems, 1)]
    later = [shape for shapes in zip_longest(*layers[1:]) for shape in shapes if shape]
    # A net that cuts its image into patches by hand may start with a dense layer.
    stated = [each for each in _stated_sizes(module) if len(each) <= 3]
    images = [", ".join(map(str, (3, *each * 2)[:3] if len(each) < 3 else each)) for each in stated]
    last = [*images, "3, 224, 224", "3, 256, 256", "3, 32, 32"] if layers else []
    for shape in dict.fromkeys([*(layers[0] if layers else ()), *later, *last]):
        yield shape if "[" in shape else f"{dtype}[batch, {shape}]"


def _shapes_for(layer: Any, root: nn.Module) -> list[str]:
    """What may follow the batch axis, or a whole template."""
    if isinstance(layer, nn.Embedding | nn.EmbeddingBag):
        return ["i64[batch, seq]", "i64[batch]"]
    if isinstance(layer, compat.Convolution):
        return [", ".join(map(str, (layer.in_channels or 3, *each))) for each in _extents(layer, root)]
    if isinstance(layer, nn.MultiheadAttention | nn.RNNBase):
        return [f"seq, {getattr(layer, 'embed_dim', None) or layer.input_size}"]
    if isinstance(layer, nn.Linear | nn.RNNCellBase):
        width = getattr(layer, "input_size", None) or layer.in_features or 8
        flat = [f"{width}", f"seq, {width}"]
        has_attention = any(re.search("Attention|Attn", type(each).__name__) for each in root.modules())
        return flat[::-1] if has_attention else flat
    return []


def _extents(layer: Any, root: nn.Module) -> list[tuple[int, ...]]:
    rank = len(layer.kernel_size)
    sides = (1, *_SIDES[rank]) if layer.transposed else _SIDES[rank]
    clips = [(16, 224, 224), (16, 112, 112)] if rank == 3 and layer.in_channels == 3 else []
    stated = [each * rank if len(each) == 1 else each[-rank:] for each in _stated_sizes(root)]
    return [*(each for each in stated if len(each) == rank), *clips, *((side,) * rank for side in sides)]


def _stated_sizes(root: nn.Module) -> Iterator[tuple[int, ...]]:
    """The image size that a module keeps, as those of timm and torchvision do."""
    card = getattr(root, "pretrained_cfg", None)
    holders = islice(root.modules(), 3)
    kept = [vars(each).get(name) for each in holders for name in ("img_size", "image_size")]
    for size in (*kept, card.get("input_size") if isinstance(card, Mapping) else None):
        sides = tuple(size) if isinstance(size, list | tuple) else (size,)
        if all(isinstance(side, int) for side in sides):
            yield sides
