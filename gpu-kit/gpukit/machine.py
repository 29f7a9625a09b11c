"""The machine under test: how a check starts programs on it, with and without gpushare."""

import os
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

from .nvml import Nvml
from .outcome import GIB, Skipped
from .process import Command, Process

KIT = Path(__file__).resolve().parent.parent
BIN = KIT / "bin"
WORKLOAD = BIN / "gpushare-workload"

QUOTA = 6 * GIB


class Machine:
    def __init__(self, scratch: Path, simulated: bool) -> None:
        self.scratch = scratch
        self.simulated = simulated
        self.started: list[Process] = []
        self.node: Process | None = None
        self._state = scratch / "state"
        self._deadline = 0.0
        self._simulated_gpus = 1

    @contextmanager
    def check(self, seconds: float) -> Iterator[None]:
        """What is started inside has `seconds` in all, and does not outlive it."""
        self.started = []
        self._deadline = time.monotonic() + seconds
        try:
            if self.simulated:  # it is the daemon that makes the simulated GPU
                self._serve()
            yield
        finally:
            for process in self.started:
                process.stop()

    def native(self, command: Command, environment: Mapping[str, str] = {}) -> Process:
        """Starts a program straight on the driver."""
        driver = first_on_library_path(self._state / "simulated") if self.simulated else {}
        return self._start(command, {**driver, **environment})

    def tenant(
        self,
        command: Command,
        compute: str = "0:100",
        quota: int = QUOTA,
        environment: Mapping[str, str] = {},
        gpus: int = 1,
        bounds: str = "none",
    ) -> Process:
        """Starts a program under `gpushare run`."""
        share = ["--compute", compute, "--gpus", str(gpus), "--bounds", bounds]
        return self._run(quota, share, command, environment)

    def sandbox(self, command: Command, quota: int = QUOTA, *flags: str) -> Process:
        return self._run(quota, ["--isolation", "sandbox", *flags], command, {})

    def gpushare(self, subcommand: str, *arguments: str) -> Process:
        command: Command = [BIN / "gpushare", subcommand, "--state-dir", self._state]
        return self._start([*command, *arguments], {})

    def with_two_gpus(self) -> "Machine":
        """This one, if it has them. On the simulator, another that lasts as long as the check."""
        if not self.simulated:
            if len(self.nvml.describe()["cards"]) < 2:
                raise Skipped("it takes two GPUs")
            return self
        other = Machine(Path(tempfile.mkdtemp(dir=self.scratch)), simulated=True)
        other.started, other._deadline, other._simulated_gpus = self.started, self._deadline, 2
        try:
            other._serve()
        finally:
            self.started += filter(None, [other.node])
        return other

    @cached_property
    def nvml(self) -> Nvml:
        name = "libnvidia-ml.so.1"
        return Nvml(str(self._state / "simulated" / name) if self.simulated else name)

    @property
    def seconds_left(self) -> float:
        return self._deadline - time.monotonic()

    def need_hardware(self, what: str) -> None:
        if self.simulated:
            raise Skipped(f"{what} needs NVIDIA's driver")

    def close(self) -> None:
        if self.node:
            self.node.stop()

    def _run(
        self, quota: int, flags: Command, command: Command, environment: Mapping[str, str]
    ) -> Process:
        self._serve()
        run: Command = [BIN / "gpushare", "run", "--state-dir", self._state, "--memory", str(quota)]
        return self._start([*run, *flags, "--", *command], environment)

    def _start(self, command: Command, environment: Mapping[str, str]) -> Process:
        self.started.append(Process(command, environment, self._deadline, self.scratch))
        return self.started[-1]

    def _serve(self) -> None:
        """Starts the node daemon, or starts it again, so that its end fails one check only."""
        if self.node and self.node.running:
            return
        node: Command = [BIN / "gpushare", "node", "--state-dir", self._state]
        simulate = ["--simulate", f"h100:{self._simulated_gpus}"] if self.simulated else []
        self.node = Process([*node, *simulate], {}, self._deadline, self.scratch)
        self.node.wait_for_output("ready in")


def first_on_library_path(folder: Path) -> dict[str, str]:
    folders = [str(folder), os.environ.get("LD_LIBRARY_PATH", "")]
    return {"LD_LIBRARY_PATH": ":".join(filter(None, folders))}
