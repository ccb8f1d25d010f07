//! RTEMS event records.

mod analysis;
mod console;
mod framing;
mod live;
mod time;

use tracemill::{Item, Trace};

use crate::support::{collect, losses, open};

const US: u64 = 1_000;
const S: u64 = 1_000_000_000;

/// The time and the data of each `USER_0`.
fn marks(trace: &mut Trace) -> Vec<(u64, u64)> {
    collect(trace, |item| match item {
        Item::Event(event) if event.name() == "USER_0" => {
            event.time_ns().zip(event.get("data")?.as_u64())
        }
        _ => None,
    })
}

fn lost(trace: &mut Trace) -> Vec<Option<u64>> {
    losses(trace).iter().map(|loss| loss.count).collect()
}

/// Every item, from where `trace` is.
fn items(trace: &mut Trace) -> Vec<String> {
    let mut all = Vec::new();
    for batch in trace {
        all.extend(batch.unwrap().items().map(|item| match item {
            Item::Event(event) => {
                let fields: Vec<_> =
                    event.fields().map(|(name, value)| format!("{name}={value}")).collect();
                format!(
                    "{:?} {fields:?}",
                    (event.time_ns(), event.cpu(), event.tid(), event.name())
                )
            }
            other => format!("{other:?}"),
        }));
    }
    all
}

fn items_of(bytes: impl AsRef<[u8]>) -> Vec<String> {
    let mut trace = open(bytes.as_ref());
    let all = items(&mut trace);
    assert!(trace.is_complete(), "{:?}", trace.infos()[0].damage);
    all
}

/// Checks that a trace that has been read has a warning or some damage with this text.
#[track_caller]
fn assert_says(trace: &Trace, part: &str) {
    let info = &trace.infos()[0];
    let all: Vec<_> =
        info.warnings.iter().chain(info.damage.iter().map(|damage| &damage.problem)).collect();
    assert!(all.iter().any(|text| text.contains(part)), "{part:?} in {all:?}");
}
