env: {name: Swimmer-misc}
iterations: 10000
gamma: 0.95
