#!/usr/bin/env python3
"""Times nets on varflow, on every variant of Caffe2 and on ONNX Runtime, and prints a table."""

from __future__ import annotations

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

HERE = Path(__file__).parent
PEERS = Path(os.environ.get("VARFLOW_PEERS", Path.home() / ".cache/varflow-peers"))
NETS = "resnet50 squeezenet1_1 inception_v1 shufflenet_v2 dlrm mlp_train lenet_train"
NETS += " lstm:1 lstm:32 tiny_dag"
# How long each timing of a round lasts, in milliseconds.
ROUND = 1000


def python_of(peer: str) -> list[str | Path]:
    return [PEERS / peer / "bin/python", "-B"]


def environment_of(variant: str) -> dict[str, str]:
    intra_op_threads = variant.split("/")[-1] if "/" in variant else "1"
    settings = dict.fromkeys(["OMP_NUM_THREADS", "MKL_NUM_THREADS"], intra_op_threads)
    processor = Path("/proc/cpuinfo").read_text()
    if "AuthenticAMD" in processor:
        # Caffe2's MKL would otherwise not use AMD's wide vectors.
        settings["MKL_DEBUG_CPU_TYPE"] = "7" if "avx512vl" in processor else "5"
    return os.environ | settings


@dataclass
class Contest:
    folder: Path
    varflow: str
    threads: int
    results: Path

    def caffe2_variants(self) -> list[str]:
        """Each is BACKEND/NET TYPE/THREADS IN AN OPERATOR."""
        # IDEEP crashes in a parallel net.
        ways = ["cpu/simple", "cpu/async_scheduling", "ideep/simple", "ideep_fused/simple"]
        if b"Conv" in (self.folder / "net.pb").read_bytes():
            for engine in ("nnpack", "eigen"):
                ways += [f"{engine}/simple", f"{engine}/async_scheduling"]
        return [f"{way}/{threads}" for way in ways for threads in sorted({1, self.threads})]

    def time(self, variant: str, iterations: int) -> float | None:
        """The median in milliseconds, or None if the variant fails or its results are wrong."""
        self.results.unlink(missing_ok=True)
        commands: list[list[object]]
        if variant == "varflow":
            net = [self.folder / "net.pb", "--inputs", self.folder / "inputs.npz"]
            net += ["--init", self.folder / "init.pb", "--threads", str(self.threads)]
            commands = [
                [self.varflow, "run", *net, "--output", self.results],
                [self.varflow, "bench", *net, "--iters", iterations, "--json"],
            ]
        else:
            python = python_of("onnxruntime" if variant == "onnxruntime" else "caffe2")
            arguments = [self.folder, variant, self.threads, iterations, self.results]
            commands = [[*python, HERE / "time_peer.py", *arguments]]
        for command in commands:
            words = [str(word) for word in command]
            done = subprocess.run(
                words, env=environment_of(variant), capture_output=True, text=True, check=False
            )
            if done.returncode != 0:
                return None
        milliseconds = float(json.loads(done.stdout.splitlines()[-1])["ms_per_iter"])
        return milliseconds if self.results_are_right() else None

    def results_are_right(self) -> bool:
        results = np.load(self.results)
        return all(
            np.allclose(results[name], expected, 1e-3, 1e-2 * expected.std() + 1e-9)
            for name, expected in np.load(self.folder / "expected.npz").items()
        )

    def run(self, only: str, rounds: int) -> dict[str, float]:
        """The medians of varflow, of ONNX Runtime and of the two quickest variants of Caffe2."""
        variants = [variant for variant in self.caffe2_variants() if re.search(only, variant)]
        others = ["varflow"] + ["onnxruntime"] * (self.folder / "model.onnx").exists()
        trials = {variant: self.time(variant, 7) for variant in variants + others}
        working = {variant: time for variant, time in trials.items() if time is not None}
        if not set(others) <= set(working):
            sys.exit(f"{self.folder}: {set(others) - set(working)} failed or gave wrong results")
        finalists = sorted(set(working) - set(others), key=working.__getitem__)[:2] + others
        times: dict[str, list[float]] = {variant: [] for variant in finalists}
        for variant in finalists * rounds:
            time = self.time(variant, max(5, round(ROUND / working[variant])))
            times[variant] += [time or float("inf")]
        return {variant: statistics.median(values) for variant, values in times.items()}


def folder_of(net: str) -> Path:
    if (Path(net) / "expected.npz").exists():
        return Path(net)
    folder = PEERS / "nets" / net
    if not (folder / "expected.npz").exists():
        subprocess.run([*python_of("caffe2"), HERE / "write_net.py", net, folder], check=True)
    return folder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("nets", nargs="*", metavar="NAME[:BATCH]|FOLDER", default=NETS.split())
    parser.add_argument("--varflow", default="target/release/varflow")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only", default="", metavar="REGEX", help="Caffe2's variants to try")
    options = parser.parse_args()
    folders = [folder_of(net) for net in options.nets]
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: options.threads])

    print("| Net | varflow | Caffe2 | ONNX Runtime | Best peer / varflow | Caffe2's variant |")
    print("| --- " * 6 + "|")
    for folder in folders:
        with tempfile.TemporaryDirectory() as scratch:
            contest = Contest(folder, options.varflow, options.threads, Path(scratch, "out.npz"))
            times = contest.run(options.only, options.rounds)
        ours = times.pop("varflow")
        ratio = min(times.values()) / ours
        onnx = f"{times.pop('onnxruntime'):.3g}" if "onnxruntime" in times else ""
        variant = min(times, key=times.__getitem__)
        cells = [folder.name, f"{ours:.3g}", f"{times[variant]:.3g}", onnx, f"{ratio:.2f}", variant]
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
