//! The loop over a packet's events.

use tracemill_model::Entry;

use super::run::RunBuilder;
use crate::ctf::conventions::{EventRoles, NameCache};
use crate::ctf::decode::{Decoder, Fault};
use crate::ctf::metadata::Role;
use crate::ctf::plan::quick_header::QuickHeader;
use crate::ctf::plan::{EventPlan, StreamPlan};

/// Where the decoded events of one packet go.
pub struct Events<'a> {
    pub plan: &'a StreamPlan,
    pub cpu: u32,
    pub builder: &'a mut RunBuilder,
    pub names: &'a mut NameCache,
}

impl Events<'_> {
    /// Decodes events until the decoder's end, until the run is full, or up to one that has a
    /// fault. The decoder is then at the start of the first event that was not taken.
    pub fn decode(&mut self, decoder: &mut Decoder<'_>) -> Result<(), Fault> {
        let flat_header = self.plan.quick_header.as_ref().filter(|header| header.is_flat());
        while decoder.at < decoder.end {
            let (at, clock, record) = (decoder.at, decoder.clock, decoder.out.used);
            let (event, payload) = match event(decoder, self.plan) {
                Ok(decoded) if decoder.at > at => decoded,
                failed => {
                    (decoder.at, decoder.clock, decoder.out.used) = (at, clock, record);
                    return Err(failed.err().unwrap_or(Fault::EmptyEvent));
                }
            };
            self.add(
                event,
                decoder.clock,
                [record, payload, decoder.out.used],
                &mut decoder.out.bytes,
            );
            if let Some(header) = flat_header {
                self.decode_flat(header, decoder);
            }
            if self.builder.run.entries.len() >= self.builder.max_entries()
                || decoder.out.used >= self.builder.max_bytes()
            {
                break;
            }
        }
        Ok(())
    }

    /// Goes on for as long as the short cut does.
    #[inline(never)]
    fn decode_flat(&mut self, header: &QuickHeader, decoder: &mut Decoder<'_>) {
        let Some((input, mut flat)) = decoder.flatten() else { return };
        let room = decoder.out.bytes.len().min(self.builder.max_bytes());
        let (out, plan) = (&mut decoder.out.bytes[..room], self.plan);
        for _ in self.builder.run.entries.len()..self.builder.max_entries() {
            let Some((after, event, payload)) = flat.event(header, plan, input, out) else { break };
            self.add(event, after.clock, [flat.used, payload, after.used], out);
            flat = after;
        }
        decoder.resume(flat);
    }

    /// `offsets` are those of the record, its payload and its end in `block`.
    #[inline(always)]
    fn add(&mut self, event: &EventPlan, ticks: u64, offsets: [usize; 3], block: &mut [u8]) {
        let (mut time_ns, mut cpu) = (ticks, self.cpu);
        if self.plan.keeps_ticks
            && let Some(counter) = &self.plan.class.clock
        {
            block[offsets[0]..][..8].copy_from_slice(&ticks.to_le_bytes());
            time_ns = counter.time_ns(ticks);
        }
        if let Some(notes) =
            event.notes.as_ref().filter(|notes| notes.has_news(block, offsets[1], self.names))
        {
            cpu = self.read_roles(notes, time_ns, block, offsets[1]);
        }
        let entry = Entry::event(time_ns, event.type_index, cpu, offsets);
        self.builder.run.entries.push(Entry { block: self.builder.block(), ..entry });
    }

    /// Gives the event's CPU.
    #[inline(never)]
    fn read_roles(
        &mut self,
        notes: &EventRoles,
        time_ns: u64,
        block: &[u8],
        payload: usize,
    ) -> u32 {
        notes.take(
            block,
            payload,
            self.names,
            #[inline(always)]
            |update, names| self.builder.add_update(update, time_ns, names),
        );
        let Some(field) = notes.cpu else { return self.cpu };
        field.read(&block[payload..]).and_then(|cpu| cpu.try_into().ok()).unwrap_or(Entry::NO_CPU)
    }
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
        None => {
            decoder.marks.forget(Role::EventClass);
            decoder.run_apart(&plan.header, record)?;
            decoder.marks.value(Role::EventClass).unwrap_or_else(|| plan.only_id())
        }
    };
    let event = plan.event(id).ok_or(Fault::UnknownEvent(id))?;
    let payload = decoder.out.claim(event.size as usize)?;
    decoder.run(&event.ops, payload).map(|()| (event, payload))
}
