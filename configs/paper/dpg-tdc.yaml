# Algorithm 2 as stated, under a fixed Gaussian behaviour. The actor's batch is from ν_β.
# The paper leaves the critic's features open. Ours include terms quadratic in the action.
env: {name: LQR}
algorithm: dpg-tdc
probes: none
iterations: 20000
batch_size: 128
gamma: 0.9
behavior: {kind: gaussian, std: 0.5}
actor:
  policy: linear
  features: {bias: false}
  optimizer: sgd
  lr: 0.0002
  states: discounted
  saturation_penalty: null
critic:
  optimizer: sgd
  lr: 0.003
  baseline_lr: 0.003
  eta: 0.1
  centering: null
  scale_by_noise: false
warmup: {observations: raw, rewards: raw}
