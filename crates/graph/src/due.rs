//! A queue that gives the least first. Most tasks fall due in order, and those are spared the heap.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

#[derive(Default)]
pub struct Due<T> {
    in_order: VecDeque<T>,
    late: BinaryHeap<Reverse<T>>,
}

impl<T: Ord> Due<T> {
    pub fn push(&mut self, item: T) {
        match self.in_order.back() {
            Some(last) if item < *last => self.late.push(Reverse(item)),
            _ => self.in_order.push_back(item),
        }
    }

    pub fn pop(&mut self) -> Option<T> {
        let is_least = |first: &mut T| self.late.peek().is_none_or(|late| *first < late.0);
        self.in_order.pop_front_if(is_least).or_else(|| Some(self.late.pop()?.0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_gives_what_a_heap_would() {
        let mut rng = fastrand::Rng::with_seed(1);
        let (mut due, mut heap) = (Due::default(), BinaryHeap::new());
        for step in 0..10_000 {
            if rng.bool() {
                let item = step + rng.u32(..20);
                due.push(item);
                heap.push(Reverse(item));
            } else {
                assert_eq!(due.pop(), heap.pop().map(|it| it.0));
            }
        }
    }
}
