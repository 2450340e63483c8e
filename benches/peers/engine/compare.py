#!/usr/bin/env python3
"""Run every peer, and optionally another engine, on the same workloads (see README.md)."""

import argparse
import json
import math
import os
import random
import shlex
import signal
import statistics
import subprocess
import sys
import tempfile
from argparse import Namespace
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import workload

CACHE = Path(os.environ.get("VARFLOW_PEERS") or Path.home() / ".cache/varflow-peers").resolve()
MODES = ("push", "replay", "roundtrip")
METG_GRAINS = [4 << n for n in range(14)]
METG_LEVELS = (0.5, 0.8)
MAX_MIXES = 10_000_000  # Coarse workloads get fewer ops, so that a run stays short.
PROBE_GRAIN = 10_000  # So coarse that an engine's own cost no longer matters.

Json = dict[str, Any]
Times = dict[str, float | None]  # By engine; None where it gave no usable time.


@dataclass
class Engine:
    name: str
    role: str  # "reference" (runs on one thread; never the best peer), "peer" or "extra"
    modes: tuple[str, ...]
    configs: list[str]  # "VAR=VALUE ... DRIVER" each; --quick keeps only the first


def peers(threads: int) -> list[Engine]:
    no_replay = ("push", "roundtrip")
    spare = max(1, threads - 1)  # Leaves a core to a pushing thread that runs no ops.
    mimalloc = shlex.quote(f"LD_PRELOAD={CACHE}/debian/usr/lib/x86_64-linux-gnu/libmimalloc.so.2")
    openmp = "OMP_WAIT_POLICY=active OMP_PROC_BIND=true"
    return [
        Engine("serial", "reference", MODES, ["serial"]),
        Engine("mxnet-naive", "reference", no_replay, [
            f"{mimalloc} MXNET_ENGINE_TYPE=NaiveEngine mxnet",
        ]),
        Engine("mxnet", "peer", no_replay, [
            f"{mimalloc} MXNET_CPU_WORKER_NTHREADS={spare} mxnet",
            f"{mimalloc} mxnet",
        ]),
        Engine("mxnet-bulk", "peer", ("push",), [
            f"{mimalloc} BULK_SIZE=15 MXNET_CPU_WORKER_NTHREADS={spare} mxnet",
            f"{mimalloc} BULK_SIZE=15 mxnet",
        ]),
        Engine("starpu", "peer", MODES, [
            f"{mimalloc} STARPU_SCHED=eager STARPU_NCPU={spare} starpu",
            f"{mimalloc} STARPU_SCHED=lws starpu",
        ]),
        Engine("libgomp", "peer", no_replay, [
            f"{mimalloc} {openmp} WAIT_EVERY=64 libgomp",
            f"{mimalloc} {openmp} WAIT_EVERY=512 libgomp",
        ]),
        Engine("libomp", "peer", no_replay, [
            f"{openmp} libomp",
            f"{openmp} WAIT_EVERY=256 libomp",
        ]),
        Engine("taskflow", "peer", MODES, [f"{mimalloc} taskflow", f"{mimalloc} taskflow-pool"]),
        Engine("tbb", "peer", MODES, [f"{mimalloc} tbb", "tbb"]),
    ]  # fmt: skip


class Failed(Exception):
    """A run that gave no usable time. The message is what the table shows."""


def run_driver(config: str, path: str, ops: int, args: Namespace) -> tuple[float, str]:
    """Run one configuration once; return its time per op and its checksum."""
    env = os.environ | {
        "PATH": f"{CACHE / 'bin'}{os.pathsep}{os.environ['PATH']}",
        "STARPU_HOME": str(CACHE),
        "OPENBLAS_NUM_THREADS": "1",  # MXNet loads OpenBLAS, whose idle threads spin.
    }
    flags = ["--threads", str(args.threads), "--mode", args.mode, "--reps", str(args.reps)]
    command = ["env", *shlex.split(config), str(path), *flags]
    pipe = subprocess.PIPE
    with subprocess.Popen(
        command, env=env, process_group=0, stdout=pipe, stderr=pipe, text=True
    ) as process:
        try:
            out, err = process.communicate(timeout=args.timeout)
        except subprocess.TimeoutExpired:
            raise Failed("timeout") from None
        finally:
            if process.returncode is None:
                os.killpg(process.pid, signal.SIGKILL)
    try:
        if process.returncode != 0:
            raise ValueError(f"exit status {process.returncode}")
        result = json.loads(out)
        for key, asked in {"mode": args.mode, "threads": args.threads, "ops": ops}.items():
            if result[key] != asked:
                raise ValueError(f"{key} is {result[key]!r}, not {asked!r}")
        time = float(result["ns_per_op"])
        if not 0 < time < math.inf:
            raise ValueError(f"ns_per_op is {time}")
        return time, result["checksum"]
    except (ValueError, KeyError, TypeError) as error:
        print(f"{config}: {error}\n{err[-500:]}", file=sys.stderr)
        raise Failed("failed") from None


def measure(engines: list[Engine], shape: str, grain: int, args: Namespace) -> Json:
    """Time every configuration on one workload, and keep each engine's best median."""
    ops = min(args.ops, max(16 * args.width, MAX_MIXES // max(grain, 1)))
    runs = [(engine.name, config) for engine in engines for config in engine.configs]
    times: dict[tuple[str, str], list[float]] = {run: [] for run in runs}
    errors = {}
    with tempfile.NamedTemporaryFile("w", suffix=".txt") as file:
        workload.write(file, shape, ops, args.width, grain)
        file.flush()
        try:
            _, expected = run_driver("serial", file.name, ops, args)
        except Failed as error:
            sys.exit(f"{shape} g={grain}: serial: {error}; lower --ops or raise --timeout")
        for _ in range(args.rounds):
            for run in random.sample(runs, len(runs)):
                if run in errors:
                    continue
                try:
                    time, checksum = run_driver(run[1], file.name, ops, args)
                    if checksum != expected:
                        raise Failed("WRONG")
                    times[run].append(time)
                except Failed as error:
                    errors[run] = str(error)

    def best(engine: Engine) -> Json:
        rounds = {c: times[engine.name, c] for c in engine.configs}
        failures = {c: errors[engine.name, c] for c in rounds if (engine.name, c) in errors}
        medians = {c: statistics.median(rounds[c]) for c in rounds if c not in failures}
        chosen = min(medians, key=medians.__getitem__, default=None)
        return {
            "ns_per_op": medians[chosen] if chosen else None,
            "config": chosen,
            "rounds": rounds,
            "errors": failures,
        }

    cells = {engine.name: best(engine) for engine in engines}
    return {"shape": shape, "grain": grain, "ops": ops, "engines": cells}


def metg(rows: list[Json], name: str, threads: int, level: float) -> float | None:
    """The smallest task duration in ns, overhead included, with an efficiency of `level`."""
    found = math.inf
    finer: tuple[float, float] | None = None
    for row in rows:  # From fine to coarse.
        time = row["engines"][name]["ns_per_op"]
        if time is None:
            continue
        duration = time * threads
        efficiency = row["engines"]["serial"]["ns_per_op"] / duration
        if efficiency >= level:
            found = min(found, duration)
            if finer and finer[1] < level:  # Interpolate to where the curve crosses the level.
                share = (level - finer[1]) / (efficiency - finer[1])
                found = min(found, finer[0] * (duration / finer[0]) ** share)
        finer = duration, efficiency
    return found if found < math.inf else None


def ratio(values: Times, engines: list[Engine]) -> float | None:
    """Best peer over the extra command: above 1, the extra command is ahead."""
    best = min(filter(None, (values[e.name] for e in engines if e.role == "peer")), default=None)
    extra = values.get("extra")
    return best / extra if best and extra else None


def geomean(values: list[float | None]) -> float | None:
    return statistics.geometric_mean(filter(None, values)) if all(values) else None


def print_line(label: str, cells: Iterable[str]) -> None:
    print(f"{label:<18}", *(f"{cell:>11}" for cell in cells), flush=True)


def print_values(
    label: str,
    values: Times,
    best_over_extra: float | None,
    engines: list[Engine],
    errors: Json | None = None,
) -> None:
    cells = [
        f"{values[e.name]:.1f}" if values[e.name] else (errors or {}).get(e.name, "-")
        for e in engines
    ]
    if "extra" in values:
        cells.append(f"{best_over_extra:.2f}" if best_over_extra else "-")
    print_line(label, cells)


def times_of(row: Json) -> Times:
    return {name: cell["ns_per_op"] for name, cell in row["engines"].items()}


def table(engines: list[Engine], cases: list[tuple[str, int]], args: Namespace) -> list[Json]:
    """Measure each (shape, grain), printing a line as soon as it is known."""
    rows = []
    for shape, grain in cases:
        row = measure(engines, shape, grain, args)
        row["ratio"] = ratio(times_of(row), engines)
        errors = {
            name: min(cell["errors"].values(), default="-") for name, cell in row["engines"].items()
        }
        print_values(f"{shape} g={grain}", times_of(row), row["ratio"], engines, errors)
        rows.append(row)
    return rows


def compare_shapes(engines: list[Engine], args: Namespace) -> Json:
    report: Json = {"rows": [], "geomean_ratio": {}}
    for grain in args.grains:
        rows = table(engines, [(shape, grain) for shape in args.shapes], args)
        means = {e.name: geomean([times_of(row)[e.name] for row in rows]) for e in engines}
        mean_ratio = geomean([row["ratio"] for row in rows])
        print_values(f"geomean g={grain}", means, mean_ratio, engines)
        report["rows"] += rows
        report["geomean_ratio"][grain] = mean_ratio
    return report


def compare_metg(engines: list[Engine], args: Namespace) -> Json:
    grains = METG_GRAINS[1::2] if args.quick else METG_GRAINS
    rows = table(engines, [("stencil", grain) for grain in grains], args)
    report: Json = {"rows": rows, "metg_ns": {}}
    for level in METG_LEVELS:
        values = {
            e.name: None if e.role == "reference" else metg(rows, e.name, args.threads, level)
            for e in engines
        }
        print_values(f"METG({level:.0%}) ns", values, ratio(values, engines), engines)
        report["metg_ns"][level] = values
    return report


def probe_extra(engines: list[Engine], args: Namespace) -> tuple[float | None, str | None]:
    """Check on coarse, independent ops that the extra command's speed-up is a believable one."""
    pair = [engine for engine in engines if engine.name in ("serial", "extra")]
    probe_args = Namespace(**vars(args) | {"width": 8 * args.threads, "ops": 1000})
    times = times_of(measure(pair, "independent", PROBE_GRAIN, probe_args))
    if not times["extra"] or not times["serial"]:
        return None, "the extra command fails on coarse, independent ops"
    speedup = times["serial"] / times["extra"]
    print(f"extra runs coarse, independent ops {speedup:.2f} times as fast as serial")
    cores = 1 if args.mode == "roundtrip" else args.threads
    if speedup > 1.25 * cores:
        return speedup, f"the extra command reports a time that {cores} core(s) cannot reach"
    if cores > 1 and speedup < 1.2:
        return speedup, "the extra command does not run ops in parallel"
    return speedup, None


def parse_args() -> Namespace:
    positive = workload.at_least(1)
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--with", dest="extra", metavar="COMMAND", help="another driver to rank against the peers")
    add("--shapes", nargs="+", choices=workload.SHAPES, default=list(workload.SHAPES))
    add("--grains", nargs="+", type=workload.at_least(0), default=[0, 1000])
    add("--mode", choices=MODES, default="push")
    add("--threads", type=positive, default=len(os.sched_getaffinity(0)))
    add("--width", type=positive, default=16)
    add("--ops", type=positive, default=20_000, help="ops per workload, at most")
    add("--rounds", type=positive, default=3, help="interleaved runs of every configuration")
    add("--reps", type=positive, default=5, help="timed repetitions within a run")
    add("--timeout", type=positive, default=15, help="seconds allowed for one run")
    add("--metg", action="store_true", help="sweep the grain on the stencil and report METG")
    add("--quick", action="store_true", help="a short, rough run")
    add("--json", type=Path, metavar="FILE", help="also write every measurement here")
    if parser.parse_args().quick:
        parser.set_defaults(grains=[0], ops=10_000, rounds=2, reps=3, timeout=3)
    args = parser.parse_args()
    if args.threads > len(os.sched_getaffinity(0)):
        parser.error("--threads is more than the cores available")
    if not (CACHE / "bin/serial").exists():
        parser.error("the drivers are not built; run setup first")
    return args


def main() -> int:
    args = parse_args()
    # Drivers inherit this, so a pushing thread beside T workers gains no extra core.
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: args.threads])
    engines = [engine for engine in peers(args.threads) if args.mode in engine.modes]
    if args.quick:
        for engine in engines:
            del engine.configs[1:]
    if args.extra:
        engines.append(Engine("extra", "extra", MODES, [args.extra]))

    print(f"ns per op; mode {args.mode}, {args.threads} threads, width {args.width}")
    print_line("", [e.name for e in engines] + ["best/extra"] * bool(args.extra))
    report = (compare_metg if args.metg else compare_shapes)(engines, args)
    objection = None
    if args.extra:
        report["extra_speedup"], objection = probe_extra(engines, args)
    if args.json:
        args.json.write_text(json.dumps({"settings": vars(args), **report}, indent=1, default=str))

    problems = [
        (name, error, f"{row['shape']} g={row['grain']}: {error}: {config}")
        for row in report["rows"]
        for name, cell in row["engines"].items()
        for config, error in cell["errors"].items()
    ]
    if objection:
        problems.append(("extra", "probe", objection))
    for *_, message in problems:
        print(message, file=sys.stderr)
    # A peer that is too slow is a result; any other problem makes the comparison invalid.
    return int(any(error != "timeout" or name == "extra" for name, error, _ in problems))


if __name__ == "__main__":
    sys.exit(main())
