# A variational autoencoder for MNIST, with both terms of its loss.
name: vae
framework: torch
vars: {latent: 20}
inputs:
  image: f32[batch, 1, 28, 28]
blocks:
  encoder:
    layers:
      - {op: conv, filters: 32, kernel_size: 4, strides: 2, padding: 1, activation: relu}
      - {op: conv, filters: 64, kernel_size: 4, strides: 2, padding: 1, activation: relu}
      - {name: features, op: flatten}
      - {name: mu, op: dense, units: latent}
      - {name: logvar, op: dense, units: latent, inputs: features}
    outputs: [mu, logvar]
  sample:
    inputs: [mu, logvar]
    layers:
      - {op: multiply, inputs: [logvar, 0.5]}
      - {name: std, op: exp}
      - {name: noise, op: random_normal}
      - {name: spread, op: multiply, inputs: [std, noise]}
      - {op: add, inputs: [mu, spread]}
  decoder:
    layers:
      - {op: dense, units: 64*7*7, activation: relu}
      - {op: reshape, shape: [batch, 64, 7, 7]}
      - {op: conv_transpose, filters: 32, kernel_size: 4, strides: 2, padding: 1, activation: relu}
      - {op: conv_transpose, filters: 1, kernel_size: 4, strides: 2, padding: 1, activation: sigmoid}
  divergence:
    label: KL from N(0, 1)
    opaque: true
    inputs: [mu, logvar]
    layers:
      - {name: variance, op: exp, inputs: logvar}
      - {name: mu_squared, op: square, inputs: mu}
      - {name: moment, op: add, inputs: [variance, mu_squared]}
      - {op: subtract, inputs: [moment, logvar, 1]}
      - {name: total, op: sum}
      - {op: multiply, inputs: [total, 0.5]}
layers:
  - {name: encoder, op: encoder}
  - {name: z, op: sample, inputs: [encoder.mu, encoder.logvar]}
  - {name: decoder, op: decoder}
  - {name: reconstruction, op: binary_cross_entropy, reduction: sum, inputs: [decoder, image]}
  - {name: kl, op: divergence, inputs: [encoder.mu, encoder.logvar]}
outputs: {decoded: decoder, reconstruction: reconstruction, kl: kl}
