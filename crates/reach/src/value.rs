//! What is known of a 64-bit value: where its parts come from.

/// A set of sources. All but the last two are words of the function's own parameters.
pub type Sources = u64;

pub const MOST_WORDS: usize = 62;
/// The module's global variables.
pub const VARIABLES: Sources = 1 << 62;
/// Shared, local, constant and parameter memory, which no other kernel writes.
pub const PRIVATE: Sources = 1 << 63;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Value {
    /// Sources that may be added in whole, as a pointer is.
    pub bases: Sources,
    /// Sources that may enter in any other way, as an index does.
    pub mixed: Sources,
    /// On some path, none of the bases is in it.
    pub is_loose: bool,
    /// It may hold a pointer that comes from no source, such as one that was loaded.
    pub is_foreign: bool,
}

/// How a value enters another.
#[derive(Clone, Copy, Debug)]
pub enum Way {
    Whole,
    /// As one term of a sum, which is loose only if all of its terms are.
    Term,
    Mixed,
}

impl Value {
    pub const NUMBER: Self = Self { bases: 0, mixed: 0, is_loose: true, is_foreign: false };
    pub const FOREIGN: Self = Self { is_foreign: true, ..Self::NUMBER };

    pub fn based_on(bases: Sources) -> Self {
        Self { bases, ..Self::default() }
    }

    pub fn or(self, other: Self) -> Self {
        Self {
            bases: self.bases | other.bases,
            mixed: self.mixed | other.mixed,
            is_loose: self.is_loose || other.is_loose,
            is_foreign: self.is_foreign || other.is_foreign,
        }
    }

    pub fn entering(self, way: Way) -> Self {
        match way {
            Way::Whole => self,
            Way::Term => Self { is_loose: false, ..self },
            Way::Mixed => {
                Self { bases: 0, mixed: self.bases | self.mixed, is_loose: false, ..self }
            }
        }
    }

    /// The part that means the same to a caller.
    pub fn without_words(self) -> Self {
        let kept = VARIABLES | PRIVATE;
        Self { bases: self.bases & kept, mixed: self.mixed & kept, ..self }
    }

    /// Each word that is in it, by its index.
    pub fn words(self) -> impl Iterator<Item = (usize, Way)> {
        indices(self.bases)
            .map(|it| (it, Way::Whole))
            .chain(indices(self.mixed).map(|it| (it, Way::Mixed)))
    }
}

fn indices(sources: Sources) -> impl Iterator<Item = usize> {
    let mut left = sources & !(VARIABLES | PRIVATE);
    std::iter::from_fn(move || {
        let index = (left != 0).then(|| left.trailing_zeros() as usize)?;
        left &= left - 1;
        Some(index)
    })
}
