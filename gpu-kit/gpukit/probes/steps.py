"""A kernel whose results show the order in which it ran, and whose times show what it ran beside."""

from array import array

from ..outcome import require
from .cuda import Cuda, pointer

THREADS = 256
NAPS_PER_SECOND = 2000
PTX = b"""
.version 7.0
.target sm_75
.address_size 64
.visible .entry step(.param .u64 from, .param .u64 to, .param .u64 times, .param .u32 naps) {
    .reg .pred %done;
    .reg .b32 %thread, %value, %naps;
    .reg .b64 %from, %to, %times, %began, %ended;
    mov.u64 %began, %globaltimer;
    ld.param.u64 %from, [from];
    ld.param.u64 %to, [to];
    ld.param.u64 %times, [times];
    ld.param.u32 %naps, [naps];
    mov.u32 %thread, %tid.x;
    mad.wide.u32 %from, %thread, 4, %from;
    mad.wide.u32 %to, %thread, 4, %to;
    ld.global.u32 %value, [%from];
AGAIN:
    setp.eq.u32 %done, %naps, 0;
    @%done bra DONE;
    nanosleep.u32 500000;
    sub.u32 %naps, %naps, 1;
    bra AGAIN;
DONE:
    mad.lo.u32 %value, %value, 3, 1;
    st.global.u32 [%to], %value;
    mov.u64 %ended, %globaltimer;
    st.global.v2.u64 [%times], {%began, %ended};
    ret;
}
"""


class Words:
    """An allocation, and what it would hold if everything ran in order."""

    def __init__(self, cuda: Cuda, first: int = 0) -> None:
        self.due = array("I", range(first, first + THREADS))
        self.address = cuda.allocate(self.due.tobytes())


class Steps:
    def __init__(self, cuda: Cuda) -> None:
        self._cuda = cuda
        self._kernel = cuda.kernel(cuda.load(PTX), "step")

    def launch(self, source: Words, target: Words, times: int, seconds: float = 0) -> None:
        """It reads at its start and writes at its end. `times` gets both, in 16 bytes."""
        naps = round(seconds * NAPS_PER_SECOND).to_bytes(4, "little")
        parameters = [*map(pointer, (source.address, target.address, times)), naps]
        self._cuda.launch(self._kernel, parameters, (1, 1, 1, THREADS, 1, 1, 0))
        target.due = array("I", ((3 * word + 1) % 2**32 for word in source.due))

    def require_right(self, *all_words: Words) -> None:
        for words in all_words:
            got = array("I", self._cuda.read(words.address, 4 * THREADS))
            require(got == words.due, f"a result is {got[0]}, not {words.due[0]}")
