# Degris's pendulum with Silver et al.'s features: 10 tilings of 10 x 10 cells.
env: {name: DegrisPendulum}
algorithm: dpg-tdc
iterations: 8000
batch_size: 32
gamma: 0.995
noise: 0.8
actor: {policy: linear, features: {kind: tile, tilings: 10, bins: 10}, natural: true, lr: 0.1}
critic: {lr: 1, baseline_lr: 2, curvature: none}
sampling: {restart: 0.002, correlation: 0.95}
eval: {episodes: 1, test_episodes: 1}  # the task is deterministic
