//! From a copy of the top of a stack to its call chain.

/// As many as the kernel gives by default.
const MAX_FRAMES: usize = 127;

/// The machines whose stacks can be unwound. Both are little-endian.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arch {
    /// x86-64.
    X86_64,
    /// 64-bit Arm.
    Arm64,
}

/// How to get from a frame to its caller's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rule {
    /// The frame has no caller.
    Outermost,
    /// Nothing says how, so only a frame pointer can tell.
    Unknown,
    /// The caller's stack pointer is a register plus `offset`.
    Frame {
        /// Whether that register is the frame pointer, and not the stack pointer.
        is_from_fp: bool,
        /// What to add to it.
        offset: i64,
        /// Where the return address is, from the sum; `None` if it is in the link register.
        return_address: Option<i64>,
        /// Where the caller's frame pointer is, from the sum; `None` if it is unchanged.
        frame_pointer: Option<i64>,
    },
}

/// A thread's registers, and the bytes of its stack from the stack pointer up.
#[derive(Clone, Copy, Debug)]
pub struct StackCopy<'a> {
    /// Its machine.
    pub arch: Arch,
    /// The instruction pointer.
    pub ip: u64,
    /// The stack pointer.
    pub sp: u64,
    /// The frame pointer.
    pub fp: u64,
    /// The link register, on Arm.
    pub lr: Option<u64>,
    /// The bytes.
    pub bytes: &'a [u8],
}

impl Arch {
    /// The machine that `uname -m` calls `name`.
    pub fn named(name: &str) -> Option<Self> {
        match name {
            "x86_64" => Some(Self::X86_64),
            "aarch64" | "arm64" => Some(Self::Arm64),
            _ => None,
        }
    }

    /// perf's numbers for the registers with the first three arguments of a system call. Arm's
    /// first gets the result only as the call returns.
    pub fn argument_registers(self) -> [u32; 3] {
        match self {
            Self::X86_64 => [5, 4, 3],
            Self::Arm64 => [0, 1, 2],
        }
    }

    /// perf's numbers for the instruction, stack and frame pointers, and any link register.
    pub fn frame_registers(self) -> &'static [u32] {
        match self {
            Self::X86_64 => &[8, 7, 6],
            Self::Arm64 => &[32, 31, 29, 30],
        }
    }
}

impl<'a> StackCopy<'a> {
    /// The stack of a perf sample, whose `registers` are those of `mask`. `None` if some lack.
    #[inline]
    pub fn new(arch: Arch, mask: u64, registers: &[u8], bytes: &'a [u8]) -> Option<Self> {
        let mut values = arch.frame_registers().iter().map(|&number| {
            let index = (mask & ((1 << number) - 1)).count_ones();
            word(registers, 8 * u64::from(index)).filter(|_| mask >> number & 1 == 1)
        });
        let (ip, sp, fp) = (values.next()??, values.next()??, values.next()??);
        Some(Self { arch, ip, sp, fp, lr: values.next().flatten(), bytes })
    }

    /// Appends the call chain to `chain`, innermost first. Where the copy ends, `walked` takes
    /// over: the user frames that the kernel found by frame pointers, if it was asked to.
    ///
    /// `rule_at` gives `None` for an address at which there is no code. The chain ends there, so
    /// that no data from the stack can get into it.
    #[inline]
    pub fn unwind(
        &self,
        walked: &[u64],
        mut rule_at: impl FnMut(u64) -> Option<Rule>,
        chain: &mut Vec<u64>,
    ) {
        let (mut frame, end) = (*self, chain.len() + MAX_FRAMES);
        let Some(mut rule) = rule_at(frame.ip) else { return chain.push(frame.ip) };
        chain.push(frame.ip);
        while rule != Rule::Outermost && chain.len() < end {
            let Some(caller) = self.caller(&frame, rule) else {
                let rest = self.beyond(&frame, walked).unwrap_or_default().iter();
                let code = rest.take_while(|&&ip| rule_at(ip.wrapping_sub(1)).is_some());
                return chain.extend(code.take(end - chain.len()));
            };
            let Some(next) = rule_at(caller.ip.wrapping_sub(1)) else { return };
            chain.push(caller.ip);
            (frame, rule) = (caller, next);
        }
    }

    #[inline]
    fn caller(&self, frame: &Self, rule: Rule) -> Option<Self> {
        let (base, offset, return_address, frame_pointer) = match rule {
            Rule::Frame { is_from_fp, offset, return_address, frame_pointer } => (
                if is_from_fp { frame.fp } else { frame.sp },
                offset,
                return_address,
                frame_pointer,
            ),
            // On Arm a frame pointer does not show where the caller's frame starts.
            _ if self.arch == Arch::X86_64 => (frame.fp, 16, Some(-8), Some(-16)),
            _ => return None,
        };
        let sp = base.checked_add_signed(offset)?;
        let saved = |offset| self.read(sp.checked_add_signed(offset)?);
        let ip = match return_address {
            Some(offset) if sp > frame.sp => saved(offset)?,
            _ => frame.lr?,
        };
        // After an epilogue has restored the frame pointer, its slot is below the stack.
        let in_use = |&offset: &i64| sp.wrapping_add_signed(offset) >= frame.sp;
        let fp = frame_pointer.filter(in_use).map_or(Some(frame.fp), saved)?;
        // Arm may sign a return address in its highest bits.
        let ip = if self.arch == Arch::Arm64 { ip & ((1 << 48) - 1) } else { ip };
        Some(Self { ip, sp, fp, lr: None, ..*self })
    }

    /// The frames of `walked` beyond `frame`, if the kernel's walk came by its frame pointer.
    fn beyond<'w>(&self, frame: &Self, walked: &'w [u64]) -> Option<&'w [u64]> {
        let pointers = std::iter::successors(Some(self.fp), |&fp| self.read(fp));
        let passed = pointers.take(walked.len()).position(|fp| fp == frame.fp && fp >= frame.sp)?;
        walked.get(passed + 1..)
    }

    #[inline]
    fn read(&self, address: u64) -> Option<u64> {
        word(self.bytes, address.checked_sub(self.sp)?)
    }
}

#[inline]
fn word(bytes: &[u8], at: u64) -> Option<u64> {
    bytes.get(usize::try_from(at).ok()?..)?.first_chunk().copied().map(u64::from_le_bytes)
}
