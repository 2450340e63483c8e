"""The benchmarks of benches/gpu-check in PyTorch. Prints each one's median in microseconds."""

import argparse
import statistics
import time
from collections.abc import Callable

import torch
from torch import nn

Work = Callable[[], object]


def report(name: str, device: str, work: Work, repeats: int = 1, runs: int = 7) -> None:
    times = []
    for _ in range(2 + runs):
        start = time.perf_counter()
        for _ in range(repeats):
            work()
        if device == "cuda":
            torch.cuda.synchronize()
        times.append((time.perf_counter() - start) * 1e6 / repeats)
    print(f"{name} {statistics.median(times[2:]):.3f}", flush=True)


def training_step(loss: Callable[[], torch.Tensor], optimiser: torch.optim.Optimizer) -> Work:
    def step() -> None:
        optimiser.zero_grad(set_to_none=True)
        loss().backward()
        optimiser.step()

    return step


def mlp(device: str) -> Work:
    """The layers of tests/cases/models/mlp_training_momentum."""
    layers = [nn.Linear(40, 32), nn.ReLU(), nn.Linear(32, 24), nn.ReLU(), nn.Linear(24, 10)]
    model = nn.Sequential(*layers).to(device)
    data, labels = torch.randn(16, 40, device=device), torch.randint(10, (16,), device=device)
    optimiser = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9, weight_decay=1e-4)
    return training_step(lambda: nn.functional.cross_entropy(model(data), labels), optimiser)


def lstm(device: str) -> Work:
    """The layers of tests/cases/recurrent/language_model_training, cell by cell."""
    cell, logits = nn.LSTMCell(9, 12).to(device), nn.Linear(12, 7).to(device)
    data, labels = torch.randn(12, 3, 9, device=device), torch.randint(7, (36,), device=device)

    def loss() -> torch.Tensor:
        state, outputs = None, []
        for inputs in data:
            state = cell(inputs, state)
            outputs.append(state[0])
        return nn.functional.cross_entropy(logits(torch.cat(outputs)), labels)

    return training_step(loss, torch.optim.SGD([*cell.parameters(), *logits.parameters()], lr=0.01))


def captured(work: Work) -> Work:
    # PyTorch wants the warm-up on a side stream.
    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(3):
            work()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        work()
    return lambda: graph.replay()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--small", action="store_true", help="tiny sizes, on the CPU")
    small = parser.parse_args().small
    device = "cpu" if small else "cuda"
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False

    y = torch.zeros(32, device=device)
    report("chain", device, lambda: y.add_(1), repeats=200 if small else 10_000)
    size = 64 if small else 4096
    a, b, c = (torch.rand(size, size, device=device) - 0.5 for _ in range(3))
    report("gemm", device, lambda: torch.mm(a, b, out=c), repeats=10)
    # `varflow bench` also waits after each step.
    report("mlp", device, mlp(device), runs=200)
    report("lstm", device, lstm(device), runs=200)
    if device == "cuda":
        step = mlp(device)
        torch.cuda.synchronize()
        report("mlp_graph", device, captured(step), runs=200)


if __name__ == "__main__":
    main()
