# The Vision Transformer ViT-B/16, for 1,000 classes: 86,567,656 parameters.
name: vit
framework: torch
vars: {size: 224, patch: 16, width: 768, heads: 12, depth: 12, classes: 1000}
inputs:
  image: f32[batch, 3, size, size]
blocks:
  embeddings:
    inputs: [image]
    layers:
      - {name: patches, op: conv, filters: width, kernel_size: patch, strides: patch}
      - {name: sequence, op: rearrange, pattern: b c h w -> b (h w) c}
      - {name: class_token, op: param, shape: [1, 1, width]}
      - {name: class_tokens, op: broadcast, shape: [batch, 1, width]}
      - {name: tokens, op: concatenate, inputs: [class_tokens, sequence], axis: 1}
      - {name: positions, op: param, shape: [1, (size//patch) * (size//patch) + 1, width]}
      - {op: add, inputs: [tokens, positions]}
  mlp:
    inputs: [x]
    layers:
      - {name: up, op: dense, units: 4*width}
      - gelu
      - {name: down, op: dense, units: width}
  encoder:
    inputs: [x]
    layers:
      - layer_norm
      - {name: attention, op: attention, heads: heads}
      - {name: attended, op: add, inputs: [x, attention]}
      - layer_norm
      - {name: mlp, op: mlp}
      - {op: add, inputs: [attended, mlp]}
layers:
  - {name: embed, op: embeddings}
  - {name: encoder, op: encoder, repeat: depth}
  - {name: final_norm, op: layer_norm}
  - {name: first_token, op: slice_along_axis, axis: 1, start_index: 0, len: 1}
  - {op: squeeze, axes: [1]}
  - {name: logits, op: dense, units: classes, expect: "f32[batch, classes]"}
