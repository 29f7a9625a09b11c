//! What a kernel needs from everything that it can call.

use std::collections::BTreeSet;

use super::Unit;
use super::function::Summary;
use crate::Kernel;
use crate::address::SHARED_RESERVED;
use crate::code::Body;
use crate::program::SharedLayout;

impl Unit<'_> {
    pub(super) fn kernel(&self, function: usize, summaries: &[Summary]) -> Kernel {
        let called = reach([function], summaries);
        let first_refusal = |among: &BTreeSet<usize>| {
            among.iter().find_map(|&index| match &self.code.functions[index].body {
                Body::Refused(refusal) => Some(refusal.clone()),
                _ => None,
            })
        };
        // What only a pointer leads to may never be called, so it is refused only if it is.
        let refusal = first_refusal(&called);
        let reachable = if called.iter().any(|&index| summaries[index].calls_pointers) {
            reach(self.pointed_at.iter().copied().chain([function]), summaries)
        } else {
            called
        };
        let used = reachable.iter().flat_map(|&index| summaries[index].shared.iter().copied());
        let (static_shared_bytes, shared) = self.lay_out_shared(used.collect());

        let frame_bytes = |&index: &usize| {
            let function = &self.code.functions[index];
            function.rows as usize * size_of::<u64>()
                + (function.frame_bytes + function.frame_align) as usize
        };

        let signature = &self.functions[function].signature;
        let shape = |name| {
            let values = &signature.directives.iter().find(|found| found.name == name)?.values;
            let along =
                |axis| values.get(axis).map_or(1, |&n: &u64| n.try_into().unwrap_or(u32::MAX));
            Some([0, 1, 2].map(along))
        };
        Kernel {
            name: signature.name.into(),
            params: summaries[function].params.clone(),
            param_bytes: summaries[function].param_bytes,
            static_shared_bytes,
            local_bytes: self.code.functions[function].local_bytes as usize,
            max_threads: shape("maxntid")
                .map(|shape| shape.into_iter().fold(1, u32::saturating_mul)),
            required_block: shape("reqntid"),
            refusal,
            possible_refusal: first_refusal(&reachable),
            thread_bytes: reachable.iter().map(frame_bytes).sum(),
            function,
            shared,
        }
    }

    /// Arrays of no stated length all start where the others end.
    fn lay_out_shared(&self, used: BTreeSet<usize>) -> (usize, SharedLayout) {
        let (dynamic, fixed): (Vec<_>, Vec<_>) =
            used.into_iter().partition(|&index| self.shared[index].size == 0);
        let mut end = SHARED_RESERVED;
        let mut layout = SharedLayout::default();
        for index in fixed {
            layout.addresses.insert(index, self.shared[index].place(&mut end) as u64);
        }
        let static_bytes = end - SHARED_RESERVED;
        let align = dynamic.iter().map(|&index| self.shared[index].align).fold(16, usize::max);
        end = end.next_multiple_of(align);
        layout.addresses.extend(dynamic.into_iter().map(|index| (index, end as u64)));
        layout.fixed_bytes = end - SHARED_RESERVED;
        (static_bytes, layout)
    }
}

fn reach(roots: impl IntoIterator<Item = usize>, summaries: &[Summary]) -> BTreeSet<usize> {
    let mut reached = BTreeSet::new();
    let mut pending: Vec<_> = roots.into_iter().collect();
    while let Some(index) = pending.pop() {
        if reached.insert(index) {
            pending.extend(&summaries[index].callees);
        }
    }
    reached
}
