# Mixtral 8x7B, a mixture of experts: each token gets the best 2 of 8.
name: mixtral
framework: torch
param_dtype: bf16
vars: {vocab: 32000, width: 4096, hidden: 14336, depth: 32, experts: 8, chosen: 2}
inputs:
  tokens: i64[batch, seq]
blocks:
  expert:
    layers:
      - {name: gate, op: dense, units: hidden, use_bias: false, activation: silu}
      - {name: up, op: dense, units: hidden, use_bias: false, inputs: x}
      - {op: multiply, inputs: [gate, up]}
      - {name: down, op: dense, units: width, use_bias: false}
  mixture:
    layers:
      - {name: router, op: dense, units: experts, use_bias: false}
      - {name: top, op: top_k, k: chosen}
      - {name: weights, op: softmax}
      - {name: expert, op: expert, copies: experts, inputs: x}
      - {name: answers, op: stack, axis: 2}
      - {name: which, op: new_axis, axis: -1, inputs: top.indices}
      - {name: best, op: take_along_axis, axis: 2, inputs: [answers, which]}
      - {op: einsum, equation: "bsk,bskd->bsd", inputs: [weights, best]}
  decoder:
    layers:
      - rms_norm
      - {name: attention, op: attention, heads: 32, kv_heads: 8, causal: true, rotary: true, use_bias: false}
      - {name: attended, op: add, inputs: [x, attention]}
      - rms_norm
      - {name: mixture, op: mixture}
      - {op: add, inputs: [attended, mixture]}
layers:
  - {name: embed, op: embedding, vocab_size: vocab, embedding_size: width}
  - {name: decoder, op: decoder, repeat: depth}
  - rms_norm
  - {name: logits, op: dense, units: vocab, use_bias: false}
