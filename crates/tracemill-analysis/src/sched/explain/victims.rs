//! Which threads waited badly enough to be explained, and in what order.

use std::collections::BTreeMap;

use super::cast::Cast;
use super::recorder::Recorder;
use super::report::TimeSplit;
use crate::sched::Coverage;
use crate::sched::grouping::text;

/// No wait up to this long is a problem, unless waits are a large part of the time.
pub(super) const HARMLESS_WAIT_NS: u64 = 10_000_000;
/// Waits are a large part if they are this much of the time that threads wanted to run...
const LARGE_SHARE: f64 = 0.1;
/// ...and this much of the time that passed.
const LARGE_SHARE_OF_TRACE: f64 = 0.01;
/// A thread that runs this long for each time that it sleeps would use any CPU time it got.
const BATCH_RUN_NS: u64 = 50_000_000;
/// Nearly every quota's period is 100 ms, and an overdraft can make a thread sit out two.
const USUAL_THROTTLE_NS: u64 = 200_000_000;

/// Some accounts that are explained together.
pub(super) struct Party {
    pub label: String,
    pub accounts: Vec<usize>,
}

/// How badly a party fared.
pub(super) struct Plight {
    pub time: TimeSplit,
    pub longest_ns: u64,
    /// Its waits that the trace ends in, too soon for a quota's timer to be sure to have fired.
    pub undecided_ns: u64,
    /// The waiting of those of its threads that often sleep, as a service's do.
    service_wait_ns: u64,
    /// Whether a loss hides some of its waits, which may have been the long ones.
    is_hidden: bool,
    duration_ns: u64,
}

impl Plight {
    /// The plight of each of `parties`, in a report with this `coverage`.
    pub fn of_each(parties: &[Party], recorder: &Recorder<'_>, coverage: &Coverage) -> Vec<Self> {
        let mut longest: Vec<_> =
            recorder.ledger.accounts.iter().map(|account| account.totals.max_ns).collect();
        let mut undecided = vec![0; longest.len()];
        for cut in &recorder.ledger.cuts {
            if !cut.wait.has_ended && cut.end_ns - cut.wait.start_ns < USUAL_THROTTLE_NS {
                undecided[cut.account] =
                    recorder.ledger.window.overlap(cut.wait.start_ns, cut.end_ns);
            }
            longest[cut.account] = longest[cut.account].max(cut.end_ns - cut.wait.start_ns);
        }
        let has_discarded =
            |&account: &usize| recorder.ledger.accounts[account].totals.discarded > 0;
        let plight = |party: &Party| {
            let habits = || party.accounts.iter().map(|&account| &recorder.habits[account]);
            let services = habits()
                .filter(|habits| habits.time.running_ns / habits.sleeps.max(1) < BATCH_RUN_NS);
            Self {
                time: habits().map(|habits| habits.time).sum(),
                longest_ns: party
                    .accounts
                    .iter()
                    .map(|&account| longest[account])
                    .max()
                    .unwrap_or(0),
                undecided_ns: party.accounts.iter().map(|&account| undecided[account]).sum(),
                service_wait_ns: services.map(|habits| habits.time).sum::<TimeSplit>().waiting_ns,
                is_hidden: !coverage.is_whole() && party.accounts.iter().any(has_discarded),
                duration_ns: coverage.duration_ns(),
            }
        };
        parties.iter().map(plight).collect()
    }

    /// Whether its waits are too small to be anyone's problem.
    pub fn is_harmless(&self) -> bool {
        let (waiting, running) = (self.time.waiting_ns as f64, self.time.running_ns as f64);
        let is_large = waiting > LARGE_SHARE * (waiting + running)
            && waiting > LARGE_SHARE_OF_TRACE * self.duration_ns as f64;
        self.longest_ns <= HARMLESS_WAIT_NS && !is_large
    }

    pub fn is_always_runnable(&self) -> bool {
        self.service_wait_ns < self.time.waiting_ns / 4
    }

    /// Greater is worse. A batch job waits whenever it has company, so it counts for little.
    fn severity(&self) -> impl Ord + use<> {
        let batch_wait_ns = self.time.waiting_ns - self.service_wait_ns;
        let is_starved = self.service_wait_ns as f64
            > LARGE_SHARE_OF_TRACE * self.duration_ns as f64
            && !self.is_always_runnable();
        let is_harmless = self.is_harmless();
        (
            !is_harmless,
            is_starved,
            is_harmless && self.is_hidden,
            self.service_wait_ns + batch_wait_ns / 10,
        )
    }
}

/// Every party on the machine: each cgroup, and by name what is in the root cgroup or has none.
pub(super) fn everyone(cast: &Cast<'_>) -> Vec<Party> {
    let mut groups = BTreeMap::<_, Vec<usize>>::new();
    for (account, who) in
        cast.who.iter().enumerate().filter(|&(account, _)| Some(account) != cast.idle)
    {
        let key = who.cgroup.filter(|&path| path != "/").ok_or(who.name.unwrap_or(b"(unknown)"));
        groups.entry(key).or_default().push(account);
    }
    let party = |(key, accounts): (Result<&str, &[u8]>, _)| Party {
        label: key.map_or_else(text, crate::sched::short_cgroup),
        accounts,
    };
    groups.into_iter().map(party).collect()
}

/// For each of `accounts` accounts, the index of its party if it has one.
pub(super) fn by_account(parties: &[Party], accounts: usize) -> Vec<Option<u32>> {
    let mut indices = vec![None; accounts];
    for (index, party) in (0..).zip(parties) {
        party.accounts.iter().for_each(|&account| indices[account] = Some(index));
    }
    indices
}

/// Everyone, the worst off first, and how many of them are not harmless.
pub(super) fn ranked(
    cast: &Cast<'_>,
    recorder: &Recorder<'_>,
    coverage: &Coverage,
) -> (Vec<Party>, usize) {
    let parties = everyone(cast);
    let mut ranked: Vec<_> =
        Plight::of_each(&parties, recorder, coverage).into_iter().zip(parties).collect();
    ranked.sort_by_cached_key(|(plight, _)| std::cmp::Reverse(plight.severity()));
    let harmed = ranked.partition_point(|(plight, _)| !plight.is_harmless());
    (ranked.into_iter().map(|(_, party)| party).collect(), harmed)
}
