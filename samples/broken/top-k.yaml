# This runs, but never learns: only indices leave `best`, and they carry no gradient.
name: next-token
inputs:
  sequence: u32[4, 8]
layers:
  - {op: embedding, vocab_size: 65, embedding_size: 65}
  - sigmoid
  - {name: best, op: top_k, k: 1}
  - {op: squeeze, inputs: best.indices}
