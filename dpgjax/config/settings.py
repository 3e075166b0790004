"""Every setting of a training run: one schema for YAML files, overrides and Python.

Once JAX is loaded these models are pytrees (see `trees.py`). Fields marked `TRACED` are leaves,
so they can be traced, batched and differentiated. The others fix the compiled program.
This module imports no JAX, so that `--help` and config errors answer at once.
"""

from typing import Annotated, Any, Literal, Self

import pydantic
from pydantic import AfterValidator, Field

from dpgjax.config.schema import (
    TRACED,
    Count,
    Fraction,
    HashableDict,
    NonNegative,
    Number,
    PerAction,
    Positive,
    Section,
    Seed,
    Whole,
    Widths,
    name_or_code,
)

DEFAULT_CORRELATION = 0.8
FEATURE_KINDS = ("identity", "polynomial", "rbf", "fourier", "tile")


class Features(Section):
    kind: Annotated[Any, name_or_code(*FEATURE_KINDS)] = "identity"
    """identity, polynomial, rbf, fourier, tile, or module:function of the scaled observation."""
    bias: bool = True
    """identity, polynomial: include a constant feature."""
    degree: Annotated[Count, Field(le=16)] = 2
    """polynomial: the highest total degree."""
    count: Annotated[Whole, Field(ge=2, le=2**22)] = 256
    """rbf, fourier: how many features."""
    width: Annotated[Positive, TRACED] = 1.0
    """rbf: width, in spacings of the centres. fourier: length scale, in standard deviations."""
    centers: Literal["visited", "box"] = "visited"
    """rbf: spread over the warm-up's states, or over the observation box."""
    tilings: Annotated[Count, Field(le=1024)] = 10
    """tile: how many offset grids."""
    bins: Annotated[Whole, Field(ge=2, le=2**16)] = 10
    """tile: cells along each dimension."""


class Optimized(Section):
    optimizer: Any = None
    """An optax name (sgd, adam, ...) or module:attribute. Auto: sgd if linear, else adam."""
    optimizer_args: Annotated[
        dict[str, bool | int | float | str], AfterValidator(lambda args: HashableDict(args))
    ] = Field(default_factory=HashableDict)
    """Further arguments of the optimizer, such as b1 or momentum."""
    decay: Annotated[NonNegative | None, TRACED] = None
    """Steps shrink as (1 + t / decay_after) ^ -decay. Null keeps them constant."""
    decay_after: Annotated[Positive, TRACED] = 100.0
    """The time scale of the decay, in iterations."""


class Actor(Optimized):
    lr: Annotated[NonNegative | None, TRACED] = None
    """The step size of theta. Auto: set by the optimizer and the features."""
    policy: Annotated[Any, name_or_code("mlp", "linear")] = "mlp"
    """mlp, linear (in the features), or module:factory for your own network."""
    features: Features = Features()
    hidden: Widths = (32, 32)
    """mlp: the layer widths."""
    init_scale: Annotated[Positive | None, TRACED] = None
    """The size of the random first outputs. Auto: zero, or 0.3 for dpg-td without probes."""
    squash: bool = True
    """Pass bounded actions through tanh. If false they are clipped."""
    saturation_penalty: Annotated[NonNegative | None, TRACED] = 0.003
    """Weight of a penalty that keeps the tanh from saturating. Null turns it off."""
    bounds: tuple[PerAction, PerAction] | None = None
    """[low, high], numbers or lists, in place of the env's or the data's action bounds."""
    natural: bool = False
    """Take the natural-gradient step, theta += lr * w."""
    states: Literal["critic", "discounted"] = "critic"
    """The actor's batch: the critic's states, or its own from the discounted measure."""
    every: Annotated[Count, Field(le=10**6)] = 1
    """Critic steps for each actor step. Above 1 this is the nested loop."""
    noise_lr: Annotated[NonNegative, TRACED] = 0.001
    """stochastic-ac: the step size of the policy's log standard deviation."""

    @property
    def structure(self) -> HashableDict:
        """The keys that fix the shape and meaning of a saved policy."""
        features = {f"features.{key}": value for key, value in self.features if key != "width"}
        return HashableDict(policy=self.policy, hidden=self.hidden, squash=self.squash, **features)

    @pydantic.field_validator("policy")
    @classmethod
    def _as_model(cls, policy: Any) -> Any:
        if isinstance(policy, str):
            return policy
        from dpgjax.models.networks import (
            as_model,  # only Python callers get here, and they have JAX
        )

        return as_model(policy)

    @pydantic.field_validator("bounds")
    @classmethod
    def _low_is_below_high(cls, bounds: Any) -> Any:
        if bounds is not None:
            low, high = bounds
            size = max(len(low), len(high))
            if not low or not high or {len(low), len(high)} - {1, size}:
                raise ValueError("low and high should have the same length")
            if not all(low[i % len(low)] < high[i % len(high)] for i in range(size)):
                raise ValueError("low should be below high")
        return bounds


class Critic(Optimized):
    lr: Annotated[NonNegative | None, TRACED] = None
    """The step size of w. Auto: set by the optimizer and the features."""
    baseline_lr: Annotated[NonNegative | None, TRACED] = None
    """The step size of the baseline V and the curvature terms. Auto, as for lr."""
    advantage: Annotated[Any, name_or_code("centered", "uncentered")] = "centered"
    """w's features: centered, uncentered, or module:function for your own phi(obs, action)."""
    baseline: Literal["linear", "mlp", "none"] | None = None
    """The form of V. Auto: linear for a linear policy, else mlp."""
    features: Features | None = None
    """V's features. Auto: the actor's, or quadratics if a linear V would see only identity."""
    hidden: Widths = (64, 64)
    """mlp: the layer widths."""
    curvature: Literal["none", "constant", "state"] | None = None
    """Features quadratic in a - mu(s). Auto: on for dpg-tdc and for correlated noise."""
    centering: Annotated[Fraction | None, TRACED] = 0.01
    """The share of the mean TD error that V's constant takes up at each step. Null: off."""
    normalize: bool = False
    """Divide the directions by the batch's mean squared feature norm, for states of any size."""
    scale_by_noise: bool = True
    """Divide w's step by the noise variance, so that lr does not depend on the noise."""
    rule: Literal["td", "tdc"] | None = None
    """The critic's update. Auto: tdc for dpg-tdc, else td."""
    eta: Annotated[NonNegative, TRACED] = 0.1
    """tdc: the step size of u, relative to the critic's."""


class Behavior(Section):
    kind: Annotated[Any, name_or_code("policy", "gaussian", "uniform")] = "policy"
    """dpg-tdc: policy (plus noise), gaussian, uniform, or module:function of (key, obs)."""
    mean: Annotated[Number, TRACED] = 0.0
    """gaussian: the mean, in the units of noise."""
    std: Annotated[Positive | None, TRACED] = None
    """gaussian: the standard deviation. Auto: noise."""


class Sampling(Section):
    restart: Annotated[Fraction | None, TRACED] = None
    """The chance that a critic's chain restarts at each step. Null: only when its episode ends."""
    correlation: Annotated[Fraction | None, TRACED] = None
    """Step-to-step correlation of the noise. Needs probes. Auto: 0.8; stochastic-ac, none."""
    start_pool: Annotated[Count, Field(le=100)] = 2
    """Start states are drawn this many batches at a time. Raise it for very short episodes."""
    leash: Annotated[Positive | None, TRACED] = 2.0
    """Logged data: keep actions within this many standard deviations of the logged ones."""


class Warmup(Section):
    observations: Literal["standardize", "scale", "raw"] = "standardize"
    """Shift and scale observations, only scale them, or leave them."""
    rewards: Literal["standardize", "raw"] = "standardize"
    """Scale rewards and offset values, or leave them."""
    chains: Annotated[Whole, Field(ge=2, le=2**16)] = 64
    """How many episodes of random actions measure the scales."""
    steps: Annotated[Count, Field(le=10**5)] = 64
    """The length of each."""


class Evaluation(Section):
    every: Count | None = None
    """Iterations between validations. Auto: 50, then four times for each doubling."""
    episodes: Annotated[Count, Field(le=2**16)] = 32
    """Validation episodes, which draw the curve and pick the best iterate."""
    test_episodes: Annotated[Count, Field(le=2**20)] = 128
    """Fresh episodes that score the best and the last iterate."""
    seed: Seed = 99
    """The seed of the test episodes, which all runs share."""


class Diagnostics(Section):
    level: Literal["off", "gradient", "full"] = "off"
    """Measure the paper's quantities at each validation: the gradient only, or all."""
    episodes: Annotated[Whole, Field(ge=16, le=2**20)] = 256
    """Episodes behind each estimate, where no exact answer exists."""
    horizon: Annotated[Count, Field(le=10**4)] = 100
    """Where the estimates cut discounted sums. gamma ^ horizon should be small."""
    exact: bool = True
    """Use exact answers where the env has them."""


class Settings(Section):
    """What `fit` needs besides an env. Nested sections may be given as dicts."""

    algorithm: Literal["dpg-td", "noidpg-td", "dpg-tdc", "stochastic-ac"] = "noidpg-td"
    """The algorithm. With data.path the default is dpg-tdc."""
    probes: Literal["mirrored", "none"] = "mirrored"
    """Step each state twice, at mu + noise and mu - noise. With data.path the default is none."""
    iterations: Annotated[Count, Field(le=10**9)] = 20_000
    """T, the number of updates."""
    batch_size: Annotated[Count, Field(le=2**24)] = 64
    """M, the number of chains, and so of states in each update."""
    gamma: Annotated[Fraction, TRACED] = 0.975
    """The discount."""
    noise: Annotated[NonNegative, TRACED] = 0.4
    """Sigma, in half-ranges of the action bounds; in the env's units for unbounded actions."""
    actor: Actor = Actor()
    critic: Critic = Critic()
    behavior: Behavior = Behavior()
    sampling: Sampling = Sampling()
    warmup: Warmup = Warmup()
    eval: Evaluation = Evaluation()
    diagnostics: Diagnostics = Diagnostics()

    @property
    def baseline(self) -> str:
        return self.critic.baseline or ("linear" if self.actor.policy == "linear" else "mlp")

    @property
    def baseline_features(self) -> Features | None:
        """V's own features, or None if it shares the actor's."""
        if self.critic.features is not None or self.baseline == "none":
            return self.critic.features
        if self.baseline == "linear" and self.actor.features.kind == "identity":
            return Features(kind="polynomial")
        return None

    @property
    def curvature(self) -> str:
        if self.critic.curvature is not None:
            return self.critic.curvature
        polynomial = (self.baseline_features or self.actor.features).kind == "polynomial"
        if self.algorithm == "dpg-tdc":
            # Squared offsets times polynomials have tails too heavy for a constant step.
            return "constant" if self.baseline == "none" or polynomial else "state"
        # Correlated noise shows in the state, so V would be charged with the probes' own cost.
        # Local features are left out: their steps are too large for a feature that is always on.
        biased = self.correlation is not None and (self.baseline == "mlp" or polynomial)
        return "constant" if biased else "none"

    @property
    def correlation(self) -> Any:
        if self.probes == "none" or self.follows != "policy":
            return None
        if self.sampling.correlation is None and self.algorithm != "stochastic-ac":
            return DEFAULT_CORRELATION
        return self.sampling.correlation

    @property
    def init_scale(self) -> Any:
        # Without noise, a policy that starts at zero shows the critic only zero features.
        if self.actor.init_scale is None and (self.algorithm, self.probes) == ("dpg-td", "none"):
            return 0.3
        return self.actor.init_scale

    @property
    def behavior_std(self) -> Any:
        return self.noise if self.behavior.std is None else self.behavior.std

    @property
    def rule(self) -> str:
        return self.critic.rule or ("tdc" if self.algorithm == "dpg-tdc" else "td")

    @property
    def follows(self) -> Any:
        """What the critic's chains follow: "mean", "policy" (plus noise), or a fixed behaviour."""
        if self.algorithm == "dpg-tdc":
            return self.behavior.kind
        return "mean" if self.algorithm == "dpg-td" else "policy"

    @pydantic.model_validator(mode="after")
    def _can_learn(self) -> Self:
        for broken, message in self._contradictions():
            if broken is True:  # comparing a tracer gives a tracer, which is passed over
                raise ValueError(message)
        return self

    def _contradictions(self) -> list[tuple[Any, str]]:
        actor, critic = self.actor, self.critic
        probed = self.probes == "mirrored"
        noisy = (
            probed
            or self.follows == "policy"
            or (self.follows == "gaussian" and self.behavior.std is None)
        )
        return [
            (
                self.algorithm == "dpg-td" and not probed and critic.advantage == "centered",
                "probes: dpg-td with probes=none cannot learn, because centered features are "
                "zero at a = mu(s). Use probes=mirrored, algorithm=noidpg-td or, if Q is linear "
                "in the action, critic.advantage=uncentered",
            ),
            (
                noisy and self.noise == 0,
                "noise: with noise=0 the critic sees one action in each state and cannot learn "
                "the action gradient. Use a positive noise",
            ),
            (
                critic.lr is not None and critic.lr == 0,
                "critic.lr: with a step of 0, w stays zero and the actor cannot learn",
            ),
            (
                actor.lr is not None and actor.lr == 0,
                "actor.lr: with a step of 0 the actor cannot learn",
            ),
            (
                actor.every > self.iterations,
                "actor.every: it exceeds iterations, so the actor would never move",
            ),
            (
                self.algorithm != "dpg-tdc" and self.behavior.kind != "policy",
                f"behavior.kind: {self.algorithm} is on-policy. Set algorithm=dpg-tdc",
            ),
            (
                not probed and self.sampling.correlation is not None,
                "sampling.correlation: correlated noise biases the critic unless probes=mirrored",
            ),
            (
                self.algorithm == "stochastic-ac" and critic.advantage != "centered",
                "critic.advantage: stochastic-ac has its own compatible features",
            ),
            (
                self.algorithm == "stochastic-ac" and actor.states != "critic",
                "actor.states: stochastic-ac takes its gradient on the critic's sampled actions",
            ),
            (
                actor.features.kind == "tile" and actor.policy != "linear",
                "actor.features.kind: tile coding is sparse and needs actor.policy=linear",
            ),
            (
                self.baseline == "mlp" and (critic.features or actor.features).kind == "tile",
                "critic.baseline: tile coding is sparse and needs a linear baseline",
            ),
            (
                self.baseline == "none" and critic.curvature == "state",
                "critic.curvature: state-dependent curvature needs a baseline",
            ),
        ]
