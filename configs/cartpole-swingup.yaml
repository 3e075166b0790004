# Needs the playground extra.
env: {name: playground/CartpoleSwingup}
algorithm: noidpg-td
iterations: 150000
gamma: 0.985
noise: 0.3
actor: {lr: 2e-4, decay: 1, decay_after: 30000}
critic: {lr: 6e-4, baseline_lr: 0.0016}
sampling: {restart: 0.001, correlation: 0.9}
eval: {every: 5000, episodes: 16}
warmup: {steps: 64}  # no sensor first moves later
