# Needs the playground extra.
env: {name: playground/CheetahRun}
iterations: 100000
gamma: 0.97
actor: {hidden: [64, 64]}
critic: {hidden: [128, 128]}
eval: {every: 10000, episodes: 8, test_episodes: 16}
