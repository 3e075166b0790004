# 24 points drawn jointly from three ranges, for each of two algorithms.
env: {name: Swimmer-misc}
iterations: 1000
gamma: 0.95
eval: {every: 250, episodes: 8, test_episodes: 32}
seeds: 3
samples: 24
sweep:
  algorithm: [dpg-td, noidpg-td]
  actor.lr: {log_uniform: [1e-4, 1e-2]}
  critic.lr: {log_uniform: [1e-4, 1e-2]}
  noise: {uniform: [0.1, 1.0]}
