# Swin-T: attention inside windows, which every second block shifts. It leaves out the mask of the shifted windows.
name: swin
framework: torch
vars: {width: 96, window: 7, depths: [2, 2, 6, 2], classes: 1000}
inputs:
  image: f32[batch, 3, 224, 224]
blocks:
  window_attention:
    inputs: {x: "f32[b, h, w, c]"}
    layers:
      - {name: windows, op: rearrange, pattern: b (i p) (j q) c -> (b i j) (p q) c, sizes: {p: window, q: window}}
      - {name: bias_table, op: param, shape: [(2*window - 1)**2, c//32]}
      - {name: offsets, op: constant, dtype: i64, shape: [window**2, window**2]}
      - {op: take, axis: 0, inputs: [bias_table, offsets]}
      - {name: bias, op: rearrange, pattern: q k heads -> 1 heads q k}
      - {name: attention, op: attention, heads: c//32, inputs: {query: windows, mask: bias}}
      - op: rearrange
        pattern: (b i j) (p q) c -> b (i p) (j q) c
        sizes: {i: h//window, j: w//window, p: window}
  shifted_attention:
    layers:
      - {op: roll, shift: -(window//2), axes: [1, 2]}
      - {name: windows, op: window_attention}
      - {op: roll, shift: window//2, axes: [1, 2]}
  swin_block:
    vars: {attend: window_attention}
    inputs: {x: "f32[b, h, w, c]"}
    layers:
      - layer_norm
      - {name: attention, op: attend}
      - {name: attended, op: add, inputs: [x, attention]}
      - layer_norm
      - {name: up, op: dense, units: 4*c, activation: gelu}
      - {name: down, op: dense, units: c}
      - {op: add, inputs: [attended, down]}
  pair:
    layers:
      - {name: regular, op: swin_block, label: W-MSA}
      - {name: shifted, op: swin_block, label: SW-MSA, attend: shifted_attention}
  patch_merging:
    inputs: {x: "f32[b, h, w, c]"}
    layers:
      - {op: pixel_unshuffle, scale: 2, channels: last}
      - layer_norm
      - {op: dense, units: 2*c, use_bias: false}
layers:
  - {name: patches, op: conv, filters: width, kernel_size: 4, strides: 4}
  - {op: transpose, axes: [0, 2, 3, 1]}
  - layer_norm
  - {name: stage1, op: pair, repeat: "depths[0]//2"}
  - patch_merging
  - {name: stage2, op: pair, repeat: "depths[1]//2"}
  - patch_merging
  - {name: stage3, op: pair, repeat: "depths[2]//2"}
  - patch_merging
  - {name: stage4, op: pair, repeat: "depths[3]//2"}
  - layer_norm
  - {op: mean, axes: [1, 2]}
  - {name: head, op: dense, units: classes}
