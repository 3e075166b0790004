# Tuned for the least time to a return of 90.
env: {name: MountainCarContinuous-v0}
iterations: 1500
batch_size: 32
gamma: 0.994
noise: 0.9
actor: {hidden: [16], lr: 0.0006}
critic: {curvature: none, hidden: [32, 32], lr: 0.0012, baseline_lr: 0.007}
sampling: {correlation: 0.94}
