#!/usr/bin/env python3
"""Print a workload in the format that every driver reads (see README.md)."""

import argparse
import itertools
import random
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import IO

# Each shape yields (reads, writes) without end; `write` keeps as many ops as were asked for.
Ops = Iterator[tuple[list[int], list[int]]]


def independent(width: int, _rng: random.Random) -> Ops:
    """Write `width` variables round-robin."""
    for var in itertools.cycle(range(width)):
        yield [], [var]


def chain(_width: int, _rng: random.Random) -> Ops:
    """Write one variable."""
    yield from itertools.repeat(([], [0]))


def fanout(width: int, _rng: random.Random) -> Ops:
    """One writer, then `width` readers that each write their own variable."""
    while True:
        yield [], [width]
        for var in range(width):
            yield [width], [var]


def double_buffered(width: int, sources: Callable[[int, int], Iterable[int]]) -> Ops:
    """At each step, cell x reads cells `sources(step, x)` of the step before."""
    for step in itertools.count():
        old, new = (0, width) if step % 2 == 0 else (width, 0)
        for x in range(width):
            yield [old + s for s in sources(step, x) if 0 <= s < width], [new + x]


def stencil(width: int, _rng: random.Random) -> Ops:
    """Three-point 1-D stencil."""
    return double_buffered(width, lambda _step, x: (x - 1, x, x + 1))


def fft(width: int, _rng: random.Random) -> Ops:
    """Radix-2 butterfly: a cell reads itself and its partner at this stage."""
    stages = max(1, (width - 1).bit_length())
    return double_buffered(width, lambda step, x: (x, x ^ (1 << step % stages)))


def cholesky(width: int, _rng: random.Random) -> Ops:
    """Right-looking Cholesky factorisation of `width` x `width` tiles."""

    def tile(row: int, col: int) -> int:
        return row * (row + 1) // 2 + col

    for k in itertools.cycle(range(width)):
        yield [], [tile(k, k)]  # POTRF
        for i in range(k + 1, width):
            yield [tile(k, k)], [tile(i, k)]  # TRSM
        for i in range(k + 1, width):
            yield [tile(i, k)], [tile(i, i)]  # SYRK
            for j in range(k + 1, i):
                yield [tile(i, k), tile(j, k)], [tile(i, j)]  # GEMM


def wavefront(width: int, _rng: random.Random) -> Ops:
    """Sweep a `width` x `width` grid; a cell reads its upper and left neighbours."""
    for cell in itertools.cycle(range(width * width)):
        upper = [cell - width] if cell >= width else []
        left = [cell - 1] if cell % width else []
        yield upper + left, [cell]


def random_access(width: int, rng: random.Random, max_reads: int = 4) -> Ops:
    """One write and 1 to `max_reads` reads, drawn from `width` variables."""
    while True:
        count = min(width, 1 + rng.randint(1, max_reads))
        written, *reads = rng.sample(range(width), count)
        yield reads, [written]


SHAPES: dict[str, Callable[[int, random.Random], Ops]] = {
    "independent": independent,
    "chain": chain,
    "fanout": fanout,
    "stencil": stencil,
    "fft": fft,
    "cholesky": cholesky,
    "wavefront": wavefront,
    "random": random_access,
}


def write(out: IO[str], shape: str, ops: int, width: int, grain: int, seed: int = 0) -> None:
    accesses = list(itertools.islice(SHAPES[shape](width, random.Random(seed)), ops))
    print("vars", 1 + max(max(reads + writes) for reads, writes in accesses), file=out)
    for reads, writes in accesses:
        print(grain, "|", *reads, "|", *writes, file=out)


def at_least(minimum: int) -> Callable[[str], int]:
    """An argparse type for integers no smaller than `minimum`."""

    def integer(text: str) -> int:
        if int(text) < minimum:
            raise argparse.ArgumentTypeError(f"must be at least {minimum}")
        return int(text)

    return integer


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shape", choices=SHAPES)
    parser.add_argument("--ops", type=at_least(1), default=100_000)
    parser.add_argument("--width", type=at_least(1), default=16)
    parser.add_argument("--grain", type=at_least(0), default=0)
    parser.add_argument("--seed", type=int, default=0)
    write(sys.stdout, **vars(parser.parse_args()))


if __name__ == "__main__":
    main()
