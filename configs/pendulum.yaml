env: {name: Pendulum-v1}
algorithm: noidpg-td
iterations: 12000
batch_size: 64
gamma: 0.99
noise: 0.6
# The best policy is bang-bang, which clipping reaches and a tanh only nears.
actor:
  policy: linear
  features: {kind: rbf, count: 512, width: 1.5}
  squash: false
  natural: true
  lr: 0.012
critic: {lr: 2, baseline_lr: 20, centering: 0.1}
sampling: {restart: 0.02, correlation: 0.9}
eval: {episodes: 128}
warmup: {steps: 64}  # no sensor first moves later
