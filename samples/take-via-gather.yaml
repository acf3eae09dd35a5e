# `take` puts the indices' axes where the taken axis stood; `gather` always puts them first.
# So taking along a middle axis is a gather and then a transpose.
name: take-via-gather
inputs:
  table: f32[batch, 5, 3]
  indices: i32[4, 6]
blocks:
  take_middle:
    inputs: [x, indices]
    layers:
      - {name: coordinates, op: new_axis, inputs: indices, axis: -1}
      - {op: gather, inputs: [x, coordinates], axes: [1], expect: "f32[4, 6, batch, 3]"}
      - {op: transpose, axes: [2, 0, 1, 3]}
layers:
  - name: direct
    op: take
    inputs: [table, indices]
    axis: 1
    expect: f32[batch, 4, 6, 3]
  - name: via_gather
    op: take_middle
    inputs: [table, indices]
    expect: f32[batch, 4, 6, 3]
outputs: [direct, via_gather]
