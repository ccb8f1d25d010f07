//! What a thread sleeps on, by the names in its stack.

use serde::Serialize;

/// What a blocked thread sleeps on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum BlockedOn {
    /// A lock, of the program or of the kernel.
    Lock,
    /// Storage, local or remote.
    Disk,
    /// A page fault.
    Fault,
    /// The freeing of memory.
    Reclaim,
    /// Its cgroup is frozen, or it is stopped.
    Frozen,
    /// A reply on a socket, or room in one.
    Socket,
    /// A reply on a pipe, or room in one.
    Pipe,
    /// A child process.
    Child,
    /// Another kind of sleep, for something that it asked another thread for.
    Reply,
    /// State D, with no stack to say more.
    Uninterruptible,
}

impl BlockedOn {
    /// Its name, as in JSON.
    pub fn name(self) -> &'static str {
        match self {
            Self::Lock => "lock",
            Self::Disk => "disk",
            Self::Fault => "fault",
            Self::Reclaim => "reclaim",
            Self::Frozen => "frozen",
            Self::Socket => "socket",
            Self::Pipe => "pipe",
            Self::Child => "child",
            Self::Reply => "reply",
            Self::Uninterruptible => "uninterruptible",
        }
    }
}

/// What a stack says of the sleeps in it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Class {
    Frozen,
    /// With the file of the limit, if it is a cgroup's.
    Reclaim(Option<&'static str>),
    Fault,
    FaultOnDisk,
    Disk,
    /// A file system that is not on a block device.
    Remote(&'static str),
    Lock,
    /// It sleeps until a socket or a pipe has room, or a connection is made.
    Send(BlockedOn),
    Vfork,
    /// These are blocked if the thread has asked for something, and may otherwise be idle.
    Futex,
    Receive(BlockedOn),
    Poll,
    Child,
    Timer,
    /// It surely waits for work.
    Idle,
    Other,
}

use Class::*;

/// The first row that has the start of any kernel frame's name wins. A fault has a disk's frames
/// inside it, and io_uring's wait for events is counted as I/O.
const KERNEL: [(Class, &str); 24] = [
    (Frozen, "get_signal do_freezer_trap __refrigerator do_signal_stop ptrace_stop"),
    (Reclaim(Some("memory.high")), "mem_cgroup_handle_over_high __mem_cgroup_handle_over_high"),
    (Reclaim(Some("memory.max")), "try_to_free_mem_cgroup_pages mem_cgroup_oom"),
    (Reclaim(None), "try_to_free_pages try_to_compact_pages __alloc_pages_direct_compact"),
    (Fault, "handle_mm_fault"),
    (Poll, "io_cqring_wait __do_sys_io_uring_enter read_events"),
    (Idle, "fuse_dev_do_read"),
    (Remote("NFS"), "rpc_wait_bit_killable nfs_"),
    (Remote("FUSE"), "request_wait_answer fuse_"),
    (Remote("9p"), "p9_client_ v9fs_"),
    (Disk, DISK),
    (
        Lock,
        "__mutex_lock rwsem_down_ rwbase_ percpu_rwsem_wait futex_lock_pi schedule_rtlock __lock_sock",
    ),
    (
        Lock,
        "rt_mutex_slowlock __rt_mutex_slowlock rtlock_slowlock locks_lock_inode_wait fcntl_setlk",
    ),
    (Futex, "futex_wait __futex_wait futex_do_wait do_semtimedop __do_semtimedop"),
    (Idle, "inet_csk_accept unix_accept do_sigtimedwait sigsuspend __do_sys_pause n_tty_read"),
    (
        Send(BlockedOn::Socket),
        "sk_stream_wait_ sock_alloc_send_pskb unix_wait_for_peer __inet_stream_connect",
    ),
    (
        Receive(BlockedOn::Socket),
        "sk_wait_data unix_stream_read_generic __skb_wait_for_more_packets",
    ),
    (Send(BlockedOn::Pipe), "pipe_write anon_pipe_write fifo_pipe_write"),
    (Receive(BlockedOn::Pipe), "pipe_read anon_pipe_read fifo_pipe_read"),
    (Poll, "do_epoll_wait ep_poll do_sys_poll do_select core_sys_select"),
    (Vfork, "wait_for_vfork_done kernel_clone"),
    (Child, "do_wait kernel_wait4"),
    (Timer, "do_nanosleep hrtimer_nanosleep"),
    (Disk, "do_fsync vfs_fsync ext4_sync_file xfs_file_fsync btrfs_sync_file"),
];
const DISK: &str = "io_schedule blk_io_schedule submit_bio_wait balance_dirty_pages wb_wait_for_completion \
    jbd2_log_wait_commit wait_transaction_locked xlog_wait_on_iclog xlog_force_lsn xfs_buf_iowait";

/// Parts of the names of functions that wait for a lock: in C, C++, Rust, the JVM, Go, PostgreSQL
/// and Python.
const LOCKS: &str = "pthread_mutex_lock pthread_mutex_timedlock pthread_mutex_clocklock pthread_rwlock_ \
    lll_lock_wait Mutex::LockSlow lock_contended read_contended write_contended RawMutex::lock_slow \
    RawRwLock::lock_ ObjectMonitor::enter ObjectMonitor::Enter ReentrantLock ReentrantReadWriteLock \
    runtime.lock2 ProcSleep LWLockAcquire take_gil";
/// And of those in which a pool waits for work. A barrier's futex can have a mutex's value.
const POOLS: &str = "runtime.stopm runtime.notesleep runtime.notetsleep ThreadPoolExecutor.getTask \
    ForkJoinPool.awaitWork multi_thread::park rayon_core::sleep pthread_barrier_wait";
/// A lock's own functions are among this many frames.
const LOCK_DEPTH: usize = 12;

fn has(frames: &[&str], starts: &str) -> bool {
    starts.split_ascii_whitespace().any(|start| frames.iter().any(|it| it.starts_with(start)))
}

impl Class {
    /// The frames are innermost first, and those without a name are left out.
    pub fn of(kernel: &[&str], user: &[&str]) -> Self {
        let class = KERNEL.iter().find(|(_, starts)| has(kernel, starts)).map_or(Other, |it| it.0);
        let user = &user[..user.len().min(LOCK_DEPTH)];
        let mentions = |parts: &str| {
            parts.split_ascii_whitespace().any(|part| user.iter().any(|it| it.contains(part)))
        };
        match class {
            Fault if has(kernel, DISK) => FaultOnDisk,
            Futex | Poll if mentions(LOCKS) || is_gil(user) => Lock,
            Futex | Poll if mentions(POOLS) => Idle,
            _ => class,
        }
    }

    /// What a sleep of this class is blocked on, whatever came before it.
    pub fn blocks(self, is_uninterruptible: bool) -> Option<BlockedOn> {
        Some(match self {
            Frozen => BlockedOn::Frozen,
            Reclaim(_) => BlockedOn::Reclaim,
            Fault | FaultOnDisk => BlockedOn::Fault,
            Disk | Remote(_) => BlockedOn::Disk,
            Lock => BlockedOn::Lock,
            Send(on) => on,
            Vfork => BlockedOn::Child,
            _ => return is_uninterruptible.then_some(BlockedOn::Uninterruptible),
        })
    }
}

/// Whether the `by` of a root on disk is a kind of file system, and not a device.
pub(crate) fn is_remote(name: &str) -> bool {
    KERNEL.iter().any(|(class, _)| matches!(class, Remote(kind) if *kind == name))
}

/// CPython's only condition variable is the GIL's, whose own function has no name once stripped.
pub(crate) fn is_gil(user: &[&str]) -> bool {
    const GIL: &str = "PyEval_ _PyEval_ PyGILState_Ensure _PyThreadState_Attach";
    let caller = user
        .iter()
        .skip_while(|it| !it.contains("pthread_cond_"))
        .filter(|it| !it.contains("+0x"))
        .nth(1);
    caller.is_some_and(|&it| has(&[it], GIL)) || user.iter().any(|it| it.starts_with("take_gil"))
}

/// What the kernel stack of a wakeup in an interrupt says of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum WakeSource {
    /// The thread that the softirq runs on has sent a packet to this machine.
    Loopback,
    Timer,
    Other,
}

impl WakeSource {
    pub fn of(kernel: &[&str]) -> Self {
        // On 5.10 the softirq runs once the IP layer is done, and `asm_call_*` only changes stacks.
        let senders = "__dev_queue_xmit ip_finish_output2 ip6_finish_output2";
        let inner = kernel.iter().position(|&it| has(&[it], senders));
        let mut inner = inner.map(|sender| kernel[..sender].to_vec()).unwrap_or_default();
        inner.retain(|it| !it.starts_with("asm_call_"));
        if has(kernel, "hrtimer_wakeup") {
            Self::Timer
        } else if has(&inner, "net_rx_action")
            && !has(&inner, "asm_ irq_exit __irq_exit el1h_64_irq")
        {
            Self::Loopback
        } else {
            Self::Other
        }
    }
}

#[test]
fn a_barrier_is_no_lock() {
    let class = |function| Class::of(&["futex_wait"], &[function, "main"]);
    assert_eq!(["pthread_barrier_wait", "pthread_mutex_lock"].map(class), [Idle, Lock]);
}

#[test]
fn a_packet_is_its_senders_unless_an_interrupt_came_between() {
    let source = |frame| WakeSource::of(&["net_rx_action", frame, "ip_finish_output2"]);
    let sources = ["asm_call_sysvec_on_stack", "asm_common_interrupt"].map(source);
    assert_eq!(sources, [WakeSource::Loopback, WakeSource::Other]);
}
