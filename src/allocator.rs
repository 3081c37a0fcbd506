//! Each tick makes and drops lists of megabytes, which must not come from the kernel every time.

use libmimalloc_sys::{mi_option_set, mi_option_t};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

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
