//! Ctrl-C, `SIGTERM` and a hang-up as a request to stop reading, so that a command can finish or clean up.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock};

use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;
use signal_hook::low_level::emulate_default_handler;

const SIGHUP: i32 = 1;

static SIGNAL: LazyLock<Arc<AtomicUsize>> = LazyLock::new(Arc::default);

static IS_ASKED: LazyLock<Arc<AtomicBool>> = LazyLock::new(|| {
    let is_asked = Arc::<AtomicBool>::default();
    for signal in [SIGINT, SIGTERM].into_iter().chain(hang_up()) {
        // A terminal that closes may send two hang-ups.
        let is_fatal = if signal == SIGHUP { Arc::default() } else { is_asked.clone() };
        flag::register_conditional_default(signal, is_fatal)
            .and_then(|_| flag::register_usize(signal, SIGNAL.clone(), signal as usize))
            .and_then(|_| flag::register(signal, is_asked.clone()))
            .expect("these signals may be caught");
    }
    is_asked
});

/// `SIGHUP`, if Linux says that it is not ignored. Catching it under `nohup` would undo that.
fn hang_up() -> Option<i32> {
    let status = std::fs::read("/proc/self/status").ok()?;
    let status = String::from_utf8_lossy(&status);
    let ignored = status.lines().find_map(|line| line.strip_prefix("SigIgn:\t"))?;
    (u128::from_str_radix(ignored, 16).ok()? & 1 << (SIGHUP - 1) == 0).then_some(SIGHUP)
}

/// From now on the first signal sets the result, and a second ends the program at once.
pub fn on_signal() -> Arc<AtomicBool> {
    IS_ASKED.clone()
}

/// Makes a file that grows past `ulimit -f` an error like a full disk, and not the program's death.
pub fn survive_large_files() {
    #[cfg(unix)]
    {
        static ONCE: std::sync::Once = std::sync::Once::new();
        ONCE.call_once(|| drop(flag::register(signal_hook::consts::SIGXFSZ, Arc::default())));
    }
}

/// Dies of the signal that was caught, since only that ends a shell's loop.
pub fn pass_signal_on() {
    let _ = emulate_default_handler(SIGNAL.load(Ordering::SeqCst) as i32);
}
