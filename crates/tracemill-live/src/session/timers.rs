//! Choosing, among all timers' expiries, those that renew a quota or the real-time limit.

use std::ffi::CString;

use tracemill_model::Update;

use crate::kernel::procfs;

pub const TRACEPOINT: &str = "timer:hrtimer_expire_entry";
/// In the kernel's order. From Linux 6.12, the second exists only with `CONFIG_RT_GROUP_SCHED`.
const FUNCTIONS: [&str; 2] = ["sched_cfs_period_timer", "sched_rt_period_timer"];

/// What `/proc/kallsyms` says of the functions.
pub enum Timers {
    /// The symbols that a reader needs, and a filter by address unless the kernel has no such timer.
    Shown(Vec<Update>, Option<CString>),
    Hidden,
}

/// A timer function that is chosen by its name, as Linux 6.4 allows.
///
/// Its address is not known before it fires, but a reader must know it from the start, and even if
/// it never fires. So its events are given a stand-in address, for which there is a symbol.
pub struct NamedTimer {
    pub name: &'static str,
    pub stand_in: usize,
}

impl Timers {
    pub fn find() -> Self {
        let Some((text, addresses)) = procfs::symbols(FUNCTIONS) else { return Self::Hidden };
        let known = FUNCTIONS.into_iter().zip(addresses).filter_map(|(name, at)| Some((name, at?)));
        let tests: Vec<_> = known.clone().map(|(_, at)| format!("function == {at:#x}")).collect();
        let symbols = text.map(|at| ("_text", at)).into_iter().chain(known);
        Self::Shown(
            symbols.map(|(name, address)| Update::Symbol { address, name: name.into() }).collect(),
            CString::new(tests.join(" || ")).ok().filter(|_| !tests.is_empty()),
        )
    }
}

impl NamedTimer {
    /// The quotas' comes first.
    pub fn all() -> impl Iterator<Item = Self> {
        FUNCTIONS.into_iter().zip(1..).map(|(name, number)| Self { name, stand_in: number << 24 })
    }

    pub fn filter(&self) -> CString {
        CString::new(format!("function.function == {}", self.name)).unwrap_or_default()
    }

    pub fn symbol(&self) -> Update {
        Update::Symbol { address: self.stand_in as u64, name: self.name.into() }
    }
}
