//! Copies and fills, of rows of bytes.

use crate::memory::{Mapping, Residence};

/// Where rows start, `pitch` apart within a layer. The call that queued the work has checked the range.
#[derive(Clone, Copy)]
pub struct Rows {
    pub address: u64,
    pub pitch: u64,
    pub layer_pitch: u64,
    pub residence: Residence,
}

#[derive(Clone)]
pub struct Copy {
    pub to: Rows,
    pub from: Rows,
    pub width: u64,
    pub height: u64,
    pub depth: u64,
    /// In bytes a second, unless it stays within one GPU.
    pub bandwidth: Option<u64>,
}

#[derive(Clone)]
pub struct Fill {
    pub to: Rows,
    /// Repeated along each row, which starts at a multiple of its true length.
    pub pattern: [u8; 4],
    pub width: u64,
    pub height: u64,
}

impl Rows {
    pub fn is_on_device(&self) -> bool {
        self.residence == Residence::Device
    }

    /// The mapping that holds one byte, and its address. `None` if it was freed too early.
    fn locate(&self, [column, row, layer]: [u64; 3]) -> Option<(Mapping, u64)> {
        let address = self.address + layer * self.layer_pitch + row * self.pitch + column;
        let mapping = match self.residence {
            Residence::Pageable => Mapping::pageable(address),
            _ => Mapping::at(address)?,
        };
        Some((mapping, address))
    }
}

impl Copy {
    /// Returns the bytes moved.
    pub(super) fn run(&self) -> Option<u64> {
        each_piece(self.width, self.height * self.depth, |row, column, left| {
            let place = [column, row % self.height, row / self.height];
            let ((target, to), (source, from)) = (self.to.locate(place)?, self.from.locate(place)?);
            let ((to, room), (from, available)) = (target.host(to), source.host(from));
            let length = left.min(room).min(available);
            // SAFETY: the two mappings are alive and hold `length` bytes. Pageable memory is the
            // caller's, who vouches for it until the copy ends.
            unsafe { to.copy_from(from, length) };
            Some(length)
        })
    }
}

impl Fill {
    /// Returns the bytes written.
    pub(super) fn run(&self) -> Option<u64> {
        each_piece(self.width, self.height, |row, column, left| {
            let (target, to) = self.to.locate([column, row, 0])?;
            Some(target.fill(to, left, self.pattern))
        })
    }
}

/// Calls `piece` with a row, a column and the bytes left in the row. It returns how many it did.
fn each_piece(
    width: u64,
    height: u64,
    piece: impl Fn(u64, u64, usize) -> Option<usize>,
) -> Option<u64> {
    for row in 0..height {
        let mut column = 0;
        while column < width {
            column += piece(row, column, (width - column) as usize)? as u64;
        }
    }
    Some(width * height)
}
