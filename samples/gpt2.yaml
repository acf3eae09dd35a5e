# GPT-2 small, with its head tied to the embedding: 124,439,808 parameters.
name: gpt2
framework: torch
vars: {vocab: 50257, context: 1024, width: 768, heads: 12, depth: 12}
inputs:
  tokens: i64[batch, seq]
blocks:
  mlp:
    inputs: [x]
    layers:
      - {name: up, op: dense, units: 4*width}
      - gelu
      - {name: down, op: dense, units: width}
  decoder:
    inputs: [x]
    layers:
      - layer_norm
      - {name: attention, op: attention, heads: heads, causal: true}
      - {name: attended, op: add, inputs: [x, attention]}
      - layer_norm
      - {name: mlp, op: mlp}
      - {op: add, inputs: [attended, mlp]}
layers:
  - {name: embed, op: embedding, vocab_size: vocab, embedding_size: width}
  - {name: positions, op: iota, shape: [seq]}
  - {name: position_embed, op: embedding, vocab_size: context, embedding_size: width}
  - {op: add, inputs: [embed, position_embed]}
  - {name: decoder, op: decoder, repeat: depth}
  - {name: final_norm, op: layer_norm}
  - name: logits
    op: dense
    units: vocab
    use_bias: false
    shares: embed
    expect: f32[batch, seq, vocab]
