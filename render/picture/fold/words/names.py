"""Turns the names of classes and attributes into words, and tells which of them say anything."""

from __future__ import annotations

import re
from collections.abc import Container, Sequence

from modelviz.graphlib.base.patterns import lazy_pattern

POSITIONS = lazy_pattern(r"(?<![a-z])pos(?![a-z])|Pos(?![a-z])|[Pp]osition|[Ss]inusoid|^pe$|^wpe$")

_SPELT_OUT = {
    "attn": "attention",
    "att": "attention",
    "atten": "attention",
    "attns": "attention",
    "emb": "embedding",
    "embed": "embedding",
    "embeds": "embedding",
    "embeddings": "embedding",
    "proj": "projection",
    "pos": "position",
    "enc": "encoder",
    "dec": "decoder",
    "cls": "class",
    "aux": "auxiliary",
    "bbox": "box",
    "img": "image",
    "imgs": "images",
    "dir": "direction",
    "corr": "correlation",
    "pred": "predicted",
    "id": "ID",
    "ids": "IDs",
    "src": "source",
    "tgt": "target",
    "trg": "target",
    "slf": "self",
    "prj": "projection",
    "logvar": "log-variance",
    "prelogits": "pre-logits",
    "coords": "coordinates",
    "ff": "feed-forward",
    "ffn": "feed-forward",
    "adj": "adjacency",
    "aggreg": "aggregation",
    "agg": "aggregation",
    "cond": "condition",
    "ctx": "context",
    "decomp": "decomposition",
    "disc": "discriminator",
    "est": "estimated",
    "feat": "features",
    "feats": "features",
    "hid": "hidden",
    "idx": "indices",
    "logstd": "log std",
    "neg": "negative",
    "obs": "observation",
    "param": "parameter",
    "preds": "predictions",
    "attr": "attributes",
    "bot": "bottom",
    "rsample": "sample",
    "grad": "gradient",
    "neigh": "neighbours",
    "coord": "coordinate",
    "lang": "language",
    "visn": "vision",
    "ups": "upsample",
    "downs": "downsample",
    "func": "function",
    "prob": "probability",
    "probs": "probabilities",
    "projs": "projection",
    "recon": "reconstruction",
    "doc": "document",
    "sent": "sentence",
    "chan": "channels",
    "inp": "input",
    "hx": "hidden state",
    "cx": "cell state",
    "ffns": "feed-forward",
    "seqs": "sequences",
    "temb": "time embedding",
    "txt": "text",
    "wo": "without",
    "crossattention": "cross attention",
    **{
        word.lower(): word
        for word in (
            "MLP",
            "CNN",
            "ViT",
            "GNN",
            "MLPs",
            "LM",
            "MLM",
            "RGB",
            "IoU",
            "FPN",
            "RNN",
            "LSTM",
            "GRU",
            "ASPP",
            "MoE",
            "adaLN",
            "RPN",
            "RoI",
            "VAE",
            "MBConv",
            "KL",
            "FFT",
            "NMS",
            "STFT",
            "FiLM",
            "CLIP",
            "RoPE",
            "SSM",
            "CTC",
            "GCN",
            "MHSA",
        )
    },
}
_IN_A_CLASS = {
    **_SPELT_OUT,
    "rel": "relative",
    "res": "residual",
    "sep": "separable",
    "ada": "adaptive",
    "act": "activation",
    "bottleneck": "bottleneck",
    "resnet": "ResNet",
}
_INPUTS = {
    ("pixel_values", 4): "Image",
    ("pixel_values", 5): "Video",
    ("input_features", 3): "Audio features",
    ("input_values", 2): "Waveform",
    ("input_values", 3): "Input",
    ("x_mark_enc", 3): "Encoder time features",
    ("x_mark_dec", 3): "Decoder time features",
    ("adj", 2): "Adjacency matrix",
    ("mel", 3): "Mel spectrogram",
    ("xyz", 3): "Points",
    ("pooled_projections", 2): "Pooled text embedding",
    ("idx", 2): "Input tokens",
    ("input_ids", 2): "Input tokens",
    ("decoder_input_ids", 2): "Decoder input tokens",
    ("encoder_hidden_states", 3): "Context",
}
"""What the names that libraries give to inputs mean, at the rank that the convention has."""

_PLAIN_WORDS = """layer layers block blocks stage stages features model module modules net network main body seq
    sequential conv convs deconv convolution convolutional norm norms fc linear linears lin dense act activation relu
    gelu pool maxpool avgpool avg max global projection project out output outputs input weight final pre post ops
    self attention attentions resnets mixed branch cell table hidden states result res ret kxk pwl dwconv pwconv
    depthwise pointwise convnormrelu convrelu intermediate outc embedder level base node quant labels ID matmul
    part first last after before ending point depth inter einsum"""
_PLAIN = frozenset(_PLAIN_WORDS.split())
"""Words for any layer at all. A name of only these says no more than the layer's kind does."""

_PROJECTIONS = {
    **dict.fromkeys(("q", "query", "qs"), "queries"),
    **dict.fromkeys(("k", "key", "ks"), "keys"),
    **dict.fromkeys(("v", "value", "vs"), "values"),
    "qk": "queries, keys",
    "kv": "keys, values",
    "qkv": "queries, keys, values",
}
_SHORT_WORDS = ("key", "mu", "std", "low", "mid", "box")

_CLASS_WORDS = lazy_pattern(
    r"(?<=[A-Za-z][a-z]{2})(?=[A-Z])|(?<=Up|To|Of)(?=[A-Z])|(?=(?:To|With)[A-Z])(?<=.)|(?<=[a-z]In)(?=[A-Z][a-z])|(?<=NeXt)(?=[A-Z])"
    r"|(?:(?<=[A-Z]{3})|(?<=[a-z][A-Z])|(?<=\d))(?<!FiL)(?=[A-Z][a-z]{2})"
)
"""Where a class's name is cut. `MbConv` and `SEBlock` stay whole, since their parts are no words."""

_LAYER_WORDS = lazy_pattern(
    "(?i)(bn|ln|norm|act|(leaky)?relu|conv(olution)?|linear|dense|up(sample)?|down(sample)?|pad|basic|layer|block|unit"
    "|module|[123]d|_)+"
)
_OF_A_LIBRARY = lazy_pattern(r"For[A-Z].*|(LMHead)?Model$")
_ACRONYM = lazy_pattern(r"(?!s[cp]r|str|spl|thr|s?ch|shr)[b-df-hj-np-tv-xz]{3}[a-z]?")
"""It begins with three consonants that no word does."""

_ENDS_A_WORD = lazy_pattern(r"Net|NeXt|Next|Vi[tT]|Lab|Norm|Neck|Former|[Vv]\d+")
_BARE = ("block", "layer", "module", "model", "stack", "head", "output", "cell", "unit")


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
    return [_SPELT_OUT.get(word, word) for word in words]


def _in_full(name: str) -> str:
    """Abbreviations that are only clear beside another word."""
    name = re.sub(r"^dist(?=_token)", "distillation", name).replace("head_dist", "distillation_head")
    name = re.sub(r"^pos(?=_(seq|logit|item|sample|score|pair|label))", "positive", name)
    name = re.sub(r"(?<![a-z])rel(?=_(pos|att|emb|bias))", "relative", name)
    name = re.sub(r"^out_(?=[a-z]{3})", "", name)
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
        word not in _PLAIN and (len(word) > 2 or word.isupper() or word == "mu") for word in name_words(name)
    )


def as_title(name: str) -> str:
    """
    >>> as_title("user_tower"), as_title("lm_head"), as_title("mask_tokens.weight")
    ('User tower', 'LM head', 'Mask tokens')
    """
    words = name_words(name.removesuffix(".weight"))
    return _capitalised(" ".join(word.upper() if _ACRONYM.fullmatch(word) else word for word in words))


def as_variable(name: str) -> str:
    """The name of an input or an output. A short one is a symbol, and stays as it is.

    >>> as_variable("pixel_values"), as_variable("image2"), as_variable("z")
    ('Pixel values', 'Image 2', 'z')
    """
    if len(name) < 4 and name not in _SPELT_OUT:
        return name
    words = re.sub(r"(?<=[a-z])(?=\d)", " ", _in_full(name)).replace("_", " ").split()
    return _capitalised(" ".join(_SPELT_OUT.get(word, word) for word in words)) or name


def as_input(name: str, shape: Sequence[object], others: Container[str]) -> str:
    """
    >>> as_input("x", ("batch", 3, 32, 32), ()), as_input("sample", (4,), ["timestep"]), as_input("x", (4,), ())
    ('Image', 'Noisy input', 'Input')
    """
    if name in ("sample", "hidden_states") and "timestep" in others:
        return "Noisy input"
    if name in ("sample", "hidden_states", "input", "inputs", "inp") or (name in "xX" and "y" not in others):
        return "Image" if len(shape) == 4 and shape[1] == 3 else "Input"
    if re.match("x_(enc|dec)", name):
        name = f"{name[2:]}_input"
    return _INPUTS.get((name, len(shape))) or as_variable(re.sub("_seq$", "_sequence", name))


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
    return "Token embedding" if is_for_tokens else _capitalised(f"{own} embedding".strip())


def are_telling(names: Sequence[str]) -> bool:
    """Whether the names of a split's parts are worth writing on its edges.

    >>> are_telling(["mean", "logvar"]), are_telling(["k", "v"]), are_telling(["x1", "x2"])
    (True, True, False)
    """
    return (
        any(map(is_telling, names)) or {"k", "v"} <= set(map(str.lower, names)) or set(names) == set("ifgo")
    )


def projection(name: str) -> str:
    """What a layer of this name projects to, in attention.

    >>> projection("q_proj"), projection("to_kv"), projection("value_projection"), projection("W_K"), projection("fc")
    ('queries', 'keys, values', 'values', 'keys', '')
    """
    return _PROJECTIONS.get(
        re.sub("^(to|w|linear|fc)_|^w(?=[qkv]$)|_(proj|lin|conv|layer).*", "", name.lower()), ""
    )


def abbreviates(name: str, kind: str) -> bool:
    """Whether an attribute is only short for its class.

    >>> abbreviates("cin", "CompressedInteractionNetwork"), abbreviates("factoratt_crpe", "FactorAttnConvRelPosEnc")
    (True, True)
    >>> abbreviates("encoder", "TextEncoder"), abbreviates("context_encoder", "FeatureEncoder")
    (False, False)
    """
    words = [word.lower() for word in _class_words(kind)]
    starts = "".join(
        f"({word[0]}{''.join(f'{re.escape(letter)}?' for letter in word[1:])})?" for word in words
    )
    short = name.replace("_", "").lower()
    pieces = [piece for piece in name.lower().split("_") if _SPELT_OUT.get(piece, piece.upper()).isupper()]
    is_whole = all(len(piece) > 3 and any(word.startswith(piece) for word in words) for piece in pieces)
    is_whole = is_whole or short in "".join(words) or short == "mlp"
    if len(name) > 1 and kind.startswith(name.upper()):  # an acronym, which the class has in capitals
        return True
    return not is_whole and len(words) > 1 and bool(re.fullmatch(starts, short))


def lists_layers(kind: str) -> bool:
    """Whether a class is called only after the layers that it holds.

    >>> lists_layers("ConvBNAct"), lists_layers("UpsampleConvLayer"), lists_layers("PatchEmbed")
    (True, True, False)
    """
    return bool(_LAYER_WORDS.fullmatch(kind) and re.search("(?i)conv|linear|dense", kind))


def adaptive_norm(kind: str) -> str | None:
    """
    >>> adaptive_norm("AdaptiveInstanceNorm2d"), adaptive_norm("AdaIN"), adaptive_norm("LayerNorm2d")
    ('Adaptive InstanceNorm', 'Adaptive InstanceNorm', None)
    """
    found = re.match(r"(Ada(?:ptive)?|Conditional)(Instance|Layer|Batch|Group|IN|LN)", kind)
    if not found:
        return None
    over = {"IN": "Instance", "LN": "Layer"}.get(found[2], found[2])
    return f"{'Adaptive' if found[1] == 'Ada' else found[1]} {over}Norm"


def is_cryptic(name: str) -> bool:
    """
    >>> is_cryptic("rep"), is_cryptic("fpn"), is_cryptic("neck")
    (True, False, False)
    """
    return bool(re.fullmatch("[a-z]{1,3}", name)) and name not in _SPELT_OUT


def beyond(name: str, title: str) -> str:
    """What a name says that the title doesn't.

    >>> beyond("embed_tokens", "Embedding"), beyond("self_attn_layer_norm", "LayerNorm")
    ('tokens', '')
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
        if word not in _PLAIN and (len(word) > 3 or word.isupper() or word in _SHORT_WORDS)
    ]
    words = [word for word in words if not any(other != word and other.startswith(word) for other in words)]
    return " ".join(dict.fromkeys(word for word in words if word.lower().removesuffix("s")[:6] not in said))


def without_model(kind: str, model: str) -> tuple[str, list[str]]:
    """The start of a class that is the model's name, and the words after that.

    >>> without_model("BigNeoXLayer", "BigNeoXForSpeech"), without_model("ABCViTOutput", "ABCModel")
    (('BigNeoX', ['Layer']), ('ABC', ['ViT', 'Output']))
    """
    family = _OF_A_LIBRARY.sub("", model)
    rest = kind.removeprefix(family)
    if len(family) > 1 and rest != kind and re.match("[A-Z]", rest) and not _ENDS_A_WORD.fullmatch(rest):
        return family, _class_words(rest)
    words, own = _class_words(kind), _class_words(model)
    if len(words) > 3 and len(own) > 2 and words[:2] == own[-2:]:  # the model is one of a larger family
        return "".join(words[:2]), words[2:]
    shared = next((n for n, (a, b) in enumerate(zip(words, [*own, ""])) if a != b), len(words))
    if 0 < shared < min(len(words) - 1, len(own)) and own[shared].startswith(words[shared]):
        shared += 1  # the model's last word has an ending, as `Free` has in `NormFreeNet`
    return "".join(words[:shared]), words[shared:]


def class_title(kind: str, model: str = "") -> str:
    """A class in words, without the model's name if the rest stands alone.

    >>> class_title("BigEncoderLayer", "BigForSpeech"), class_title("BigBlock", "Big"), class_title("_UpBlock2D")
    ('Encoder layer', 'Big block', 'Up block')
    """
    kind = re.sub(r"(?<=[a-z]Conv)(\dd)?(BN|Bn|Norm)(Act[a-z]*|ReLU|Relu)?$", "", kind)
    if (initials := re.fullmatch("([A-Z]{2,})Block", kind)) and re.sub("[^A-Z]", "", model).startswith(
        initials[1]
    ):
        return f"{_OF_A_LIBRARY.sub('', model)} block"
    family, words = without_model(kind, model)
    if not words or (len(words) == 1 and (len(words[0]) < 3 or words[0].lower() in _BARE)):
        is_words = all(re.fullmatch(r"[A-Z][a-z]{3,}", word) for word in _class_words(family))
        is_words = is_words and not (words and _OF_A_LIBRARY.search(model))  # whose family is a proper name
        words = _class_words(kind) if is_words else [family, *words]
    words = [word for at, word in enumerate(words) if at < 2 or word not in ("Continuous", "Single")]
    is_idle = words[-1:] == ["Model"] or (len(words) > 2 and re.fullmatch("[A-Z][a-z]", words[-1]))
    words = words[:-1] if len(words) > 1 and is_idle else words
    words = words[1:] if len(words) > 2 and words[0] == "Basic" else words
    words[1:] = (re.sub(r"(?<=[a-z]{3})\d$", "", word) for word in words[1:])
    plain = [word.lower() if re.fullmatch("[A-Z][a-z]+", word) else word for word in words]
    spelt = {**_IN_A_CLASS, model.lower(): model} if model.isupper() else _IN_A_CLASS
    title = " ".join(spelt.get(word.lower(), word) for word in plain)
    title = re.sub(r"(?i)\b[b-df-hj-np-tv-xz]{3}\b", lambda acronym: acronym[0].upper(), title)
    title = re.sub(r"^([a-z]{2,3}) (?=[A-Z]{3} )", r"\1", title)  # RepVGG
    return _capitalised(re.sub(r"\b(depth|point) wise", r"\1wise", title)) or kind


def _class_words(kind: str) -> list[str]:
    words: list[str] = []
    for word in _CLASS_WORDS.split(re.sub(r"^(\D+)[123][dD](?=$|[A-Z])", r"\1", kind.strip("_"))):
        if words and _ENDS_A_WORD.fullmatch(word):
            words[-1] += word
        else:
            words += filter(None, word.split("_"))
    return words


def _capitalised(text: str) -> str:
    first = "self|cross|feed|pre|post|two|multi|auto"
    second = "attent|forward|activ|way|head|scale|modal|corr|layer (?=perc)|proc"
    compound = rf"(?i)\b({first}) (?={second})"
    return re.sub(compound, r"\1-", text[:1].upper() + text[1:])
