"""The tutorials run as they are written, and the reference matches the source."""

import os
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import summary_of

DOCS = Path(__file__).parent.parent / "docs"


def blocks(page, language):
    return "\n".join(re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(), re.DOTALL))


@pytest.mark.slow
def test_the_engineers_tutorial_ends_with_c_that_heats_a_cold_tank(tmp_path):
    for name in ("heater.py", "pi_controller.py"):
        shutil.copy(DOCS / "examples" / name, tmp_path)
    check = "int main(void) { start(); float p = power(310, 295); return !(p > 1.9 && p <= 2); }"
    (tmp_path / "main.c").write_text(blocks("tutorials/engineer.md", "c") + check)
    script = blocks("tutorials/engineer.md", "sh") + "cc -std=c99 main.c -lm && ./a.out"
    path = {"PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])}
    subprocess.run(["bash", "-ec", script], cwd=tmp_path, env=os.environ | path, check=True)
    (run,) = summary_of(tmp_path / "heater-run")["runs"]
    assert run["return"] > 0.99 * run["baseline_return"] > 28_000


@pytest.mark.slow
def test_the_researchers_tutorial_shows_what_it_says(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    exec(blocks("tutorials/researcher.md", "python"), names)
    assert names["result"].best_return > -175 and names["summary"]["winner"]
    table = names["checked"].table()
    assert table["gradient_norm_sq"].iloc[-1] < table["gradient_norm_sq"][0] / 10


def test_the_reference_is_up_to_date():
    made = runpy.run_path(str(DOCS / "make_reference.py"))["reference"]()
    assert made == (DOCS / "reference.md").read_text(encoding="utf-8")


def test_every_link_leads_to_a_file():
    for page in [*DOCS.rglob("*.md"), *DOCS.parent.glob("*.md")]:
        for link in re.findall(r"\]\(([\w./-]+)[#)]", page.read_text(encoding="utf-8")):
            assert (page.parent / link).exists(), (page, link)
