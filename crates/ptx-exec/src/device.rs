/// No mapping allows the access.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Inaccessible;

/// All that a kernel can touch outside its own blocks: global memory, and `printf`'s output.
///
/// Nothing is cached, so a kernel sees at once what another thread writes. A range may span the
/// accesses of a whole warp; if it is refused, they are tried one by one.
pub trait Device {
    fn read(&mut self, address: u64, into: &mut [u8]) -> Result<(), Inaccessible>;

    fn write(&mut self, address: u64, from: &[u8]) -> Result<(), Inaccessible>;

    /// Atomically stores `new` if the `size` bytes (2, 4 or 8, aligned) at `address` hold
    /// `expected`. Returns what they held.
    fn compare_exchange(
        &mut self,
        address: u64,
        size: usize,
        expected: u64,
        new: u64,
    ) -> Result<u64, Inaccessible>;

    /// Takes the text of one thread's `printf`.
    fn print(&mut self, text: &[u8]);

    /// Whether the execution may hold so many blocks at once, each of
    /// [`Execution::block_bytes`](crate::Execution::block_bytes). If not, it asks again later.
    fn has_room_for(&mut self, _blocks: usize) -> bool {
        true
    }
}
