# Algorithm 1 with Gaussian noise on both actions, to the letter.
env: {name: LQR}
algorithm: noidpg-td
probes: none
iterations: 20000
batch_size: 128
gamma: 0.9
noise: 0.5
actor:
  policy: linear
  features: {bias: false}
  optimizer: sgd
  lr: 0.0005
  states: discounted
  saturation_penalty: null
critic: {optimizer: sgd, lr: 0.02, baseline_lr: 0.02, centering: null, scale_by_noise: false}
warmup: {observations: raw, rewards: raw}
