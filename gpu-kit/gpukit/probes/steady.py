"""steady FILE BYTES: holds that much, and computes and checks in rounds until FILE exists."""

import os
import sys
import time
from pathlib import Path

from ..outcome import require
from . import report
from .cuda import Cuda
from .steps import Steps, Words

PAIRS_IN_A_ROUND = 8


def main() -> None:
    stop, contents = Path(sys.argv[1]), os.urandom(int(sys.argv[2]))
    cuda = Cuda()
    steps, held, times = Steps(cuda), cuda.allocate(contents), cuda.allocate(bytes(16))
    first, second = Words(cuda), Words(cuda)
    while not stop.exists():
        for _ in range(PAIRS_IN_A_ROUND):
            steps.launch(first, second, times)
            steps.launch(second, first, times)
        steps.require_right(first, second)
        report(time=time.monotonic())
    require(cuda.read(held, len(contents)) == contents, "memory that it only held has changed")


main()
