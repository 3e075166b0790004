env: {name: MountainCarContinuous-v0}
algorithm: noidpg-td
iterations: 500
batch_size: 16
gamma: 0.99
noise: 8
actor: {policy: linear, lr: 1.7, saturation_penalty: 0.01}
critic: {lr: 0.37, baseline_lr: 0.065, centering: 0.12}
sampling: {correlation: 0.975}
warmup: {chains: 8, steps: 128}
eval: {every: 50}
