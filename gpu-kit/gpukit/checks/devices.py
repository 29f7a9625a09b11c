"""Sandboxes across devices: moves, and one virtual GPU."""

import json
import re
import tempfile
import time
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

from ..machine import Machine
from ..outcome import GIB, MIB, Facts, Failed, Passed, require
from ..process import Process
from . import needs

NAME = "mover"
PAUSE_BEYOND_COPYING_MS = 50
# Less than one of its kernels takes, and far more than zeroing its memory does.
LEAST_SECONDS = 0.05
Span = Sequence[int]


def to_cpu_and_back(machine: Machine) -> Passed:
    return _there_and_back(machine, "cpu")


def between_gpus(machine: Machine) -> Passed:
    return _there_and_back(machine.with_two_gpus(), "1")


def across_streams(machine: Machine) -> Passed:
    spans = _on_virtual_gpu(machine, 1)
    together, chained = most_at_once(spans["readers"]), most_at_once(spans["chain"])
    require(together > 1, "independent kernels ran one after another")
    require(chained == 1, f"{chained} kernels that depend on each other ran at once")
    summary = f"{together} of {len(spans['readers'])} independent kernels of one stream ran at once"
    return Passed(f"{summary}; dependent ones ran in order", spans)


def across_gpus(machine: Machine) -> Passed:
    """Two GPUs' timers need not agree, so it is the daemon that tells where kernels ran."""
    machine = machine.with_two_gpus()
    _on_virtual_gpu(machine, 2, "--device-policy=round-robin")
    rows = json.loads(machine.gpushare("top", "-o", "json").finish().stdout)["items"]
    seconds = [row["gpuSeconds"] for row in rows]
    times = " and ".join(f"{each:.2f}" for each in seconds)
    require(len(seconds) == 2 and min(seconds) > LEAST_SECONDS, f"its GPUs worked for {times} s")
    return Passed(f"right results, from {times} s on its two GPUs", {"gpu_seconds": seconds})


def _on_virtual_gpu(machine: Machine, gpus: int, *flags: str) -> Facts:
    """The program judges its own results."""
    tenant = machine.sandbox(
        needs.probe("one_stream"), GIB, "--multi-gpu", f"--gpus={gpus}", *flags
    )
    tenant.wait_for_output("}\n")
    return tenant.lines()[0]


def most_at_once(spans: Sequence[Span]) -> int:
    return max(sum(began <= moment < ended for began, ended in spans) for moment, _ in spans)


def _there_and_back(machine: Machine, device: str) -> Passed:
    stop = Path(tempfile.mkdtemp(dir=machine.scratch)) / "stop"
    held = 16 * MIB if machine.simulated else 256 * MIB
    tenant = machine.sandbox(needs.probe("steady", stop, held), GIB, f"--name={NAME}", "--device=0")
    _wait_for_rounds(machine, tenant)
    moves = []
    for target in (device, "0"):
        moves.append(figures(machine.gpushare("move", NAME, "--to", target).finish().stdout))
        _wait_for_rounds(machine, tenant)
    stop.touch()
    times = [line["time"] for line in tenant.finish().lines()]
    stall = 1000 * max(later - earlier for earlier, later in pairwise(times))
    beyond = max(move["pause_ms"] - move["copying_ms"] for move in moves)
    # A busy host stalls the simulated device.
    bearable = beyond <= PAUSE_BEYOND_COPYING_MS or machine.simulated
    require(bearable, f"a move paused it for {beyond:.0f} ms more than copying took")
    pauses = " and ".join(f"{move['pause_ms']:.0f}" for move in moves)
    summary = f"right results throughout; pauses of {pauses} ms, and it saw at most {stall:.0f}"
    return Passed(summary, {"moves": moves, "longest_round_ms": stall})


def figures(line: str) -> Facts:
    found = re.search(r"pause of ([\d.]+) ms, of which copying took ([\d.]+) ms", line)
    if not found:
        raise Failed(f"the move said {line!r}")
    return {"line": line.strip(), "pause_ms": float(found[1]), "copying_ms": float(found[2])}


def _wait_for_rounds(machine: Machine, tenant: Process) -> None:
    """Enough that some ran wholly on the device that it has now."""
    enough = len(tenant.lines()) + 5
    while len(tenant.lines()) < enough:
        if not tenant.running:
            tenant.finish()
        require(tenant.running and machine.seconds_left > 0, "the sandbox stopped computing")
        time.sleep(0.02)
