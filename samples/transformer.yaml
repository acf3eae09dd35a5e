# The base model of "Attention Is All You Need" (Vaswani et al., 2017).
name: Transformer
framework: torch
vars: {width: 512, heads: 8, depth: 6, vocab: 37000}
inputs:
  source: i64[batch, src]
  target: i64[batch, tgt]
blocks:
  feed_forward:
    label: Feed forward
    opaque: true
    layers:
      - {op: dense, units: 4*width, activation: relu}
      - {op: dense, units: width}
  encoder_layer:
    layers:
      - {name: attend, op: attention, heads: heads, label: Self-attention}
      - {op: add, inputs: [x, attend]}
      - {name: norm, op: layer_norm, label: Norm}
      - {name: mix, op: feed_forward}
      - {op: add, inputs: [norm, mix]}
      - {op: layer_norm, label: Norm}
  decoder_layer:
    inputs: [x, memory]
    layers:
      - {name: attend, op: attention, heads: heads, causal: true, inputs: x, label: Masked self-attention}
      - {op: add, inputs: [x, attend]}
      - {name: norm1, op: layer_norm, label: Norm}
      - {name: recall, op: attention, heads: heads, inputs: [norm1, memory], label: Cross-attention}
      - {op: add, inputs: [norm1, recall]}
      - {name: norm2, op: layer_norm, label: Norm}
      - {name: mix, op: feed_forward}
      - {op: add, inputs: [norm2, mix]}
      - {op: layer_norm, label: Norm}
layers:
  - {name: embed, op: embedding, vocab_size: vocab, embedding_size: width, inputs: source, label: Input embedding}
  - {op: multiply, inputs: [embed, sqrt(width)]}
  - {op: positional_encoding, label: Positional encoding}
  - {name: encoder, op: encoder_layer, repeat: depth, label: Encoder}
  - {name: tied, op: embedding, vocab_size: vocab, embedding_size: width, inputs: target, shares: embed, label: Output embedding}
  - {op: multiply, inputs: [tied, sqrt(width)]}
  - {name: placed, op: positional_encoding, label: Positional encoding}
  - {name: decoder, op: decoder_layer, repeat: depth, inputs: [placed, encoder], label: Decoder}
  - {name: logits, op: dense, units: vocab, use_bias: false, shares: embed, label: Linear}
  - {name: probabilities, op: softmax, label: Softmax}
