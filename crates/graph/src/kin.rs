//! Which copies from the host should go to the same GPU. Such a copy is placed before the kernels that
//! use it, and perhaps before they are submitted, so this goes by what has met before.

use crate::copies::Resources;
use crate::{Access, Kind, Resource, Use};

/// A resource this many times smaller than the largest that a kernel reads is cheap to move.
const SLIGHT: u64 = 4;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Company {
    #[default]
    None,
    /// It has only ever met this one set of inputs, of which `first` is copied first.
    Set { digest: u64, first: Resource },
    /// It has met several, so it will be needed in several places.
    Mixed,
}

#[derive(Clone, Copy, Default)]
struct Entry {
    /// The input that it is, or that it was mostly made from.
    origin: Option<Resource>,
    /// The number of its last copy from the host.
    copied: u64,
    company: Company,
}

/// Only hints, so an entry may name a resource that has gone.
#[derive(Default)]
pub struct Kin {
    entries: Vec<Entry>,
    copies: u64,
}

impl Kin {
    pub fn add(&mut self, resource: Resource) {
        self.entries.resize(self.entries.len().max(resource.index() + 1), Entry::default());
        self.entries[resource.index()] = Entry::default();
    }

    pub fn observe(&mut self, kind: Kind, uses: &[Use], resources: &Resources) {
        let written = uses.iter().filter(|it| it.1 != Access::Read).map(|it| it.0);
        if let Kind::FromHost(_) = kind {
            self.copies += 1;
            for resource in written {
                let entry = &mut self.entries[resource.index()];
                (entry.origin, entry.copied) = (Some(resource), self.copies);
            }
            return;
        }
        if self.copies == 0 {
            return;
        }
        let size = |resource: Resource| resources[resource].bytes().map_or(0, |bytes| bytes.0);
        let largest = uses.iter().map(|it| size(it.0)).max().unwrap_or(0);
        let is_large = |&resource: &Resource| size(resource) >= largest / SLIGHT;
        // The origin of what it writes is out of date, unless that is an input changed in place.
        let origin = |entries: &[Entry], &(resource, access): &Use| {
            let origin = entries[resource.index()].origin.filter(|_| is_large(&resource));
            origin.filter(|&origin| access == Access::Read || origin == resource)
        };
        let origins = || uses.iter().filter_map(|it| origin(&self.entries, it));
        let first = origins().min_by_key(|it| self.entries[it.index()].copied);
        if let Some(first) = first.filter(|&first| origins().any(|it| it != first)) {
            let digest = origins().fold(0u64, |sum, it| sum.wrapping_add(scrambled(it)));
            let set = Company::Set { digest, first };
            for used in uses {
                let Some(origin) = origin(&self.entries, used) else { continue };
                let company = &mut self.entries[origin.index()].company;
                *company =
                    if [Company::None, set].contains(company) { set } else { Company::Mixed };
            }
        }
        for resource in written {
            let origin = &mut self.entries[resource.index()].origin;
            if *origin != Some(resource) {
                *origin = first.filter(|_| is_large(&resource));
            }
        }
    }

    /// The input that this one should follow.
    pub fn leader(&self, resource: Resource) -> Option<Resource> {
        let company = self.entries[resource.index()].company;
        let Company::Set { first, .. } = company else { return None };
        (first != resource && self.entries[first.index()].company == company).then_some(first)
    }
}

/// So that different sets seldom have the same sum.
fn scrambled(resource: Resource) -> u64 {
    let spread = (u64::from(resource.0) + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    spread ^ spread >> 29
}
