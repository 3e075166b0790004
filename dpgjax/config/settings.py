"""Every setting of a training run: one schema for YAML files, overrides and Python.

This module imports no JAX, so that `--help` and config errors answer at once.
"""

from typing import Annotated, Any, Literal, Self

import pydantic
from pydantic import AfterValidator, Field, PrivateAttr

from dpgjax.config import defaults
from dpgjax.config.schema import (
    TRACED,
    Count,
    Fraction,
    Free,
    HashableDict,
    NonNegative,
    Section,
    name_or_code,
    with_key,
)
from dpgjax.config.sections import (
    Actor,
    Behavior,
    Critic,
    Data,
    Diagnostics,
    Evaluation,
    Features,
    Ramp,
    Replay,
    Sampling,
    Start,
    Stop,
    Warmup,
)

DEFAULT_CORRELATION = 0.8


class Settings(Section):
    """What `fit` needs besides an env. Nested sections may be given as dicts."""

    algorithm: Annotated[Any, name_or_code(*defaults.ALGORITHMS)] = None
    """replay-dpg, ddpg, td3, dpg-td, noidpg-td, dpg-tdc, stochastic-ac, or module:YourAgent."""
    agent: Annotated[Free, AfterValidator(lambda values: HashableDict(values))] = Field(
        default_factory=HashableDict
    )
    """The arguments of your own agent, as agent.NAME."""
    probes: Literal["mirrored", "twins", "none"] = "mirrored"
    """Try mu + noise and mu - noise from each state: for a step (mirrored) or several (twins)."""
    iterations: Annotated[Count, Field(le=defaults.ENDLESS)] = 20_000
    """T, the number of updates. With a budget in stop, the default does not end the run."""
    batch_size: Annotated[Count, Field(le=2**24)] | None = 64
    """M, the states in each update, or pairs of twins. Auto: 128, or more on an accelerator."""
    gamma: Annotated[Fraction, TRACED] = 0.975
    """The discount."""
    noise: Annotated[NonNegative, TRACED] = 0.4
    """Sigma, in half-ranges of the action bounds; in the env's units for unbounded actions."""
    stop: Stop = Stop()  # type: ignore[valid-type]
    ramp: Ramp = Ramp()
    actor: Actor = Actor()
    critic: Critic = Critic()
    replay: Replay = Replay()
    behavior: Behavior = Behavior()
    sampling: Sampling = Sampling()
    warmup: Warmup = Warmup()
    eval: Evaluation = Evaluation()
    diagnostics: Diagnostics = Diagnostics()
    data: Data = Data()
    start: Start = Start()

    _filled: frozenset[str] = PrivateAttr(frozenset())  # the keys that the algorithm's defaults set

    @pydantic.model_validator(mode="wrap")
    @classmethod
    def _with_the_algorithms_defaults(cls, values: Any, validate: Any) -> Any:
        if not isinstance(values, dict):
            return validate(values)
        filled = defaults.missing(values)
        for key, value in filled.items():
            values = with_key(values, key, value)
        settings = validate(values)
        settings._filled = frozenset(filled)
        for broken, message in settings._contradictions():
            if broken is True:  # comparing a tracer gives a tracer, which is passed over
                raise ValueError(message)
        return settings

    def given(self) -> dict[str, Any]:
        return defaults.without(super().given(), self._filled)

    def for_a_host_env(self) -> Self:
        """With an unset algorithm chosen for an env that cannot branch."""
        if "algorithm" not in self._filled or self.data.path is not None:
            return self
        choice = defaults.choose(self.given(), can_branch=False)
        return self if choice == self.algorithm else self.replace({"algorithm": choice})

    def for_an_accelerator(self) -> Self:
        """With wider sizes, unless one of them is set or env steps are scarce."""
        keys = (*defaults.WIDE, "stop.env_steps", "data.path")
        given = defaults.without(self.given(), {key for key in keys if self.lookup(key) is None})
        is_open = self.algorithm == "replay-dpg" and "algorithm" not in given.get("sweep", ())
        is_wanted = is_open and not defaults.sets_any(given, keys)
        return self.replace(defaults.WIDE) if is_wanted else self

    @property
    def is_built_in(self) -> bool:
        return self.algorithm in defaults.ALGORITHMS

    @property
    def replays(self) -> bool:
        """Whether the agent is one of those that learn from a buffer."""
        return self.algorithm not in defaults.COMPATIBLE

    @property
    def remembers(self) -> bool:
        actor = self.actor
        return bool(actor.history or actor.max_change or actor.change_penalty is not None)

    @property
    def structure(self) -> HashableDict:
        """The keys that fix the shape and meaning of a saved policy."""
        features = [f"features.{key}" for key in Features.model_fields if key != "width"]
        keys = [f"actor.{key}" for key in ("policy", "hidden", "squash", "history", *features)]
        return HashableDict({key: self.lookup(key) for key in (*keys, "replay.normalized")})

    @property
    def validation_gaps(self) -> tuple[int, bool]:
        """(the first gap between validations, whether it widens)."""
        return self.eval.every or (1000 if self.replays else 50), self.eval.every is None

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

    def _contradictions(self) -> list[tuple[Any, str]]:
        foreign = defaults.COMPATIBLE_ONLY if self.replays else defaults.REPLAY_ONLY
        foreign += ("agent",) * self.is_built_in
        plain, logged = Settings.model_construct(), self.data.path is not None
        return [
            *(
                (
                    self.lookup(key) != plain.lookup(key),
                    f"{key}: {self.algorithm} has no use for it. Remove it, or set algorithm",
                )
                for key in foreign
            ),
            (
                self.critic.lr is not None and self.critic.lr == 0,
                "critic.lr: with a step of 0 the critic stays as it is, and the actor cannot learn",
            ),
            (
                self.actor.lr is not None and self.actor.lr == 0,
                "actor.lr: with a step of 0 the actor cannot learn",
            ),
            (
                self.actor.every > self.iterations > 1,
                "actor.every: it exceeds iterations, so the actor would never move",
            ),
            (
                self.actor.features.kind == "tile" and self.actor.policy != "linear",
                "actor.features.kind: tile coding is sparse and needs actor.policy=linear",
            ),
            (
                logged and self.remembers,
                "actor.history: memory, max_change and change_penalty need an env, not data.path",
            ),
            (
                logged and self.stop.env_steps is not None,
                "stop.env_steps: learning from a log takes none. Set iterations or stop.seconds",
            ),
            (
                self.replays and not logged and self.noise == 0,
                "noise: with noise=0 the critic cannot learn the action gradient",
            ),
            *([] if self.replays else self._compatible_contradictions()),
        ]

    def _compatible_contradictions(self) -> list[tuple[Any, str]]:
        logged = self.data.path is not None
        actor, critic = self.actor, self.critic
        probed = self.probes != "none"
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
                logged and self.algorithm != "dpg-tdc",
                f"algorithm: {self.algorithm} is on-policy; data.path needs dpg-tdc or replay-dpg",
            ),
            (
                self.probes == "twins" and self.algorithm != "noidpg-td",
                f"probes: twins are for noidpg-td, not {self.algorithm}",
            ),
            (
                self.probes == "twins"
                and (actor.states, self.diagnostics.level) != ("critic", "off"),
                "probes: actor.states=discounted and the diagnostics need probes=mirrored or none",
            ),
            (logged and probed, "probes: they need a simulator; data.path needs probes=none"),
            (
                logged and self.diagnostics.level != "off",
                "diagnostics.level: diagnostics need a simulator, not data.path",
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
                self.baseline == "mlp" and (critic.features or actor.features).kind == "tile",
                "critic.baseline: tile coding is sparse and needs a linear baseline",
            ),
            (
                self.baseline == "none" and critic.curvature == "state",
                "critic.curvature: state-dependent curvature needs a baseline",
            ),
        ]
