//! Tunes glibc's allocator for batches that one thread makes and another frees.

/// By default each of the many blocking threads gets an arena that keeps what it once held, which doubles the peak.
/// Buffers of a few megabytes are also given back to the kernel and faulted in again for every batch.
#[cfg(target_env = "gnu")]
#[expect(unsafe_code)]
pub(crate) fn tune() {
    let cores = std::thread::available_parallelism().map_or(1, |cores| cores.get().min(64) as i32);
    let settings = [
        (libc::M_ARENA_MAX, (cores / 2).max(1)),
        (libc::M_MMAP_THRESHOLD, 4 << 20),
        (libc::M_TRIM_THRESHOLD, 16 << 20),
    ];
    for (setting, value) in settings {
        // SAFETY: `mallopt` takes only integers, and no other thread has started yet.
        unsafe { libc::mallopt(setting, value) };
    }
}

#[cfg(not(target_env = "gnu"))]
pub(crate) fn tune() {}
