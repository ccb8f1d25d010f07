//! How the events with stacks are opened, and how the file describes them.

use std::ffi::CStr;

use perf_event_open_sys::bindings::{self as sys, perf_event_attr};
use tracemill_symbols::Arch;

/// This reaches through libc and some ten frames more. Frame pointers give the rest.
const STACK_BYTES: u32 = 2048;
/// 49 Hz, which keeps step with no usual timer.
const CLOCK_PERIOD_NS: u64 = 20_408_163;

/// Only a thread that goes to sleep needs its stack. So `sched_switch` is opened twice, with these
/// filters, and the file has the two as one event.
pub const SLEEPS: &CStr = c"prev_state & 255";
pub const PREEMPTIONS: &CStr = c"!(prev_state & 255)";
/// Marks the id in a sample of the second, until it is rewritten.
pub const PREEMPTED: u64 = 1 << 32;

/// What an event has of the running thread's stack.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Chain {
    #[default]
    None,
    /// The kernel's frames.
    Kernel,
    /// All frames, and the arguments of a wait in `futex`, if the thread goes to sleep.
    Sleep,
    /// All frames. The event is `cpu-clock`, and no tracepoint.
    Clock,
}

/// This machine, if its stacks can be unwound. Elsewhere only frame pointers are followed.
pub const ARCH: Option<Arch> = if cfg!(target_arch = "x86_64") {
    Some(Arch::X86_64)
} else if cfg!(all(target_arch = "aarch64", target_endian = "little")) {
    Some(Arch::Arm64)
} else {
    None
};

impl Chain {
    /// The registers that the kernel gives.
    pub fn registers(self) -> u64 {
        match ARCH.filter(|_| matches!(self, Self::Sleep | Self::Clock)) {
            Some(arch) => mask(arch.frame_registers()) | self.kept_registers(),
            None => 0,
        }
    }

    /// Those that the file has.
    pub fn kept_registers(self) -> u64 {
        ARCH.filter(|_| self == Self::Sleep).map_or(0, |arch| mask(&arch.argument_registers()))
    }

    /// The tracepoint `attr` as it is to be opened.
    pub fn opened(self, mut attr: perf_event_attr) -> perf_event_attr {
        if self != Self::None {
            attr.sample_type |= u64::from(sys::PERF_SAMPLE_CALLCHAIN);
        }
        attr.set_exclude_callchain_user((self == Self::Kernel).into());
        if self.registers() != 0 {
            attr.sample_type |= u64::from(sys::PERF_SAMPLE_REGS_USER | sys::PERF_SAMPLE_STACK_USER);
            (attr.sample_regs_user, attr.sample_stack_user) = (self.registers(), STACK_BYTES);
        }
        if self == Self::Clock {
            (attr.type_, attr.config) =
                (sys::PERF_TYPE_SOFTWARE, sys::PERF_COUNT_SW_CPU_CLOCK.into());
            attr.sample_type &= !u64::from(sys::PERF_SAMPLE_RAW);
            attr.sample_period = CLOCK_PERIOD_NS;
            attr.set_exclude_idle(1);
        }
        attr
    }

    /// The `attr` that was opened, as it fits the rewritten samples.
    pub fn stored(self, mut attr: perf_event_attr) -> perf_event_attr {
        attr.sample_type &= !u64::from(sys::PERF_SAMPLE_STACK_USER);
        (attr.sample_regs_user, attr.sample_stack_user) = (self.kept_registers(), 0);
        if attr.sample_regs_user == 0 {
            attr.sample_type &= !u64::from(sys::PERF_SAMPLE_REGS_USER);
        }
        // perf shows no frames of a CPU sample that lacks it.
        if self == Self::Clock {
            attr.sample_type |= u64::from(sys::PERF_SAMPLE_IP);
        }
        attr
    }
}

fn mask(numbers: &[u32]) -> u64 {
    numbers.iter().map(|number| 1 << number).sum()
}
