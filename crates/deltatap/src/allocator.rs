//! jemalloc, for the C libraries too.
//!
//! Batches and Kafka messages are made on one thread and freed on another. glibc's allocator then either keeps an
//! arena for each thread, which doubles the peak, or makes them all wait for one lock.

#[global_allocator]
static ALLOCATOR: tikv_jemallocator::Jemalloc = tikv_jemallocator::Jemalloc;

/// One arena, so that what any thread frees is reused, and a thread that gives memory back once the process idles.
#[cfg(target_os = "linux")]
#[expect(unsafe_code)]
#[unsafe(export_name = "malloc_conf")]
static SETTINGS: &[u8; 53] = b"narenas:1,background_thread:true,dirty_decay_ms:1000\0";
