//! A helper for lists that are indexed by id.

/// The item at `index`, after the list has been made long enough to have one.
pub fn grown_to<T: Default>(list: &mut Vec<T>, index: usize) -> &mut T {
    if list.len() <= index {
        list.resize_with(index + 1, T::default);
    }
    &mut list[index]
}
