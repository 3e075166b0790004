# A linear gain for a system that need not be stable: set env.params.A, B, Q, R and noise_std.
# It serves dpg-td, noidpg-td and dpg-tdc alike.
env: {name: LQR}
algorithm: noidpg-td
iterations: 50000
batch_size: 64
gamma: 0.99
# At a low gamma every gain has a finite cost, and its optimum is a start for the next
# (Perdomo, Umenberger and Simchowitz, 2021).
ramp: {gamma: 0.3, iterations: 30000}
noise: 0.2
# Adafactor's steps are relative to the gain, and the critic's to the states, so any scale serves.
actor:
  policy: linear
  features: {bias: false}
  natural: true
  optimizer: adafactor
  lr: 0.01
  decay: 1
  decay_after: 2000
  average: 0.2
critic:
  whiten: true # up to about 5 states; raise batch_size for more
  normalize: true
  lr: 0.1
  baseline_lr: 1
  curvature: constant
  centering: 0.9
  eta: 0.02
sampling: {restart: 0.03}
warmup: {observations: raw, chains: 512, steps: 2}
eval: {every: 1000, episodes: 64}
