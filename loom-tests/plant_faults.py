#!/usr/bin/env python3
"""Shows that the models can fail: plants one fault at a time in a copy of the engine."""

import argparse
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parent.parent


class Fault(NamedTuple):
    name: str
    file: str
    right: str
    wrong: str
    model: str


FAULTS = [
    Fault("advance-relaxed", "raw/node.rs",
          "fetch_add(ONE_ACCESS, AcqRel)", "fetch_add(ONE_ACCESS, Acquire)",
          "two_readers_against_deletion"),
    Fault("need-check-relaxed", "raw/node.rs",
          "Done(self.done.load(Acquire))", "Done(self.done.load(Relaxed))",
          "parking_against_release"),
    Fault("park-only-loads", "raw/node.rs",
          "self.done.fetch_add(0, AcqRel)", "self.done.load(Acquire)",
          "parking_against_release"),
    Fault("release-one-late", "raw/node.rs",
          "self.earliest.load(Relaxed) <= count", "self.earliest.load(Relaxed) < count",
          "readers_and_writers_on_one_variable"),
    Fault("write-ignores-readers", "raw/handle.rs",
          "counts.after_write = counts.pushed;\n            counts.pushed - 1",
          "std::mem::replace(&mut counts.after_write, counts.pushed)",
          "two_readers_against_deletion"),
    Fault("failure-without-attention", "raw/node.rs",
          "self.done.fetch_or(ATTENTION, AcqRel)", "self.done.fetch_or(0, AcqRel)",
          "a_failure_against_its_dependant"),
    Fault("ring-publish-relaxed", "raw/ring.rs",
          "tail.store(tail + 1, Release)", "tail.store(tail + 1, Relaxed)",
          "sleep_against_wake_up"),
    Fault("ring-read-relaxed", "raw/ring.rs",
          "self.producer.tail.load(Acquire)", "self.producer.tail.load(Relaxed)",
          "sleep_against_wake_up"),
    Fault("sleep-skips-order-lock", "sched/summon.rs",
          "let _pushes_are_complete = self.order.lock();", "",
          "sleep_against_wake_up"),
    Fault("sleep-without-fence", "sched/idle.rs",
          "fence(SeqCst);\n        let stays_awake", "let stays_awake",
          "sleep_against_wake_up"),
    Fault("announce-without-fence", "sched/idle.rs",
          "fence(SeqCst);\n        let state", "let state",
          "sleep_against_wake_up"),
    Fault("last-watcher-wakes-nobody", "sched/crew.rs",
          "self.wake_if_needed();", "",
          "a_busy_worker_leaves_nothing_unnoticed"),
    Fault("helper-leaves-nap", "sched/help.rs",
          "{\n            self.end_nap();\n        }", "{}",
          "a_helper_gives_its_seat_back"),
    Fault("seat-returned-without-fence", "sched/help.rs",
          "fence(SeqCst);\n        let state", "let state",
          "the_naive_engine_passes_between_threads"),
    Fault("gauge-watch-unmarked", "gauge.rs",
          "self.word.fetch_or(WATCHED, AcqRel)", "self.word.fetch_or(0, AcqRel)",
          "the_pending_limit"),
    Fault("epoch-never-advances", "sched/ledger.rs",
          "*epoch = epoch.wrapping_add(1);", "let _ = epoch;",
          "wait_all_counts_the_right_ends"),
    Fault("stake-release-relaxed", "raw/frame.rs",
          "fetch_sub(count, AcqRel)", "fetch_sub(count, Relaxed)",
          "completion_from_another_thread"),
    Fault("group-trusts-old-zero", "raw/frame.rs",
          "if self.stakes.load(Acquire) == 0 {", "{",
          "a_group_empties_and_fills_again"),
    Fault("scope-ends-before-deletions", "raw/frame.rs",
          "locked.unlock(deletions);\n        false", "locked.unlock(deletions);\n        true",
          "scope_exit"),
    Fault("loop-forgets-helpers", "raw/board.rs",
          "offer.left.wait(offer.joined.load(Relaxed), None);", "",
          "loop_splitting"),
    Fault("walk-skips-need-check", "raw/plan.rs",
          "done.count() >= need &&", "(need < u64::MAX) &&",
          "a_walk_against_the_end_of_an_earlier_write"),
    Fault("stop-forgets-to-drain", "sched/crew.rs",
          "drop(threads);\n        self.drain();\n    }", "}",
          "stop_against_push"),
]  # fmt: skip


def copy_workspace(folder: Path) -> None:
    """Copies the engine and its models as a workspace of their own."""
    for name in ("engine/src", "loom-tests"):
        shutil.rmtree(folder / name, ignore_errors=True)
        # New modification times, so that cargo trusts no earlier build.
        shutil.copytree(ROOT / name, folder / name, copy_function=shutil.copy)
    shutil.copy(ROOT / "Cargo.lock", folder)
    _, rest = (ROOT / "Cargo.toml").read_text().split("[workspace.package]")
    members = '[workspace]\nmembers = ["loom-tests"]\nresolver = "3"\n'
    (folder / "Cargo.toml").write_text(f"{members}[workspace.package]{rest}")


def cargo_test(folder: Path, *arguments: str) -> subprocess.CompletedProcess[str]:
    quick_build = "profile.dev.package.varflow-loom.opt-level=0"
    command = ["cargo", "--config", quick_build, "test", "--test", "models", *arguments]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


def verdict(folder: Path, fault: Fault) -> str:
    path = folder / "engine/src" / fault.file
    source = path.read_text()
    if source.count(fault.right) != 1:
        return "STALE: the code to change is not there exactly once"
    path.write_text(source.replace(fault.right, fault.wrong))
    try:
        build = cargo_test(folder, "--no-run")
        if build.returncode != 0:
            return f"STALE: it does not compile\n{build.stderr}"
        return "caught" if cargo_test(folder, fault.model).returncode != 0 else "MISSED"
    finally:
        path.write_text(source)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    names = [fault.name for fault in FAULTS]
    parser.add_argument("faults", nargs="*", metavar="FAULT", help=f"default: {' '.join(names)}")
    chosen = parser.parse_args().faults or names
    if unknown := set(chosen) - set(names):
        parser.error(f"no such fault: {' '.join(sorted(unknown))}")
    caught = 0
    folder = ROOT / "target/planted"
    copy_workspace(folder)
    for fault in (fault for fault in FAULTS if fault.name in chosen):
        result = verdict(folder, fault)
        print(f"{fault.name:<30} {fault.model:<42} {result}", flush=True)
        caught += result == "caught"
    print(f"{caught} of {len(chosen)} faults caught")
    return 0 if caught == len(chosen) else 1


if __name__ == "__main__":
    sys.exit(main())
