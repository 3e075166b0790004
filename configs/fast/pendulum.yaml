# Tuned for the least time to reach and hold a return of -170. It is the winner of
# python -m dpgjax tune --config benchmarks/starts/pendulum.yaml tune.goal=time stop.return=-170 stop.seconds=60
env: {name: Pendulum-v1}
algorithm: noidpg-td
iterations: 350
batch_size: 32
gamma: 0.9829
noise: 0.6043
actor:
  policy: linear
  features: {kind: rbf, count: 128, width: 1.9}
  natural: true
  lr: 0.8248
  saturation_penalty: 0.002297
critic: {lr: 3.068, baseline_lr: 15.63, centering: 0.1196}
sampling: {restart: 0.007457, correlation: 0.1824}
warmup: {chains: 32, steps: 32}
