//! Helpers for lists that are indexed by id.

/// The item at `index`, after the list has been made long enough to have one.
#[inline]
pub fn grown_to<T: Default>(list: &mut Vec<T>, index: usize) -> &mut T {
    if list.len() <= index {
        list.resize_with(index + 1, T::default);
    }
    &mut list[index]
}

/// A set of indices. Listing and clearing it cost as much as it holds, however long the list that it indexes.
#[derive(Clone, Debug, Default)]
pub struct Marks {
    is_marked: Vec<bool>,
    marked: Vec<usize>,
}

impl Marks {
    #[inline]
    pub fn mark(&mut self, index: usize) {
        if !std::mem::replace(grown_to(&mut self.is_marked, index), true) {
            self.marked.push(index);
        }
    }

    pub fn mark_all(&mut self, count: usize) {
        if self.marked.len() < count {
            self.is_marked = vec![true; count];
            self.marked = (0..count).collect();
        }
    }

    pub fn extend(&mut self, indices: impl IntoIterator<Item = usize>) {
        indices.into_iter().for_each(|index| self.mark(index));
    }

    #[inline]
    pub fn has(&self, index: usize) -> bool {
        self.is_marked.get(index) == Some(&true)
    }

    pub fn is_empty(&self) -> bool {
        self.marked.is_empty()
    }

    /// The indices in the order in which they were marked.
    pub fn iter(&self) -> impl Iterator<Item = usize> + Clone {
        self.marked.iter().copied()
    }

    pub fn clear(&mut self) {
        self.marked.drain(..).for_each(|index| self.is_marked[index] = false);
    }
}
