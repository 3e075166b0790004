# Needs the playground extra.
env: {name: playground/CheetahRun}
algorithm: noidpg-td
iterations: 200000
batch_size: 32
gamma: 0.99
noise: 0.4
actor: {hidden: [64, 64], lr: 2e-4, decay: 1, decay_after: 40000}
critic: {hidden: [128, 128], lr: 5e-4, baseline_lr: 0.001, decay: 0.5, decay_after: 40000}
sampling: {restart: 0.001, correlation: 0}
eval: {every: 20000, episodes: 8, test_episodes: 16}
warmup: {steps: 64}  # no sensor first moves later
