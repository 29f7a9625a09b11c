//! What one kernel may touch, as it is kept, and as it is applied to a launch.

use crate::body::{LEAST_ADDRESS, Summary, Words};
use crate::value::{PRIVATE, Sources, VARIABLES};

/// A write may leave some bytes as they were, so it needs them as a read does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Use {
    Read,
    Write,
}

/// It may read and write all of its process's memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Everything;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reach {
    /// A byte of flags for the module's own memory, and then an [`Entry`] for each source. It is
    /// empty if nothing is known.
    bytes: Vec<u8>,
}

/// Its flags, and then the offset and the number of its words, in two bytes each.
type Entry = [u8; 5];

const READS: u8 = 1;
const WRITES: u8 = 2;
/// Of the module.
const READS_CONSTANTS: u8 = 4;
/// It may be added in whole, so it is a pointer unless it is clearly a count.
const IS_BASE: u8 = 4;
/// Something foreign is added to it. Unless it is a pointer, that is one.
const MUST_POINT: u8 = 8;
/// It is mixed with something foreign. If it is a pointer, that may be its distance to another.
const MUST_NOT_POINT: u8 = 16;

fn use_in(flags: u8) -> Option<Use> {
    (flags & WRITES != 0).then_some(Use::Write).or((flags & READS != 0).then_some(Use::Read))
}

impl Reach {
    pub const EVERYTHING: Self = Self { bytes: Vec::new() };

    /// `offsets` are those of the kernel's parameters.
    pub(crate) fn of(summary: &Summary, offsets: &[u64]) -> Option<Self> {
        let flags_of = |source: Sources| {
            summary.accesses.iter().fold(0, |flags, &(address, used)| {
                let [is_base, is_mixed] = [address.bases, address.mixed].map(|it| it & source != 0);
                let when = |holds: bool, flag: u8| if holds { flag } else { 0 };
                flags
                    | when(is_base || is_mixed, if used == Use::Write { WRITES } else { READS })
                    | when(is_base, IS_BASE)
                    | when(is_base && address.is_foreign, MUST_POINT)
                    | when(is_mixed && address.is_foreign, MUST_NOT_POINT)
            })
        };
        if flags_of(VARIABLES | PRIVATE) & MUST_NOT_POINT != 0 {
            return None;
        }
        let constants = if summary.reads_constants { READS_CONSTANTS } else { 0 };
        let mut bytes = vec![flags_of(VARIABLES) & (READS | WRITES) | constants];
        for (index, &Words { parameter, offset, count }) in summary.words.iter().enumerate() {
            if let flags @ 1.. = flags_of(1 << index) {
                bytes.push(flags);
                for number in [offsets[parameter].checked_add_signed(offset)?, count] {
                    bytes.extend(u16::try_from(number).ok()?.to_le_bytes());
                }
            }
        }
        Some(Self { bytes })
    }

    /// At most 311 of them. None at all stand for everything.
    pub fn into_bytes(self) -> Vec<u8> {
        self.bytes
    }

    pub fn from_bytes(bytes: Vec<u8>) -> Self {
        if bytes.len() % size_of::<Entry>() == 1 { Self { bytes } } else { Self::EVERYTHING }
    }

    /// Of its module's global variables, by their names.
    pub fn variables(&self) -> Option<Use> {
        self.bytes.first().map_or(Some(Use::Write), |&flags| use_in(flags))
    }

    /// Of its module.
    pub fn reads_constants(&self) -> bool {
        self.bytes.first().is_none_or(|flags| flags & READS_CONSTANTS != 0)
    }

    /// Gives `touch` each allocation that a launch may reach through its arguments, perhaps more
    /// than once. `find` gives the one that an address is in, or is just past the end of.
    #[inline]
    pub fn touched<A>(
        &self,
        arguments: &[u8],
        mut find: impl FnMut(u64) -> Option<A>,
        mut touch: impl FnMut(A, Use),
    ) -> Result<(), Everything> {
        let entries: &[Entry] = self.bytes.get(1..).ok_or(Everything)?.as_chunks().0;
        for &[flags, a, b, c, d] in entries {
            let [offset, count] = [[a, b], [c, d]].map(|it| usize::from(u16::from_le_bytes(it)));
            let words = arguments.get(offset..offset + 8 * count).ok_or(Everything)?;
            for word in words.as_chunks().0.iter().copied().map(u64::from_le_bytes) {
                let is_count = word.cast_signed().unsigned_abs() < LEAST_ADDRESS;
                match if is_count { None } else { find(word) } {
                    Some(_) if flags & MUST_NOT_POINT != 0 => return Err(Everything),
                    Some(allocation) => touch(allocation, use_in(flags).ok_or(Everything)?),
                    None if flags & MUST_POINT != 0 => return Err(Everything),
                    None if flags & IS_BASE != 0 && !is_count => return Err(Everything),
                    None => {}
                }
            }
        }
        Ok(())
    }
}
