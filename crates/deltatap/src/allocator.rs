//! Makes jemalloc the allocator, for Rust and for the C libraries too.
//!
//! Batches and Kafka messages are made on one thread and freed on another. glibc's allocator then either keeps an
//! arena for each thread, which doubles the peak, or makes them all wait for one lock.

#[global_allocator]
static ALLOCATOR: tikv_jemallocator::Jemalloc = tikv_jemallocator::Jemalloc;

/// All threads and all sizes of block share one arena, so whatever one thread frees can be used by any other. A
/// background thread returns unused memory to the system. Huge pages would be a tenth quicker, but memory then creeps
/// up in a long run.
#[cfg(target_os = "linux")]
#[expect(unsafe_code)]
#[unsafe(export_name = "malloc_conf")]
static SETTINGS: &u8 = &c"narenas:1,tcache_max:4096,lg_extent_max_active_fit:32,oversize_threshold:0,\
    background_thread:true,dirty_decay_ms:100"
    .to_bytes_with_nul()[0];
