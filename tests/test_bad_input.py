"""Bad input exits 2 with one line that names the key and the cause, and writes nothing."""

import subprocess
import sys

import numpy as np
import pytest
from helpers import finish, start_train

import dpgjax
from dpgjax.cli.train import main
from dpgjax.config.experiment import Config, load_config, shipped_names
from dpgjax.config.grid import configure, expand
from dpgjax.config.schema import dotted_fields
from dpgjax.config.yaml_text import dump_yaml

THOUSAND = "{uniform: [0.1, 0.9], count: 1000}"
CASES = [
    (["actor.lrr=1"], "actor.lrr: unknown key. Did you mean actor.lr?"),
    (["lr=1e-3"], "Did you mean actor.lr or critic.lr?"),
    (["--seed", "3"], "write seed=3"),
    (["--actor.lr", "1e-3"], "write actor.lr=1e-3"),
    (["env.name=Pendulum-v2"], "Did you mean Pendulum-v1?"),
    (["env.name=CartPole-v1"], "continuous actions"),
    (["env.name=MNISTBandit-bsuite"], "discrete"),
    (["env.name=nowhere:Env"], "env.name: cannot import nowhere:Env"),
    (["env.name=null"], "env.name: required"),
    (["gamma=1"], "gamma: 1 should be less than 1"),
    (["gamma=-0.1"], "gamma: -0.1 should be greater"),
    (["actor.lr=.nan"], "actor.lr: nan should be a finite number"),
    (["critic.lr=-1"], "critic.lr: -1 should be greater"),
    (["iterations=2.5"], "iterations: 2.5"),
    (["iterations"], "key=value"),
    (["algorithm=dpg_td"], "Did you mean dpg-td?"),
    (["actor.optimizer=adamm"], "actor.optimizer: optax has no 'adamm'. Did you mean adam"),
    (["env.params.B=[[1],[2],[3]]"], "env.params.B: its shape is (3, 1), but should be (2, 1)"),
    (["env.params.A=[[1,2],[3]]"], "env.params.A: the rows have different lengths"),
    (["env.params.R=-1"], "env.params.R: it is not positive semidefinite"),
    (["env.params.noise_sd=1"], "Did you mean noise_std?"),
    (["algorithm=dpg-td", "probes=none"], "probes: dpg-td with probes=none cannot learn"),
    (["noise=0"], "noise: with noise=0"),
    (["sweep.actor.lr=[]"], "sweep.actor.lr: the list is empty"),
    (["sweep.actor.rate=[1,2]"], "actor.rate: unknown key"),
    (["sweep.gamma=[0.9,1.5]"], "gamma: 1.5"),
    (["sweep.env.params.R=[1,-1]"], "env.params.R"),
    ([f"sweep.{key}={THOUSAND}" for key in ("gamma", "noise", "actor.lr")], "1,000,000,000 runs"),
    (["batch_size=1e7", "actor.hidden=[60000,60000]"], "GiB of memory"),
    (["env.name=custom_envs:VectorReward"], "reward has shape (2,)"),
    (["env.name=custom_envs:OldStep"], "step returns 5 values"),
    (["env.name=custom_envs:NanReward"], "non-finite reward"),
    (["env.name=custom_envs:ChangingDtype"], "dtype int32 after reset but float32 after step"),
    (["env.name=hosts:OldGym"], "old Gym's interface"),
    (["env.name=gymnasium/CartPole-v1"], "continuous actions"),
    (["env.name=envpool/HalfCheeta-v5"], "Did you mean HalfCheetah-v5?"),
    (["replay.capacity=1e9"], "Lower replay.capacity"),
    (["algorithm=td3", "sampling.restart=0.1"], "sampling: td3 has no use for it"),
    (["env.params.noise_std={uniform: [2, 1]}"], "low before high"),
    (["actor.max_change=[1,2]"], "actor.max_change: give one number, or 1"),
    (["eval.baseline=plants:jnp.sin", "iterations=1"], "eval.baseline: it gives 2 numbers"),
    (["--config", "pendulun"], "Did you mean pendulum?"),
]


@pytest.mark.parametrize(("arguments", "message"), CASES, ids=[" ".join(a) for a, _ in CASES])
def test_is_refused_with_its_cause(arguments, message, tmp_path, capsys):
    assert main(["env.name=LQR", *arguments, "--out", str(tmp_path / "run")]) == 2
    error = capsys.readouterr().err
    assert message in error and error.count("\n") == 1
    assert not (tmp_path / "run").exists()


ALIASES = "a0: &a0 [1, 1]\n" + "".join(
    f"a{i}: &a{i} [{', '.join([f'*a{i - 1}'] * 9)}]\n" for i in range(1, 12)
)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("gamma: 0.9\nnoise: 1\ngamma: 0.8\n", 'line 3: found duplicate key "gamma"'),
        ("actor: {lr: 1}\nactor.lr: 2\n", "actor.lr: duplicate key"),
        ("- gamma\n", "a config is a mapping"),
        ("gamma: !!python/object/apply:os.getcwd []\n", "could not determine a constructor"),
        (ALIASES, "aliases"),
    ],
    ids=["duplicate", "dotted duplicate", "list", "python tag", "aliases"],
)
def test_a_bad_file_is_refused(text, message, tmp_path, capsys):
    (tmp_path / "config.yaml").write_text(text)
    assert main(["--config", str(tmp_path / "config.yaml")]) == 2
    assert message in capsys.readouterr().err


def test_a_run_too_large_for_a_4_gb_cap_is_refused(tmp_path):
    cap = "import resource; resource.setrlimit(resource.RLIMIT_AS, (4 * 2**30,) * 2)"
    arguments = ("env.name=Pendulum-v1", "batch_size=1e6", "--out", tmp_path / "run")
    status, output = finish(start_train(*arguments, prelude=cap))
    assert (status, "GiB of memory" in output, "Traceback" in output) == (2, True, False)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_as_people_save_them_read_like_clean_ones(encoding, tmp_path):
    text = "env:\r\n  name: LQR\r\niterations: 1e5\r\nactor.lr: 1e-3  # γ\r\n"
    (tmp_path / "config.yaml").write_bytes(text.encode(encoding))
    clean = {"env": {"name": "LQR"}, "iterations": 100_000, "actor": {"lr": 0.001}}
    assert load_config(tmp_path / "config.yaml") == load_config(clean)


@pytest.mark.parametrize("name", shipped_names())
def test_shipped_configs_are_valid_and_survive_being_saved(name, tmp_path):
    config = load_config(name, {"data.path": "log.npz"} if "offline" in name else {})
    assert configure(config, expand(config))
    (tmp_path / "config.yaml").write_text(dump_yaml(config.as_plain()))
    assert load_config(tmp_path / "config.yaml") == config


def test_help_lists_every_key_and_needs_no_jax():
    command = [sys.executable, "-X", "importtime", "-m", "dpgjax.train", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert all(f"  {key}=" in done.stdout for key in dotted_fields(Config))
    assert "jaxlib" not in done.stderr


def test_a_missing_extra_gives_its_install_command(monkeypatch, tmp_path, capsys):
    monkeypatch.setitem(sys.modules, "tensorboardX", None)
    assert main(["env.name=LQR", "tensorboard=true", "--out", str(tmp_path)]) == 2
    assert 'pip install ".[tensorboard]"' in capsys.readouterr().err


@pytest.mark.parametrize("gamma", [np.float32(5), np.array([0.5, 5]), np.float32("nan")])
def test_numpy_numbers_are_checked_like_plain_ones(gamma):
    with pytest.raises(ValueError, match="gamma"):
        dpgjax.Settings(gamma=gamma)
