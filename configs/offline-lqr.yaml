# A linear gain from a log of random actions: add data.path=log.npz.
algorithm: dpg-tdc
probes: none
iterations: 40000
batch_size: 256
gamma: 0.99
# A quadratic critic is exact here, also far from the logged actions, so nothing holds the gain back.
sampling: {leash: null}
actor:
  policy: linear
  features: {bias: false}
  bounds: [-.inf, .inf]
  natural: true
  optimizer: adam
  lr: 1e-4
critic: {normalize: true, lr: 0.3, baseline_lr: 1, centering: 0.9, eta: 0.02}
warmup: {observations: scale}
