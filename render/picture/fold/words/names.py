"""Turns the names of attributes and variables into words, and tells which of them say anything."""

from __future__ import annotations

import re
from collections.abc import Container, Sequence

from modelviz.graphlib.base.patterns import lazy_pattern
from modelviz.render.picture.fold.words.vocabulary import (
    ARGUMENTS,
    INPUTS,
    LOWER_CASE,
    PLAIN,
    PROJECTIONS,
    PROPER_NAMES,
    SHORT_WORDS,
    SPELT_OUT,
)

POSITIONS = lazy_pattern(r"(?<![a-z])pos(?![a-z])|Pos(?![a-z])|[Pp]osition|[Ss]inusoid|^pe$|^wpe$")


_ACRONYM = lazy_pattern(r"(?!s[cp]r|str|spl|thr|s?ch|shr)[b-df-hj-np-tv-xz]{3}[a-z]?")
"""It begins with three consonants that no word does."""
_TAKES_AN_INPUT = lazy_pattern(
    r"(coder|ator|former|\b(enc|dec|raw|local|global|sparse|forward|noisy|masked))$"
)
"""It names a part of the model, or a kind of input, and no thing by itself."""


def uncalled(id: str) -> str:
    """An id without the number of the call, which is the same for every call of a module."""
    return re.sub(r"@\d+", "", id)


def name_words(name: str) -> list[str]:
    """
    >>> name_words("layers.3.pos_embed2"), name_words("AuxLogits")
    (['layers', 'position', 'embedding'], ['auxiliary', 'logits'])
    """
    unnumbered = re.sub(r"\d+(x\d+|[a-z](?![a-z]))?", " ", _in_full(name))
    words = re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", unnumbered).lower())
    return [SPELT_OUT.get(word, word) for word in words]


def _in_full(name: str) -> str:
    """Abbreviations that are only clear beside another word."""
    name = re.sub(r"^dist(?=_token)", "distillation", name).replace("head_dist", "distillation_head")
    name = re.sub(r"^pos(?=_(seq|logit|item|sample|score|pair|label|out|z$))", "positive", name)
    name = re.sub(r"^pred(?=_(model|head|layer|net|mlp))|^y_?(pred|hat)$", "prediction", name)
    name = re.sub(r"(?<![a-z])rel(?=_(pos|emb|bias|attention_bias))", "relative", name)
    name = re.sub(r"^predict_([a-z]+)$", r"\1_prediction", name)
    name = re.sub(r"^embed_([a-z]+?)(?:(?<!s)s)?$", r"\1_embedding", name)
    name = re.sub(r"(?<=[a-z]{5})(?<!looka)(?<!multi)(?=(head|block|encoder|decoder)s?(?![a-z]))", "_", name)
    name = re.sub(r"(?<![a-z])log_det(?![a-z])", "logdet", name)
    name = re.sub(r"^out_(?=[a-z]{3})", "", name).replace("ViT", "Vit")
    return name.replace("adaLN", "adaln").replace("log_var", "logvar").replace("pre_logits", "prelogits")


def own_name(path: str) -> str:
    """
    >>> own_name("blocks.0.norm1.emb@2"), own_name("encoder.layers.3"), own_name("tokens.weight")
    ('emb', 'layers.3', 'tokens.weight')
    """
    match = re.search(r"[^./]*[^\d./–][^./]*([./]([\d–]+|weight))*$", uncalled(path))
    return match[0] if match else path


def is_telling(name: str) -> bool:
    """
    >>> is_telling("gate_conv"), is_telling("features.5"), is_telling("conv2_1x1")
    (True, False, False)
    """
    return any(
        word not in PLAIN and (len(word) > 2 or word.isupper() or word == "mu") for word in name_words(name)
    )


def as_title(name: str) -> str:
    """
    >>> as_title("user_tower"), as_title("lm_head"), as_title("mask_tokens.weight")
    ('User tower', 'LM head', 'Mask tokens')
    """
    words = name_words(name.removesuffix(".weight"))
    own = {word.lower(): word.upper() for word in re.findall(r"(?<![A-Za-z])[A-Z]{1,5}(?![a-z])", name)}
    own |= {word[0]: word.upper() for word in re.findall(r"(?<=_)[a-z]\d(?=_[a-z])", name)}
    return capitalised(" ".join(own.get(word) or cased(word) for word in words))


def cased(word: str) -> str:
    """
    >>> cased("bpe"), cased("top"), cased("tscb"), cased("neck")
    ('BPE', 'top', 'TSCB', 'neck')
    """
    is_short = re.fullmatch("[a-z]{2,3}", word) or _ACRONYM.fullmatch(word)
    return word.upper() if is_short and word not in LOWER_CASE else word


def as_variable(name: str) -> str:
    """The name of an input or an output. A short one is a symbol, and stays as it is.

    >>> as_variable("pixel_values"), as_variable("image2"), as_variable("z")
    ('Pixel values', 'Image 2', 'z')
    """
    if name not in SPELT_OUT and (len(name) < 3 or name == "xyz" or (len(name) == 3 and not name.isalpha())):
        return name
    words = re.sub(r"(?<=[a-z])(?=\d)", " ", _in_full(name)).replace("_", " ").split()
    return capitalised(" ".join(SPELT_OUT.get(word) or cased(word) for word in words)) or name


def as_input(name: str, shape: Sequence[object], others: Container[str]) -> str:
    """
    >>> as_input("x", ("batch", 3, 32, 32), ()), as_input("sample", (4,), ["timestep"]), as_input("x", (4,), ())
    ('Image', 'Noisy input', 'Input')
    """
    name = re.sub(r"^(data|batch|inputs?|sample)\.(?=\D)", "", name)
    name = _without_its_type(name, others)
    if name == "x" and len(shape) in (2, 3) and ("edge_index" in others or "adj" in others):
        return "Node features"
    if name in ("sample", "hidden_states", "x") and ("timestep" in others or "timesteps" in others):
        return "Noisy input"
    if name in ("sample", "hidden_states", "input", "inputs", "inp") or (
        re.fullmatch("[xX](_in)?" + "1?" * ("x2" not in others and "x0" not in others), name)
        and ("y" not in others or len(shape) > 3)
    ):
        is_a_clip = len(shape) == 5 and shape[1] == 3 and shape[2] != shape[3] == shape[4]
        return "Image" if len(shape) == 4 and shape[1] == 3 else "Video" if is_a_clip else "Input"
    if re.match("x_(enc|dec)", name):
        name = f"{name[2:]}_input"
    elif rest := re.fullmatch(r"x\d?_([a-z]{3,})|([a-z]{3,})_x", name):
        name = rest[1] or rest[2]
        name += "_input" * (name in ("raw", "local", "global", "dense", "sparse"))
    return INPUTS.get((name, len(shape))) or as_variable(re.sub(r"(?<![^_])seq$", "sequence", name))


def _without_its_type(name: str, others: Container[str]) -> str:
    """
    >>> [_without_its_type(name, ["z_mean"]) for name in ("item_var", "text_input", "z_var", "decoder_input")]
    ['item', 'text', 'z_var', 'decoder_input']
    """
    stem, _, last = name.rpartition("_")
    is_a_variance = (
        stem.endswith(("log", "noise", "running")) or f"{stem}_mean" in others or f"{stem}_mu" in others
    )
    is_a_thing = is_telling(stem) and not _TAKES_AN_INPUT.search(stem)
    is_idle = {"var": not is_a_variance, "input": is_a_thing, "tensor": True}.get(last)
    return stem if is_idle and stem and stem not in others else name


def as_argument(name: str) -> str:
    """What a block calls a value that it takes. It is empty if that says nothing.

    >>> as_argument("skip"), as_argument("lang_feats"), as_argument("hidden_states"), as_argument("x2")
    ('Skip connection', 'Language features', '', '')
    """
    return ARGUMENTS.get(name) or as_variable(name) * is_telling(name.removesuffix("_tensor"))


def as_embedding(name: str) -> str:
    """
    >>> as_embedding("wte"), as_embedding("token_type_embeddings"), as_embedding("wpe"), as_embedding("table")
    ('Token embedding', 'Token type embedding', 'Position embedding', 'Embedding')
    """
    if POSITIONS.search(name) and "query" not in name:
        axis = re.match("([xyhw]|row|column)_", name)
        return f"Position embedding ({axis[1]})" if axis else "Position embedding"
    own = beyond(name, "embedding shared") or "ID" * ("ID" in name_words(name))
    is_for_tokens = own in ("word", "words", "token", "tokens") or re.match("wte$|tok_", name)
    return "Token embedding" if is_for_tokens else capitalised(f"{own} embedding".strip())


def are_telling(names: Sequence[str]) -> bool:
    """Whether the names of a split's parts are worth writing on its edges.

    >>> are_telling(["mean", "logvar"]), are_telling(["k", "v"]), are_telling(["x1", "x2"])
    (True, True, False)
    """
    return (
        any(map(is_telling, names))
        or {"k", "v"} <= set(map(str.lower, names))
        or set(names) in (set("ifgo"), set("rz"))
    )


def projection(name: str) -> str:
    """What a layer of this name projects to, in attention.

    >>> projection("q_proj"), projection("to_kv"), projection("value_projection"), projection("W_K"), projection("fc")
    ('queries', 'keys, values', 'values', 'keys', '')
    """
    return PROJECTIONS.get(
        re.sub("^(to|w|linear|fc)_|^w(?=[qkv]$)|_(proj|lin|conv|layer).*", "", name.lower()), ""
    )


def is_cryptic(name: str) -> bool:
    """
    >>> is_cryptic("rep"), is_cryptic("fpn"), is_cryptic("neck")
    (True, False, False)
    """
    return bool(re.fullmatch("[a-z]{1,3}", name)) and name not in SPELT_OUT


def beyond(name: str, title: str) -> str:
    """What a name says that the title doesn't.

    >>> beyond("embed_tokens", "Embedding"), beyond("self_attn_layer_norm", "LayerNorm")
    ('token', '')
    >>> beyond("class_labels_classifier", "Linear")
    'classifier'
    """
    said = title.lower()
    unlettered = re.sub(
        r"(conv|linear|proj)[a-z]\b|^(conv|GRU|LSTM|gru|lstm)(?=[a-z]{4})(?!olution|ert)", "", name
    )
    words = [
        word
        for word in name_words(unlettered)
        if word not in PLAIN and (len(word) > 3 or word.isupper() or word in SHORT_WORDS)
        if not re.search(r"conv(in|out)?$", word)
    ]
    words = [word for word in words if not any(other != word and other.startswith(word) for other in words)]
    return " ".join(
        dict.fromkeys(word for word in words if re.sub("(s|(?<=...)ing)$", "", word.lower())[:6] not in said)
    )


def capitalised(text: str) -> str:
    first = "self|cross|feed|pre|post|two|multi|auto"
    second = "attent|forward|activ|way|head|scale|modal|corr|layer (?=perc)|proc|train"
    compound = rf"(?i)\b({first}) (?={second})"
    return re.sub(compound, r"\1-", text[:1].upper() + text[1:])


def uncapitalised(text: str) -> str:
    """
    >>> uncapitalised("Residual block"), uncapitalised("ResNet block")
    ('residual block', 'ResNet block')
    """
    if text.startswith(PROPER_NAMES):
        return text
    return re.sub("^[A-Z](?=[a-z]+( |$))", lambda first: first[0].lower(), text)
