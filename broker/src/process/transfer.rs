//! The extent of a copy or a fill, and its pieces. Nothing stops a piece once it has begun, so
//! each is short. It makes no call to the driver.

use std::time::Duration;

use gpushare_channel::{Place, Work};

use super::stop::Stop;

const PIECE_BYTES: u64 = 32 << 20;
const PIECE_ROWS: u64 = 1 << 15;
/// Rough speeds, in bytes a nanosecond. They only bound how much is queued.
const ON_DEVICE: u64 = 256;
const TO_OR_FROM_HOST: u64 = 16;

#[derive(Clone, Copy, Debug)]
pub enum Source {
    Place(Place),
    /// The same addresses of another leg's.
    Peer(u32),
    Value {
        value: u32,
        element: u8,
    },
}

#[derive(Clone, Copy, Debug)]
pub struct Transfer {
    pub to: Place,
    pub from: Source,
    /// In bytes.
    width: u64,
    rows: u64,
    /// The row and the byte in it at which the next piece starts.
    next: (u64, u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Piece {
    row: u64,
    byte: u64,
    pub width: u64,
    pub rows: u64,
}

impl Transfer {
    pub fn copy(to: Place, from: Place, width: u64, rows: u64) -> Result<Self, Stop> {
        if to.buffer != Place::DEVICE && from.buffer != Place::DEVICE {
            return Err(Stop::bad_value("a copy has neither end on the device"));
        }
        Self::new(to, Source::Place(from), Some(width), rows)
    }

    pub fn fill(
        at: u64,
        pitch: u64,
        value: u32,
        element: u8,
        width: u64,
        rows: u64,
    ) -> Result<Self, Stop> {
        let pitch = if rows > 1 { pitch } else { 0 };
        if ![1, 2, 4].contains(&element) || !(at | pitch).is_multiple_of(element.into()) {
            return Err(Stop::bad_value("a fill is not aligned to an element of 1, 2 or 4 bytes"));
        }
        let to = Place { buffer: Place::DEVICE, at, pitch };
        Self::new(to, Source::Value { value, element }, width.checked_mul(element.into()), rows)
    }

    pub fn pull(peer: u32, at: u64, bytes: u64) -> Result<Self, Stop> {
        Self::new(Place { buffer: Place::DEVICE, at, pitch: 0 }, Source::Peer(peer), Some(bytes), 1)
    }

    /// All of it, since pieces that are done can be done again.
    pub fn as_work(&self) -> Work<'static> {
        let Self { to, width, rows, .. } = *self;
        match self.from {
            Source::Place(from) => Work::Copy { to, from, width, rows },
            Source::Peer(peer) => Work::Pull { peer, at: to.at, bytes: width },
            Source::Value { value, element } => {
                let width = width / u64::from(element);
                Work::Fill { to: to.at, pitch: to.pitch, value, element, width, rows }
            }
        }
    }

    fn new(to: Place, from: Source, width: Option<u64>, rows: u64) -> Result<Self, Stop> {
        match width {
            Some(width @ 1..) if rows > 0 => Ok(Self { to, from, width, rows, next: (0, 0) }),
            _ => Err(Stop::bad_value("a copy or fill is empty, or its size overflows")),
        }
    }

    /// From an end's first byte to just past its last. `None` if that overflows, or rows overlap.
    pub fn extent(&self, end: Place) -> Option<u64> {
        let rows_are_apart = self.rows == 1 || end.pitch >= self.width;
        end.pitch.checked_mul(self.rows - 1)?.checked_add(self.width).filter(|_| rows_are_apart)
    }

    pub fn checked_extent(&self, end: Place) -> Result<u64, Stop> {
        self.extent(end).ok_or_else(|| Stop::bad_value("a copy or fill has an impossible pitch"))
    }

    pub fn bytes(&self) -> u64 {
        self.width.saturating_mul(self.rows)
    }

    /// Whether it takes the device's own time, rather than the bus's.
    pub fn is_on_device(&self) -> bool {
        self.to.buffer == Place::DEVICE
            && matches!(
                self.from,
                Source::Value { .. } | Source::Place(Place { buffer: Place::DEVICE, .. })
            )
    }

    pub fn cost_of(&self, piece: Piece) -> Duration {
        let speed = if self.is_on_device() { ON_DEVICE } else { TO_OR_FROM_HOST };
        // A narrow row costs as much as a whole transaction.
        Duration::from_nanos(piece.width.max(256) * piece.rows / speed)
    }

    pub fn take_piece(&mut self) -> Piece {
        let (row, byte) = self.next;
        let width = (self.width - byte).min(PIECE_BYTES);
        let rows = (PIECE_BYTES / self.width).clamp(1, PIECE_ROWS).min(self.rows - row);
        self.next = if byte + width < self.width { (row, byte + width) } else { (row + rows, 0) };
        Piece { row, byte, width, rows }
    }

    pub fn is_done(&self) -> bool {
        self.next.0 == self.rows
    }
}

impl Piece {
    /// From the start of an end whose extent is known.
    pub fn offset_in(&self, end: Place) -> u64 {
        self.row * end.pitch + self.byte
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn place(pitch: u64) -> Place {
        Place { buffer: Place::DEVICE, at: 0, pitch }
    }

    fn copy(pitch: u64, width: u64, rows: u64) -> Transfer {
        Transfer::copy(place(pitch), place(pitch), width, rows).ok().unwrap()
    }

    #[test]
    fn an_extent_that_wraps_or_whose_rows_overlap_is_refused() {
        let extent = |pitch, width, rows| copy(pitch, width, rows).extent(place(pitch));
        assert_eq!([extent(16, 10, 3), extent(0, 10, 1)], [Some(42), Some(10)]);
        assert_eq!([extent(1 << 63, 1, 3), extent(u64::MAX, 1, 2), extent(9, 10, 2)], [None; 3]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn pieces_are_short_and_cover_each_byte_once(
            (width, rows) in prop_oneof![(1..4096u64, 1..200_000u64), (1..1u64 << 27, 1..40u64)],
            gap in 0..100u64,
        ) {
            let (pitch, mut transfer) = (width + gap, copy(width + gap, width, rows));
            let (mut bytes, mut end) = (0, 0);
            while !transfer.is_done() {
                let piece = transfer.take_piece();
                let start = piece.offset_in(place(pitch));
                prop_assert!(piece.width * piece.rows <= PIECE_BYTES && piece.rows <= PIECE_ROWS);
                prop_assert!(start >= end && start % pitch + piece.width <= width);
                end = start + (piece.rows - 1) * pitch + piece.width;
                bytes += piece.width * piece.rows;
            }
            prop_assert_eq!((bytes, Some(end)), (width * rows, transfer.extent(place(pitch))));
        }
    }
}
