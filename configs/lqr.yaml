# A linear gain for any stable system: set env.params.A, B, Q, R and noise_std.
# It serves dpg-td, noidpg-td and dpg-tdc alike.
env: {name: LQR}
algorithm: noidpg-td
iterations: 25000
batch_size: 64
gamma: 0.99
noise: 0.2
# Adam and the normalised critic make the steps independent of the system's scale.
actor:
  policy: linear
  features: {bias: false}
  natural: true
  optimizer: adam
  lr: 1e-3
  decay: 1
  decay_after: 1000
critic: {normalize: true, lr: 0.3, baseline_lr: 1, curvature: constant, centering: 0.9, eta: 0.02}
sampling: {restart: 0.015}
warmup: {observations: raw, chains: 512, steps: 2}
eval: {every: 1000, episodes: 64}
