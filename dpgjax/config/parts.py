"""From the names in the settings to models and agents."""

import inspect
from collections.abc import Callable

import jax
import jax.numpy as jnp
import optax

from dpgjax.agents import replay_dpg
from dpgjax.agents.compatible import ActorStep, Compatible, CriticStep
from dpgjax.agents.dpg_td import DpgTd
from dpgjax.agents.dpg_tdc import DpgTdc
from dpgjax.agents.optimizers import Optimizer, rescaled
from dpgjax.agents.protocol import Agent
from dpgjax.agents.restraints import Constraint
from dpgjax.agents.soap import soap
from dpgjax.agents.stochastic_ac import StochasticAc
from dpgjax.config.sections import Features, Optimized
from dpgjax.config.settings import Settings
from dpgjax.core.spaces import Box, Layout
from dpgjax.core.trees import Bound, Number, bind
from dpgjax.errors import InputError, did_you_mean
from dpgjax.models import critics, features, networks
from dpgjax.models.memory import Memory
from dpgjax.models.policies import PolicyMaker
from dpgjax.plugins import blamed_on, resolve

ADAPTIVE_STEPS = {"actor.lr": 5e-4, "critic.lr": 1e-3, "critic.baseline_lr": 3e-3}


def feature_maker(spec: Features, key: str) -> Bound[features.Encoder]:
    match spec.kind:
        case "identity" | "polynomial":
            degree = 1 if spec.kind == "identity" else spec.degree
            return bind(features.polynomial, degree=degree, bias=spec.bias)
        case "rbf":
            fills = spec.centers == "box"
            return bind(
                features.radial_basis, count=spec.count, width=spec.width, fills_region=fills
            )
        case "fourier":
            return bind(features.fourier, count=spec.count, width=spec.width)
        case "tile":
            return bind(features.tiles, tilings=spec.tilings, bins=spec.bins)
    return bind(features.own_features, function=resolve(spec.kind, f"{key}.features.kind"))


def build_memory(settings: Settings, layout: Layout, bounds: Box) -> Memory | None:
    if not settings.remembers:
        return None
    most, size = settings.actor.max_change, layout.action_size
    if most is not None and len(most) not in (1, size):
        raise InputError(f"actor.max_change: give one number, or {size}")
    limit = None if most is None else jnp.resize(jnp.array(most, float), (size,))
    return Memory(bounds.clip(jnp.zeros(size)), limit, layout, settings.actor.history)


def policy_maker(settings: Settings, memory: Memory | None) -> PolicyMaker:
    actor, spec = settings.actor, settings.actor.features
    if actor.policy == "linear":
        network = bind(networks.linear)
    elif actor.policy == "mlp":
        network = bind(networks.mlp, hidden=actor.hidden, normalized=settings.replay.normalized)
    else:
        if spec.kind == "identity":  # the user's network expects the observation alone
            spec = spec.model_copy(update={"bias": False})
        if isinstance(actor.policy, str):
            network = bind(networks.from_factory, factory=resolve(actor.policy, "actor.policy"))
        else:
            network = bind(networks.ready_made, model=actor.policy)
    return PolicyMaker(
        feature_maker(spec, "actor"), network, settings.init_scale, memory, actor.squash
    )


def critic_maker(settings: Settings) -> critics.CriticMaker:
    spec, phi = settings.baseline_features, settings.critic.advantage
    baselines = {
        "linear": bind(networks.linear),
        "mlp": bind(networks.mlp, hidden=settings.critic.hidden),
    }
    advantages: dict[str, critics.Advantage] = {
        "centered": critics.centered,
        "uncentered": critics.uncentered,
    }
    return critics.CriticMaker(
        features=feature_maker(spec, "critic") if spec else None,
        baseline=baselines.get(settings.baseline),
        advantage=advantages.get(phi) or critics.OwnAdvantage(resolve(phi, "critic.advantage")),
        curved=settings.curvature != "none",
        curved_by_state=settings.curvature == "state",
    )


def _optax_factory(name: str, key: str) -> Callable[..., optax.GradientTransformation]:
    def takes_a_rate(candidate: object) -> bool:
        return inspect.isfunction(candidate) and candidate.__code__.co_varnames[:1] == (
            "learning_rate",
        )

    if not takes_a_rate(getattr(optax, name, None)):
        known = ["soap", *(other for other, value in vars(optax).items() if takes_a_rate(value))]
        raise InputError(f"{key}: optax has no {name!r}. {did_you_mean(name, known)}")
    return getattr(optax, name)


def _optimizer(settings: Settings, rate_key: str, is_linear: bool) -> Optimizer:
    section = rate_key.partition(".")[0]
    spec: Optimized = settings.lookup(section)
    choice, rate = spec.optimizer, settings.lookup(rate_key)
    arguments: dict[str, object] = dict(spec.optimizer_args)
    choice, key = choice or ("sgd" if is_linear else "adam"), f"{section}.optimizer"
    if choice == "soap":
        choice = soap
    elif isinstance(choice, str):
        choice = resolve(choice, key) if ":" in choice else _optax_factory(choice, key)
    default: Number | None = ADAPTIVE_STEPS[rate_key]
    if hasattr(choice, "update"):
        choice, arguments, default = rescaled, {"transformation": choice}, 1.0
        rate = None if rate_key in settings._filled else rate
    elif choice is optax.sgd and not settings.replays:
        default = None
    return Optimizer(
        default if rate is None else rate,
        spec.decay,
        spec.decay_after,
        choice,
        tuple(arguments.items()),
    )


def _compatible(settings: Settings, logged: bool) -> Agent:
    actor, critic, is_linear = settings.actor, settings.critic, settings.actor.policy == "linear"
    leash = settings.sampling.leash
    actor_step = ActorStep(
        optimizer=_optimizer(settings, "actor.lr", is_linear),
        saturation_penalty=actor.saturation_penalty if actor.squash else None,
        constraint=Constraint(leash) if logged and leash is not None else None,
        natural=actor.natural,
        every=actor.every,
    )
    critic_step = CriticStep(
        form=critic_maker(settings),
        advantage=_optimizer(settings, "critic.lr", is_linear),
        baseline=_optimizer(settings, "critic.baseline_lr", settings.baseline != "mlp"),
        centering=critic.centering,
        trace=critic.trace,
        scale_by_noise=critic.scale_by_noise,
        normalize=critic.normalize,
        whiten=critic.whiten,
    )
    shared = actor_step, critic_step, settings.noise
    agent: Compatible = DpgTdc(*shared, critic.eta) if settings.rule == "tdc" else DpgTd(*shared)
    return StochasticAc(agent, actor.noise_lr) if settings.algorithm == "stochastic-ac" else agent


def _replaying(settings: Settings, logged: bool) -> Agent:
    actor, replay, loss = settings.actor, settings.replay, settings.critic.loss
    losses = {"huber": replay_dpg.huber, "squared": replay_dpg.squared}
    return replay_dpg.ReplayDpg(
        actor_optimizer=_optimizer(settings, "actor.lr", False),
        critic_optimizer=_optimizer(settings, "critic.lr", False),
        tau=replay.tau,
        action_weight=replay.action_weight,
        smoothing=replay.smoothing,
        saturation_penalty=actor.saturation_penalty if actor.squash else None,
        prediction_weight=replay.prediction_weight,
        pull=replay.pull if logged else None,
        q=networks.MLP(settings.critic.hidden, 1, replay.normalized),
        loss=losses.get(loss) or resolve(loss, "critic.loss"),
        critics=replay.critics or 2,
        twins_if_terminating=replay.critics is None,
        has_target_actor=replay.target_actor,
        actor_every=actor.every,
    )


def build_agent(settings: Settings, logged: bool) -> Agent:
    if settings.is_built_in:
        return (_replaying if settings.replays else _compatible)(settings, logged)
    made = resolve(settings.algorithm, "algorithm")
    with blamed_on("algorithm"):
        agent = made(**settings.agent) if callable(made) else made
    if Agent not in type(agent).__mro__ or jax.tree.leaves(agent) == [agent]:
        raise InputError("algorithm: your agent should subclass dpgjax.Agent, under @dpgjax.pytree")
    return agent
