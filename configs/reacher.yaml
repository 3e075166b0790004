env: {name: Reacher-misc}
