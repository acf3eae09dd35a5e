# Three independent faults along one path. Running it would show only the first.
name: three-faults
framework: torch
inputs:
  image: f64[batch, 3, 32, 32]
layers:
  - {op: conv, filters: 16, kernel_size: 3, padding: 1, activation: relu}
  - {op: max_pool, kernel_size: 2}
  - {op: conv, filters: 32, kernel_size: 3, padding: 1, activation: relu}
  - {op: group_norm, num_groups: 5}
  - flatten
  - {name: logits, op: dense, in_features: 2048, units: 10}
