"""The sections of the settings. A field's docstring is its line in `--help` and the reference.

Fields marked `TRACED` may be traced, batched and differentiated. The others fix the compiled
program. The defaults here are the paper's algorithms'; `defaults.py` has those of the others.
"""

import math
import os
import re
from pathlib import Path
from typing import Annotated, Any, Literal

import pydantic
from pydantic import AfterValidator, BeforeValidator, Field

from dpgjax.config.schema import (
    TRACED,
    Count,
    Fraction,
    HashableDict,
    Names,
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

FEATURE_KINDS = ("identity", "polynomial", "rbf", "fourier", "tile")


def _absolute(path: str) -> str:
    """So that a saved config means the same from anywhere. A Minari id stays as it is."""
    expanded = Path(path).expanduser()
    is_id = not expanded.exists() and re.fullmatch(r"\w[\w/-]*-v\d+|live:\w+", path)
    return path if is_id else str(expanded.absolute())


def _all_positive(values: tuple[float, ...]) -> tuple[float, ...]:
    if not values or not all(0 < value < math.inf for value in values):
        raise ValueError("should be positive and finite")
    return values


AbsolutePath = Annotated[
    str,
    BeforeValidator(lambda path: os.fspath(path) if isinstance(path, os.PathLike) else path),
    AfterValidator(_absolute),
]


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
    """soap, an optax name (sgd, adam, ...) or module:attribute. Auto: sgd if linear, else adam."""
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
    history: Annotated[Whole, Field(ge=0, le=64)] = 0
    """Remember this many observations and actions, and running means that give integral action."""
    max_change: Annotated[PerAction, AfterValidator(_all_positive)] | None = None
    """The most that an action may move in one step, in the env's units: a number or a list."""
    change_penalty: Annotated[Positive | None, TRACED] = None
    """Training charges this much reward, times the mean squared change of action in half-ranges."""
    natural: bool = False
    """Take the natural-gradient step, theta += lr * w."""
    states: Literal["critic", "discounted"] = "critic"
    """The actor's batch: the critic's states, or its own from the discounted measure."""
    every: Annotated[Count, Field(le=10**6)] = 1
    """Critic steps for each actor step. Above 1 this is the nested loop."""
    average: Annotated[Annotated[Positive, Field(le=1)] | None, TRACED] = None
    """Score and keep the weights' running mean over this share of the run. Null: the last ones."""
    noise_lr: Annotated[NonNegative, TRACED] = 0.001
    """stochastic-ac: the step size of the policy's log standard deviation."""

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
    """The step size of w, or of Q. Auto: set by the optimizer and the features."""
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
    trace: Annotated[Annotated[NonNegative, Field(le=1)], TRACED] = 0.9
    """twins: the lambda of the returns."""
    normalize: bool = False
    """Divide the directions by the batch's mean squared feature norm, for states of any size."""
    whiten: bool = False
    """Where the batch has 4 rows for each weight, step lr of the way to its least-squares fit."""
    scale_by_noise: bool = True
    """Divide w's step by the noise variance, so that lr does not depend on the noise."""
    rule: Literal["td", "tdc"] | None = None
    """The critic's update. Auto: tdc for dpg-tdc, else td."""
    eta: Annotated[NonNegative, TRACED] = 0.1
    """tdc: the step size of u, relative to the critic's."""
    loss: Annotated[Any, name_or_code("huber", "squared")] = "huber"
    """With replay: huber, squared, or module:function of (q, target) that gives each row's loss."""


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
    twin_steps: Annotated[Count, Field(le=256)] = 16
    """twins: how many steps each pair lasts."""
    noise_ratio: Annotated[Annotated[Number, Field(ge=1)], TRACED] = 8.0
    """twins: the chains' noise runs from noise down to noise over this."""
    calms_after: Annotated[Positive, TRACED] = 1000.0
    """twins: the noise shrinks as the square root of 1 + t / calms_after."""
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
    steps: Annotated[Count, Field(le=10**5)] | None = None
    """The length of each. Auto: 64, or whole episodes if a sensor first moves later."""
    adapt: bool = True
    """Let the scales follow training, and spare inputs that are mostly zero."""


class Evaluation(Section):
    every: Count | None = None
    """Iterations between validations. Auto: 50 (1,000 with replay), then 4 per doubling."""
    episodes: Annotated[Count, Field(le=2**16)] | None = None
    """Validation episodes, which pick the best iterate. Auto: 32, or fewer if they are costly."""
    test_episodes: Annotated[Count, Field(le=2**20)] | None = None
    """Fresh episodes that score the best and the last iterate. Auto: four times that."""
    baseline: Annotated[Any, name_or_code()] = None
    """module:function of the observation: your own controller, scored on the same episodes."""
    picks_on_logs: bool = False
    """Logged data: let the env pick the best iterate. Otherwise it only scores the last."""
    metrics: Annotated[Any, name_or_code()] = None
    """module:function of the policy, in JAX, that gives a dict of scalars at each validation."""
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


class Replay(Section):
    envs: Annotated[Count, Field(le=2**16)] | None = None
    """How many envs feed the buffer. Auto: 25, or more on an accelerator."""
    steps_per_update: Annotated[Positive, Field(le=2**16)] | None = None
    """Env steps for each iteration. Auto: 8, or more on an accelerator."""
    capacity: Annotated[Count, Field(le=2**30)] = 250_000
    """The most transitions that the buffer keeps."""
    recency: Annotated[Positive, TRACED] = 2.0
    """A sampled row's age is a uniform draw to this power. Above 1, recent rows come up more."""
    action_weight: Annotated[Positive | None, TRACED] = 1.0
    """In Q's input, the action's norm over the observation's. Null leaves both as they are."""
    prediction_weight: Annotated[Positive | None, TRACED] = 0.1
    """The weight of a second loss, by which Q's layers predict the observation's change."""
    random_steps: Count = 10_000
    """Steps of random actions before the first iteration."""
    return_steps: Annotated[Count, Field(le=32)] | None = None
    """The rewards summed in each target. Auto: 3, or fewer where one step changes much."""
    noise_ratio: Annotated[Annotated[Number, Field(ge=1)], TRACED] = 8.0
    """The envs' noise runs from noise down to noise over this."""
    correlation: Annotated[Fraction, TRACED] = 0.0
    """The step-to-step correlation of the noise. It explores further, and biases n-step returns."""
    cuts_early: bool = True
    """Cut training's episodes near 100 steps at first, and a step later for each 8 of an env's."""
    scouts: Fraction = 0.08
    """The share of envs whose noise is large and persists, to find sparse rewards."""
    critics: Annotated[Count, Field(le=16)] | None = None
    """Q networks, whose least value is the target. Auto: 2 if episodes terminate, else 1."""
    tau: Annotated[Annotated[Positive, Field(le=1)], TRACED] = 0.12
    """The share of the way that the target networks move with each of the actor's steps."""
    target_actor: bool = False
    """Choose the target's action with a slow copy of the actor."""
    smoothing: Annotated[Positive | None, TRACED] = 0.1
    """The noise on the target's action. Null: none."""
    normalized: bool = True
    """Divide each hidden layer by its root mean square."""
    pull: Annotated[Positive | None, TRACED] = 1.3
    """Logged data: the pull toward the logged actions. Above 1 it holds the policy near them."""


class Ramp(Section):
    gamma: Annotated[Fraction | None, TRACED] = None
    """The discount to start from, which then rises to gamma. Null: gamma from the start."""
    iterations: Annotated[Positive, TRACED] = 100_000.0
    """How long the rise takes."""


class _Budget(Section):
    env_steps: Count | None = None
    """End once training has taken this many env steps."""
    seconds: Positive | None = None
    """End after this many seconds of training and validation. For tune: of the whole search."""
    when_level: bool = False
    """End once the return has levelled off. On by default where a replay run has no budget."""


Stop: Any = pydantic.create_model(  # `return` cannot be written in a class
    "Stop",
    __base__=_Budget,
    __module__=__name__,
    **{  # type: ignore[call-overload]
        "return": (
            Annotated[Number | None, TRACED],
            Field(None, description="End at the first validation with at least this return."),
        )
    },
)


class Data(Section):
    path: AbsolutePath | None = None
    """Logged transitions: an .npz, .hdf5, .csv or .parquet file, or a Minari folder or id."""
    order: Names | None = None
    """The entries of the env's dict observation, in the order of the log's columns."""
    observations: Names = ()
    """A table: the columns that the policy sees, in order."""
    actions: Names = ()
    """A table: the columns that the policy sets."""
    reward: Any = None
    """A table: the reward's column, or module:function of (this row, the next), as dicts."""
    time: str | None = None
    """A table: the column of times, which orders the rows and shows the gaps."""
    time_format: str | None = None
    """A table: how the times are written, as for strptime. Auto: inferred, if that is safe."""
    terminals: str | None = None
    """A table: a column that is 1 where no reward can follow."""
    episodes: str | None = None
    """A table: a column that names each row's episode, batch or unit."""
    decimal: Literal[".", ","] | None = None
    """A CSV file's decimal mark. Auto: the one that it uses, if that is clear."""
    encoding: str = "utf-8-sig"
    """A CSV file's encoding."""


class Start(Section):
    path: AbsolutePath | None = None
    """A run folder whose policy is the first iterate."""
    run: Annotated[Whole, Field(ge=0)] | None = None
    """Which of its runs. Auto: the top-ranked."""
    which: Literal["best", "last"] = "best"
    """Which iterate."""
