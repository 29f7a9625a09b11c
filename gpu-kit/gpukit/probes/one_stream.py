"""one_stream: launches independent and then dependent kernels in one stream, and stays."""

import signal
from array import array

from . import report
from .cuda import Cuda
from .steps import Steps, Words

KERNELS = 4
SECONDS = 0.15


def main() -> None:
    cuda = Cuda()
    steps, shared = Steps(cuda), Words(cuda, 1000)
    own = [Words(cuda, index) for index in range(KERNELS)]
    times = [cuda.allocate(bytes(16)) for _ in own]

    def run(*pairs: tuple[Words, Words]) -> list[list[int]]:
        """When each began and ended. The first is the slowest, so any that did not wait shows."""
        for index, (source, target) in enumerate(pairs):
            steps.launch(source, target, times[index], SECONDS * (2 if index == 0 else 1))
        steps.require_right(shared, *own)
        return [list(array("Q", cuda.read(address, 16))) for address in times]

    a, b, c, d = own
    readers = run(*((shared, words) for words in own))
    # A read after a write, a write after a read, and a write after a write.
    chain = run((a, b), (b, c), (d, b), (shared, b))
    run((c, a), (b, d), (a, shared), (d, c))
    report(readers=readers, chain=chain)
    signal.pause()


main()
