//! A thread's policy, priority and affinity. These calls cost a tenth of what a file in `/proc` does.
#![allow(unsafe_code, reason = "sched_getattr has no safe wrapper, nor has a mask of 8,192 CPUs")]

use std::ffi::{c_long, c_ulong};

use tracemill_model::{CpuSet, Policy, SchedParams};

/// The most that Linux can be built for.
const MAX_CPUS: usize = 8192;
const WORD_BITS: usize = c_ulong::BITS as usize;

/// `None` if the thread has ended, or has a policy that this version does not know.
pub fn params(tid: u32, is_kernel_thread: bool) -> Option<SchedParams> {
    // To the kernel, 0 would mean the caller.
    let tid = c_long::from(i32::try_from(tid).ok().filter(|&tid| tid != 0)?);
    // SAFETY: the struct has only integers.
    let mut attr: libc::sched_attr = unsafe { std::mem::zeroed() };
    // SAFETY: the kernel writes no more than the size that it is given.
    let status = unsafe {
        libc::syscall(libc::SYS_sched_getattr, tid, &raw mut attr, size_of_val(&attr), 0)
    };
    (status == 0).then_some(())?;
    Some(SchedParams {
        policy: Policy::from_number(attr.sched_policy)?,
        nice: attr.sched_nice.try_into().ok()?,
        rt_priority: attr.sched_priority.try_into().ok()?,
        affinity: affinity(tid)?,
        is_kernel_thread,
    })
}

fn affinity(tid: c_long) -> Option<CpuSet> {
    let mut mask = [0 as c_ulong; MAX_CPUS / WORD_BITS];
    // SAFETY: the kernel writes no more than the size that it is given.
    let bytes = unsafe {
        libc::syscall(libc::SYS_sched_getaffinity, tid, size_of_val(&mask), &raw mut mask)
    };
    let cpus = 0..8 * usize::try_from(bytes).ok()?;
    let allowed = cpus.filter(|cpu| mask[cpu / WORD_BITS] >> (cpu % WORD_BITS) & 1 != 0);
    Some(allowed.map(|cpu| cpu as u32).collect())
}

#[test]
fn a_thread_reads_back_what_it_has_set() {
    let change = || {
        let (tid, cpu) = (rustix::thread::gettid(), rustix::thread::sched_getcpu());
        let mut only = rustix::thread::CpuSet::new();
        only.set(cpu);
        rustix::thread::sched_setaffinity(None, &only).unwrap();
        rustix::process::setpriority_process(Some(tid), 19).unwrap();
        let read = params(tid.as_raw_pid() as u32, false).unwrap();
        assert_eq!((read.nice, read.affinity), (19, CpuSet::from_iter([cpu as u32])));
    };
    std::thread::spawn(change).join().unwrap();
    assert_eq!(params(0, false), None);
}
