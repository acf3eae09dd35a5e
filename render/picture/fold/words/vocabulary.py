"""The abbreviations and conventions of the field, and the words that say nothing."""

from __future__ import annotations

PROPER_NAMES = ("Fourier", "Gaussian")
SPELT_OUT = {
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
    "blk": "block",
    "blks": "blocks",
    "loc": "location",
    "desc": "descriptors",
    "seg": "segmentation",
    "caps": "capsules",
    "bboxes": "boxes",
    "topk": "top-k",
    "mu": "mean",
    "rnns": "RNNs",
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
    "aggr": "aggregation",
    "classif": "classifier",
    "dst": "destination",
    "freq": "frequency",
    "freqs": "frequencies",
    "imag": "imaginary",
    "mag": "magnitude",
    "mem": "memory",
    "mol": "molecule",
    "org": "original",
    "orig": "original",
    "const": "constant",
    "fea": "features",
    "nbr": "neighbour",
    "conf": "confidence",
    "msg": "message",
    "prev": "previous",
    "propagate": "message passing",
    "resid": "residual",
    "tot": "total",
    "vec": "vector",
    "wav": "waveform",
    "enh": "enhanced",
    "ctrl": "control",
    "vocab": "vocabulary",
    "nll": "negative log-likelihood",
    "logdet": "log-determinant",
    "spect": "spectrogram",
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
            "AdaIN",
            "RBF",
            "UNet",
            *PROPER_NAMES,
        )
    },
}
INPUTS = {
    ("pixel_values", 4): "Image",
    ("pixel_values", 5): "Video",
    ("input_features", 3): "Audio features",
    ("input_values", 2): "Waveform",
    ("input_values", 3): "Input",
    ("x_mark_enc", 3): "Encoder time features",
    ("x_mark_dec", 3): "Decoder time features",
    ("adj", 2): "Adjacency matrix",
    ("edge_index", 2): "Graph edges",
    ("mel", 3): "Mel spectrogram",
    ("xyz", 3): "Points",
    ("pooled_projections", 2): "Pooled text embedding",
    ("batch", 1): "Graph of each node",
    ("idx", 2): "Input tokens",
    ("input_ids", 2): "Input tokens",
    ("decoder_input_ids", 2): "Decoder input tokens",
    ("encoder_hidden_states", 3): "Context",
}
"""What the names that libraries give to inputs mean, at the rank that the convention has."""

ARGUMENTS = {
    **dict.fromkeys(("skip", "skip_input", "skip_x", "x_skip", "res_hidden_states"), "Skip connection"),
    **dict.fromkeys(("emb", "c", "cond"), "Conditioning"),
    **dict.fromkeys(("t", "t_emb", "time_emb", "temb"), "Time embedding"),
    "encoder_hidden_states": "Context",
    "adj": "Adjacency matrix",
    "edge_index": "Graph edges",
}
"""What the usual names of a block's parameters mean."""

_PLAIN_WORDS = """layer layers block blocks stage stages features model module modules net network main body seq
    sequential conv convs deconv convolution convolutional norm norms fc linear linears lin dense act activation relu
    gelu pool maxpool avgpool avg max global projection project out output outputs input weight final pre post ops
    self attention attentions resnets mixed branch cell table hidden states result res ret kxk pwl dwconv pwconv
    depthwise pointwise normrelu convrelu intermediate outc embedder level base node quant labels ID matmul
    part first last after before ending tables point depth inter einsum submodule init unit stride upconv downconv"""
PLAIN = frozenset(_PLAIN_WORDS.split())
"""Words for any layer at all. A name of only these says no more than the layer's kind does."""

PROJECTIONS = {
    **dict.fromkeys(("q", "query", "qs"), "queries"),
    **dict.fromkeys(("k", "key", "ks"), "keys"),
    **dict.fromkeys(("v", "value", "vs"), "values"),
    "qk": "queries, keys",
    "kv": "keys, values",
    "qkv": "queries, keys, values",
}
SHORT_WORDS = ("key", "std", "low", "box")
"""Those that say something about a layer."""

_LOWER_CASE = """a act add age all an and any arc arm as at avg bag be big bin bit box by cap cat cos cut day dim do dot
    end exp eye fit fix for fly gap gen get go has hat hop hot hub if in is its job key lag law leg let lin lip log low
    map mat max mel mid min mix mod mul net new no non not now num odd of off old on one or out own pad pan per pre put
    raw ray red ref reg rel rep res row run sea seq set sin six sky soft std sub sum tag tap ten the tip to top tri two
    up use val var via vis way web win xyz air bed bus car cow dog ear gas gym ice lab man oil pay sex sun tax
    eta tau phi psi rho chi pi nu xi"""
LOWER_CASE = frozenset(_LOWER_CASE.split())
"""Any other word of two or three letters is taken for an acronym."""

ROTARY = r"rotary|\brope|_rope|rot_emb"
"""In the name of a function that applies rotary position embeddings."""
