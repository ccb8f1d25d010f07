//! Several traces as one stream, on the clock of the first.

use crate::event::batch::Held;
use crate::window::Window;
use crate::{
    Batch, Decode, Entry, Error, Helper, Packet, Registry, Result, Source, TraceInfo, Wanted,
};

/// Merges traces by time. Order within a trace never changes, and ties go to the earlier trace.
pub struct Merge {
    pub(super) registry: Registry,
    inputs: Vec<Input>,
}

struct Input {
    source: Box<dyn Source>,
    /// Set if the source leaves the decoding to us.
    decoder: Option<Box<dyn Decode>>,
    shift_ns: i128,
    batch: Batch,
    next: usize,
    ended: bool,
}

impl Input {
    fn next_time(&self) -> Option<i128> {
        Some(i128::from(self.batch.entries.get(self.next)?.time_ns) + self.shift_ns)
    }

    fn read(&mut self) -> Result<Option<Batch>> {
        Ok(self.source.next_batch()?.map(|batch| match &mut self.decoder {
            Some(decoder) => decoder.decode(&batch.sorted()),
            None => batch,
        }))
    }

    fn refill(&mut self) -> Result<()> {
        while !self.ended && self.next_time().is_none() {
            let batch = self.read()?.map(Batch::sorted);
            self.ended = batch.is_none();
            (self.batch, self.next) = (batch.unwrap_or_default(), 0);
        }
        Ok(())
    }
}

impl Merge {
    /// Merges `sources`, which must all add their types to `registry`. `offsets_ns[n]` is added to
    /// the times of trace `n + 1`; a trace with no offset must have a clock that can be related
    /// to the first's.
    pub fn new(
        registry: Registry,
        sources: Vec<Box<dyn Source>>,
        offsets_ns: &[i64],
    ) -> Result<Self> {
        let infos: Vec<_> = sources.iter().map(|source| source.info()).collect();
        if offsets_ns.len() >= sources.len().max(1) {
            return Err(Error::Usage("give one offset for each trace after the first".into()));
        }
        let input = |(index, source): (usize, _)| {
            let shift_ns = match index.checked_sub(1).map(|before| offsets_ns.get(before)) {
                None => 0,
                Some(Some(&offset)) => offset.into(),
                Some(None) => shift_between(&infos[0], &infos[index])?,
            };
            Ok(Input {
                source,
                decoder: None,
                shift_ns,
                batch: Batch::default(),
                next: 0,
                ended: false,
            })
        };
        let inputs = sources.into_iter().enumerate().map(input).collect::<Result<_>>()?;
        Ok(Self { registry, inputs })
    }

    /// What is known of each trace so far.
    pub(super) fn infos(&self) -> Vec<TraceInfo> {
        let info = |input: &Input| {
            let mut info = input.source.info();
            let shifted = |ns| (i128::from(ns) + input.shift_ns).clamp(0, u64::MAX.into()) as u64;
            for span in info.passed_over.span.iter_mut().chain(info.stream_spans.values_mut()) {
                span.from_ns = if span.from_ns > 0 { shifted(span.from_ns) } else { 0 };
                span.to_ns = if span.to_ns < u64::MAX { shifted(span.to_ns) } else { u64::MAX };
            }
            info
        };
        self.inputs.iter().map(info).collect()
    }

    pub(super) fn narrow(&mut self, is_wanted: Wanted) {
        self.inputs.iter_mut().for_each(|input| input.source.narrow(is_wanted.clone()));
    }

    pub(super) fn correct_times(&mut self) {
        self.inputs.iter_mut().for_each(|input| input.source.correct_times());
    }

    /// Has each trace decoded by its own of `decoders`.
    pub(super) fn decode_with(&mut self, decoders: impl Iterator<Item = Box<dyn Decode>>) {
        for (input, decoder) in self.inputs.iter_mut().zip(decoders) {
            input.decoder = input.source.decode_with(decoder);
        }
    }

    pub(super) fn helper(&self) -> Option<Helper> {
        // Several sources add types to one registry, in an order that must not depend on timing.
        if let [only] = &self.inputs[..] { only.source.helper() } else { None }
    }

    pub(super) fn each_packet(
        &mut self,
        mut visit: impl FnMut(usize, Packet) -> Result<()>,
    ) -> Result<()> {
        let mut inputs = self.inputs.iter_mut().enumerate();
        inputs.try_for_each(|(trace, Input { source, shift_ns, .. })| {
            let shifted = |ns: Option<u64>| (i128::from(ns?) + *shift_ns).try_into().ok();
            source.each_packet(&mut |packet| {
                let (begin_ns, end_ns) = (shifted(packet.begin_ns), shifted(packet.end_ns));
                visit(trace, Packet { begin_ns, end_ns, ..packet })
            })
        })
    }

    /// Whether every trace can be opened again and read from the middle.
    pub(super) fn can_skip(&self) -> bool {
        self.inputs.iter().all(|input| input.source.can_skip())
    }

    pub(super) fn confine_to(&mut self, window: Window) {
        for Input { source, shift_ns, .. } in &mut self.inputs {
            let own = |ns| (i128::from(ns) - *shift_ns).clamp(0, u64::MAX.into()) as u64;
            let to_ns = if window.to_ns == u64::MAX { u64::MAX } else { own(window.to_ns) };
            source.confine_to(Window { from_ns: own(window.from_ns), to_ns });
        }
    }

    /// The next items in time order, or `None` at the end.
    pub(super) fn next_batch(&mut self) -> Result<Option<Batch>> {
        if let [only] = &mut self.inputs[..] {
            return only.read();
        }
        let mut merged = Batch::default();
        let mut first_blocks = Vec::new();
        for (trace, input) in self.inputs.iter_mut().enumerate() {
            input.refill()?;
            first_blocks.push(merged.blocks.len() as u32);
            let blocks = input.batch.blocks.iter();
            merged.blocks.extend(blocks.map(|held| Held { block: held.block.clone(), trace }));
        }
        merged.types = self.registry.types();
        // The batch ends when any input runs dry, since its next batch may hold the next item.
        while let Some((time, trace)) = self.earliest() {
            let input = &mut self.inputs[trace];
            let time_ns = time.try_into().map_err(|_| before_zero(&input.source.info()))?;
            let entry = input.batch.entries[input.next];
            let block = first_blocks[trace] + entry.block;
            merged.entries.push(Entry { time_ns, block, ..entry });
            input.next += 1;
            if input.next_time().is_none() {
                break;
            }
        }
        Ok(Some(merged).filter(|batch| !batch.entries.is_empty()))
    }

    fn earliest(&self) -> Option<(i128, usize)> {
        let heads = self.inputs.iter().enumerate().filter_map(|(trace, input)| {
            let time = input.next_time()?;
            // What a recorder notes before its first event has time 0, and stays there.
            let is_sideband = input.batch.entries[input.next].type_index == Entry::SIDEBAND;
            Some((if is_sideband { time.max(0) } else { time }, trace))
        });
        heads.min()
    }
}

/// What to add to the times of `other` to put them on the clock of `first`.
fn shift_between(first: &TraceInfo, other: &TraceInfo) -> Result<i128> {
    let (Some(first_origin), Some(other_origin)) = (first.clock.origin_ns, other.clock.origin_ns)
    else {
        let lacking = if first.clock.origin_ns.is_none() { first } else { other };
        return Err(Error::Unanswerable(format!(
            "cannot merge {} and {}: {} does not tie its clock to the wall clock. Record with \
             `-k CLOCK_MONOTONIC`, or give --offset (`--offset 0` for recordings of one boot)",
            first.path, other.path, lacking.path
        )));
    };
    let same_clock =
        first.machine.host == other.machine.host && first.clock.name == other.clock.name;
    Ok(if same_clock && !first.clock.was_restarted(&other.clock) {
        0
    } else {
        other_origin - first_origin
    })
}

fn before_zero(info: &TraceInfo) -> Error {
    Error::Unanswerable(format!(
        "{} has events outside the range of the first trace's clock, so the two may not overlap. \
         Name it first, or change its --offset",
        info.path
    ))
}
