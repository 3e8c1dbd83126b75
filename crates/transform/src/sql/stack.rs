//! Parsing and planning recurse once for each level of an expression. Their frames are so large that an ordinary
//! thread's stack would overflow, so that work gets a thread of its own.

pub(super) fn on_large_stack<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(256 << 20).spawn_scoped(scope, work);
        thread.expect("a thread can start").join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}
