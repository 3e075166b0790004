"""One contestant on one task, over the race's seeds, in a process of its own."""

import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor

import psutil

import dpgjax
from benchmarks.race.clock import curve, warm_up
from benchmarks.race.search import adapter
from benchmarks.tasks import GYMNAX, TASKS
from dpgjax.machine import cores


def apart(function, *arguments):
    """So that no library's flags, threads or compiled programs reach another."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def _heat(name, who, contestant):
    warm_up(contestant)
    start = time.time() - psutil.Process().create_time()
    seeds = range(100, 105 if name in GYMNAX else 103)  # tuning, on both sides, used 1000 up
    curves = [curve(contestant, seed, TASKS[name].seconds) for seed in seeds]
    about = {"who": who, "policy": contestant.policy_class, "start_s": start, "cores": cores()}
    return about | {"curves": curves}


def peer(name, trial):
    made = adapter(trial["library"]).Peer(TASKS[name], trial["algorithm"], trial["settings"])
    return _heat(name, f"{trial['library']} {trial['algorithm'].upper()}", made) | {"trial": trial}


def ours(name, config):
    dpgjax.tune_cpu()
    return _heat(name, "dpgjax", adapter("dpgjax").contestant(TASKS[name], config))
