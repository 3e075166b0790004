"""A historian's table, however a spreadsheet saved it, gives the clean one's transitions."""

import re

import jax
import numpy as np
import pandas as pd
import pytest

import dpgjax

COLUMNS = {
    "observations": ["level", "set point"],
    "actions": "valve",
    "reward": "profit",
    "time": "time",
}


def history(rows=400, start="2026-03-13 20:00"):
    valve = np.random.default_rng(0).uniform(-1, 1, rows).round(4)
    level = (1200 + np.cumsum(valve) - valve).round(4)
    times = pd.date_range(start, periods=rows, freq="min")
    return pd.DataFrame(
        {"time": times, "level": level, "set point": 1200.5, "valve": valve, "profit": -valve}
    )


def load(tmp_path, text, **more):
    (tmp_path / "log.csv").write_bytes(text.encode() if isinstance(text, str) else text)
    return dpgjax.load_transitions(tmp_path / "log.csv", COLUMNS | more)


def saved(**options):
    return history().to_csv(index=False, **options)


VARIANTS = {
    "semicolons": saved(sep=";", decimal=",", date_format="%d.%m.%Y %H:%M"),
    "title and BOM": "\ufeffTank 3, March\r\n\r\n" + saved(lineterminator="\r\n"),
    "tabs": saved(sep="\t", date_format="%d %b %Y %H:%M:%S"),
    "US dates": saved(date_format="%m/%d/%Y %I:%M %p"),
    "blank rows": saved().replace("\n2026-03-13 21", "\n\n,,,,\n2026-03-13 21"),
    "spaces": saved().replace(",", ", "),
    "newest first": history()[::-1].to_csv(),
}


@pytest.mark.parametrize("name", [*VARIANTS, "parquet"])
def test_it_loads_as_the_clean_one_does(name, tmp_path):
    if name == "parquet":
        history().set_index("time").to_parquet(tmp_path / "log.parquet")
        data = dpgjax.load_transitions(tmp_path / "log.parquet", COLUMNS)
    else:
        data = load(tmp_path, VARIANTS[name])
    truth = np.float32(history()[["level", "set point", "valve", "profit"]])
    expected = [truth[:-1, :2], truth[:-1, 2:3], truth[:-1, 3], truth[1:, :2], np.zeros(399)]
    for ours, theirs in zip(jax.tree.leaves(data), expected, strict=True):
        np.testing.assert_array_equal(ours, theirs)
    assert not data.notes


def test_gaps_and_missing_values_end_episodes_and_are_counted(tmp_path):
    table = history().astype({"level": object}).drop(index=[50, 51, 200])
    table.loc[100, "level"], table.loc[300, "valve"] = "Bad", np.nan
    data = load(tmp_path, table.to_csv(), reward=lambda now, after: after["level"] - now["level"])
    np.testing.assert_allclose(data.next_obs[:, 0] - data.obs[:, 0], data.action[:, 0], atol=1e-3)
    np.testing.assert_allclose(data.reward, data.action[:, 0], atol=1e-3)
    assert len(data.reward) == 400 - 5 - 5 and "2 gaps in time and 2 rows" in data.notes[0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            history(start="2026-03-04 20:00").to_csv(date_format="%d/%m/%Y %H:%M"),
            "data.time_format",
        ),
        (saved(decimal=","), "line 2.*data.decimal"),
        (saved(date_format="%Y-%m-%d"), "same time"),
        (saved().replace("valve", "Valve"), "no column 'valve'. Did you mean Valve"),
        (saved().encode("utf-16"), "data.encoding"),
        (re.sub(r"\n(.*?,.*?),", r"\n\1 m,", saved()), "line 2, level.*not a number"),
    ],
    ids=["day or month", "quoted commas", "no clock", "column", "utf-16", "units"],
)
def test_what_is_ambiguous_is_refused_with_the_cause(text, message, tmp_path):
    with pytest.raises(dpgjax.InputError, match=message):
        load(tmp_path, text)
