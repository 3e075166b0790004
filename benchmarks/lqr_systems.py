"""Linear systems, several of them unstable, and a gain's distance from the Riccati optimum."""

import numpy as np
import scipy.linalg

LAPLACIAN = np.array([[1.01, 0.01, 0], [0.01, 1.01, 0.01], [0, 0.01, 1.01]])
CART_POLE = [[1, 0.02, 0, 0], [0, 1, -0.01434, 0], [0, 0, 1, 0.02], [0, 0, 0.31552, 1]]
NAMED = {
    "Dean et al.": {"A": LAPLACIAN, "B": np.eye(3), "Q": 0.001, "noise_std": 1.0},
    "cart-pole": {"A": CART_POLE, "B": [[0], [0.019512], [0], [-0.029268]]},
    "scalar": {"A": [[1.2]], "B": [[1.0]]},
    "double integrator": {"A": [[1.0, 1.0], [0.0, 1.0]], "B": [[0.0], [1.0]]},
}


def random_system(seed, states, actions, radius):
    rng = np.random.default_rng(seed)
    A, B = rng.normal(size=(states, states)), rng.normal(size=(states, actions))
    return {
        "A": A * radius / np.abs(np.linalg.eigvals(A)).max(),
        "B": B,
        "R": 10 ** rng.uniform(-1, 0.5),
    }


def riccati_gain(env, gamma):
    A, B, Q, R = (np.asarray(getattr(env.params, name), float) for name in "ABQR")
    P = scipy.linalg.solve_discrete_are(gamma**0.5 * A, gamma**0.5 * B, Q, R)
    return -np.linalg.solve(R + gamma * B.T @ P @ B, gamma * B.T @ P @ A)


def excess(env, policy, gamma):
    """(the discounted cost over the optimum's, in percent; the closed loop's spectral radius)."""
    A, B, Q, R = (np.asarray(getattr(env.params, name)) for name in "ABQR")
    gain = np.asarray(policy(np.eye(len(A))), float).T
    radius = np.abs(np.linalg.eigvals(A + B @ np.nan_to_num(gain))).max()
    if gamma * radius**2 >= 1:
        return np.inf, float(radius)
    ours = scipy.linalg.solve_discrete_lyapunov(
        gamma**0.5 * (A + B @ gain).T, Q + gain.T @ R @ gain
    )
    best = scipy.linalg.solve_discrete_are(gamma**0.5 * A, gamma**0.5 * B, Q, R)
    return float(100 * (np.trace(ours) / np.trace(best) - 1)), float(radius)
