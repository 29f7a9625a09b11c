"""Every check, in the order in which they run."""

from functools import partial

from ..runner import Check
from . import benchmark, bounds, devices, driver, memory, sandbox, shares

NATIVE = "backend:native"
ASYNC = "backend:cudaMallocAsync"
EXPANDABLE = "expandable_segments:True"

CHECKS = [
    Check("conformance", driver.conformance, limit=100, reserve=30),
    Check("driver-api", memory.driver_api, limit=30, reserve=8),
    Check("static-cudart", memory.static_cudart, limit=45, reserve=12),
    Check("our-cudart", memory.our_cudart, limit=45, reserve=10),
    Check("torch", partial(memory.torch, "train", NATIVE), limit=90, reserve=25),
    Check("torch-async", partial(memory.torch, "train", ASYNC), limit=45, reserve=15),
    Check("torch-expandable", partial(memory.torch, "train", EXPANDABLE), limit=45, reserve=15),
    Check(
        "torch-graphs",
        partial(memory.torch, "graphs", NATIVE, compute="0:50"),
        limit=45,
        reserve=15,
    ),
    Check(
        "torch-compile",
        partial(memory.torch, "compile", NATIVE, compute="0:50"),
        limit=90,
        reserve=35,
    ),
    Check("jax", memory.jax, limit=70, reserve=25),
    Check("cupy", memory.cupy, limit=45, reserve=15),
    Check("nvidia-smi", memory.nvidia_smi, limit=15, reserve=5),
    Check("no-limit", shares.unlimited, limit=30, reserve=12),
    Check("limit-25-contended", partial(shares.contended, 25), limit=25, reserve=10),
    Check("limit-50-contended", partial(shares.contended, 50), limit=25, reserve=10),
    Check("limit-25-torch", shares.torch, limit=60, reserve=20),
    Check("overhead", driver.overhead, limit=60, reserve=8),
    Check("bounds-violation", bounds.violation, limit=30, reserve=5),
    Check("bounds-cudart", bounds.cudart, limit=45, reserve=10),
    Check("bounds-cost", bounds.cost, limit=240, reserve=20),
    Check("sandbox-small-kernels", sandbox.small_kernels, limit=45, reserve=12),
    Check("sandbox-program", sandbox.program, limit=45, reserve=8),
    Check("sandbox-stray", sandbox.stray, limit=30, reserve=4),
    Check("sandbox-runaway", sandbox.runaway, limit=30, reserve=4),
    Check("sandbox-vast-grid", sandbox.vast_grid, limit=30, reserve=3),
    Check("move-to-cpu", devices.to_cpu_and_back, limit=45, reserve=5),
    Check("graph-across-streams", devices.across_streams, limit=30, reserve=4),
    Check("move-between-gpus", devices.between_gpus, limit=45, reserve=4),
    Check("graph-across-gpus", devices.across_gpus, limit=30, reserve=4),
    Check("benchmark", benchmark.shares, limit=440, reserve=65),
]
