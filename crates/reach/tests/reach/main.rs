//! Each case says what a launch touches, as `r0 w1` for a read of allocation 0 and a write of 1.

mod nvidia;
mod written;

use std::collections::BTreeMap;

use gpushare_reach::{Reach, Use, analyse};

const ALL: &str = "everything";
const FIRST: u64 = 0x2000_0000_0000;
/// Three allocations, and an address in none.
const A: u64 = FIRST;
const B: u64 = FIRST + (1 << 20);
const C: u64 = FIRST + (2 << 20);
const NOWHERE: u64 = FIRST + (9 << 20);

fn touched(ptx: &str, kernel: &str, arguments: &[u64]) -> String {
    let module = gpushare_ptx::parse(ptx).unwrap_or_else(|error| panic!("{error}: {ptx}"));
    let (_, reach) = analyse(&module).into_iter().find(|it| it.0 == kernel).unwrap();
    let reach = Reach::from_bytes(reach.into_bytes());
    let arguments = Vec::from_iter(arguments.iter().flat_map(|it| it.to_le_bytes()));
    let find = |address: u64| Some(address.checked_sub(FIRST)? >> 20).filter(|&it| it < 3);
    let mut uses = BTreeMap::new();
    let touch = |it: u64, used: Use| {
        let known = uses.entry(it.to_string()).or_insert(used);
        *known = used.max(*known);
    };
    if reach.touched(&arguments, find, touch).is_err() {
        return ALL.into();
    }
    uses.extend(reach.variables().map(|used| ("V".into(), used)));
    uses.extend(reach.reads_constants().then(|| ("C".into(), Use::Read)));
    let named = uses.iter().map(|(it, &used)| format!("{}{it}", ["r", "w"][used as usize]));
    Vec::from_iter(named).join(" ")
}
