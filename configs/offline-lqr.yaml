# A linear gain from a log of random actions: add data.path=log.npz.
algorithm: dpg-tdc
probes: none
iterations: 100000
batch_size: 256
gamma: 0.99
# A quadratic critic is exact here, also far from the logged actions, so nothing holds the gain back.
sampling: {leash: null}
actor:
  policy: linear
  features: {bias: false}
  bounds: [-.inf, .inf]
  natural: true
  average: null
  optimizer: adam
  lr: 3e-4
  decay: 1
  decay_after: 10000
critic: {normalize: true, lr: 0.5, baseline_lr: 1, centering: 0.9, eta: 0.5}
warmup: {observations: scale}
