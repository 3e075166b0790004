# Tuned for the least time to reach and hold a return of 90. It is the winner of
# python -m dpgjax tune --config benchmarks/starts/mountain-car.yaml tune.goal=time stop.return=90 stop.seconds=120 seeds=12
env: {name: MountainCarContinuous-v0}
algorithm: noidpg-td
iterations: 4000
batch_size: 16
gamma: 0.9954
noise: 6.543
actor: {policy: linear, lr: 1.377, saturation_penalty: 0.00643}
critic: {lr: 0.1496, baseline_lr: 0.02349, centering: 0.2918}
sampling: {correlation: 0.252}
warmup: {chains: 8, steps: 128}
eval: {every: 50}
