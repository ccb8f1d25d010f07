//! Where the members of a sample lie. `sample_type` selects them; their order is fixed.

use std::ops::Range;
use std::sync::Arc;

use tracemill_model::{
    Anchor, ByteOrder, EventType, Extent, Field, Int, Kind, Locate, Scope, SyscallArgs,
};
use tracemill_symbols::Arch;

use super::attr::Attr;
use super::record::HEADER_SIZE;

/// A member of a sample, numbered by its bit in `sample_type`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Member {
    Ip,
    Tid,
    Time,
    Addr,
    Read,
    CallChain,
    Id,
    Cpu,
    Period,
    StreamId,
    Raw,
    BranchStack,
    RegsUser,
    StackUser,
    Weight,
    DataSrc,
    Identifier,
    Transaction,
    RegsIntr,
    PhysAddr,
    Aux,
    Cgroup,
    DataPageSize,
    CodePageSize,
    WeightStruct,
}

use Member::*;

/// The order in which the kernel writes them.
#[rustfmt::skip]
const ORDER: [Member; 25] = [
    Identifier, Ip, Tid, Time, Addr, Id, StreamId, Cpu, Period, Read, CallChain, Raw, BranchStack,
    RegsUser, StackUser, Weight, WeightStruct, DataSrc, Transaction, RegsIntr, PhysAddr, Cgroup,
    DataPageSize, CodePageSize, Aux,
];
/// The members, and their order, in the `sample_id` that ends the kernel's other records.
const TRAILER_ORDER: [Member; 6] = [Tid, Time, Id, StreamId, Cpu, Identifier];

const REGS_ABI_64: u64 = 2;
const READ_TIMES: u64 = 0b11;
const READ_GROUP: u64 = 1 << 3;
const READ_ID_AND_LOST: u64 = 1 << 2 | 1 << 4;
const BRANCH_HW_INDEX: u64 = 1 << 17;
const BRANCH_COUNTERS: u64 = 1 << 19;

impl Member {
    fn is_one_word(self) -> bool {
        !matches!(
            self,
            Read | CallChain | Raw | BranchStack | RegsUser | StackUser | RegsIntr | Aux
        )
    }
}

/// The layout of the samples of one attr.
#[derive(Clone, Debug)]
pub(super) struct Layout {
    pub attr: Attr,
    order: ByteOrder,
    members: Vec<Member>,
    pub time: Option<usize>,
    pub cpu: Option<usize>,
    pub id: Option<usize>,
    /// The end of the one-word members at the front.
    front: usize,
    /// The size of the one-word members that follow the payload directly.
    back: usize,
}

/// The offsets of a layout in which nothing of varying size comes before the payload.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Plain {
    pub id: u8,
    pub time: u8,
    pub cpu: u8,
    pub raw: u8,
    /// The size of the one-word members after the payload.
    pub back: u8,
}

impl Layout {
    pub fn new(attr: &Attr, order: ByteOrder) -> Self {
        let members: Vec<_> = ORDER.into_iter().filter(|&member| has(attr, member)).collect();
        let words = |members: &[Member]| 8 * members.iter().take_while(|m| m.is_one_word()).count();
        let offset = |wanted| Some(HEADER_SIZE + 8 * members.iter().position(|&m| m == wanted)?);
        let front = words(&members);
        let head = members[front / 8..].iter().take_while(|m| matches!(m, Read | CallChain | Raw));
        Self {
            time: offset(Time),
            cpu: offset(Cpu),
            id: offset(Identifier).or(offset(Id)),
            front: HEADER_SIZE + front,
            back: words(&members[front / 8 + head.count()..]),
            attr: attr.clone(),
            order,
            members,
        }
    }

    pub fn plain(&self) -> Option<Plain> {
        let is_plain = self.order == ByteOrder::Little
            && self.members.get((self.front - HEADER_SIZE) / 8) == Some(&Raw);
        let [id, time, cpu, raw, back] =
            [self.id?, self.time?, self.cpu?, self.front, self.back].map(|offset| offset as u8);
        is_plain.then_some(Plain { id, time, cpu, raw, back })
    }

    pub fn has_payload(&self) -> bool {
        has(&self.attr, Raw)
    }

    /// The raw payload in `record`; without one, an empty range where it would be. `None` if the
    /// record is too short for its layout.
    #[inline(always)]
    pub fn payload(&self, record: &[u8]) -> Option<Range<usize>> {
        let mut at = self.front;
        if has(&self.attr, Read) || has(&self.attr, CallChain) {
            at = self.past_call_chain(record)?;
        }
        let payload = if has(&self.attr, Raw) {
            at + 4..at + 4 + self.order.u32(record, at)? as usize
        } else {
            at..at
        };
        (payload.end + self.back <= record.len()).then_some(payload)
    }

    /// Where the words of the call chain are in `record`.
    pub fn call_chain(&self, record: &[u8]) -> Option<Range<usize>> {
        let index = self.members.iter().position(|&member| member == CallChain)?;
        self.locate(index, record)
    }

    /// Finds the member at `index` by measuring all those before it.
    fn locate(&self, index: usize, record: &[u8]) -> Option<Range<usize>> {
        let record = record.get(..usize::from(self.order.u16(record, 6)?))?;
        let mut members = self.members[(self.front - HEADER_SIZE) / 8..=index].iter();
        let measure = |(_, at), &member| self.measure(member, record, at);
        Some(members.try_fold((0..0, self.front), measure)?.0)
    }

    fn past_call_chain(&self, record: &[u8]) -> Option<usize> {
        let mut present = [Read, CallChain].into_iter().filter(|&member| has(&self.attr, member));
        present.try_fold(self.front, |at, member| Some(self.measure(member, record, at)?.1))
    }

    /// The content of `member`, which starts at `at`, and where the next member starts.
    #[inline(always)]
    fn measure(&self, member: Member, record: &[u8], at: usize) -> Option<(Range<usize>, usize)> {
        // No count in a record of 64 KiB can be larger, and this keeps the sums from overflowing.
        let count = || self.order.u64(record, at).map(|count| count.min(1 << 16) as usize);
        let words = |mask: u64| 8 * mask.count_ones() as usize;
        let Attr { read_format, branch_sample_type: branches, .. } = self.attr;
        let (before, content, after) = match member {
            Read => {
                let times = words(read_format & READ_TIMES);
                let value = 8 + words(read_format & READ_ID_AND_LOST);
                let is_group = read_format & READ_GROUP != 0;
                (0, times + if is_group { 8 + count()? * value } else { value }, 0)
            }
            CallChain => (8, 8 * count()?, 0),
            Raw => (4, self.order.u32(record, at)? as usize, 0),
            BranchStack => {
                let counters = count()? * words(branches & BRANCH_COUNTERS);
                (8 + words(branches & BRANCH_HW_INDEX), 24 * count()?, counters)
            }
            RegsUser | RegsIntr | StackUser if count()? == 0 => (8, 0, 0),
            RegsUser => (8, words(self.attr.regs_user), 0),
            RegsIntr => (8, words(self.attr.regs_intr), 0),
            StackUser => (8, count()?, 8),
            Aux => (8, count()?, 0),
            _ => (0, 8, 0),
        };
        let content = at + before..at + before + content;
        let next = content.end + after;
        (next <= record.len()).then_some((content, next))
    }

    /// Adds the sample's members to `event_type`. Those of a tracepoint are only its context.
    pub fn describe(&self, event_type: &mut EventType, has_format: bool) {
        let word = Int::new(8, false, self.order);
        let scope =
            if self.attr.tracepoint_id().is_some() { Scope::CommonContext } else { Scope::Payload };
        for (index, &member) in self.members.iter().enumerate() {
            let (anchor, offset) = self.place(index);
            let place = |field| Field { anchor: anchor.clone(), offset, scope, ..field };
            let int = |name, int| place(Field::integer(name, 0, int));
            let bulky = |field| Field { scope: Scope::CommonContext, ..place(field) };
            let words = |name, int| bulky(Field::integers(name, 0, Extent::Rest, int));
            let blob = |name| Field::new(name, 0, Extent::Rest, Kind::Bytes);
            let roles = &mut event_type.roles;
            match member {
                Tid => (roles.pid, roles.tid) = thread_fields(anchor.clone(), offset, self.order),
                Cgroup => roles.cgroup = Some(int("cgroup", word)),
                CallChain => roles.call_chain = Some(words("call_chain", word.hexadecimal())),
                _ => {}
            }
            event_type.fields.push(match member {
                Ip => int("ip", word.hexadecimal()),
                Addr => int("addr", word.hexadecimal()),
                Period => int("period", word),
                Weight | WeightStruct => int("weight", word),
                DataSrc => int("data_src", word.hexadecimal()),
                Transaction => int("transaction", word.hexadecimal()),
                PhysAddr => int("phys_addr", word.hexadecimal()),
                DataPageSize => int("data_page_size", word),
                CodePageSize => int("code_page_size", word),
                Read => words("read", word),
                RegsUser => words("regs_user", word.hexadecimal()),
                RegsIntr => words("regs_intr", word.hexadecimal()),
                BranchStack => bulky(branch_stack(word.hexadecimal())),
                StackUser => bulky(blob("stack_user")),
                Aux => bulky(blob("aux")),
                Raw if !has_format => blob("raw"),
                Identifier | Id | StreamId | Tid | Time | Cpu | Cgroup | CallChain | Raw => {
                    continue;
                }
            });
        }
    }

    /// Where the samples have the arguments of a system call, on a machine of `arch`.
    pub fn syscall_args(&self, arch: &str) -> Option<SyscallArgs> {
        let numbers = Arch::named(arch)?.argument_registers();
        let index = self.members.iter().position(|&member| member == RegsUser)?;
        let mask = self.attr.regs_user;
        let search = Arc::new(WideRegisters(Search { layout: self.clone(), index }));
        let registers = Field::new("regs_user", 0, Extent::Rest, Kind::Bytes);
        numbers.iter().all(|number| mask >> number & 1 == 1).then(|| SyscallArgs {
            registers: Field { anchor: Anchor::Found(search), ..registers },
            order: self.order,
            indices: numbers.map(|number| (mask & ((1 << number) - 1)).count_ones() as u8),
        })
    }

    /// How to reach the member at `index`, without a search where that is possible.
    fn place(&self, index: usize) -> (Anchor, u32) {
        let words = self.members[..=index].iter().rev().take_while(|m| m.is_one_word()).count();
        match index.checked_sub(words).map(|before| self.members[before]) {
            None => (Anchor::Record, (HEADER_SIZE + 8 * index) as u32),
            Some(Read | CallChain | Raw) if words > 0 => (Anchor::Trailer, 8 * (words as u32 - 1)),
            Some(_) if self.members[index..].iter().all(|member| member.is_one_word()) => {
                let back = 8 * (self.members.len() - index);
                (Anchor::Found(Arc::new(LastWords { order: self.order, back })), 0)
            }
            Some(_) => (Anchor::Found(Arc::new(Search { layout: self.clone(), index })), 0),
        }
    }

    /// The size of the `sample_id` at the end of the kernel's other records.
    pub fn trailer_size(&self) -> usize {
        8 * self.trailer().count()
    }

    /// The offset of `member` in that trailer.
    pub fn trailer_offset(&self, member: Member) -> Option<usize> {
        Some(8 * self.trailer().position(|present| present == member)?)
    }

    fn trailer(&self) -> impl Iterator<Item = Member> {
        TRAILER_ORDER
            .into_iter()
            .filter(|&member| self.attr.sample_id_all && has(&self.attr, member))
    }
}

#[inline(always)]
fn has(attr: &Attr, member: Member) -> bool {
    attr.sample_type >> member as u32 & 1 == 1
}

/// The process and the thread, which share a word.
pub(super) fn thread_fields(
    anchor: Anchor,
    offset: u32,
    order: ByteOrder,
) -> (Option<Field>, Option<Field>) {
    let id = |name, offset| Field::integer(name, offset, Int::new(4, true, order));
    let half = |name, offset| Some(Field { anchor: anchor.clone(), ..id(name, offset) });
    (half("pid", offset), half("tid", offset + 4))
}

fn branch_stack(word: Int) -> Field {
    let members = [("from", 0), ("to", 8), ("flags", 16)];
    let members = members.map(|(name, offset)| Field::integer(name, offset, word));
    let element = Box::new(Field::new("", 0, Extent::Fixed(24), Kind::Struct(members.into())));
    Field::new("branch_stack", 0, Extent::Rest, Kind::Array { element, stride: 24 })
}

/// A member whose place differs from sample to sample.
#[derive(Debug)]
struct Search {
    layout: Layout,
    index: usize,
}

impl Locate for Search {
    fn locate(&self, record: &[u8]) -> Option<Range<usize>> {
        self.layout.locate(self.index, record)
    }
}

/// A word that is this many bytes before the end of its sample.
#[derive(Debug)]
struct LastWords {
    order: ByteOrder,
    back: usize,
}

impl Locate for LastWords {
    fn locate(&self, record: &[u8]) -> Option<Range<usize>> {
        let start = usize::from(self.order.u16(record, 6)?).checked_sub(self.back)?;
        Some(start..start + 8)
    }
}

/// The registers of a 64-bit thread. A 32-bit one passes its arguments in others.
#[derive(Debug)]
struct WideRegisters(Search);

impl Locate for WideRegisters {
    fn locate(&self, record: &[u8]) -> Option<Range<usize>> {
        let found = self.0.locate(record)?;
        (self.0.layout.order.u64(record, found.start - 8)? == REGS_ABI_64).then_some(found)
    }
}
