env: {name: Pendulum-v1}
iterations: 1000
batch_size: 32
gamma: 0.975
noise: 0.8
actor: {policy: linear, features: {kind: rbf, count: 256, width: 1.8}, natural: true, lr: 0.4}
critic: {lr: 3, baseline_lr: 15}
sampling: {restart: 0.03, correlation: 0.3}
