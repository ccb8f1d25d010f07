//! Counts, for each thread, the events that happened while it ran and how often it was switched in.
//!
//! ```text
//! cargo run --release --example events -- examples/noisy-neighbour.perf.data.zst
//! ```

use std::collections::BTreeMap;

use tracemill::{Context, FieldHandle, Item};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let path = std::env::args_os().nth(1).ok_or("usage: events TRACE")?;
    let mut trace = tracemill::open(path)?;

    let mut context = Context::default();
    let mut next_pid = FieldHandle::new("next_pid");
    let mut counts = BTreeMap::<i64, (u64, u64)>::new();
    for batch in &mut trace {
        for item in batch?.items() {
            match item {
                Item::Event(event) => {
                    // The simple way looks the name up every time.
                    if let Some(pid) = event.get("common_pid").and_then(|pid| pid.as_i64()) {
                        counts.entry(pid).or_default().0 += 1;
                    }
                    // A handle looks it up once for each event type.
                    if let Some(pid) = next_pid.int(&event) {
                        counts.entry(pid).or_default().1 += 1;
                    }
                }
                Item::Loss(loss) => eprintln!("data was lost: {loss:?}"),
                Item::Update { update, .. } => context.apply(update),
            }
        }
    }

    for (tid, (events, switches)) in counts {
        let name = tracemill::printable(context.name(tid as u32).unwrap_or(b"?"));
        println!("{tid:>7} {name:<16} {events:>7} events {switches:>6} switches in");
    }
    for damage in trace.infos().iter().flat_map(|info| &info.damage) {
        eprintln!("{damage}");
    }
    Ok(())
}
