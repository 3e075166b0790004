"""The constants, conditions and bounds of Lemmas 1-2, Theorems 1-2 and Corollaries 1-3."""

import dataclasses
import math
from typing import NamedTuple

from dpgjax.errors import InputError


@dataclasses.dataclass(frozen=True, kw_only=True)
class Assumptions:
    """The paper's constants. `diagnose` measures the second group; you supply the first."""

    gamma: float
    R_max: float  # rewards lie in [0, R_max]
    L_mu: float  # Assumption 1: μ is Lipschitz in θ
    L_psi: float  # and so is ∇μ
    L_P: float  # Assumption 2: the transition kernel is Lipschitz in a
    L_r: float  # and so is the reward
    L_Q: float  # Assumption 3: so is ∇ₐQ
    C_nu: float  # from the chain's mixing: ν is Lipschitz in θ, with C_nu L_P L_mu / 2

    lambda_psi: float
    C_phi: float
    lambda_A: float
    lam: float  # λ for Theorem 1, λ' for Theorem 2
    kappa: float
    initial_error: float  # ‖w₀ - w*‖², or ‖z₀ - z*‖² for Theorem 2

    def __post_init__(self) -> None:
        for name, value in dataclasses.asdict(self).items():
            positive = name in ("lambda_psi", "lambda_A", "lam", "C_phi", "L_mu", "R_max")
            if not (0 < value < math.inf if positive else 0 <= value < math.inf):
                sign = "positive" if positive else "at least 0"
                raise InputError(f"{name}: the theorems need it finite and {sign}, not {value}")
        if self.gamma >= 1:
            raise InputError(f"gamma: the theorems need it below 1, not {self.gamma}")

    @property
    def C_Q(self) -> float:
        return self.L_r + self.L_P * self.gamma * self.R_max / (1 - self.gamma)

    @property
    def L_nu(self) -> float:
        return self.C_nu * self.L_P * self.L_mu / 2

    @property
    def L_J_beta(self) -> float:
        """Lemma 2: the Lipschitz constant of ∇J_β."""
        gamma, horizon = self.gamma, 1 / (1 - self.gamma)
        through_q = self.L_mu * (
            self.L_Q
            + gamma * self.L_P**2 * self.R_max * self.C_nu / 2
            + gamma * self.L_P * self.L_r * horizon
        )
        return horizon * (self.L_mu * through_q + self.L_psi * self.C_Q)

    @property
    def L_J(self) -> float:
        """Lemma 1: that of ∇J, which adds the movement of the visitation measure."""
        return self.L_J_beta + self.L_P * self.L_mu**2 * self.L_nu * self.C_nu * self.C_Q / 2


class Bound(NamedTuple):
    """min E‖∇J‖² ≤ per_iteration / T + per_sample / M + per_kappa κ², at these step sizes."""

    critic_lr: float
    actor_lr: float
    min_batch_size: float
    per_iteration: float  # c₁, or c₄
    per_sample: float  # c₂, or c₅
    per_kappa: float  # c₃, or c₆
    kappa: float

    def __call__(self, iterations: float, batch_size: float) -> float:
        if batch_size < self.min_batch_size:
            raise InputError(f"batch_size: the theorem needs at least {self.min_batch_size:g}")
        floor = self.per_kappa * self.kappa**2
        return self.per_iteration / iterations + self.per_sample / batch_size + floor

    def plan(self, epsilon: float) -> "Plan":
        """The corollaries: M and T that bring the bound to ε + per_kappa κ²."""
        if not epsilon > 0:
            raise InputError(f"epsilon: it should be positive, not {epsilon}")
        batch_size = math.ceil(max(self.min_batch_size, 2 * self.per_sample / epsilon))
        iterations = math.ceil(2 * self.per_iteration / epsilon)
        samples = 2 * batch_size * iterations
        return Plan(batch_size, iterations, samples, self.critic_lr, self.actor_lr)


class Plan(NamedTuple):
    batch_size: int
    iterations: int
    samples: int
    critic_lr: float
    actor_lr: float


def theorem_1(
    c: Assumptions, critic_lr: float | None = None, actor_lr: float | None = None
) -> Bound:
    """DPG-TD, and NoiDPG-TD with the noisy policy's constants. Steps default to the largest."""
    moving = c.L_mu**2 * c.L_nu + 2 * c.L_mu * c.L_psi / (1 - c.gamma)
    L_w = c.L_J / c.lambda_psi + c.L_mu * c.C_Q / (c.lambda_psi**2 * (1 - c.gamma)) * moving
    squares = (2 * c.C_phi**2) ** 2, (c.R_max * c.C_phi) ** 2
    return _bound(c, c.L_J, L_w, squares, critic_lr, actor_lr)


def theorem_2(
    c: Assumptions,
    eta: float,
    critic_lr: float | None = None,
    actor_lr: float | None = None,
    eta_floor: float = 0.0,
) -> Bound:
    """DPG-TDC. `eta_floor` is σ_min(D⁻¹(A + Aᵀ)/2), which `diagnose` measures."""
    if not eta > max(0.0, eta_floor):
        raise InputError(f"eta: Theorem 2 needs it above {max(0.0, eta_floor):g}")
    moving = 2 * c.L_mu**2 * c.L_psi * c.C_Q / (c.lambda_psi * (1 - c.gamma)) ** 2
    L_w = c.L_J_beta / c.lambda_psi + moving
    squares = 5 * (1 + eta**2) * c.C_phi**4, (1 + eta**2) * (c.R_max * c.C_phi) ** 2
    return _bound(c, c.L_J_beta, L_w, squares, critic_lr, actor_lr)


def _bound(
    c: Assumptions,
    L_J: float,
    L_w: float,
    squares: tuple[float, float],
    critic_lr: float | None,
    actor_lr: float | None,
) -> Bound:
    """`squares` is (C_A², C_b²), or (C_G², C_ℓ²)."""
    (matrix_sq, vector_sq), L_h = squares, c.L_mu**2
    if L_J == 0:
        raise InputError("L_Q: with every Lipschitz constant zero, J does not depend on θ")
    critic_lr = _step("critic_lr", critic_lr, c.lam / (2 * matrix_sq))
    contraction = c.lam * critic_lr
    actor_lr = _step("actor_lr", actor_lr, min(1 / (4 * L_J), contraction / (24 * L_h * L_w)))
    C_w = c.R_max * c.C_phi / c.lambda_A
    actor_variance = c.L_mu**4 * (c.L_mu * c.C_Q / (c.lambda_psi * (1 - c.gamma))) ** 2
    tracking = 144 * L_h**2 / contraction
    drift = L_w**2 * actor_lr**2 / contraction
    critic_variance = critic_lr**2 * (matrix_sq * C_w**2 + vector_sq)
    return Bound(
        critic_lr=critic_lr,
        actor_lr=actor_lr,
        min_batch_size=48 * critic_lr * matrix_sq / c.lam,
        per_iteration=8 * c.R_max / (actor_lr * (1 - c.gamma)) + tracking * c.initial_error,
        per_sample=48 * (critic_variance + drift * actor_variance) * tracking + 36 * actor_variance,
        per_kappa=18 * L_h**2 + 24 * L_h**2 * drift,
        kappa=c.kappa,
    )


def _step(name: str, given: float | None, largest: float) -> float:
    if given is not None and not 0 < given <= largest:
        raise InputError(f"{name}: the theorem needs it in (0, {largest:g}], not {given:g}")
    return largest if given is None else given
