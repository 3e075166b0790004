"""From a log's columns to its true transitions. What is ambiguous is refused."""

from typing import NamedTuple, NoReturn

import numpy as np

from dpgjax.errors import InputError
from dpgjax.store.successors import Dynamics, like_a_start

Columns = dict[str, np.ndarray]
ADD_TIMEOUTS = "Add timeouts, true in the last row of each episode that was cut, or episodes"
ADD_ORDER = (
    "Sort them, or add lanes (the number of the env or episode that each row is from) "
    "or next_observations"
)


class Successors(NamedTuple):
    next_obs: np.ndarray
    known: np.ndarray  # by row; a terminal row's successor is never read
    notes: list[str]


def refuse(problem: str) -> NoReturn:
    raise InputError(f"data.path: {problem}")


def in_lanes(columns: Columns) -> Columns:
    """Each lane's rows together, with a timeout where it ends."""
    names = [name for name in ("episodes", "lanes") if name in columns]
    if not names:
        return columns
    keys = np.stack([columns.pop(name) for name in names])
    order = np.lexsort(keys)
    columns = {name: column[order] for name, column in columns.items()}
    ends = np.append(np.diff(keys[:, order]).any(axis=0), True)
    if "next_observations" in columns:
        return columns | {"breaks": ends}
    flags = [columns[name] for name in ("terminals", "timeouts", "dones") if name in columns]
    if "episodes" in names and any((flag & ~ends).any() for flag in flags):
        refuse("its rows are not in time order: an episode goes on after its end. Sort them")
    marked = "episodes" in names or "timeouts" in columns
    return columns | {"timeouts" if marked else "breaks": ends | columns.get("timeouts", False)}


def with_terminals(columns: Columns) -> Columns:
    """`dones` marks both kinds of end, which a critic must tell apart."""
    dones = columns.pop("dones", None)
    if "terminals" in columns:
        cut = {} if dones is None else {"timeouts": dones & ~columns["terminals"]}
        return cut | columns
    if dones is None:
        refuse("the array terminals is missing. If no episode terminates, fill it with zeros")
    if "timeouts" in columns:
        return columns | {"terminals": dones & ~columns["timeouts"]}
    lengths = np.diff(np.flatnonzero(dones), prepend=-1)
    longest = lengths.max(initial=0)
    if longest > 1 and (lengths == longest).sum() >= max(2, len(lengths) / 4):
        refuse(
            f"dones: many episodes end after exactly {longest} rows, which looks like a time "
            "limit. Add timeouts, or name the array terminals if they are true ends"
        )
    return columns | {"terminals": dones}


def successors(columns: Columns) -> Successors:
    return (_given if "next_observations" in columns else _from_next_rows)(columns)


def _cuts(columns: Columns) -> np.ndarray:
    """A lane's end is a break: it is a cut, but does not vouch that there are no others."""
    return columns.get("timeouts", columns.get("breaks", np.zeros_like(columns["terminals"])))


def _first(rows: np.ndarray) -> str:
    return f"{rows.sum():,} rows (the first is row {rows.argmax()})"


def _doubts(jumps: np.ndarray) -> list[str]:
    text = f"The log's observations jump after {_first(jumps)}. If those are resets, mark them."
    return [text] * bool(jumps.any())


def _from_next_rows(columns: Columns) -> Successors:
    obs, terminals = columns["observations"], columns["terminals"]
    marked = "timeouts" in columns
    cut = _cuts(columns).copy()
    cut[-1] = True
    found = Successors(np.roll(obs, -1, axis=0), terminals | ~cut, [])
    inside = np.flatnonzero(~terminals & ~cut)
    dynamics = Dynamics(obs, columns["actions"], inside)
    if dynamics.is_constant:
        return found
    if not dynamics.can_judge:
        if not marked:
            refuse(f"it is too short to show where its episodes end. {ADD_TIMEOUTS}")
        return found._replace(notes=["The log is too short to check that it is in time order."])
    verdict = dynamics.judge(found.next_obs)
    unrelated = "no row follows from the one before"
    if clue := dynamics.disorder(terminals | cut) if verdict.related else unrelated:
        refuse(f"its rows are not in time order: {clue}. {ADD_ORDER}")
    resets = verdict.leaps if marked else verdict.partial_jumps
    if marked and verdict.jumps.mean() > 0.005:
        resets = verdict.jumps
    if marked:  # a stumble in a regular gait is as much of a surprise, but leads to no start
        resets = like_a_start(found.next_obs, found.next_obs[terminals | cut], resets)
    if resets.any():
        refuse(
            f"the observations jump after {_first(resets)} that end no episode. {ADD_TIMEOUTS}. "
            "If the jumps are real, add next_observations as well"
        )
    if not marked and verdict.power < 0.5:
        refuse(f"it does not show where its episodes end. {ADD_TIMEOUTS}")
    return found._replace(notes=_doubts(verdict.jumps))


def _given(columns: Columns) -> Successors:
    obs, next_obs, terminals = (
        columns[name] for name in ("observations", "next_observations", "terminals")
    )
    cut = _cuts(columns) & ~terminals
    chained = np.append((next_obs[:-1] == obs[1:]).all(axis=1), False)
    dynamics = Dynamics(obs, columns["actions"], np.flatnonzero(~terminals))
    found = Successors(next_obs, np.ones(len(obs), bool), [])
    if dynamics.is_constant:
        return found
    if (next_obs == obs).all():
        refuse("next_observations is a copy of observations")
    # Envs that reset by themselves put the next episode's start in a cut episode's last row.
    restarted = (cut & chained).any()
    if dynamics.can_judge:
        verdict = dynamics.judge(next_obs)
        if not verdict.related:
            if dynamics.judge(np.roll(obs, -1, axis=0)).related:
                refuse("next_observations does not match its rows: it is shifted or shuffled")
            found.notes.append("The log's next_observations seem not to follow from their rows.")
        elif cut.any() and verdict.power >= 0.25:
            jumped = verdict.partial_jumps
            restarted = jumped[cut].mean() > jumped[~cut].mean() + verdict.power / 4
        unexplained = verdict.jumps & ~cut
        ordinary = ~terminals[:-1] & ~cut[:-1]
        has_true_ends = 0 < (~chained[:-1] & ordinary).sum() < ordinary.sum() / 2
        if "timeouts" not in columns and unexplained.any() and not has_true_ends:
            refuse(
                f"next_observations jumps in {_first(unexplained)}, as at a reset. {ADD_TIMEOUTS}"
            )
        found.notes.extend(_doubts(unexplained))
    if not restarted:
        return found
    found.notes.append(f"{cut.sum():,} rows of the log were left out: a reset hides what followed.")
    return found._replace(known=~cut)
