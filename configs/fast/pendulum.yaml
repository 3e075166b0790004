# Tuned for the least time to a return of -170.
env: {name: Pendulum-v1}
algorithm: noidpg-td
iterations: 250
batch_size: 32
gamma: 0.987
noise: 0.8
actor:
  policy: linear
  features: {kind: rbf, count: 128, width: 1.9}
  natural: true
  lr: 0.42
critic: {lr: 3, baseline_lr: 16, centering: 0.07}
sampling: {restart: 0.023, correlation: 0.38}
warmup: {chains: 32, steps: 32}
