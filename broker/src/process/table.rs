//! Handles, which are indices into one process's own table.

pub struct Table<T> {
    slots: Vec<Option<T>>,
    free: Vec<u32>,
}

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self { slots: Vec::new(), free: Vec::new() }
    }
}

impl<T> Table<T> {
    /// What `insert` will give.
    pub fn next_handle(&self) -> u32 {
        self.free.last().copied().unwrap_or(self.slots.len() as u32)
    }

    pub fn insert(&mut self, value: T) -> u32 {
        let handle = self.next_handle();
        match self.free.pop() {
            Some(_) => self.slots[handle as usize] = Some(value),
            None => self.slots.push(Some(value)),
        }
        handle
    }

    /// At a handle that is free.
    pub fn put(&mut self, handle: u32, value: T) {
        while self.slots.len() <= handle as usize {
            self.free.push(self.slots.len() as u32);
            self.slots.push(None);
        }
        self.free.iter().rposition(|&free| free == handle).map(|at| self.free.remove(at));
        self.slots[handle as usize] = Some(value);
    }

    pub fn iter(&self) -> impl Iterator<Item = (u32, &T)> {
        (0..).zip(&self.slots).filter_map(|(handle, slot)| Some((handle, slot.as_ref()?)))
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.slots.iter_mut().flatten()
    }

    pub fn get(&self, handle: u32) -> Option<&T> {
        self.slots.get(handle as usize)?.as_ref()
    }

    pub fn get_mut(&mut self, handle: u32) -> Option<&mut T> {
        self.slots.get_mut(handle as usize)?.as_mut()
    }

    pub fn remove(&mut self, handle: u32) -> Option<T> {
        let value = self.slots.get_mut(handle as usize)?.take()?;
        self.free.push(handle);
        Some(value)
    }

    pub fn drain(&mut self) -> impl Iterator<Item = T> {
        std::mem::take(self).slots.into_iter().flatten()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_handle_that_is_removed_twice_is_given_out_once() {
        let mut table = Table::default();
        let [first, second] = ['a', 'b'].map(|it| table.insert(it));
        assert_eq!([table.remove(first), table.remove(first)], [Some('a'), None]);
        assert_eq!([table.insert('c'), table.insert('d')], [first, 2]);
        assert_eq!([table.get(second), table.get(u32::MAX)], [Some(&'b'), None]);
    }

    #[test]
    fn handles_that_were_chosen_elsewhere_are_never_given_out_and_the_gaps_are() {
        let mut table = Table::default();
        [3, 1].into_iter().for_each(|handle| table.put(handle, 'x'));
        assert_eq!([(); 3].map(|()| table.insert('y')), [2, 0, 4]);
    }
}
