"""When a run is validated."""

from collections.abc import Iterator


def validation_points(iterations: int, gap: int, widens: bool) -> Iterator[int]:
    """From 0 to `iterations`. A longer run has the same points, so it can go on from here.

    If the gap widens, there are four points for each doubling of the iterations.
    """
    point = 0
    while point < iterations:
        yield point
        if widens and point >= 8 * gap:
            gap *= 2
        point += gap
    yield iterations
