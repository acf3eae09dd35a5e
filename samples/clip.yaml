# CLIP ViT-B/32: a tower for images, one for texts, and the score of every pair.
name: clip
framework: torch
vars: {embed: 512}
inputs:
  image: f32[images, 3, 224, 224]
  text: i64[texts, 77]
blocks:
  residual:
    vars: {causal: false}
    inputs: {x: "f32[b, n, width]"}
    layers:
      - layer_norm
      - {name: attention, op: attention, heads: width//64, causal: causal}
      - {name: attended, op: add, inputs: [x, attention]}
      - layer_norm
      - {name: up, op: dense, units: 4*width, activation: quick_gelu}
      - {name: down, op: dense, units: width}
      - {op: add, inputs: [attended, down]}
  image_encoder:
    layers:
      - {op: conv, filters: 768, kernel_size: 32, strides: 32, use_bias: false}
      - {name: patches, op: rearrange, pattern: b c h w -> b (h w) c}
      - {name: class_token, op: param, shape: [768]}
      - {name: class_tokens, op: broadcast, shape: [images, 1, 768]}
      - {op: concatenate, axis: 1, inputs: [class_tokens, patches]}
      - {op: positional_encoding, learned: true}
      - layer_norm
      - {name: transformer, op: residual, repeat: 12}
      - {op: index, at: ":, 0"}
      - layer_norm
      - {name: projection, op: dense, units: embed, use_bias: false}
      - normalize
  text_encoder:
    layers:
      - {op: embedding, vocab_size: 49408, embedding_size: 512}
      - {op: positional_encoding, learned: true}
      - {name: transformer, op: residual, causal: true, repeat: 12}
      - {name: states, op: layer_norm}
      - {op: argmax, axis: -1, inputs: x, description: The end token has the highest id.}
      - {name: end, op: index, at: ":, None, None"}
      - {op: take_along_axis, axis: 1, inputs: [states, end]}
      - {op: index, at: ":, 0"}
      - {name: projection, op: dense, units: embed, use_bias: false}
      - normalize
layers:
  - {name: image_encoder, op: image_encoder, inputs: image}
  - {name: text_encoder, op: text_encoder, inputs: text}
  - {name: similarity, op: einsum, equation: "id,td->it", inputs: [image_encoder, text_encoder]}
  - {name: logit_scale, op: param, shape: []}
  - {name: scale, op: exp}
  - {name: logits, op: multiply, inputs: [similarity, scale]}
