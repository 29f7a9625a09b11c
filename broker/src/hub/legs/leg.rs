//! The channel to one leg. Once that has failed, work that is sent never ends and calls are refused.

use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use gpushare_channel::{Answer, Board, Call, Client, LegCall, Request, Work, Writer};
use gpushare_cuda_abi::driver::CUDA_ERROR_UNKNOWN;
use gpushare_graph::LANES;
use gpushare_protocol::Channel;
use gpushare_units::GpuUuid;

use crate::refusal::Refusal;

/// The streams after the planner's lanes: to the bounce buffer, from it, and for measuring.
pub const OUTWARD: usize = LANES;
pub const INWARD: usize = LANES + 1;
pub const TRIALS: usize = LANES + 2;
const JOIN_PATIENCE: Duration = Duration::from_secs(10);

pub struct Leg {
    pub gpu: GpuUuid,
    client: Client,
    writer: Writer,
    /// Of the tenant's process. Nothing is waited for once that is over.
    board: Arc<Board>,
    sent: [u64; TRIALS + 1],
    is_gone: bool,
}

/// For an answer of the wrong kind.
pub fn unfitting(_: Answer) -> Refusal {
    Refusal::new(CUDA_ERROR_UNKNOWN, "a GPU's broker gave an answer that does not fit; report that")
}

impl Leg {
    pub fn join(gpu: GpuUuid, socket: Channel, board: Arc<Board>) -> io::Result<Self> {
        let (client, writer, _) = Client::join(socket, JOIN_PATIENCE)?;
        Ok(Self { gpu, client, writer, board, sent: [0; _], is_gone: false })
    }

    /// Gives its number in the stream.
    pub fn send(&mut self, stream: usize, work: Work<'_>) -> u64 {
        self.write(&Request::Work { stream: stream as u32, work });
        self.sent[stream] += 1;
        self.sent[stream]
    }

    fn write(&mut self, request: &Request<'_>) {
        self.is_gone = self.is_gone || self.client.send(&mut self.writer, request).is_err();
    }

    pub fn finished(&self, stream: usize) -> u64 {
        self.client.finished(stream as u32)
    }

    pub fn await_stream(&mut self, stream: usize) -> Result<(), Refusal> {
        self.wait_until(|leg| leg.finished(stream) >= leg.sent[stream])
    }

    fn wait_until(&mut self, is_met: impl Fn(&Self) -> bool) -> Result<(), Refusal> {
        self.is_gone = self.is_gone
            || self.client.wait_until(|| is_met(self) || self.board.is_over()).is_err()
            || !is_met(self);
        self.failure().map_or(Ok(()), Err)
    }

    /// [`Self::answer`] must come before the next.
    pub fn begin(&mut self, call: Call<'_>, file: Option<BorrowedFd<'_>>) {
        self.is_gone = self.is_gone || file.is_some_and(|file| self.client.pass(file).is_err());
        self.write(&Request::Call { call });
    }

    pub fn is_answered(&self) -> bool {
        self.client.is_answered(self.writer.calls())
    }

    pub fn answer(&mut self) -> Result<Answer, Refusal> {
        self.wait_until(Self::is_answered)?;
        match self.client.answer(self.writer.calls()) {
            Ok(Answer::Refused { code, line }) => Err(Refusal { code, line }),
            Ok(answer) => Ok(answer),
            Err(_) => {
                self.is_gone = true;
                Err(self.cause())
            }
        }
    }

    pub fn ask(&mut self, call: Call<'_>) -> Result<Answer, Refusal> {
        self.begin(call, None);
        self.answer()
    }

    pub fn affirms(&mut self, call: LegCall<'_>) -> bool {
        self.ask(Call::Leg { call }) == Ok(Answer::Number { number: 1 })
    }

    pub fn export(&mut self, chunk: u64) -> Option<OwnedFd> {
        self.ask(Call::Leg { call: LegCall::Export { chunk } }).ok()?;
        self.client.take_file().ok()
    }

    /// A worker that is killed says nothing, and this takes a system call.
    pub fn look_at_socket(&mut self) {
        self.is_gone |= self.client.has_hung_up();
    }

    /// Whether it has failed with no word of why.
    pub fn has_vanished(&self) -> bool {
        self.is_gone && self.client.failure().is_none()
    }

    pub fn failure(&self) -> Option<Refusal> {
        (self.is_gone || self.client.failure().is_some()).then(|| self.cause())
    }

    fn cause(&self) -> Refusal {
        let Some(code) = self.client.failure() else {
            let line = format!(
                "the broker of {} has ended, and this process's GPU memory and work with it; reset \
                 the context, or run the program again",
                self.gpu
            );
            return Refusal::new(CUDA_ERROR_UNKNOWN, line);
        };
        Refusal::new(code, self.client.failure_line())
    }

    pub fn has_printed(&self) -> bool {
        self.client.has_printed()
    }

    /// As much as fits in an answer, or all that it has left if it has failed.
    pub fn take_printed(&mut self) -> Vec<u8> {
        match self.ask(Call::TakePrinted) {
            Ok(Answer::Text { text }) => text,
            _ => self.client.last_printed(),
        }
    }

    /// Tells whether its worker has stopped its kernels and freed its memory.
    pub fn close(&self, patience: Duration) -> bool {
        self.client.close(patience);
        self.client.has_hung_up()
    }
}
