# Every shape is right, and it still can't learn. It has three warnings and no error.
name: patch classifier
framework: torch
inputs:
  image: f32[batch, 3, 32, 32]
layers:
  - {name: patches, op: conv, filters: 48, kernel_size: 4, strides: 4}
  - {name: tokens, op: reshape, shape: [batch, 64, 48]}
  - {name: attend, op: attention, heads: 4}
  - {name: mixed, op: add, inputs: [tokens, attend]}
  - {name: pooled, op: mean, axes: [1], inputs: tokens}
  - {name: logits, op: dense, units: 10}
  - {name: classes, op: softmax, axis: 0}
