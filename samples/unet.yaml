# A U-Net for any image size. modelviz works out which sizes its skip connections allow.
name: unet
framework: torch
vars: {base: 64, classes: 2}
inputs:
  image: f32[batch, 3, height, width]
blocks:
  convs:
    vars: {filters: 64}
    inputs: [x]
    layers:
      - {op: conv, filters: filters, kernel_size: 3, padding: 1, activation: relu}
      - {op: conv, filters: filters, kernel_size: 3, padding: 1, activation: relu}
  down:
    vars: {filters: 64}
    inputs: [x]
    layers:
      - {op: max_pool, kernel_size: 2}
      - {name: convs, op: convs, filters: filters}
  up:
    vars: {filters: 64}
    inputs: [x, skip]
    layers:
      - {name: enlarge, op: conv_transpose, inputs: x, filters: filters, kernel_size: 2, strides: 2}
      - {name: join, op: concatenate, inputs: [skip, enlarge], axis: 1}
      - {name: convs, op: convs, filters: filters}
layers:
  - {name: stem, op: convs, filters: base}
  - {name: down1, op: down, filters: 2*base}
  - {name: down2, op: down, filters: 4*base}
  - {name: down3, op: down, filters: 8*base}
  - {name: down4, op: down, filters: 16*base}
  - {name: up1, op: up, inputs: [down4, down3], filters: 8*base}
  - {name: up2, op: up, inputs: [up1, down2], filters: 4*base}
  - {name: up3, op: up, inputs: [up2, down1], filters: 2*base}
  - {name: up4, op: up, inputs: [up3, stem], filters: base}
  - {name: logits, op: conv, filters: classes, expect: "f32[batch, classes, height, width]"}
