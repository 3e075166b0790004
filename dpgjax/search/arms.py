"""One algorithm's share of a search: its space, its trials and its Optuna study."""

import dataclasses
import json
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution

from dpgjax.config.experiment import Config
from dpgjax.config.grid import is_whole
from dpgjax.config.search_space import Space
from dpgjax.search.trials import Trial


def _distribution(key: str, axis: Any) -> BaseDistribution:
    if isinstance(axis, list):
        return CategoricalDistribution([json.dumps(value) for value in axis])
    low, high = axis.get("uniform", axis.get("log_uniform"))
    return FloatDistribution(low, high, log="log_uniform" in axis)


def _decoded(key: str, value: Any) -> Any:
    if isinstance(value, str):
        return json.loads(value)
    return round(value) if is_whole(key) else float(f"{value:.4g}")


@dataclasses.dataclass
class Arm:
    config: Config
    space: Space
    first: dict[str, Any]  # the searched keys' values to start from
    study: optuna.Study
    trials: list[Trial] = dataclasses.field(default_factory=list)
    iterations: int = 0  # of a trial
    seconds: float = 0.0  # spent on it

    @property
    def distributions(self) -> dict[str, BaseDistribution]:
        return {key: _distribution(key, axis) for key, axis in self.space.items()}

    def ends(self) -> list[dict[str, Any]]:
        """Params at both ends of every range."""
        return [
            {
                k: x[end]
                if isinstance(x, list)
                else _decoded(k, float(x.get("uniform", x.get("log_uniform"))[end]))
                for k, x in self.space.items()
            }
            for end in (0, -1)
        ]

    def is_structural(self, key: str) -> bool:
        """Whether its values need compilations of their own."""
        return isinstance(self.space[key], list) or is_whole(key)

    def tell(self, trial: Trial, value: float) -> None:
        params = {
            k: json.dumps(x) if isinstance(self.space[k], list) else x
            for k, x in trial.params.items()
        }
        try:
            told = optuna.trial.create_trial(
                params=params, distributions=self.distributions, value=value
            )
        except ValueError:  # the first settings may lie outside the space
            return
        self.study.add_trial(told)

    def propose(self, count: int) -> list[dict[str, Any]]:
        """Trials of one structure, so that they share a compiled batch."""
        proposals: list[dict[str, Any]] = []
        for _ in range(count):
            asked = self.study.ask(self.distributions)
            self.study.tell(
                asked, state=optuna.trial.TrialState.FAIL
            )  # `tell` adds it, as it was run
            params = {key: _decoded(key, value) for key, value in asked.params.items()}
            kept = {k: x for k, x in (proposals or [params])[0].items() if self.is_structural(k)}
            proposals.append(params | kept)
        return proposals
