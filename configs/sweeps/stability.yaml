# The region of stable (actor, critic) steps on LQR, as the report's heat map.
env: {name: LQR}
algorithm: noidpg-td
iterations: 2000
batch_size: 32
gamma: 0.9
actor: {policy: linear, features: {bias: false}}
warmup: {observations: scale}
seeds: 8
sweep:
  actor.lr: [0.001, 0.01, 0.1, 1, 10, 100]
  critic.lr: [0.001, 0.01, 0.1, 1, 3, 10]
