"""Run folders that release 0.1.0 wrote. actions.json holds what 0.1.0 itself gave."""

import json
import shutil

import numpy as np
import pytest
from helpers import FIXTURES, summary_of

import dpgjax
from dpgjax.cli import commands

RECORDED = json.loads((FIXTURES / "format-1-kinds" / "actions.json").read_text())


def actions(folder, which):
    policy = dpgjax.load_policy(folder, 0, which)
    return policy(np.eye(policy.layout.obs_size)).ravel()


@pytest.fixture
def kinds(tmp_path):
    return shutil.copytree(FIXTURES / "format-1-kinds", tmp_path / "project")


@pytest.mark.parametrize("name", ["mlp", "tiles", "stochastic-ac", "log"])
def test_it_acts_reports_and_resumes_as_it_would_have(name, kinds):
    for which in ("best", "last"):
        np.testing.assert_allclose(actions(kinds / name, which), RECORDED[name][which], atol=1e-6)
    assert commands.main(["report", str(kinds / name)]) == 0
    assert "<img" in (kinds / name / "report.html").read_text()
    dpgjax.run(None, {"iterations": 100}, out=kinds / name, resume=True)
    np.testing.assert_allclose(actions(kinds / name, "last"), RECORDED[name]["at_100"], atol=1e-4)


def test_a_sweep_that_was_cut_short_goes_on(kinds):
    folder = kinds / "cut-short"
    np.testing.assert_allclose(actions(folder, "last"), RECORDED["cut-short"]["last"], atol=1e-6)
    rows = (folder / "metrics.csv").read_text().splitlines()
    summary = dpgjax.run(None, {"checkpoint.every_s": 60}, out=folder, resume=True)
    assert [run["status"] for run in summary["runs"]] == ["ok"] * 8
    ours = [dpgjax.load_policy(folder, run, "last")(np.eye(2)).ravel() for run in range(8)]
    np.testing.assert_allclose(ours, RECORDED["cut-short"]["finished"], atol=1e-4)
    assert set(rows) < set((folder / "metrics.csv").read_text().splitlines())


def test_the_first_fixture_opens_and_goes_on_learning(tmp_path):
    folder = shutil.copytree(FIXTURES / "format-1", tmp_path / "run")
    recorded = np.loadtxt(folder / "actions.txt")
    np.testing.assert_allclose(dpgjax.load_policy(folder)(np.eye(2))[:, 0], recorded, rtol=1e-5)
    before, rows = summary_of(folder), (folder / "metrics.csv").read_text().splitlines()
    assert (
        dpgjax.run(None, out=folder, resume=True)["runs"][0]["return"]
        == before["runs"][0]["return"]
    )
    after = dpgjax.run(None, {"iterations": 1000}, out=folder, resume=True)
    assert set(rows) < set((folder / "metrics.csv").read_text().splitlines())
    for old, new in zip(before["runs"], after["runs"], strict=True):
        assert new["final_return"] > old["final_return"]


def test_a_format_2_folder_with_a_buffer_and_memory_opens_and_resumes(tmp_path):
    folder = shutil.copytree(FIXTURES / "format-2", tmp_path / "run")
    policy = dpgjax.load_policy(folder, which="last")
    ours = policy.step(policy.initial_carry(), np.eye(2))[1]
    np.testing.assert_allclose(ours.ravel(), np.loadtxt(folder / "actions.txt"), atol=1e-6)
    (run,) = dpgjax.run(None, {"iterations": 100}, out=folder, resume=True)["runs"]
    assert (run["status"], run["iterations"]) == ("ok", 100)
