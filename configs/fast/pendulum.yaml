# Tuned for the least time to reach and hold a return of -170. It is the winner of
# python -m dpgjax tune --config benchmarks/starts/pendulum.yaml tune.goal=time stop.return=-170 stop.seconds=90
env: {name: Pendulum-v1}
algorithm: noidpg-td
iterations: 350
batch_size: 32
gamma: 0.9605
noise: 1.198
actor:
  policy: linear
  features: {kind: rbf, count: 128, width: 1.9}
  natural: true
  lr: 0.4363
  saturation_penalty: 0.01297
critic: {lr: 3.434, baseline_lr: 19.85, centering: 0.08357}
sampling: {restart: 0.0064, correlation: 0.6043}
warmup: {chains: 32, steps: 32}
