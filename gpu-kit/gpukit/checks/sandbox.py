"""Sandboxes on a real driver: programs run, faults stay with their owner, and kernels overlap."""

import tempfile
from itertools import pairwise
from pathlib import Path

from ..machine import QUOTA, WORKLOAD, Machine
from ..outcome import GIB, Facts, Passed, require
from ..process import Command, Process
from . import bounds, memory, needs

LAUNCH_TIMEOUT = 702
KERNEL_TIMEOUT_SECONDS = 0.5
LONGEST_STALL_SECONDS = 1
MOST_BLOCKS = 1 << 26
TENANTS = 4
PAPER_PERCENT = 23


def program(machine: Machine) -> Passed:
    """The program judges its own results, and its quota."""
    command: Command = [memory.compile_quota(machine, "shared"), str(QUOTA)]
    facts = machine.sandbox(command).finish().lines()[-1]
    return Passed(f"right results, and refused after {facts['got'] / GIB:g}Gi", facts)


def stray(machine: Machine) -> Passed:
    neighbours = _neighbours(machine)
    line = bounds.require_reported(machine.sandbox(needs.probe("stray"), GIB).finish())
    stall = _longest_stall(machine, neighbours)
    summary = f"a stray store is reported; a neighbour's longest stall was {stall:.2f} s"
    return Passed(summary, {"line": line, "stall_seconds": stall})


def runaway(machine: Machine) -> Passed:
    neighbours = _neighbours(machine)
    # On the simulator, a full device's worth of threads would take too long to start.
    seen = _timed_out(machine, 1 if machine.simulated else 4096)
    stall = _longest_stall(machine, neighbours)
    summary = (
        f"stopped after {seen['seconds']:.2f} s; a neighbour's longest stall was {stall:.2f} s"
    )
    return Passed(summary, {**seen, "stall_seconds": stall})


def vast_grid(machine: Machine) -> Passed:
    """Had it drained too slowly, the broker would have restarted, which gives another error."""
    machine.need_hardware(f"Starting {MOST_BLOCKS} blocks")
    seen = _timed_out(machine, MOST_BLOCKS)
    return Passed(f"{MOST_BLOCKS} blocks were stopped after {seen['seconds']:.2f} s", seen)


def _timed_out(machine: Machine, blocks: int) -> Facts:
    timeout = f"--kernel-timeout={1000 * KERNEL_TIMEOUT_SECONDS:g}ms"
    tenant = machine.sandbox(needs.probe("runaway", blocks), GIB, timeout).finish()
    [seen] = tenant.lines()
    require(seen["error"] == LAUNCH_TIMEOUT, f"its wait gave {seen['error']}")
    require(seen["seconds"] >= KERNEL_TIMEOUT_SECONDS, f"it ran for only {seen['seconds']:.2f} s")
    require("endless" in tenant.stderr, "no line names the kernel")
    return seen


def small_kernels(machine: Machine) -> Passed:
    sliced, side_by_side = (_kernels_per_second(machine, sandboxed) for sandboxed in (False, True))
    faster = 100 * (side_by_side / sliced - 1)
    summary = f"{TENANTS} tenants got right results, in sandboxes and in turns"
    if not machine.simulated:
        summary += f"; sandboxes {faster:+.0f}% (Guardian's paper: {PAPER_PERCENT:+}%)"
    facts = {"sandbox_per_second": side_by_side, "process_per_second": sliced}
    return Passed(summary, {**facts, "faster_percent": faster})


def _kernels_per_second(machine: Machine, sandboxed: bool) -> float:
    go = Path(tempfile.mkdtemp(dir=machine.scratch)) / "go"
    command = needs.probe("small_kernels", go, "small" if machine.simulated else "full")
    start = machine.sandbox if sandboxed else machine.tenant
    tenants = [start(command, quota=GIB) for _ in range(TENANTS * _cards(machine))]
    for tenant in tenants:
        tenant.wait_for_output("ready")
    go.touch()
    counts = [tenant.finish().lines()[-1] for tenant in tenants]
    span = max(count["ended"] for count in counts) - min(count["began"] for count in counts)
    return float(sum(count["kernels"] for count in counts) / span / _cards(machine))


def _cards(machine: Machine) -> int:
    """A tenant gets the GPU with the fewest, so tenants meet only if every GPU has its part."""
    return len(machine.nvml.describe()["cards"])


def _neighbours(machine: Machine) -> list[Process]:
    command: Command = [WORKLOAD, "compute", "--seconds=60", "--report-every=0.02", "--hold=1Mi"]
    neighbours = [machine.sandbox(command, GIB) for _ in range(_cards(machine))]
    for neighbour in neighbours:
        neighbour.wait_for_output("\n")
    return neighbours


def _longest_stall(machine: Machine, neighbours: list[Process]) -> float:
    """Ends them. Each checks its results and its memory to the last."""
    for neighbour in neighbours:
        neighbour.terminate()
    stall = max(longest_gap(neighbour.finish().lines()) for neighbour in neighbours)
    # A busy host stalls the simulated device.
    bearable = stall <= LONGEST_STALL_SECONDS or machine.simulated
    require(bearable, f"a neighbour stalled for {stall:.2f} s")
    return stall


def longest_gap(reports: list[Facts]) -> float:
    require(reports[-1]["done"] and reports[-1]["kernels"], "a neighbour did not finish any work")
    times = [report["elapsed_seconds"] for report in reports]
    return float(max(later - earlier for earlier, later in pairwise(times)))
