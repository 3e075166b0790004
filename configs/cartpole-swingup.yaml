# Needs the playground extra.
env: {name: playground/CartpoleSwingup}
iterations: 40000
gamma: 0.99
noise: 0.5
sampling: {restart: 0.003, correlation: 0.9}
eval: {every: 4000, episodes: 16, test_episodes: 32}
