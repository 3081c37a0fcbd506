//! Each tick makes and drops lists of megabytes, which must not come from the kernel every time.

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Huge pages speed up the work on a large site, and would nearly double the memory of a small one.
pub fn use_huge_pages(are_wanted: bool) {
    _ = rustix::thread::disable_transparent_huge_pages(!are_wanted);
}
