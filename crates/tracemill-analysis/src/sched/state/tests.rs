//! What the driver gives observers that no report shows yet.

use tracemill_model::filter::Selection;
use tracemill_model::{Merge, Registry, Trace};
use tracemill_testkit::{Options, State::*};

use super::driver::Driver;
use super::tracker::{Machine, Observer, ThreadId};

/// The tid, priority and frames of each thread that is queued, and after it those of its waker.
struct Queued<const SHOWS_STACKS: bool>(Vec<(u32, i16, Vec<u64>)>);

impl<const SHOWS_STACKS: bool> Observer for Queued<SHOWS_STACKS> {
    const SHOWS_STACKS: bool = SHOWS_STACKS;

    fn queued(&mut self, machine: &Machine, id: ThreadId) {
        for thread in [id].into_iter().chain(machine[id].waker()).map(|id| &machine[id]) {
            let frames = thread.stack.map(|id| machine.tables.stacks[usize::from(id)].to_vec());
            self.0.push((thread.tid, thread.prio.unwrap().into(), frames.unwrap_or_default()));
        }
    }
}

/// What is queued, and how many stacks there are.
fn follow<const SHOWS_STACKS: bool>(options: Options) -> (Vec<(u32, i16, Vec<u64>)>, usize) {
    let mut t = options.call_chains().record();
    t.thread(10, "audio").prio(49);
    t.thread(11, "batch").prio(139);
    t.at(100).call_chain(&[1, 2]).switch(10, Sleeping, 11);
    t.thread(10, "audio").prio(-1i32 as u32);
    t.at(200).call_chain(&[3]).wakeup(10);
    t.at(300).call_chain(&[1, 2]).switch(11, Runnable, 10);
    let bytes = t.bytes();
    let open = move || {
        let input = tracemill_formats::Input::from_reader("", std::io::Cursor::new(bytes.clone()))?;
        let registry = Registry::default();
        let source = tracemill_formats::open(input, &registry, &Default::default())?;
        Merge::new(registry, vec![source], &[])
    };
    let (mut trace, make) = (Trace::new(vec![], open).unwrap(), |_| Queued::<SHOWS_STACKS>(vec![]));
    let (queued, machine, _) = Driver::run(&mut trace, &Selection::default(), make).unwrap();
    (queued.0, machine.tables.stacks.len())
}

#[test]
fn threads_have_their_latest_priorities_and_stacks() {
    for options in [Options::new(), Options::new().big_endian()] {
        let queued = vec![(10, -1, vec![1, 2]), (11, 139, vec![3]), (11, 139, vec![1, 2])];
        assert_eq!(follow::<true>(options), (queued, 2));
    }
}

#[test]
fn stacks_are_read_only_for_an_observer_that_asks() {
    let queued = vec![(10, -1, vec![]), (11, 139, vec![]), (11, 139, vec![])];
    assert_eq!(follow::<false>(Options::new()), (queued, 0));
}
