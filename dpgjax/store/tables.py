"""A plant historian's CSV or Parquet file as transitions, with its columns named in the config."""

import csv
import io
import itertools
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dpgjax.config.sections import Data
from dpgjax.core.spaces import Layout
from dpgjax.errors import did_you_mean, import_extra
from dpgjax.plugins import blamed_on, resolve
from dpgjax.sources.dataset import Transitions
from dpgjax.store.episodes import refuse, successors
from dpgjax.store.logs import as_transitions, check_fits, checked_column

HEADER_WITHIN = 50  # lines
DELIMITERS = ",;\t|"
GAP = 0.5  # how far a step may be from the usual one, as a share of it


def _names(spec: Data) -> list[str]:
    if not spec.observations or not spec.actions or spec.reward is None:
        refuse("for a table, name its columns in data.observations, data.actions and data.reward")
    if both := set(spec.observations) & set(spec.actions):
        refuse(f"{both.pop()} is in both data.observations and data.actions")
    others = (spec.time, spec.terminals, spec.episodes)
    return list(dict.fromkeys([*spec.observations, *spec.actions, *filter(None, others)]))


def _check_header(header: list[str], names: list[str]) -> None:
    for name in names:
        if name not in header:
            refuse(f"it has no column {name!r}. {did_you_mean(name, header)}")
        if header.count(name) > 1:
            refuse(f"it has two columns named {name!r}")


def _read_csv(path: Path, names: list[str], spec: Data) -> tuple[pd.DataFrame, str]:
    """As text, indexed by line. The header is the first line that holds the named columns."""
    check_fits(path.stat().st_size // 2)
    try:
        file = io.StringIO(path.read_text(encoding=spec.encoding))
    except UnicodeError:
        refuse(
            f"it is not {spec.encoding} text. Save it as UTF-8, or set data.encoding "
            "(utf-16, cp1252)"
        )
    candidates = [
        (
            number,
            delimiter,
            [
                cell.strip()
                for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            ],
        )
        for number, line in enumerate(itertools.islice(file, HEADER_WITHIN))
        for delimiter in DELIMITERS
    ]
    number, delimiter, header = max(
        candidates or [(0, ",", [])], key=lambda x: (len({*names} & {*x[2]}), -x[0])
    )
    _check_header(header, names)
    file.seek(0)
    options: dict[str, Any] = {"skip_blank_lines": False, "skipinitialspace": True, "dtype": str}
    with warnings.catch_warnings(action="error", category=pd.errors.ParserWarning):
        table = pd.read_csv(
            file,
            sep=delimiter,
            skiprows=number + 1,
            names=range(len(header)),
            index_col=False,
            **options,
        )
    table = table.apply(lambda column: column.str.strip()).replace("", None)
    table.columns, table.index = pd.Index(header), table.index + number + 2
    return table.dropna(how="all"), delimiter


def _numbers(table: pd.DataFrame, delimiter: str, decimal: str | None) -> pd.DataFrame:
    """What is no number, such as a historian's "Bad", is missing."""
    text = [name for name in table if not pd.api.types.is_numeric_dtype(table[name])]
    cells = table[text].astype("string")
    marks = {
        mark: cells.apply(lambda x, m=mark: x.str.contains(rf"\d\{m}\d")).fillna(False)
        for mark in ".,"
    }
    if decimal is None and marks[","].any(axis=None):
        if delimiter == "," or marks["."].any(axis=None):
            line, name = marks[","].stack().idxmax()
            refuse(
                f"line {line}, {name}: is the comma in {cells[name][line]!r} a decimal mark? Set "
                "data.decimal to ',' or '.'"
            )
        decimal = ","
    numbers = table.copy()
    for name in text:
        column = cells[name].str.lower().replace({"true": "1", "false": "0"}).str.replace("−", "-")
        column = column.str.replace(
            rf"(?<=\d)[{'.' if decimal == ',' else ','}](?=\d{{3}}(\D|$))", "", regex=True
        )
        numbers[name] = pd.to_numeric(column.str.replace(decimal or ".", "."), errors="coerce")
        unread = numbers[name].isna() & cells[name].notna()
        if unread.mean() > 0.25:
            refuse(
                f"line {unread.idxmax()}, {name}: {cells[name][unread.idxmax()]!r} is not a number"
            )
    return numbers.astype(float).replace([np.inf, -np.inf], np.nan)


def _readings(column: pd.Series, spec: Data, delimiter: str) -> list[np.ndarray]:
    """Each way in which the times can be read, as seconds."""
    is_plain = (
        column.dropna().astype(str).str.fullmatch(r"-?\d+([.,]\d+)?([eE][-+]?\d+)?").mean() > 0.5
    )
    if is_plain and spec.time_format is None:
        return [_numbers(column.to_frame(), delimiter, spec.decimal).to_numpy()[:, 0]]
    with warnings.catch_warnings(action="ignore"):  # pandas remarks on the formats that it infers
        ways: Any = (
            [{"format": spec.time_format}]
            if spec.time_format
            else [{"format": "ISO8601"}, {}, {"dayfirst": True}]
        )
        read = [pd.to_datetime(column, errors="coerce", utc=True, **way) for way in ways]
    unread = [one.isna() & column.notna() for one in read]
    fewest = min(unread, key=lambda rows: rows.sum())
    if fewest.sum() > 1:  # one may be a row of units, or a total
        refuse(
            f"line {fewest.idxmax()}, {spec.time}: {column[fewest.idxmax()]!r} is not a time like "
            "the others. Set data.time_format"
        )
    best = [one for one, rows in zip(read, unread, strict=True) if rows.sum() == fewest.sum()]
    return [
        (one - one.min()).dt.total_seconds().to_numpy()
        for one in best[: 1 if unread[0] is fewest else None]
    ]


def _in_time(
    times: np.ndarray, episodes: np.ndarray, lines: pd.Index
) -> tuple[np.ndarray, np.ndarray]:
    """(the rows in order, whether a gap follows each)."""
    order = np.lexsort([times, episodes])
    order = order[~np.isnan(times[order])]
    steps, same = np.diff(times[order]), np.diff(episodes[order]) == 0
    if (twice := same & (steps == 0)).any():
        first, second = lines[order[twice.argmax() :][:2]]
        refuse(
            f"lines {first} and {second} have the same time. Give each row its own, with seconds "
            "and the time zone, or name data.episodes"
        )
    usual = np.median(steps[same]) if same.any() else 0
    return order, np.append(same & (np.abs(steps - usual) > GAP * usual), False)


def read_table(path: Path, spec: Data) -> Transitions:
    names, delimiter = _names(spec), ","
    if path.suffix.lower() == ".parquet":
        size = import_extra("pyarrow.parquet", "parquet").read_metadata(path)
        check_fits(4 * size.num_rows * size.num_columns)
        table = pd.read_parquet(path)
        table = table.reset_index(drop=table.index.name is None)
        _check_header(list(table), names)
    else:
        table, delimiter = _read_csv(path, names, spec)
    is_column = isinstance(spec.reward, str) and (spec.reward in table or ":" not in spec.reward)
    _check_header(list(table), [spec.reward] * is_column)
    if len(table) < 2:
        refuse("it has under two rows")
    measured = [name for name in names if name not in (spec.time, spec.episodes)] + [
        spec.reward
    ] * is_column
    numbers = _numbers(
        table[list(dict.fromkeys([*measured, *spec.observations]))], delimiter, spec.decimal
    )
    episodes = (
        np.zeros(len(table)) if spec.episodes is None else pd.factorize(table[spec.episodes])[0]
    )
    order, gaps = np.argsort(episodes, kind="stable"), np.zeros(len(table), bool)
    if spec.time is not None:
        found = [
            _in_time(times, episodes, table.index)
            for times in _readings(table[spec.time], spec, delimiter)
        ]
        if any(not all(map(np.array_equal, other, found[0], strict=True)) for other in found):
            refuse(
                f"{spec.time}: {table[spec.time].iloc[-1]!r} may have the day or the month first. "
                "Set data.time_format, as in '%d/%m/%Y %H:%M'"
            )
        order, gaps = found[0]
    numbers, episodes = numbers.iloc[order], episodes[order]
    missing = numbers.isna().any(axis=1).to_numpy() | (episodes < 0)
    cut = gaps | np.append(missing[1:] | (np.diff(episodes) != 0), True)
    if missing.all():
        refuse(f"every row has a missing value, most of all in {numbers.isna().sum().idxmax()}")
    dropped = missing.sum() + len(table) - len(order)
    note = (
        f"The log has {gaps.sum():,} gaps in time and {dropped:,} rows with a missing value. Each "
        "ends an episode."
    )
    return _transitions(
        numbers[~missing], cut[~missing], spec, is_column, [note] * bool(gaps.any() or dropped)
    )


def _transitions(
    numbers: pd.DataFrame, cut: np.ndarray, spec: Data, has_rewards: bool, notes: list[str]
) -> Transitions:
    now = {name: column.to_numpy() for name, column in numbers.items()}
    if has_rewards:
        rewards = now[spec.reward]
    else:
        after = {name: np.where(cut, column, np.roll(column, -1)) for name, column in now.items()}
        with blamed_on("data.reward"):
            rewards = np.broadcast_to(resolve(spec.reward, "data.reward")(now, after), cut.shape)
    arrays = {
        "observations": numbers[list(spec.observations)].to_numpy(),
        "actions": numbers[list(spec.actions)].to_numpy(),
        "rewards": rewards,
        "terminals": np.zeros(len(cut)) if spec.terminals is None else now[spec.terminals],
    }
    columns = {role: checked_column(role, role, array) for role, array in arrays.items()}
    layout = Layout((("", (len(spec.observations),)),), (len(spec.actions),))
    next_obs, known = np.roll(columns["observations"], -1, axis=0), ~cut | columns["terminals"]
    if spec.time is not None:  # the clock vouches for the order
        kept = {role: x[known] for role, x in (columns | {"next_observations": next_obs}).items()}
        doubts = (
            successors(kept | {"timeouts": np.zeros(known.sum(), bool)}).notes
            if known.any()
            else []
        )
    else:
        doubts = successors(
            columns | {"breaks" if spec.episodes is None else "timeouts": cut}
        ).notes
    return as_transitions(columns, next_obs, layout, notes + doubts, known)
