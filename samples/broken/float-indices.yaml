name: bigram
inputs:
  sequence: f32[4, 8]
layers:
  - op: embedding
    vocab_size: 65
    embedding_size: 65
