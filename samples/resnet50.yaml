# ResNet-50 as torchvision builds it: 25,557,032 parameters.
name: resnet50
framework: torch
vars: {classes: 1000}
inputs:
  image: f32[batch, 3, 224, 224]
blocks:
  # The first block of a stage changes the shape, so its shortcut is a convolution.
  projection:
    vars: {width: 64, stride: 1}
    inputs: [x]
    layers:
      - {name: reduce, op: conv, filters: width, use_bias: false}
      - batch_norm
      - relu
      - {name: filter, op: conv, filters: width, kernel_size: 3, strides: stride, padding: 1, use_bias: false}
      - batch_norm
      - relu
      - {name: expand, op: conv, filters: 4*width, use_bias: false}
      - {name: branch, op: batch_norm}
      - {name: project, op: conv, inputs: x, filters: 4*width, strides: stride, use_bias: false}
      - {name: shortcut, op: batch_norm}
      - {op: add, inputs: [shortcut, branch]}
      - relu
  bottleneck:
    vars: {width: 64}
    inputs: [x]
    layers:
      - {name: reduce, op: conv, filters: width, use_bias: false}
      - batch_norm
      - relu
      - {name: filter, op: conv, filters: width, kernel_size: 3, padding: 1, use_bias: false}
      - batch_norm
      - relu
      - {name: expand, op: conv, filters: 4*width, use_bias: false}
      - {name: branch, op: batch_norm}
      - {op: add, inputs: [x, branch]}
      - relu
  stage:
    vars: {width: 64, stride: 2, depth: 3}
    inputs: [x]
    layers:
      - {name: entry, op: projection, width: width, stride: stride}
      - {name: body, op: bottleneck, width: width, repeat: depth - 1}
layers:
  - {name: stem, op: conv, filters: 64, kernel_size: 7, strides: 2, padding: 3, use_bias: false}
  - batch_norm
  - relu
  - {op: max_pool, kernel_size: 3, strides: 2, padding: 1}
  - {name: stage1, op: stage, width: 64, depth: 3, stride: 1}
  - {name: stage2, op: stage, width: 128, depth: 4}
  - {name: stage3, op: stage, width: 256, depth: 6}
  - {name: stage4, op: stage, width: 512, depth: 3}
  - global_avg_pool
  - {name: logits, op: dense, units: classes, expect: "f32[batch, classes]"}
