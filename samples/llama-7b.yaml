# Llama 7B: 6,738,415,616 parameters.
# For 70B: --set width=8192 --set hidden=28672 --set heads=64 --set kv_heads=8 --set depth=80
name: llama-7b
framework: torch
param_dtype: bf16
vars: {vocab: 32000, width: 4096, hidden: 11008, heads: 32, kv_heads: heads, depth: 32}
inputs:
  tokens: i64[batch, seq]
blocks:
  swiglu:
    inputs: [x]
    layers:
      - {name: gate, op: dense, units: hidden, use_bias: false, activation: silu}
      - {name: up, op: dense, inputs: x, units: hidden, use_bias: false}
      - {op: multiply, inputs: [gate, up]}
      - {name: down, op: dense, units: width, use_bias: false}
  decoder:
    inputs: [x]
    layers:
      - rms_norm
      - name: attention
        op: attention
        heads: heads
        kv_heads: kv_heads
        use_bias: false
        causal: true
        rotary: true
      - {name: attended, op: add, inputs: [x, attention]}
      - rms_norm
      - {name: mlp, op: swiglu}
      - {op: add, inputs: [attended, mlp]}
layers:
  - {name: embed, op: embedding, vocab_size: vocab, embedding_size: width}
  - {name: decoder, op: decoder, repeat: depth}
  - {name: final_norm, op: rms_norm}
  - {name: logits, op: dense, units: vocab, use_bias: false, expect: "bf16[batch, seq, vocab]"}
