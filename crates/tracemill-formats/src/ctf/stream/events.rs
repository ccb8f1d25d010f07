//! The loop over a packet's events.

use tracemill_model::{Aside, Entry};

use super::run::RunMaker;
use crate::ctf::conventions::Memory;
use crate::ctf::decode::{Decoder, Fault};
use crate::ctf::metadata::Role;
use crate::ctf::plan::{EventPlan, StreamPlan};

/// Decodes events until the decoder's end, until `maker` is full, or up to one that has a fault.
/// The decoder is then at the start of the first event that was not taken.
pub fn decode(
    decoder: &mut Decoder<'_>,
    plan: &StreamPlan,
    cpu: u32,
    maker: &mut RunMaker,
    memory: &mut Memory,
) -> Result<(), Fault> {
    let (most_entries, most_bytes, block) =
        (maker.most_entries(), maker.most_bytes(), maker.block());
    while decoder.at < decoder.end {
        let (at, clock, record) = (decoder.at, decoder.clock, decoder.out.used);
        let (event, payload) = match event(decoder, plan) {
            Ok(decoded) if decoder.at > at => decoded,
            failed => {
                (decoder.at, decoder.clock, decoder.out.used) = (at, clock, record);
                return Err(failed.err().unwrap_or(Fault::EmptyEvent));
            }
        };
        let mut time_ns = decoder.clock;
        if plan.keeps_ticks
            && let Some(counter) = &plan.class.clock
        {
            decoder.out.put(record, &time_ns.to_le_bytes());
            time_ns = counter.time_ns(time_ns);
        }
        let (mut cpu, bytes, end) = (cpu, &decoder.out.bytes, decoder.out.used);
        if let Some(notes) = &event.notes {
            if let Some(field) = notes.cpu {
                cpu = field
                    .read(&bytes[payload..])
                    .and_then(|cpu| cpu.try_into().ok())
                    .unwrap_or(Entry::NO_CPU);
            }
            if notes.has_news(bytes, payload, memory) {
                notes.take(bytes, payload, memory, |update| {
                    maker.add_aside(Aside::Update(update), time_ns, None)
                });
            }
        }
        let (type_index, record, payload) = (event.type_index, record as u32, payload as u32);
        maker.run.entries.push(Entry {
            time_ns,
            type_index,
            cpu,
            block,
            record,
            payload,
            end: end as u32,
        });
        if maker.run.entries.len() >= most_entries || end >= most_bytes {
            break;
        }
    }
    Ok(())
}

/// Decodes one event, and gives its plan and the offset of its payload.
#[inline(always)]
fn event<'p>(
    decoder: &mut Decoder<'_>,
    plan: &'p StreamPlan,
) -> Result<(&'p EventPlan, usize), Fault> {
    let record = decoder.out.claim(plan.header_size as usize)?;
    let id = match plan.quick_header.as_ref().and_then(|header| decoder.quick_header(header)) {
        Some(id) => id,
        None => header(decoder, plan, record)?,
    };
    let event = plan.event(id).ok_or(Fault::UnknownEvent(id))?;
    let payload = decoder.out.claim(event.size as usize)?;
    decoder.run(&event.ops, payload).map(|()| (event, payload))
}

#[inline(never)]
fn header(decoder: &mut Decoder<'_>, plan: &StreamPlan, record: usize) -> Result<u64, Fault> {
    decoder.marks.forget(Role::EventClass);
    decoder.run(&plan.header, record)?;
    Ok(decoder.marks.value(Role::EventClass).unwrap_or_else(|| plan.only_id()))
}
