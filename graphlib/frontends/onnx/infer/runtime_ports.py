"""The inputs and outputs of onnxruntime's own operators, which the onnx package doesn't know.

Each port is `name:type`, with `?` after an optional input. A type is a dtype, `any`, or a variable that stands for
one dtype throughout the node: F and G for floats, Q, R and S for bytes. Later runtimes may add inputs at the end.
"""

_QUANTIZED = "x:Q x_scale:f32 x_zero_point:Q?"
_RESULT = "y_scale:f32 y_zero_point:Q? -> y:Q"

_TABLE = {
    "Gelu QuickGelu": "x:F -> y:F",
    "FastGelu BiasGelu BiasSplitGelu BiasSoftmax": "x:F bias:F? -> y:F",
    "BiasAdd": "x:F bias:F skip:F -> y:F",
    "BiasDropout": "x:F bias:F skip:F? ratio:G? training_mode:bool? -> y:F mask:bool",
    "SkipLayerNormalization": "x:F skip:F gamma:F beta:F? bias:F? -> y:F mean:f32 spread:f32 sum:F",
    "SkipSimplifiedLayerNormalization": "x:F skip:F gamma:F bias:F? -> y:F mean:f32 spread:f32 sum:F",
    "GroupNorm": "x:F gamma:G beta:G -> y:F",
    "SkipGroupNorm": "x:F gamma:G beta:G skip:F bias:F? -> y:F sum:F",
    "EmbedLayerNormalization": """ids:i32 segment_ids:i32? words:F positions:F segments:F? gamma:F beta:F
        mask:i32? position_ids:i32? -> y:F mask_index:i32 sum:F""",
    "QEmbedLayerNormalization": """ids:i32 segment_ids:i32? words:Q positions:Q segments:Q? gamma:Q beta:Q
        mask:i32? -> y:f32 mask_index:i32""",
    "Attention": "x:F w:F bias:F? mask:i32? past:F? attention_bias:F? -> y:F present:F",
    "QAttention": """x:Q w:R bias:F x_scale:F w_scale:F mask:i32? x_zero_point:Q? w_zero_point:R? past:F?
        -> y:F present:F""",
    "MultiHeadAttention": """query:F key:F? value:F? bias:F? mask:i32? attention_bias:F? past_key:F?
        past_value:F? past_length:i32? -> y:F present_key:F present_value:F""",
    "GroupQueryAttention": """query:F key:F? value:F? past_key:any? past_value:any? lengths:i32 total:i32
        cos_cache:F? sin_cache:F? -> y:F present_key:any present_value:any""",
    "RotaryEmbedding": "x:F position_ids:i64 cos_cache:F sin_cache:F -> y:F",
    "FusedConv NhwcConv": "x:F w:F B:F? addend:F? -> y:F",
    "FusedGemm FusedMatMul GemmFastGelu": "a:F b:F bias:F? -> y:F",
    "QGemm": """a:Q a_scale:f32 a_zero_point:Q b:R b_scale:f32 b_zero_point:R C:i32? y_scale:f32?
        y_zero_point:S? -> y:any""",
    "DynamicQuantizeMatMul": "a:F b:R b_scale:F b_zero_point:R? bias:F? -> y:F",
    "MatMulIntegerToFloat": "a:Q b:R a_scale:F b_scale:F a_zero_point:Q? b_zero_point:R? bias:F? -> y:F",
    "MatMulNBits": "a:F packed:u8 scales:F b_zero_point:any? groups:i32? bias:F? -> y:F",
    "MatMulBnb4": "a:F packed:u8 scales:F -> y:F",
    "GatherBlockQuantized": "packed:any indices:any scales:F x_zero_point:any? -> y:F",
    "DynamicQuantizeLSTM": """x:F w:Q r:Q B:F? lengths:i32? hidden:F? cell:F? peepholes:F? w_scale:F
        w_zero_point:Q r_scale:F r_zero_point:Q -> y:F hidden:F cell:F""",
    "QLinearAdd QLinearMul": f"{_QUANTIZED} b:Q b_scale:f32 b_zero_point:Q? {_RESULT}",
    "QLinearWhere": f"condition:bool {_QUANTIZED} b:Q b_scale:f32 b_zero_point:Q? {_RESULT}",
    "QLinearSigmoid QLinearLeakyRelu QLinearSoftmax": f"{_QUANTIZED} {_RESULT}",
    "QLinearAveragePool QLinearGlobalAveragePool": f"{_QUANTIZED} {_RESULT}",
    "QLinearConcat": _RESULT,
    "QLinearConv": f"{_QUANTIZED} w:R w_scale:f32 w_zero_point:R y_scale:f32 y_zero_point:S B:i32? -> y:S",
    "NhwcMaxPool": "x:any -> y:any",
    "QuantizeLinear DequantizeLinear": "x:any x_scale:F x_zero_point:any? -> y:any",
}

RUNTIME_PORTS = {name: ports for names, ports in _TABLE.items() for name in names.split()}
