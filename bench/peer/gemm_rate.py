"""For each line of input, prints the best FLOP/s that PyTorch's matrix products now reach on the device named."""

import functools
import sys
import time
from collections.abc import Callable

import torch

TRIES = 3


def products(device: str) -> list[tuple[float, Callable[[], object]]]:
    """Each with its FLOPs. On a CPU there is oneDNN as well as the BLAS, since either may be the faster."""
    on_gpu = device == "cuda"
    size = 8192 if on_gpu else 1536
    left, right, out = torch.randn(3, size, size, device=device, dtype=torch.bfloat16 if on_gpu else torch.float32)
    calls = [functools.partial(torch.mm, left, second, out=out) for second in (right, right.T)]
    if not on_gpu and torch.backends.mkldnn.is_available():
        calls.append(functools.partial(torch._C._nn.mkldnn_linear, left.to_mkldnn(), right.to_mkldnn()))
    return [(2 * size**3, call) for call in calls]


def seconds(call: Callable[[], object], device: str) -> float:
    start = time.perf_counter()
    call()
    if device == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter() - start


def main(device: str) -> None:
    candidates = products(device)
    for _ in sys.stdin:
        print(max(flops / seconds(call, device) for flops, call in candidates for _ in range(TRIES)), flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
