# Tuned for the least time to reach and hold a return of 90. It is the winner of
# python -m dpgjax tune --config benchmarks/starts/mountain-car.yaml tune.goal=time stop.return=90 stop.seconds=90
env: {name: MountainCarContinuous-v0}
algorithm: noidpg-td
iterations: 875
batch_size: 16
gamma: 0.9404
noise: 6.796
actor: {policy: linear, lr: 0.992, saturation_penalty: 0.001284}
critic: {lr: 0.2716, baseline_lr: 0.1393, centering: 0.02167}
sampling: {correlation: 0.6826}
warmup: {chains: 8, steps: 128}
eval: {every: 50}
