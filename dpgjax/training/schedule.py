"""When a run is validated."""

FIRST_GAP = 50


def validation_points(iterations: int, every: int | None) -> list[int]:
    """From 0 to `iterations`. A longer run has the same points, so it can go on from here."""
    points, gap = [0], every or FIRST_GAP
    while points[-1] < iterations:
        if every is None and points[-1] >= 8 * gap:
            gap *= 2
        points.append(min(points[-1] + gap, iterations))
    return points


def validation_count(iterations: int, every: int | None) -> int:
    """How many points there are, without listing a billion of them."""
    return len(validation_points(iterations, None)) if every is None else 1 - -iterations // every
