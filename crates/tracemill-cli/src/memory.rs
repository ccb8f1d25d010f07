//! Living within `ulimit -v`.

/// glibc sets 64 MiB of addresses aside for each thread that allocates, which such a limit counts.
/// Under one, all threads share one heap, and large blocks go back to the kernel when they are
/// freed, though both are a little slower.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[expect(unsafe_code, reason = "only glibc has this setting")]
pub fn fit_limit() {
    use std::ffi::c_int;

    use rustix::process::{Resource, getrlimit};

    const M_ARENA_MAX: c_int = -8;
    const M_MMAP_THRESHOLD: c_int = -3;
    // SAFETY: this is the signature in malloc.h, and no argument can make the call unsound.
    unsafe extern "C" {
        safe fn mallopt(parameter: c_int, value: c_int) -> c_int;
    }
    if getrlimit(Resource::As).current.is_some() {
        mallopt(M_ARENA_MAX, 1);
        mallopt(M_MMAP_THRESHOLD, 256 << 10);
    }
}

#[cfg(not(all(target_os = "linux", target_env = "gnu")))]
pub fn fit_limit() {}
