"""Evaluating, drawing, exporting and starting from a saved policy."""

import json
import subprocess
import sys

import jax
import numpy as np
import pytest
from helpers import SMALL, summary_of

import dpgjax
from dpgjax.cli.commands import main

RUN_WITHOUT_JAX = """
import sys
sys.modules["jax"] = None
import numpy, onnxruntime
model, inputs, output = sys.argv[1:]
numpy.save(output, onnxruntime.InferenceSession(model).run(None, dict(numpy.load(inputs)))[0])
"""


def onnx_actions(path, inputs):
    files = path.with_suffix(".npz"), path.with_suffix(".npy")
    np.savez(files[0], **{name: np.float32(array) for name, array in inputs.items()})
    subprocess.run([sys.executable, "-c", RUN_WITHOUT_JAX, path, *files], check=True)
    return np.load(files[1])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("run")
    dpgjax.run(SMALL, out=path)
    return path


def test_evaluate_repeats_the_runs_return_and_takes_other_params(folder, capsys):
    def evaluate(*overrides):
        assert main(["evaluate", str(folder), *overrides]) == 0
        return json.loads(capsys.readouterr().out)["return"]

    recorded = summary_of(folder)["runs"][0]["return"]
    assert evaluate() == pytest.approx(recorded, rel=1e-5)
    assert evaluate("env.params.Q=3", "env.params.R=3") == pytest.approx(3 * recorded, rel=1e-5)


def test_rollout_draws_a_picture_and_overwrites_no_file_unasked(folder, tmp_path):
    command = ["rollout", str(folder), "--out", str(tmp_path / "a.png")]
    assert [main(command), main(command), main([*command, "--force"])] == [0, 2, 0]
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")


def test_exports_act_as_the_loaded_policy_does(folder):
    obs = np.random.default_rng(0).normal(size=(7, 2)).astype(np.float32)
    expected = dpgjax.load_policy(folder)(obs)
    assert main(["export", str(folder)]) == main(["export", str(folder), "--format", "jax"]) == 0
    artifact = jax.export.deserialize(bytearray((folder / "policy.jax").read_bytes()))
    np.testing.assert_allclose(artifact.call(obs), expected, atol=1e-6)
    np.testing.assert_allclose(
        onnx_actions(folder / "policy.onnx", {"obs": obs}), expected, 0, 1e-5
    )


def test_a_new_run_starts_where_the_saved_policy_was(folder, tmp_path):
    changes = {"start.path": folder, "actor.lr": 1e-12, "seed": 5}
    (run,) = dpgjax.run(None, changes, out=tmp_path)["runs"]
    assert run["final_return"] == pytest.approx(summary_of(folder)["runs"][0]["return"], rel=1e-5)


def test_a_policy_can_be_given_to_jit(folder):
    policy = dpgjax.load_policy(folder)
    np.testing.assert_allclose(jax.jit(policy)(np.eye(2)), policy(np.eye(2)), rtol=1e-6)


@pytest.mark.parametrize(("command", "name"), [("rollout", "a.gif"), ("export", "a.txt")])
def test_no_file_is_written_under_another_formats_name(command, name, folder, tmp_path):
    assert main([command, str(folder), "--out", str(tmp_path / name)]) == 2
    assert not (tmp_path / name).exists()


def test_a_saved_policy_keeps_to_new_bounds_and_a_start_can_follow_a_start(tmp_path, capsys):
    dpgjax.run(
        {"env.name": "plants:Cart", "algorithm": "noidpg-td", "iterations": 1000, "seeds": 2},
        out=tmp_path / "a",
    )
    assert main(["evaluate", str(tmp_path / "a"), "env.params.limit=0.01"]) == 0
    assert json.loads(capsys.readouterr().out)["return"] < -20  # at full force it is about -1
    far = np.array([[5.0, -1.0], [-5.0, 1.0]])
    narrow = {"start.path": tmp_path / "a", "start.run": 1, "env.params.limit": 0.25}
    dpgjax.run(None, narrow, out=tmp_path / "b")
    dpgjax.run(
        None, {"start.path": tmp_path / "b", "actor.bounds": [-0.1, 0.1]}, out=tmp_path / "c"
    )
    for name, limit in (("b", 0.25), ("c", 0.1)):
        assert limit / 2 < np.abs(dpgjax.load_policy(tmp_path / name)(far)).max() <= limit + 1e-7


def test_a_float64_run_is_evaluated_as_it_was_and_exported_for_float32(tmp_path, capsys):
    with jax.enable_x64():
        (run,) = dpgjax.run(SMALL, out=tmp_path)["runs"]
        assert main(["export", str(tmp_path)]) == 0
    assert main(["evaluate", str(tmp_path)]) == 0
    assert json.loads(capsys.readouterr().out.splitlines()[-1])["return"] == pytest.approx(
        run["return"], rel=1e-9
    )
    actions = onnx_actions(tmp_path / "policy.onnx", {"obs": np.eye(2)})
    np.testing.assert_allclose(actions, dpgjax.load_policy(tmp_path)(np.eye(2)), atol=1e-5)
