# Tuned for the least time to reach and hold a return of 380. It is the winner of
# python -m dpgjax tune --config benchmarks/starts/swimmer.yaml tune.goal=time stop.return=380 stop.seconds=90
env: {name: Swimmer-misc}
algorithm: noidpg-td
iterations: 2025
gamma: 0.8501
noise: 1.258
actor:
  hidden: [16]
  lr: 0.001748
  saturation_penalty: 0.01973
critic:
  curvature: none
  hidden: [32, 32]
  lr: 0.002312
  baseline_lr: 0.009404
  centering: 0.01788
sampling: {restart: 0.06497, correlation: 0.9858}
warmup: {steps: 64}
