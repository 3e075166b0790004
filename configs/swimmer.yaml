env: {name: Swimmer-misc}
algorithm: noidpg-td
iterations: 10000
gamma: 0.92
noise: 0.75
actor: {lr: 0.001}
sampling: {restart: 0.01}
eval: {every: 500, episodes: 64}
warmup: {steps: 64}  # no sensor first moves later
