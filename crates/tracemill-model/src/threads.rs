//! The end of a helping thread.

/// What a joined thread returned. If it panicked, the panic goes on in this one.
pub fn joined<T>(ended: std::thread::Result<T>) -> T {
    ended.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
