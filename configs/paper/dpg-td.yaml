# Algorithm 1 to the letter: no noise, a linear critic, plain SGD, and a second batch from ν.
# Without noise the critic sees the action gradient only where Q is linear in the action.
env: {name: LinearQ}
algorithm: dpg-td
probes: none
iterations: 5000
batch_size: 64
gamma: 0.5
actor:
  policy: linear
  features: {bias: false}
  optimizer: sgd
  lr: 0.1
  states: discounted
  saturation_penalty: null
critic: {advantage: uncentered, baseline: none, optimizer: sgd, lr: 0.5, scale_by_noise: false}
warmup: {observations: raw, rewards: raw}
