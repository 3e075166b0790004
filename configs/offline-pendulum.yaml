# Pendulum from a log of random actions: add data.path=... The env only evaluates.
env: {name: Pendulum-v1}
algorithm: dpg-tdc
probes: none
iterations: 20000
batch_size: 128
gamma: 0.97
