# Tuned for the least time to a return of 57.
env: {name: Reacher-misc}
iterations: 5000
gamma: 0.92
noise: 0.475
actor: {lr: 0.0013, saturation_penalty: 0.0006}
critic: {curvature: none, lr: 0.0007, baseline_lr: 0.002}
sampling: {restart: 0.011, correlation: 0}
