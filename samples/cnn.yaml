# A small convolutional classifier for MNIST.
inputs:
  image: f32[batch, 28, 28, 1]
layers:
  - {op: conv, filters: 32, kernel_size: 3, activation: relu}
  - {op: max_pool, kernel_size: 2}
  - {op: conv, filters: 64, kernel_size: 3, activation: relu}
  - {op: max_pool, kernel_size: 2}
  - flatten
  - {op: dropout, rate: 0.5}
  - {name: logits, op: dense, in_features: 1600, units: 10, expect: "f32[batch, 10]"}
