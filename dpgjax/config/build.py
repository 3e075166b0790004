"""From the settings to a source, a trainer and a job."""

import bisect
import dataclasses
import functools
import math
from collections.abc import Callable, Iterator

import jax
import jax.numpy as jnp
import numpy as np

from dpgjax.config.parts import build_agent, build_memory, policy_maker
from dpgjax.config.pytrees import Settings
from dpgjax.core.discount import Discount
from dpgjax.core.spaces import Box
from dpgjax.core.transitions import BLOCK
from dpgjax.core.trees import Tree
from dpgjax.envs.host.env import HostEnv
from dpgjax.envs.interface import Env
from dpgjax.envs.remembering import Remembering
from dpgjax.errors import InputError
from dpgjax.models.policies import Policy
from dpgjax.models.scaling import Follower, Measurement, Running, Widening
from dpgjax.plugins import blamed_on, resolve
from dpgjax.sources import behaviors
from dpgjax.sources.chains import Chains
from dpgjax.sources.dataset import Dataset, Transitions
from dpgjax.sources.encoded import Encoded
from dpgjax.sources.hosted import Delivery, Newest
from dpgjax.sources.lanes import DeviceLanes, Exploration
from dpgjax.sources.protocol import Source
from dpgjax.sources.replay import Replay
from dpgjax.sources.twins import Twins
from dpgjax.sources.warmup import WarmUp
from dpgjax.theory.diagnostics import Diagnostics
from dpgjax.theory.moments import Effort
from dpgjax.training.loop import Job, Measure, Metrics
from dpgjax.training.schedule import validation_points
from dpgjax.training.trainer import State, Trainer

WARMUP_ROWS = 64
VALIDATION_STEPS = 8000  # about, where the number of episodes is left open


def _on_accelerator() -> bool:
    return jax.default_backend() != "cpu"


def suited[AnySettings: Settings](settings: AnySettings, env: Env | HostEnv | None) -> AnySettings:
    """With the defaults that depend on the env or the device set, so that a run records them."""
    if isinstance(env, HostEnv):
        return settings.for_a_host_env()
    return settings.for_an_accelerator() if env is not None and _on_accelerator() else settings


def _discount(settings: Settings) -> Discount:
    return Discount(settings.gamma, settings.ramp.gamma, settings.ramp.iterations)


def _batch_size(settings: Settings) -> int:
    return settings.batch_size or 128


def _behavior(settings: Settings) -> behaviors.Behavior:
    match settings.follows:
        case "mean":
            return behaviors.Greedy()
        case "policy":
            return behaviors.Noisy()
        case "gaussian":
            return behaviors.Gaussian(settings.behavior.mean, settings.behavior_std)
        case "uniform":
            return behaviors.Uniform()
    return behaviors.OwnBehavior(resolve(settings.follows, "behavior.kind"))


def _places_features(settings: Settings) -> bool:
    specs = (settings.actor.features, settings.baseline_features)
    return any(spec is not None and spec.kind in ("rbf", "tile") for spec in specs)


def _chains(settings: Settings, env: Env) -> Chains:
    size, behavior = settings.warmup, _behavior(settings)
    rates = (settings.actor.lr, settings.critic.lr, settings.critic.baseline_lr)
    is_raw = (size.observations, size.rewards) == ("raw", "raw")
    warms = not is_raw or _places_features(settings) or any(rate is None for rate in rates)
    sampling = settings.sampling
    twins = functools.partial(
        Twins,
        noise_ratio=sampling.noise_ratio,
        calms_after=sampling.calms_after,
        steps=sampling.twin_steps,
    )
    return (twins if settings.probes == "twins" else Chains)(
        env=env,
        behavior=behavior,
        visiting=behavior if settings.algorithm == "dpg-tdc" else behaviors.Greedy(),
        discount=_discount(settings),
        correlation=settings.correlation,
        restart=settings.sampling.restart,
        warmup=WarmUp(size.chains, size.steps or WARMUP_ROWS, size.steps is None)
        if warms
        else None,
        size=_batch_size(settings),
        pool=settings.sampling.start_pool,
        mirrored=settings.probes != "none",
        samples_nu=settings.actor.states == "discounted",
        noisy_target=(settings.algorithm, settings.probes) == ("noidpg-td", "none"),
    )


def _lanes(env: Env | HostEnv, key: str, given: int | None, default: int) -> int:
    fixed = getattr(env, "fixed_lanes", None)
    if fixed is not None and given not in (None, fixed):
        raise InputError(f"{key}: the vector env has {fixed} envs, so it should be {fixed}")
    return fixed or given or default


def _replay(settings: Settings, env: Env | HostEnv, seen: Tree) -> Replay:
    replay = settings.replay
    given = (
        None
        if "replay.envs" in settings._filled and getattr(env, "fixed_lanes", None)
        else replay.envs
    )
    lanes = _lanes(env, "replay.envs", given, 25)
    steps = max(1, round(BLOCK * (replay.steps_per_update or 8) / lanes))
    return_steps = replay.return_steps or 3
    first = max(math.ceil(replay.random_steps / lanes), return_steps)
    if replay.capacity // lanes < max(first, steps):
        raise InputError(
            f"replay.capacity: it should be at least {max(first, steps) * lanes:,}, "
            "to hold replay.random_steps"
        )
    noise = settings.noise, replay.noise_ratio, replay.correlation
    return Replay(
        collector=(Delivery if isinstance(env, HostEnv) else DeviceLanes)(
            seen, Exploration(*noise, lanes, round(replay.scouts * lanes), replay.cuts_early)
        ),
        discount=_discount(settings),
        size=_batch_size(settings),
        recency=replay.recency,
        length=replay.capacity // lanes,
        steps=steps,
        random_steps=first,
        return_steps=return_steps,
        fewer_if_jumpy=replay.return_steps is None,
    )


def _hosted_chains(settings: Settings, env: HostEnv, seen: Tree) -> Source:
    needed = {"probes": "none", "actor.states": "critic", "behavior.kind": "policy"}
    for key, value in (needed | {"sampling.restart": None, "diagnostics.level": "off"}).items():
        if settings.lookup(key) != value:
            raise InputError(
                f"{key}: a host env cannot branch or restart at will, so {settings.algorithm} "
                f"needs {key}={value or 'null'} on {env.name}"
            )
    if settings.algorithm == "stochastic-ac":
        raise InputError("algorithm: stochastic-ac needs a JAX env")
    lanes = _lanes(env, "batch_size", settings.given().get("batch_size"), _batch_size(settings))
    first = settings.warmup.steps or min(env.horizon or 200, 200)
    exploration = Exploration(settings.noise * (settings.follows == "policy"), 1.0, 0.0, lanes)
    newest = Newest(
        Delivery(seen, exploration),
        _discount(settings),
        1.0,
        size=lanes,
        length=max(first, BLOCK),
        steps=BLOCK,
        random_steps=first,
        return_steps=1,
    )
    return Encoded(newest, is_logged=False)


def _dataset(settings: Settings, env: Env | HostEnv | None, data: Transitions) -> Source:
    if not settings.replays and (settings.algorithm, settings.probes) != ("dpg-tdc", "none"):
        raise InputError("data.path: logged data needs replay-dpg, or dpg-tdc with probes=none")
    if env is not None:
        is_named = sorted(settings.data.observations) == [name for name, _ in env.layout.obs]
        if order := settings.data.order or (settings.data.observations if is_named else None):
            data = data.arranged(order, env.layout)
    if env is not None and not env.layout.fits(data.layout):
        names = ",".join(name for name, _ in env.layout.obs)
        unnamed = env.layout.obs[1:] and not data.layout.obs[1:]
        hint = f". List the entries in the order of its columns, as in data.order=[{names}]"
        raise InputError(
            f"data.path: the log has {data.layout}, the env {env.layout}{hint if unnamed else ''}"
        )
    dataset = Dataset(data, env, _discount(settings), _batch_size(settings))
    return dataset if settings.replays else Encoded(dataset, is_logged=True)


def _simulation(settings: Settings, env: Tree, seen: Tree) -> Source:
    """`seen` is the env as the policy meets it."""
    if settings.replays:
        return _replay(settings, env, seen)
    return (
        _hosted_chains(settings, env, seen) if isinstance(env, HostEnv) else _chains(settings, seen)
    )


def _follower(settings: Settings) -> Follower | None:
    warmup = settings.warmup
    # Features that were placed, and a linear policy's step sizes, hold only at fixed scales.
    may_move = warmup.observations != "raw" and settings.actor.features.kind == "identity"
    if not warmup.adapt:
        return None
    if settings.replays:
        shifts = warmup.observations == "standardize"
        return Running(settings.gamma, shifts, may_move, warmup.rewards != "raw")
    is_network = settings.actor.policy != "linear" and not _places_features(settings)
    return Widening() if may_move and is_network else None


def build_trainer(
    settings: Settings, env: Env | HostEnv | None, data: Transitions | None
) -> Trainer:
    if (spaces := env or data) is None:
        raise InputError("env.name: give an env, or logged transitions by data.path")
    warmup, bounds, memory, size = settings.warmup, None, None, spaces.layout.action_size
    if settings.actor.bounds is not None:
        if any(len(bound) not in (1, size) for bound in settings.actor.bounds):
            raise InputError(f"actor.bounds: give one number, or {size}, for each of low and high")
        bounds = Box(*(np.resize(np.array(bound), size) for bound in settings.actor.bounds))  # type: ignore[arg-type]
    if settings.remembers:
        if data is not None:
            raise InputError("actor.history: a policy with memory needs an env, not a log")
        memory = build_memory(settings, spaces.layout, bounds or spaces.action_bounds())
    seen = env if memory is None else Remembering(env, memory, settings.actor.change_penalty)
    source = _dataset(settings, env, data) if data is not None else _simulation(settings, env, seen)
    return Trainer(
        agent=build_agent(settings, logged=data is not None),
        source=source,
        make_policy=policy_maker(settings, memory),
        measure=Measurement(
            gamma=settings.gamma,
            shifts=warmup.observations == "standardize",
            scales=warmup.observations != "raw",
            guards=warmup.adapt,
            scales_rewards=warmup.rewards != "raw",
            offsets_values=settings.baseline != "none",
        ),
        follower=_follower(settings) if data is None else None,
        bounds=bounds,
        averaged_share=settings.actor.average,
    )


def _effort(settings: Settings) -> Effort:
    return Effort(
        settings.diagnostics.episodes, settings.diagnostics.horizon, settings.diagnostics.exact
    )


@jax.tree_util.register_pytree_node_class
class Algorithm(Trainer):
    """The trainer that the settings describe. It learns from `data` if given, else from `env`."""

    effort: Effort

    def __init__(
        self, env: Env | HostEnv | None, settings: Settings, data: Transitions | None = None
    ) -> None:
        trainer = build_trainer(suited(settings, env) if data is None else settings, env, data)
        vars(self).update(vars(trainer), effort=_effort(settings))

    def tree_flatten(self) -> tuple[list[Tree], Effort]:
        return [getattr(self, field.name) for field in dataclasses.fields(self)], self.effort

    @classmethod
    def tree_unflatten(cls, effort: Effort, parts: list[Tree]) -> "Algorithm":
        algorithm = object.__new__(cls)
        vars(algorithm).update(vars(Trainer(*parts)), effort=effort)
        return algorithm


@dataclasses.dataclass(frozen=True)
class OwnMetrics:
    function: Callable[[Policy], Metrics]

    def __call__(self, trainer: Trainer, state: State) -> Metrics:
        with blamed_on("eval.metrics"):
            found = self.function(state.policy)
            return {name: jnp.asarray(value, float).reshape(()) for name, value in found.items()}


def episode_counts(settings: Settings, env: Env | HostEnv | None) -> tuple[int, int]:
    """For validation and for the test. Long episodes cost more, and vary less."""
    horizon = getattr(env, "horizon", 1)
    if isinstance(env, HostEnv):  # whose every step is dear
        horizon = 2 * (horizon or 1000)
    horizon = 1 if isinstance(horizon, jax.core.Tracer) else int(horizon)
    is_cheap = not settings.replays and not isinstance(env, HostEnv)  # beside its training
    episodes = 32 if is_cheap else min(32, max(4, VALIDATION_STEPS // horizon))
    return settings.eval.episodes or episodes, settings.eval.test_episodes or 4 * episodes


def build_job(
    settings: Settings, env: Env | HostEnv | None, data: Transitions | None, start: Policy | None
) -> Job:
    measures: list[Measure] = []
    if settings.diagnostics.level != "off":
        measures.append(Diagnostics(settings.diagnostics.level, _effort(settings)))
    if settings.eval.metrics is not None:
        measures.append(OwnMetrics(resolve(settings.eval.metrics, "eval.metrics")))
    target = settings.lookup("stop.return")
    if env is None and target is not None:
        raise InputError("stop.return: there is no env.name to measure a return in")
    episodes, test_episodes = episode_counts(settings, env)
    return Job(
        trainer=build_trainer(settings, env, data),
        env=env,
        start=start,
        target=target,
        test_seed=np.uint32(settings.eval.seed),  # type: ignore[arg-type]
        episodes=episodes,
        test_episodes=test_episodes,
        picks_best=env is not None and (data is None or settings.eval.picks_on_logs),
        stops_when_level=settings.stop.when_level and env is not None and data is None,
        measures=tuple(measures),
    )


@dataclasses.dataclass(frozen=True)
class Schedule:
    """How long a job trains, and when it is validated. No compiled program depends on it."""

    iterations: int
    gap: int
    widens: bool
    seconds: float | None

    @classmethod
    def of(cls, settings: Settings, trainer: Trainer) -> "Schedule":
        iterations, budget = settings.iterations, settings.stop.env_steps
        if budget is not None:
            needed = bisect.bisect_left(range(iterations), budget, key=trainer.env_steps)
            iterations = min(iterations, -(-max(needed, 1) // BLOCK) * BLOCK)
        return cls(iterations, *settings.validation_gaps, settings.stop.seconds)

    @property
    def whole_blocks(self) -> bool:
        return self.iterations % BLOCK == self.gap % BLOCK == 0

    def points(self) -> Iterator[int]:
        return validation_points(self.iterations, self.gap, self.widens)
