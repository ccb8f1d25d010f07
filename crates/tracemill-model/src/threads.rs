//! Helping threads.

/// What a joined thread returned. If it panicked, the panic goes on in this one.
pub fn joined<T>(ended: std::thread::Result<T>) -> T {
    ended.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

/// Runs `own` here, and `other` on a thread of its own meanwhile.
pub fn side_by_side<A, B: Send>(
    own: impl FnOnce() -> A,
    other: impl FnOnce() -> B + Send,
) -> (A, B) {
    std::thread::scope(|scope| {
        let other = scope.spawn(other);
        (own(), joined(other.join()))
    })
}
