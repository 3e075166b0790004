env: {name: Reacher-misc}
algorithm: noidpg-td
iterations: 20000
gamma: 0.94
actor: {lr: 0.001, decay: 1, decay_after: 4000, saturation_penalty: 0.0005}
critic: {curvature: none, baseline_lr: 0.002}
sampling: {restart: 0.01, correlation: 0.3}
warmup: {steps: 64}  # no sensor first moves later
