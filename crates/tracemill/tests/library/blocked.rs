//! Blocked time: its classes, its chains of wakeups, and what is only idle.

use std::collections::BTreeMap;

use proptest::prelude::*;
use tracemill::filter::{Selection, Subject};
use tracemill::sched::explain::{
    AdviceCode, BlockedOn, Cause, ExplainOptions, OffCpuProfile, RootCause, SleepState, Victim,
};
use tracemill::sched::{Check, CheckOptions, Status};
use tracemill::{Symbols, Trace};
use tracemill_testkit::State::{self, *};
use tracemill_testkit::{Member, Options, Recording, Tracepoint};

use crate::support::{MS, explain, in_cgroup, open, seeded, verdict};

const KERNEL: u64 = 0xffff_ffff_8100_0000;
const FUNCTIONS: [&str; 10] = [
    "futex_wait",
    "__mutex_lock",
    "do_nanosleep",
    "io_schedule",
    "pipe_read",
    "do_wait",
    "get_signal",
    "do_epoll_wait",
    "mem_cgroup_handle_over_high",
    "try_to_wake_up",
];
/// The arguments of `futex` as a mutex and as a condition variable of the C library give them.
const MUTEX: [u64; 3] = [0, 128, 2];
const CONDITION: [u64; 3] = [0, 393, 0];

/// A machine on which the thread 10 + n has the CPU n to itself. Times are in milliseconds.
struct Stage(Recording);

impl Stage {
    fn new(threads: &[(&str, &str)]) -> Self {
        let members = [Member::CallChain, Member::RegsUser, Member::Cgroup];
        let options = Options::new().cpus(threads.len() as u32).call_chains();
        let mut t = options.layout(Tracepoint::Switch, &members).record();
        for (index, name) in (0..).zip(FUNCTIONS) {
            t.note(0, [23, u64::MAX, KERNEL + 0x100 * index, 0x100], name);
        }
        for (cpu, (name, cgroup)) in (0..).zip(threads) {
            t.thread(10 + cpu, name).cgroup(cgroup);
        }
        let mut stage = Self(t);
        (10..10 + threads.len() as u32).for_each(|tid| stage.interrupt(0, tid));
        stage
    }

    fn chain(function: &str) -> [u64; 1] {
        [KERNEL + 0x100 * FUNCTIONS.iter().position(|&it| it == function).unwrap() as u64 + 8]
    }

    fn sleep_as(&mut self, ms: u64, tid: u32, function: &str, state: State, args: [u64; 3]) {
        let (chain, at) = (Self::chain(function), self.0.at((1000 + ms) * MS).cpu(tid - 10));
        at.call_chain(&chain).syscall_args(args).switch(tid, state, 0);
    }

    fn sleep(&mut self, ms: u64, tid: u32, function: &str) {
        self.sleep_as(ms, tid, function, Sleeping, CONDITION);
    }

    fn lock(&mut self, ms: u64, tid: u32) {
        self.sleep_as(ms, tid, "futex_wait", Sleeping, MUTEX);
    }

    fn wake(&mut self, ms: u64, waker: u32, tid: u32) {
        let chain = Self::chain("try_to_wake_up");
        self.0.at((1000 + ms) * MS).cpu(waker - 10).call_chain(&chain).waking_on(tid, tid - 10);
        self.0.at((1000 + ms) * MS).cpu(tid - 10).wakeup(tid).switch(0, Runnable, tid);
    }

    fn interrupt(&mut self, ms: u64, tid: u32) {
        let at = self.0.at((1000 + ms) * MS).cpu(tid - 10).irq_entry(1, "timer");
        at.waking(tid).wakeup(tid).irq_exit(1).switch(0, Runnable, tid);
    }

    fn trace(self) -> Trace {
        open(&self.0.bytes())
    }
}

fn victim(trace: &mut Trace, cgroup: &str) -> Victim {
    explain(trace, in_cgroup(cgroup), &Symbols::default()).victim
}

/// What the verdict says it is blocked on, the root cause, and that root's thread.
fn blame(victim: &Victim) -> Option<(BlockedOn, RootCause, &str)> {
    let verdict = victim.verdict.as_ref()?;
    let root = verdict.root.as_ref()?;
    Some((verdict.on?, root.cause, root.thread.as_deref()?))
}

/// Every 100 ms, `worker` sleeps for 60 in `futex` with `args`, while `compactor` does `meanwhile`.
fn contention(args: [u64; 3], meanwhile: Option<(&str, State)>) -> Trace {
    let mut stage = Stage::new(&[("worker", "/api"), ("compactor", "/jobs")]);
    for ms in (0..2000).step_by(100) {
        stage.sleep_as(ms + 1, 10, "futex_wait", Sleeping, args);
        if let Some((function, state)) = meanwhile {
            stage.sleep_as(ms + 2, 11, function, state, CONDITION);
            stage.interrupt(ms + 60, 11);
        }
        stage.wake(ms + 61, 11, 10);
    }
    stage.trace()
}

#[test]
fn a_mutex_is_followed_to_what_its_holder_does() {
    for (meanwhile, root) in [
        (None, RootCause::Running),
        (Some(("do_nanosleep", Sleeping)), RootCause::Timer),
        (Some(("io_schedule", Uninterruptible)), RootCause::Disk),
        (Some(("mem_cgroup_handle_over_high", Uninterruptible)), RootCause::Reclaim),
    ] {
        let api = victim(&mut contention(MUTEX, meanwhile), "/api");
        assert_eq!(blame(&api), Some((BlockedOn::Lock, root, "compactor")));
        assert_eq!(api.blocking.blocked_ns, Some(20 * 60 * MS));
        assert_eq!(api.blocking.roots.iter().map(|root| root.ns).sum::<u64>(), 20 * 60 * MS);
        assert_eq!(api.blocking.worst_blocked[0].chains[0].threads[0].group.tid, Some(11));
        assert!(api.verdict.unwrap().advice.contains(&AdviceCode::ShortenCriticalSection));
    }
}

#[test]
fn the_same_sleeps_on_a_condition_variable_are_idle() {
    let api = victim(&mut contention(CONDITION, None), "/api");
    assert_eq!(verdict(&api), Some((Cause::None, None)));
    assert_eq!((api.blocking.blocked_ns, api.blocking.idle_ns), (Some(0), Some(20 * 60 * MS)));
}

#[test]
fn a_client_is_blocked_and_its_server_is_idle_in_the_same_function() {
    let mut stage = Stage::new(&[("client", "/web"), ("server", "/db")]);
    stage.sleep(1, 11, "pipe_read");
    for ms in (0..2000).step_by(100) {
        stage.sleep(ms + 2, 10, "do_nanosleep");
        stage.interrupt(ms + 40, 10);
        stage.wake(ms + 41, 10, 11);
        stage.sleep(ms + 42, 10, "pipe_read");
        stage.wake(ms + 92, 11, 10);
        stage.sleep(ms + 93, 11, "pipe_read");
    }
    let mut trace = stage.trace();
    let web = victim(&mut trace, "/web");
    assert_eq!(blame(&web), Some((BlockedOn::Pipe, RootCause::Running, "server")));
    assert_eq!(victim(&mut trace, "/db").blocking.blocked_ns, Some(0));
}

#[test]
fn an_event_loop_is_not_blocked_by_a_client_that_thinks() {
    // The trace begins with a reply, so the client seems to work for the server.
    let mut stage = Stage::new(&[("server", "/web"), ("client", "/load")]);
    stage.sleep(1, 10, "do_epoll_wait");
    stage.interrupt(2, 10);
    for ms in (0..2000).step_by(100) {
        stage.sleep(ms + 3, 11, "pipe_read");
        stage.wake(ms + 4, 10, 11);
        stage.sleep(ms + 5, 10, "do_epoll_wait");
        // The user frames make its timer a pause in the middle of work.
        let chain = [Stage::chain("do_nanosleep")[0], 0x1000, 0x2000, 0x3000, 0x4000];
        stage.0.at((1006 + ms) * MS).cpu(1).call_chain(&chain).switch(11, Sleeping, 0);
        stage.interrupt(ms + 90, 11);
        stage.wake(ms + 91, 11, 10);
        let chain = [Stage::chain("futex_wait")[0], 0x1000];
        stage.0.at((1092 + ms) * MS).cpu(1).call_chain(&chain).switch(11, Sleeping, 0);
        stage.wake(ms + 93, 10, 11);
    }
    assert_eq!(verdict(&victim(&mut stage.trace(), "/web")), Some((Cause::None, None)));
}

#[test]
fn a_sleep_that_a_thread_ends_is_undecided_in_a_stack_with_no_names() {
    let api = victim(&mut unnamed_contention(), "/api").blocking;
    assert_eq!((api.undecided_ns, api.idle_ns), (Some(20 * 60 * MS), Some(0)));
}

fn unnamed_contention() -> Trace {
    let mut stage = Stage::new(&[("worker", "/api"), ("compactor", "/jobs")]);
    for ms in (0..2000).step_by(100) {
        stage.0.at((1001 + ms) * MS).call_chain(&[KERNEL - 8]).switch(10, Sleeping, 0);
        stage.wake(ms + 61, 11, 10);
    }
    stage.trace()
}

#[test]
fn blocked_time_is_left_out_for_chosen_cpus() {
    let selection = Selection { cpus: vec![0], ..in_cgroup("/api") };
    let found = explain(&mut contention(MUTEX, None), selection, &Symbols::default());
    assert_eq!(found.victim.blocking.blocked_ns, None);
    assert_eq!(found.victim.verdict.unwrap().advice, [AdviceCode::WidenSelection]);
}

#[test]
fn sleeps_that_together_pass_the_largest_time_are_no_panic() {
    let mut stage = Stage::new(&[("one", "/a"), ("other", "/a"), ("late", "/b")]);
    stage.lock(1, 10);
    stage.sleep_as(1, 11, "io_schedule", Uninterruptible, CONDITION);
    stage.0.at(u64::MAX - MS).cpu(2).switch(12, Sleeping, 0);
    let share = victim(&mut stage.trace(), "/a").verdict.map(|verdict| verdict.time_share);
    assert!(share.is_none_or(|share| share <= 1.0), "{share:?}");
}

#[test]
fn a_timers_wakeup_is_no_reply_from_whoever_it_interrupts() {
    // Each is running when the other's timer fires.
    let mut stage = Stage::new(&[("one", "/a"), ("other", "/a")]);
    stage.sleep(1, 11, "do_epoll_wait");
    for ms in (0..2000).step_by(100) {
        for (ms, running, tid) in [(ms + 10, 10, 11), (ms + 60, 11, 10)] {
            let at = stage.0.at((1000 + ms) * MS).cpu(running - 10).irq_entry(1, "timer");
            at.waking_on(tid, tid - 10).irq_exit(1);
            stage.0.at((1000 + ms) * MS).cpu(tid - 10).wakeup(tid).switch(0, Runnable, tid);
            stage.sleep(ms + 1, running, "do_epoll_wait");
        }
    }
    let both = victim(&mut stage.trace(), "/a").blocking;
    assert_eq!((both.blocked_ns, both.undecided_ns), (Some(0), Some(0)));
}

#[test]
fn small_roots_lose_their_detail_but_none_of_their_time() {
    let names: Vec<_> = (0..=130).map(|index| format!("holder-{index}")).collect();
    let mut threads: Vec<_> = names.iter().map(|name| (name.as_str(), "/jobs")).collect();
    threads[0] = ("worker", "/api");
    let mut stage = Stage::new(&threads);
    for holder in 1..=130 {
        stage.lock(200 * holder, 10);
        stage.wake(201 * holder, 10 + holder as u32, 10);
    }
    let roots = victim(&mut stage.trace(), "/api").blocking.roots;
    let found = roots.iter().map(|root| (root.thread.as_ref(), root.via.is_some(), root.ns));
    let expected = (1..=130).rev().map(|n| (Some(&names[n]), n > 30, n as u64 * MS));
    assert_eq!(found.collect::<Vec<_>>(), expected.collect::<Vec<_>>());
}

#[test]
fn each_neighbour_keeps_its_time_however_many_holders_it_delayed() {
    let (holders, hogs) = (11..51, 51..91);
    let names: Vec<_> = (0..hogs.end).map(|tid| format!("thread-{tid}")).collect();
    let cgroup = |tid| if holders.contains(&tid) { "/jobs" } else { "/batch" };
    let mut threads: Vec<_> =
        (10..hogs.end).map(|tid| (&*names[tid as usize], cgroup(tid))).collect();
    threads[0].1 = "/api";
    let (mut stage, mut ms) = (Stage::new(&threads), 1);
    hogs.clone().for_each(|hog| stage.sleep(ms, hog, "do_epoll_wait"));
    let mut expected = BTreeMap::<_, u64>::new();
    for (holder, hog) in holders.flat_map(|holder| hogs.clone().map(move |hog| (holder, hog))) {
        let delay_ms = u64::from(1 + holder * hog % 3);
        stage.lock(ms + 1, 10);
        stage.0.at((1002 + ms) * MS).cpu(holder - 10).wakeup(hog).switch(holder, Runnable, hog);
        stage.0.at((1002 + ms + delay_ms) * MS).cpu(holder - 10).switch(hog, Sleeping, holder);
        ms += 3 + delay_ms;
        stage.wake(ms, holder, 10);
        *expected.entry(names[hog as usize].clone()).or_default() += delay_ms * MS;
    }
    let blocking = victim(&mut stage.trace(), "/api").blocking;
    assert_eq!(blocking.blocked_ns, Some(blocking.roots.iter().map(|root| root.ns).sum()));
    assert!(blocking.roots.len() <= 180, "{} roots", blocking.roots.len());
    let mut found = BTreeMap::<_, u64>::new();
    for root in blocking.roots.into_iter().filter(|root| root.cause != RootCause::Running) {
        assert_eq!(root.cause, RootCause::Runnable(Cause::Neighbour));
        *found.entry(root.thread.unwrap()).or_default() += root.ns;
    }
    assert_eq!(found, expected);
}

#[test]
fn a_waiter_that_came_later_is_not_blamed_for_the_time_before() {
    let mut stage = Stage::new(&[("first", "/api"), ("second", "/other"), ("holder", "/jobs")]);
    for ms in (0..2000).step_by(100) {
        stage.sleep(ms + 1, 11, "do_epoll_wait");
        stage.lock(ms + 2, 10);
        stage.interrupt(ms + 70, 11);
        stage.lock(ms + 71, 11);
        stage.wake(ms + 80, 12, 11);
        stage.wake(ms + 81, 11, 10);
    }
    let roots = victim(&mut stage.trace(), "/api").blocking.roots;
    assert_eq!((roots[0].thread.as_deref(), roots[0].ns), (Some("holder"), 20 * 77 * MS));
}

#[test]
fn a_shell_that_waits_for_its_command_is_not_blocked_and_a_service_is() {
    for (name, blocked) in
        [("bash", None), ("api", Some((BlockedOn::Child, RootCause::Running, "hook")))]
    {
        let mut stage = Stage::new(&[(name, "/app"), ("hook", "/app")]);
        stage.sleep(1, 11, "futex_wait");
        for ms in (0..2000).step_by(100) {
            stage.sleep(ms + 2, 10, "do_nanosleep");
            stage.interrupt(ms + 20, 10);
            stage.wake(ms + 21, 10, 11);
            stage.sleep(ms + 22, 10, "do_wait");
            stage.wake(ms + 90, 11, 10);
            stage.sleep(ms + 91, 11, "futex_wait");
        }
        assert_eq!(blame(&victim(&mut stage.trace(), "/app")), blocked);
    }
}

#[test]
fn a_freeze_costs_a_thread_that_never_has_work_nothing() {
    let mut stage = Stage::new(&[("server", "/cache"), ("spare", "/cache"), ("backup", "/jobs")]);
    stage.0.thread(11, "spare").pid(10).cgroup("/cache");
    for ms in (0..2000).step_by(200) {
        stage.sleep(ms + 1, 11, "futex_wait");
        for request in 0..3 {
            stage.sleep(ms + 2 + 10 * request, 10, "do_epoll_wait");
            stage.interrupt(ms + 10 + 10 * request, 10);
        }
        stage.wake(ms + 50, 12, 11);
        [10, 11].into_iter().for_each(|tid| stage.sleep(ms + 51, tid, "get_signal"));
        [10, 11].into_iter().for_each(|tid| stage.wake(ms + 151, 12, tid));
    }
    let cache = victim(&mut stage.trace(), "/cache");
    assert_eq!(blame(&cache), Some((BlockedOn::Frozen, RootCause::Frozen, "server")));
    assert_eq!(cache.blocking.blocked_ns, Some(10 * 100 * MS));
    assert_eq!(cache.blocking.roots[0].thawed_by.as_deref(), Some("backup"));
}

#[test]
fn check_holds_blocked_time_to_a_limit_and_to_a_baseline() {
    let status = |limit: Option<&str>, args, good: Option<[u64; 3]>| {
        let limits = limit.iter().map(|limit| limit.parse().unwrap()).collect();
        let options = CheckOptions { selection: in_cgroup("/api"), limits, ..Default::default() };
        let mut good = good.map(|args| contention(args, None));
        Check::of(&mut contention(args, None), good.as_mut(), &options).unwrap().status
    };
    assert_eq!(status(Some("blocked=1200ms"), MUTEX, None), Status::Passed);
    assert_eq!(status(Some("blocked=1199ms"), MUTEX, None), Status::Failed);
    assert_eq!(status(Some("blocked=0"), CONDITION, None), Status::Passed);
    assert_eq!(status(None, MUTEX, Some(CONDITION)), Status::Failed);
    assert_eq!(status(None, MUTEX, Some(MUTEX)), Status::Passed);

    // Sleep that has become undecided may be a lock.
    let options = CheckOptions { selection: in_cgroup("/api"), ..Default::default() };
    let against = |mut good| Check::of(&mut unnamed_contention(), Some(&mut good), &options);
    assert_eq!(against(contention(CONDITION, None)).unwrap().status, Status::Inconclusive);
    assert_eq!(against(unnamed_contention()).unwrap().status, Status::Passed);

    let plain = tracemill_testkit::Simulation::default().record(Options::new()).0;
    let limits = vec!["blocked=1000s".parse().unwrap()];
    let check = Check::of(&mut open(&plain), None, &CheckOptions { limits, ..Default::default() });
    let Check { status, doubts, .. } = check.unwrap();
    assert!(status == Status::Inconclusive && doubts[0].contains("no stacks"), "{doubts:?}");
}

#[test]
fn a_profile_has_the_same_time_as_the_explanation() {
    let mut trace = contention(MUTEX, Some(("do_nanosleep", Sleeping)));
    let profile = OffCpuProfile::of(&mut trace, &ExplainOptions::default()).unwrap();
    let rows = profile.stacks.iter().map(|it| (&*it.thread, it.state, &*it.frames[0], it.ns / MS));
    assert_eq!(
        rows.collect::<Vec<_>>(),
        [
            ("worker", SleepState::Blocked(BlockedOn::Lock), "futex_wait", 20 * 60),
            ("compactor", SleepState::Idle, "do_nanosleep", 20 * 58),
        ]
    );
}

/// What a thread does in one millisecond.
#[derive(Clone, Copy, PartialEq)]
enum Doing {
    Running,
    Timer,
    /// With the thread that ends this sleep, once that is known.
    Lock(Option<usize>),
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn roots_are_those_of_a_walk_along_the_wakers_at_each_moment(
        steps in prop::collection::vec((0..5usize, 0..5usize, 0..3u8), 1..200),
    ) {
        let names = ["a", "b", "c", "d", "e"];
        let mut stage = Stage::new(&names.map(|name| (name, "/app")));
        let mut history = vec![[Doing::Running; 5]];
        for (ms, (one, other, choice)) in (1..).zip(steps) {
            let (mut now, tid) = (history[history.len() - 1], 10 + one as u32);
            now[one] = match now[one] {
                Doing::Running if choice == 0 => {
                    stage.sleep(ms, tid, "do_nanosleep");
                    Doing::Timer
                }
                Doing::Running => {
                    stage.sleep_as(ms, tid, "__mutex_lock", Uninterruptible, CONDITION);
                    Doing::Lock(None)
                }
                Doing::Timer => {
                    stage.interrupt(ms, tid);
                    Doing::Running
                }
                Doing::Lock(_) if now[other] == Doing::Running => {
                    stage.wake(ms, 10 + other as u32, tid);
                    let asleep = history.iter_mut().rev().take_while(|it| it[one] == Doing::Lock(None));
                    asleep.for_each(|it| it[one] = Doing::Lock(Some(other)));
                    Doing::Running
                }
                doing => doing,
            };
            history.push(now);
        }
        // This makes the trace last to the end of the history.
        stage.0.at((1000 + history.len() as u64) * MS).irq_entry(2, "disk");

        let mut wanted = BTreeMap::<_, u64>::new();
        for now in history.iter().filter(|now| matches!(now[0], Doing::Lock(_))) {
            let mut last = 0;
            while let Doing::Lock(Some(waker)) = now[last] {
                last = waker;
            }
            let root = match now[last] {
                Doing::Running => (RootCause::Running, Some(names[last])),
                Doing::Timer => (RootCause::Timer, Some(names[last])),
                Doing::Lock(_) => (RootCause::Unknown, None),
            };
            *wanted.entry(root).or_default() += MS;
        }
        let subject = Subject { tids: vec![10], ..Subject::default() };
        let selection = Selection { subject, ..Selection::default() };
        let roots = explain(&mut stage.trace(), selection, &Symbols::default()).victim.blocking.roots;
        let found = roots.iter().map(|root| ((root.cause, root.thread.as_deref()), root.ns));
        prop_assert_eq!(found.collect::<BTreeMap<_, _>>(), wanted);
    }
}
