//! A sample with a stack, as the kernel writes it and as the file has it.
//!
//! ```text
//! kernel:  front | chain | payload | registers | stack bytes | cgroup
//! file:    front | chain, unwound | payload | a futex's operation and value | cgroup
//! ```

use perf_event_open_sys::bindings as sys;

use super::events::{ARCH, Chain, PREEMPTED};
use crate::session::records::word;

const ABI_64: u64 = sys::PERF_SAMPLE_REGS_ABI_64 as u64;

#[derive(Default)]
pub struct Sample<'a> {
    chain: Chain,
    /// The header, the id, the thread, the time, the CPU and any period.
    front: &'a [u8],
    /// The kernel's own call chain, with its markers.
    pub frames: &'a [[u8; 8]],
    /// With its length.
    payload: &'a [u8],
    /// Those of [`Chain::registers`], if the thread is one of 64 bits in user space.
    pub registers: &'a [u8],
    pub stack: &'a [u8],
    back: &'a [u8],
}

impl<'a> Sample<'a> {
    /// Takes apart `rest`, a sample whose front has `front` bytes.
    #[inline]
    pub fn parse(mut rest: &'a [u8], chain: Chain, front: usize) -> Option<Self> {
        let is_bare = word(rest, 8) & PREEMPTED != 0;
        let mut sample = Self { chain, front: rest.split_off(..front)?, ..Self::default() };
        if !is_bare {
            let count = take_word(&mut rest)? as usize;
            sample.frames = rest.split_off(..count.checked_mul(8)?)?.as_chunks().0;
        }
        if chain != Chain::Clock {
            sample.payload =
                rest.split_off(..4 + u32::from_ne_bytes(*rest.first_chunk()?) as usize)?;
        }
        if !is_bare && chain.registers() != 0 {
            let abi = take_word(&mut rest)?;
            let count = if abi == 0 { 0 } else { chain.registers().count_ones() as usize };
            let registers = rest.split_off(..8 * count)?;
            sample.registers = if abi == ABI_64 { registers } else { &[] };
            if let size @ 1.. = take_word(&mut rest)? as usize {
                let stack = rest.split_off(..size)?;
                sample.stack = stack.get(..take_word(&mut rest)? as usize)?;
            }
        }
        Some(Self { back: rest, ..sample })
    }

    /// Appends the sample with `frames` for its chain. Only if it `is_in_futex` are any registers kept.
    #[inline]
    pub fn write(&self, frames: &[u64], is_in_futex: bool, out: &mut Vec<u8>) {
        let start = out.len();
        let put = |out: &mut Vec<u8>, word: u64| out.extend_from_slice(&word.to_ne_bytes());
        out.extend_from_slice(&self.front[..8]);
        put(out, word(self.front, 8) & !PREEMPTED);
        if self.chain == Chain::Clock {
            // The first word of a chain is a marker.
            put(out, frames.get(1).copied().unwrap_or(0));
        }
        out.extend_from_slice(&self.front[16..]);
        put(out, frames.len() as u64);
        out.extend(frames.iter().flat_map(|frame| frame.to_ne_bytes()));
        out.extend_from_slice(self.payload);
        match ARCH.filter(|_| self.chain == Chain::Sleep) {
            Some(arch) if is_in_futex && !self.registers.is_empty() => {
                put(out, ABI_64);
                // The arguments have the lowest numbers, and so come first.
                let mut numbers = arch.argument_registers();
                let address = numbers[0];
                numbers.sort_unstable();
                for (index, number) in numbers.into_iter().enumerate() {
                    // The kernel reads only the low half, so the high one could hold anything.
                    let value = word(self.registers, 8 * index) as u32;
                    put(out, if number == address { 0 } else { value.into() });
                }
            }
            Some(_) => put(out, 0),
            None => {}
        }
        out.extend_from_slice(self.back);
        let size = (out.len() - start) as u16;
        out[start + 6..start + 8].copy_from_slice(&size.to_ne_bytes());
    }
}

#[inline]
fn take_word(rest: &mut &[u8]) -> Option<u64> {
    rest.split_off(..8).map(|bytes| word(bytes, 0))
}
