env: {name: Swimmer-misc}
algorithm: noidpg-td
iterations: 1000
gamma: 0.915
noise: 0.75
actor: {hidden: [16], lr: 0.003, saturation_penalty: 0.0045}
critic: {curvature: none, hidden: [32, 32], lr: 0.0038, baseline_lr: 0.02}
sampling: {restart: 0.025}
warmup: {steps: 64}  # no sensor first moves later
