//! One CPU's items: which of them to trust, and which belong together.

use tracemill_model::Result;

use super::clock::{Anchor, Scale};
use super::layout::{Item, Layout};
use super::numbering::{NUMBERS, Numbering, Role};
use super::queue::{Queue, Record};
use super::timeline::Timeline;

#[derive(Default)]
pub struct CpuStream {
    pub timeline: Timeline,
    /// The start of a switch or an anchor, whose other items are to follow.
    begun: Option<(Role, Record)>,
    stack: Option<Record>,
    /// Up to version 9, a chunk that filled the ring. The next one tells how much of it may have
    /// been overwritten while it was sent.
    unconfirmed: Queue,
    is_confirming: bool,
    /// The head of the ring in the latest chunk, and the room that was free then.
    previous: Option<(u32, u64)>,
    /// Items that may have been overwritten, and were passed on before that was known.
    pub suspects: u64,
}

/// What the lanes of one stream share.
pub struct Shared<'a> {
    pub numbering: &'a Numbering,
    pub first_anchor: &'a mut Option<Anchor>,
}

impl CpuStream {
    pub fn new(scale: Scale, cpus: usize) -> Self {
        Self {
            timeline: Timeline::new(scale, cpus),
            unconfirmed: Queue::new(cpus),
            ..Self::default()
        }
    }

    /// Whether it has items that are still to be given a time.
    pub fn holds_any(&self) -> bool {
        self.is_confirming || self.begun.is_some() || self.timeline.holds_any()
    }

    /// Takes plain events and whole switches, which are nearly all items, and gives the rest of
    /// `bytes`. It does for them what [`CpuStream::take`] would.
    #[inline(always)]
    pub fn take_common<'a>(
        &mut self,
        layout: Layout,
        numbering: &Numbering,
        mut bytes: &'a [u8],
    ) -> Result<&'a [u8]> {
        if self.is_confirming || self.begun.is_some() {
            return Ok(bytes);
        }
        let (size, role) =
            (layout.item_size(), |item: Item| numbering.roles[usize::from(item.number) % NUMBERS]);
        while let Some(three) = bytes.get(..3 * size)
            && let Some(first) = layout.item(three)
        {
            let (what, data, more, items) = if role(first) == Role::Plain {
                (first.number.into(), first.data, 0, 1)
            } else if let (Some(stack), Some(last)) =
                (layout.item(&three[size..]), layout.item(&three[2 * size..]))
                && (role(first), role(stack), role(last))
                    == (Role::SwitchOut, Role::Stack, Role::SwitchIn)
                && (first.stamp == stack.stamp) & (first.stamp == last.stamp)
            {
                (Record::SWITCH, halves(first.data, last.data), stack.data, 3)
            } else {
                break;
            };
            let ticks = self.timeline.advance(first.stamp);
            self.timeline.push(Record { more, ..Record::new(what, ticks, data) })?;
            bytes = &bytes[items * size..];
        }
        Ok(bytes)
    }

    #[inline(never)]
    pub fn take(&mut self, role: Role, item: Item, shared: &mut Shared<'_>) -> Result<()> {
        if self.is_confirming {
            return self.unconfirmed.push(Record::new(
                item.number.into(),
                item.stamp.into(),
                item.data,
            ));
        }
        let ticks = match role {
            Role::Overflow if item.data == 0 => return Ok(()),
            Role::Overflow => return self.lose(item.data),
            Role::Untimed | Role::ThreadId | Role::ThreadName => self.timeline.ticks,
            _ => self.timeline.advance(item.stamp),
        };
        let record = Record::new(item.number.into(), ticks, item.data);
        match (self.begun.filter(|(_, begun)| begun.ticks == ticks), role) {
            (Some((Role::SwitchOut, _)), Role::Stack) if self.stack.is_none() => {
                self.stack = Some(record)
            }
            (Some((Role::SwitchOut, out)), Role::SwitchIn) => {
                self.begun = None;
                let (what, more) = self
                    .stack
                    .take()
                    .map_or((Record::BARE_SWITCH, 0), |stack| (Record::SWITCH, stack.data));
                self.timeline.push(Record {
                    what,
                    data: halves(out.data, item.data),
                    more,
                    ..record
                })?;
            }
            (Some((Role::UptimeLow, low)), Role::UptimeHigh) => {
                self.begun = None;
                self.timeline.anchor(halves(low.data, item.data), shared.first_anchor)?;
            }
            _ => {
                if self.begun.is_some() {
                    self.give_up_begun()?;
                }
                match role {
                    Role::SwitchOut | Role::UptimeLow => self.begun = Some((role, record)),
                    _ => self.timeline.push(record)?,
                }
            }
        }
        Ok(())
    }

    /// The rest of a switch or an anchor is not coming, so its items are events of their own.
    #[cold]
    fn give_up_begun(&mut self) -> Result<()> {
        let parts = [self.begun.take().map(|(_, record)| record), self.stack.take()];
        parts.into_iter().flatten().try_for_each(|record| self.timeline.push(record))
    }

    /// `count` items are missing here, or an unknown number for 0.
    #[cold]
    pub fn lose(&mut self, count: u64) -> Result<()> {
        self.give_up_begun()?;
        self.timeline.lose(count)
    }

    /// Begins a chunk of a version up to 9, and gives the number of items in it.
    pub fn begin_chunk(
        &mut self,
        tail: u32,
        head: u32,
        ring: u64,
        shared: &mut Shared<'_>,
    ) -> Result<u64> {
        let new = u64::from(head.wrapping_sub(tail));
        let sent = super::chunks::sent(tail, head, ring);
        let (old_head, free) =
            self.previous.replace((head, ring - 1 - sent)).unwrap_or((tail, ring));
        let suspects = new.saturating_sub(free);
        if self.is_confirming {
            self.confirm(suspects, shared)?;
        } else if suspects > 0 && new == sent {
            self.suspects += suspects;
            self.timeline.doubt(suspects)?;
        }
        // The target moves its tail as it sends, so a gap is what another reader has taken.
        if new > sent || tail != old_head {
            let taken = u64::try_from(tail.wrapping_sub(old_head) as i32).unwrap_or(0);
            self.lose(taken + new - sent)?;
        }
        self.is_confirming = new > sent;
        Ok(sent)
    }

    /// Passes on the chunk that was kept, without its first `suspects` items.
    pub fn confirm(&mut self, suspects: u64, shared: &mut Shared<'_>) -> Result<()> {
        self.is_confirming = false;
        let mut dropped = 0;
        while dropped < suspects && self.unconfirmed.pop()?.is_some() {
            dropped += 1;
        }
        if dropped > 0 {
            self.lose(dropped)?;
        }
        while let Some(Record { what, ticks, data, .. }) = self.unconfirmed.pop()? {
            let item = Item { number: what as u16, stamp: ticks as u32, data };
            self.take(shared.numbering.roles[what as usize], item, shared)?;
        }
        Ok(())
    }

    /// Passes on all that waits for further items.
    pub fn flush(&mut self, shared: &mut Shared<'_>) -> Result<()> {
        self.confirm(0, shared)?;
        self.give_up_begun()
    }
}

#[inline(always)]
fn halves(low: u64, high: u64) -> u64 {
    high << 32 | low & u64::from(u32::MAX)
}
