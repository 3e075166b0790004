"""TargetGym's plants as `benchmarks.plants:NAME`, and their PIDs as `...:NAME_pid`."""

import functools

# Defaults were chosen on the first ten. The rest only report.
TUNING = [
    "plane",
    "plane_sine",
    "plane3d_circle",
    "cstr",
    "four_tank",
    "distillation",
    "glass_furnace",
    "boiler_drum",
    "wind_turbine",
    "battery",
]
HELD_OUT = [
    "plane_energy",
    "plane3d_heading",
    "plane3d_racetrack",
    "plane3d_figure8",
    "patrol",
    "first_order",
    "ph_neutralization",
    "reactor",
    "hvac",
    "cement_kiln",
]


def _entry(name):
    from target_gym.registry import REGISTRY  # which takes seconds to import

    return REGISTRY[name]


def _plant(name):
    return _entry(name).make_env(), _entry(name).make_test_params()


def _pid(name):
    pid = _entry(name).make_pid()
    if hasattr(pid, "reset"):
        pid.reset()
    return pid


def __getattr__(name):
    if name.removesuffix("_pid") not in TUNING + HELD_OUT:
        raise AttributeError(name)
    return functools.partial(_pid if name.endswith("_pid") else _plant, name.removesuffix("_pid"))
