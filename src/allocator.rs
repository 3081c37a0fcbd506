//! The program's allocator. Each tick makes and drops lists of megabytes, which must not come from the kernel every time.

use std::alloc::{GlobalAlloc, Layout};
use std::cell::Cell;

use libmimalloc_sys::{mi_option_set, mi_option_t};
use mimalloc::MiMalloc;

#[global_allocator]
static ALLOCATOR: CountingAllocator = CountingAllocator;

thread_local! {
    static THREAD_BYTES: Cell<isize> = const { Cell::new(0) };
}

/// mimalloc, with a count for each thread. Rhai's own limits miss too many ways in which a script can take memory.
struct CountingAllocator;

#[expect(unsafe_code, reason = "an allocator cannot be written without it")]
// SAFETY: every call goes to mimalloc unchanged, and the count neither allocates nor panics.
unsafe impl GlobalAlloc for CountingAllocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count(layout.size(), 0);
        unsafe { MiMalloc.alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        count(layout.size(), 0);
        unsafe { MiMalloc.alloc_zeroed(layout) }
    }

    unsafe fn realloc(&self, pointer: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        count(new_size, layout.size());
        unsafe { MiMalloc.realloc(pointer, layout, new_size) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        count(0, layout.size());
        unsafe { MiMalloc.dealloc(pointer, layout) }
    }
}

#[inline]
fn count(taken: usize, freed: usize) {
    THREAD_BYTES
        .with(|bytes| bytes.set(bytes.get().wrapping_add_unsigned(taken).wrapping_sub_unsigned(freed)));
}

/// The bytes that this thread has allocated, less those that it has freed.
pub fn thread_bytes() -> isize {
    THREAD_BYTES.get()
}

/// `mi_option_purge_delay` in `mimalloc.h`, for which the crate has no constant.
const PURGE_DELAY: mi_option_t = 15;
/// Longer than a usual tick, so that the next one finds the memory of the last. With mimalloc's default of 1 s, a
/// tick at 102,400 GPUs takes a fifth longer.
const PURGE_DELAY_MS: std::ffi::c_long = 10_000;

/// Before any other thread starts.
pub fn set_up() {
    use_huge_pages(false);
    #[expect(unsafe_code, reason = "mimalloc has no safe way to set an option")]
    // SAFETY: it stores a number, and no other thread runs yet.
    unsafe {
        mi_option_set(PURGE_DELAY, PURGE_DELAY_MS)
    };
}

/// They speed up the work on a large site, and would nearly double the memory of a small one.
pub fn use_huge_pages(are_wanted: bool) {
    _ = rustix::thread::disable_transparent_huge_pages(!are_wanted);
}
