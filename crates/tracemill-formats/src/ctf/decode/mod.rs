//! Runs a plan's steps over a packet's bytes.

mod bits;
mod fault;
mod flat;
mod text;

use tracemill_model::{ByteOrder, find_nul};

pub use self::fault::Fault;
use super::metadata::{Encoding, Role};
use super::plan::op::{ArrayOp, Count, NumberOp, Op, VariantOp, is_plain_copy};
use super::plan::quick_header::{QuickHeader, REACH};

/// The most that one event may take, in a file or decoded.
pub const MAX_EVENT_BYTES: usize = 32 << 20;

/// A string is padded with NULs to a multiple of this, so that it can be read a word at a time.
const STRING_UNIT: usize = 16;

/// A buffer that records are written into. It keeps its length between uses, so that nothing has
/// to be cleared first.
#[derive(Default)]
pub struct Output {
    pub bytes: Vec<u8>,
    pub used: usize,
}

/// A counter's reading, of which only the bits in `mask` are known.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reading {
    pub value: u64,
    pub mask: u64,
}

/// What the fields with roles have said.
#[derive(Clone, Copy, Debug, Default)]
pub struct RoleValues {
    readings: [Option<Reading>; Role::EventClass as usize + 1],
    pub uuid: Option<[u8; 16]>,
}

pub struct Decoder<'a> {
    /// Part of a packet, with whatever follows it in memory.
    bytes: &'a [u8],
    /// Positions in `bytes`, in bits.
    pub at: u64,
    pub end: u64,
    /// Bits of the packet before `bytes`.
    pub origin: u64,
    /// The byte order of the bits before `at`, if that is within a byte.
    order: Option<ByteOrder>,
    pub out: Output,
    registers: &'a mut [i128],
    pub marks: RoleValues,
    pub clock: u64,
}

impl Output {
    /// Takes the next `length` bytes, and gives their offset.
    #[inline(always)]
    pub fn claim(&mut self, length: usize) -> Result<usize, Fault> {
        let start = self.used;
        if length > self.bytes.len() - start {
            self.grow(length)?;
        }
        self.used = start + length;
        Ok(start)
    }

    #[cold]
    fn grow(&mut self, length: usize) -> Result<(), Fault> {
        let needed = self.used.checked_add(length).filter(|&needed| needed <= MAX_EVENT_BYTES);
        let needed = needed.ok_or(Fault::TooLarge)?;
        let size = needed + needed.min(1 << 20) / 4 + 256;
        self.bytes.reserve_exact(size - self.bytes.len());
        self.bytes.resize(size, 0);
        Ok(())
    }

    #[inline(always)]
    pub fn put(&mut self, at: usize, bytes: &[u8]) {
        self.bytes[at..at + bytes.len()].copy_from_slice(bytes);
    }

    /// Writes at `at` where the `length` bytes from `start` are.
    #[inline(always)]
    fn point(&mut self, at: usize, start: usize, length: usize) {
        self.put(at, &(start as u64 | (length as u64) << 32).to_le_bytes());
    }

    /// Appends `bytes` and zeros to make `length`, and writes at `at` where they are.
    #[inline(always)]
    fn append(&mut self, at: usize, bytes: &[u8], length: usize) -> Result<(), Fault> {
        let start = self.claim(length)?;
        self.put(start, bytes);
        self.bytes[start + bytes.len()..start + length].fill(0);
        self.point(at, start, length);
        Ok(())
    }
}

impl Reading {
    /// The first value from `before` on that has these low bits; or with all 64, this value.
    #[inline(always)]
    pub fn after(self, before: u64) -> u64 {
        before.wrapping_add(self.since(before))
    }

    /// How far the counter has moved since it read `before`, allowing for one wrap.
    #[inline(always)]
    pub fn since(self, before: u64) -> u64 {
        self.value.wrapping_sub(before) & self.mask
    }
}

impl RoleValues {
    pub fn get(&self, role: Role) -> Option<Reading> {
        self.readings[role as usize]
    }

    pub fn forget(&mut self, role: Role) {
        self.readings[role as usize] = None;
    }

    pub fn value(&self, role: Role) -> Option<u64> {
        self.get(role).map(|reading| reading.value)
    }
}

impl<'a> Decoder<'a> {
    /// A decoder of the first `length` of `bytes`, which start `origin` bits into their packet.
    pub fn new(
        bytes: &'a [u8],
        length: usize,
        origin: u64,
        registers: &'a mut [i128],
        clock: u64,
    ) -> Self {
        let (end, out, marks) = (8 * length as u64, Output::default(), RoleValues::default());
        Self { bytes, at: 0, end, origin, order: None, out, registers, marks, clock }
    }

    /// Reads an event's header if it has the usual form, and gives the id in it.
    #[inline(always)]
    pub fn quick_header(&mut self, header: &QuickHeader) -> Option<u64> {
        let at = self.at + self.padding(header.alignment);
        let bytes = self.bytes.get((at / 8) as usize..)?.first_chunk::<REACH>()?;
        if !at.is_multiple_of(8) || at + header.bits > self.end || !header.fits(bytes) {
            return None;
        }
        (self.at, self.order) = (at + header.bits, None);
        self.clock =
            Reading { value: header.time.read(bytes), mask: header.time.mask }.after(self.clock);
        Some(header.id.read(bytes))
    }

    /// Runs `ops` for the record or element whose fixed part is at `base` of the output.
    #[inline(always)]
    pub fn run(&mut self, ops: &[Op], base: usize) -> Result<(), Fault> {
        for op in ops {
            if let Op::Copy { to, length } = *op {
                let bytes = self.take(length.into())?;
                self.out.put(base + to as usize, bytes);
            } else if let Op::String { to } = *op {
                let length = find_nul(self.rest()).ok_or(Fault::Short(self.end + 8))?;
                let text = &self.take(length as u64 + 1)?[..length];
                self.out.append(
                    base + to as usize,
                    text,
                    (length + 1).next_multiple_of(STRING_UNIT),
                )?;
            } else {
                self.step(op, base)?;
            }
        }
        Ok(())
    }

    #[inline(never)]
    pub fn run_apart(&mut self, ops: &[Op], base: usize) -> Result<(), Fault> {
        self.run(ops, base)
    }

    #[inline(never)]
    fn step(&mut self, op: &Op, base: usize) -> Result<(), Fault> {
        match *op {
            Op::Align(alignment) => self.skip(self.padding(alignment)).map(drop),
            Op::Skip(bits) => self.skip(bits).map(drop),
            Op::Number(ref number) => self.number(number, base),
            Op::Wide { to, bits, order } => self.wide(base + to as usize, bits, order),
            Op::Bytes { to, count, encoding } => self.sized(base + to as usize, count, encoding),
            Op::Uuid => self.take(16).map(|uuid| self.marks.uuid = uuid.try_into().ok()),
            Op::Array(ref array) => self.array(array, base),
            Op::Variant(ref variant) => self.variant(variant, base),
            Op::Copy { .. } | Op::String { .. } => self.run_apart(std::slice::from_ref(op), base),
        }
    }

    fn number(&mut self, number: &NumberOp, base: usize) -> Result<(), Fault> {
        let (value, width) = match number.bits {
            Some(bits) => (self.bits(bits, number.order)?, bits),
            None => self.leb128(number.signed)?,
        };
        let spare = 64 - width;
        let value = if number.is_reversed { value.reverse_bits() >> spare } else { value };
        for &role in &number.roles {
            let reading = Reading { value, mask: u64::MAX >> spare };
            self.marks.readings[role as usize] = Some(reading);
            if role == Role::Timestamp {
                self.clock = reading.after(self.clock);
            }
        }
        let value: i128 = match (number.signed, number.is_half) {
            (true, _) => ((value << spare) as i64 >> spare).into(),
            (_, true) => bits::from_half(value as u16).to_bits().into(),
            _ => value.into(),
        };
        if let Some(register) = number.register {
            self.registers[register as usize] = value;
        }
        if let Some((to, size)) = number.to {
            self.out.put(base + to as usize, &value.to_le_bytes()[..size.into()]);
        }
        Ok(())
    }

    fn wide(&mut self, to: usize, bits: u64, order: ByteOrder) -> Result<(), Fault> {
        self.need(bits)?;
        let length = bits.div_ceil(8) as usize;
        let start = self.out.claim(length)?;
        for step in 0..length {
            let index = if order == ByteOrder::Big { step } else { length - 1 - step };
            let width = if index == 0 { (bits - 1) % 8 + 1 } else { 8 };
            self.out.bytes[start + index] = self.bits(width as u8, order)? as u8;
        }
        self.out.point(to, start, length);
        Ok(())
    }

    fn count(&self, count: Count) -> Result<u64, Fault> {
        match count {
            Count::Fixed(count) => Ok(count),
            Count::Register(index) => {
                self.registers[index as usize].try_into().map_err(|_| Fault::NegativeLength)
            }
        }
    }

    fn sized(
        &mut self,
        to: usize,
        count: Option<Count>,
        encoding: Option<Encoding>,
    ) -> Result<(), Fault> {
        let encoding = encoding.unwrap_or(Encoding::UTF8);
        let length = match count {
            Some(count) => self.count(count)?,
            None => text::length(self.rest(), encoding).ok_or(Fault::Short(self.end + 8))?,
        };
        let bytes = self.take(length)?;
        let bytes = text::to_utf8(bytes, encoding);
        self.out.append(to, &bytes, bytes.len())
    }

    fn array(&mut self, array: &ArrayOp, base: usize) -> Result<(), Fault> {
        let (count, to) = (self.count(array.count)?, base + array.to as usize);
        self.need(count.saturating_mul(array.min_bits))?;
        let length = usize::try_from(count.saturating_mul(array.stride.into()))
            .map_err(|_| Fault::TooLarge)?;
        let start = if array.is_in_place { to } else { self.out.claim(length)? };
        if !array.is_in_place {
            self.out.point(to, start, length);
        }
        if is_plain_copy(&array.element, array.stride) {
            let bytes = self.take(length as u64)?;
            self.out.put(start, bytes);
        } else if !array.element.is_empty() {
            for element in (start..start + length).step_by(array.stride as usize) {
                self.run(&array.element, element)?;
            }
        }
        Ok(())
    }

    fn variant(&mut self, variant: &VariantOp, base: usize) -> Result<(), Fault> {
        let selector = self.registers[variant.register as usize];
        let chosen = variant.choices.iter().find(|(values, _)| values.contains(&selector));
        let index = match chosen {
            Some(&(_, index)) => index,
            None if variant.is_optional => 1,
            None if selector < 0 => {
                return Err(Fault::NoOption(true, selector.unsigned_abs() as u64));
            }
            None => return Err(Fault::NoOption(false, selector as u64)),
        };
        if let Some(to) = variant.to {
            self.out.put(base + to as usize, &index.to_le_bytes());
        }
        variant.options.get(index as usize).map_or(Ok(()), |ops| self.run_apart(ops, base))
    }
}
