# Degris's pendulum with Silver et al.'s features: 10 tilings of 10 x 10 cells.
env: {name: DegrisPendulum}
algorithm: dpg-tdc
iterations: 7500
batch_size: 32
gamma: 0.996
noise: 1.2
actor: {policy: linear, features: {kind: tile, tilings: 10, bins: 10}, natural: true, lr: 0.02}
critic: {lr: 0.4, baseline_lr: 15, eta: 0.01, curvature: none}
sampling: {restart: 0.003, correlation: 0.95}
eval: {episodes: 1, test_episodes: 1}  # the task is deterministic
warmup: {steps: 64}  # no sensor first moves later
