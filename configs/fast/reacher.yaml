# Tuned for the least time to reach and hold a return of 57. It is the winner of
# python -m dpgjax tune --config benchmarks/starts/reacher.yaml tune.goal=time stop.return=57 stop.seconds=90
env: {name: Reacher-misc}
algorithm: noidpg-td
iterations: 15000
gamma: 0.92
noise: 0.55
actor: {lr: 0.0015, saturation_penalty: 0.00044}
critic: {curvature: none, lr: 0.00055, baseline_lr: 0.0017, centering: 0.045}
sampling: {restart: 0.0125, correlation: 0.0}
warmup: {steps: 64}
