env: {name: Reacher-misc}
algorithm: noidpg-td
iterations: 5000
gamma: 0.92
noise: 0.55
actor: {lr: 0.0015, saturation_penalty: 0.00044}
critic: {curvature: none, lr: 0.00055, baseline_lr: 0.0017, centering: 0.045}
sampling: {restart: 0.0125, correlation: 0}
warmup: {steps: 64}  # no sensor first moves later
