# Noise that persists swings the car to the goal before the policy has learned to.
env: {name: MountainCarContinuous-v0}
algorithm: noidpg-td
iterations: 5000
gamma: 0.99
noise: 0.6
sampling: {correlation: 0.9}
warmup: {steps: 64}  # no sensor first moves later
