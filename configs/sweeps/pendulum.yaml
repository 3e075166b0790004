# 64 triples of step sizes x 16 seeds = 1,024 runs, from one compilation.
env: {name: Pendulum-v1}
algorithm: noidpg-td
iterations: 1000
batch_size: 32
gamma: 0.975
noise: 0.9
actor: {policy: linear, features: {kind: rbf, count: 128, width: 2}, natural: true}
sampling: {restart: 0.03, correlation: 0.3}
eval: {every: 250, episodes: 16, test_episodes: 32}
seeds: 16
sweep:
  actor.lr: [0.03, 0.1, 0.3, 1]
  critic.lr: [0.3, 1, 3, 10]
  critic.baseline_lr: [1, 3, 10, 30]
warmup: {steps: 64}  # no sensor first moves later
