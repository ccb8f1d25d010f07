//! From a syntax tree to expressions over a payload: names become offsets, and values get types.

use std::sync::Arc;

use tracemill_model::{Extent, Int, Kind};

use super::number::{INT, Number, Operator, Source};
use super::span::{Slot, Span};
use super::syntax::{Expr, Type};
use super::words::Words;
use crate::tracefs::Abi;
use crate::tracefs::c_type::{self, CType};
use crate::tracefs::format::Format;
use crate::tracefs::kernel_strings::KernelStrings;

/// What an expression stands for.
pub enum Operand {
    Number(Number),
    /// A pointer to something of unknown size, so that nothing can be added to it.
    Pointer(Number),
    /// Bytes of the payload, and the layout of their elements if that is known.
    Array(Span, Option<Int>),
    Words(Words),
}

/// The fields that an expression depends on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reads {
    Nothing,
    Only(Slot),
    More,
}

/// Every method returns `None` for an expression whose value cannot be known.
pub struct Lowering<'a> {
    format: &'a Format,
    strings: &'a Arc<KernelStrings>,
    pub abi: Abi,
    /// What was read since this was last reset.
    pub reads: Reads,
    /// Whether an unknown name counts as 0, and if so, whether one has.
    zeroed_name: Option<bool>,
}

impl<'a> Lowering<'a> {
    pub fn new(format: &'a Format, abi: Abi, strings: &'a Arc<KernelStrings>) -> Self {
        Self { format, strings, abi, reads: Reads::Nothing, zeroed_name: None }
    }

    pub fn unsigned_long(&self) -> CType {
        CType::new(self.abi.long_size, false)
    }

    pub fn number(&mut self, expr: &Expr<'_>) -> Option<Number> {
        self.operand(expr)?.into_number()
    }

    /// The argument of a plain `%p`. As in perf, kernel variables count as 0, so that the address
    /// of a page shows as its frame number.
    pub fn address(&mut self, expr: &Expr<'_>) -> Option<Number> {
        self.zeroed_name = Some(false);
        let address = self.number(expr);
        self.zeroed_name = None;
        Some(address?.convert(self.unsigned_long()))
    }

    pub fn span(&mut self, expr: &Expr<'_>) -> Option<Span> {
        match self.operand(expr)? {
            Operand::Array(span, _) => Some(span),
            _ => None,
        }
    }

    pub fn words(&mut self, expr: &Expr<'_>) -> Option<Words> {
        self.operand(expr).and_then(|operand| self.to_words(operand))
    }

    fn to_words(&self, operand: Operand) -> Option<Words> {
        match operand {
            Operand::Words(words) => Some(words),
            Operand::Array(span, _) => Some(Words::Field(span)),
            Operand::Number(address) | Operand::Pointer(address) => match address.as_constant() {
                Some(0) => Some(Words::Constant(b"(null)".into())),
                _ => (address.c_type.size == self.abi.long_size).then(|| {
                    Words::Pointer(address.convert(self.unsigned_long()), self.strings.clone())
                }),
            },
        }
    }

    pub fn operand(&mut self, expr: &Expr<'_>) -> Option<Operand> {
        Some(Operand::Number(match expr {
            Expr::Integer(integer) => {
                Number::constant(integer.value as i64, integer.c_type(self.abi.long_size))
            }
            Expr::String(bytes) => return Some(Operand::Words(Words::Constant(bytes.clone()))),
            Expr::Name(name) => self.name(name)?,
            Expr::Field(name) => return self.field(name),
            Expr::Unary(b'&', of) => return self.address_of(of),
            Expr::Unary(b'*', array) => self.element(array, Number::constant(0, INT))?,
            Expr::Unary(sign, of) => unary(*sign, self.number(of)?)?,
            Expr::Chain(first, rest) => self.chain(first, rest)?,
            Expr::Choice(choice) => return self.choice(choice),
            Expr::Index(pair) => self.number(&pair[1]).and_then(|at| self.element(&pair[0], at))?,
            Expr::Cast(to, of) => return self.cast(to, of),
            Expr::SizeOf(of) => Number::constant(self.size_of(of)?.into(), self.unsigned_long()),
            Expr::Call(name, arguments) => return self.call(name, arguments),
            Expr::Braces(_) => return None,
        }))
    }

    /// Lowers `expr` only to learn about it: it is not evaluated, so it reads nothing.
    pub fn unevaluated(&mut self, expr: &Expr<'_>) -> Option<Operand> {
        let reads = self.reads;
        let operand = self.operand(expr);
        self.reads = reads;
        operand
    }

    fn name(&mut self, name: &str) -> Option<Number> {
        if let Some(value) = known_constant(name) {
            return Some(Number::constant(value, INT));
        }
        *self.zeroed_name.as_mut()? = true;
        Some(Number::constant(0, self.unsigned_long()))
    }

    pub fn field(&mut self, name: &str) -> Option<Operand> {
        let (field, type_name) = self.format.declared().find(|(field, _)| field.name == name)?;
        let offset = field.offset.try_into().ok()?;
        let element = match &field.kind {
            &Kind::Int(int) => {
                let slot = Slot { offset, int };
                let alone = self.reads == Reads::Nothing || self.reads == Reads::Only(slot);
                self.reads = if alone { Reads::Only(slot) } else { Reads::More };
                return Some(typed(Number::new(Source::Field(slot), int.into()), type_name));
            }
            Kind::Text => Some(Int::new(1, true, self.abi.order)),
            Kind::Array { element, .. } => match element.kind {
                Kind::Int(int) => Some(int),
                _ => None,
            },
            _ => None,
        };
        self.reads = Reads::More;
        Some(Operand::Array(Span { offset, extent: field.extent }, element))
    }

    fn address_of(&mut self, of: &Expr<'_>) -> Option<Operand> {
        let Expr::Field(name) = of else { return None };
        let operand = self.field(name)?;
        self.reads = Reads::More;
        if let Operand::Array(..) = operand {
            return Some(operand);
        }
        let Slot { offset, int } = operand.into_number()?.as_field()?;
        Some(Operand::Array(Span { offset, extent: Extent::Fixed(int.size.into()) }, Some(int)))
    }

    fn element(&mut self, array: &Expr<'_>, index: Number) -> Option<Number> {
        let Operand::Array(span, Some(int)) = self.operand(array)? else { return None };
        let size = i64::from(int.size);
        let source = match (span.extent, index.as_constant()) {
            (Extent::Fixed(length), Some(at)) if (0..i64::from(length) / size).contains(&at) => {
                let offset = (i64::from(span.offset) + at * size).try_into().ok()?;
                Source::Field(Slot { offset, int })
            }
            _ => Source::Element(span, int, Box::new(index)),
        };
        Some(Number::new(source, int.into()))
    }

    fn chain(&mut self, first: &Expr<'_>, rest: &[(Operator, Expr<'_>)]) -> Option<Number> {
        let mut left = self.operand(first)?;
        for (operator, right) in rest {
            let right = self.operand(right)?;
            // Once a name has counted as 0 the address is only nominal, and perf does not scale.
            let scales = matches!(operator, Operator::Add | Operator::Subtract)
                && self.zeroed_name != Some(true);
            if scales && [&left, &right].iter().any(|side| matches!(side, Operand::Pointer(_))) {
                return None;
            }
            left = Operand::Number(left.into_number()?.binary(*operator, right.into_number()?)?);
        }
        left.into_number()
    }

    fn choice(&mut self, [condition, yes, no]: &[Expr<'_>; 3]) -> Option<Operand> {
        let condition = self.number(condition)?;
        let (yes, no) = match condition.as_constant() {
            Some(0) => (self.unevaluated(yes), self.operand(no)),
            Some(_) => (self.operand(yes), self.unevaluated(no)),
            None => (self.operand(yes), self.operand(no)),
        };
        use Operand::{Number as Plain, Pointer};
        Some(match (yes, no, condition.as_constant()) {
            (Some(Plain(yes)), Some(Plain(no)), _) => Plain(Number::choice(condition, yes, no)),
            (Some(Plain(yes) | Pointer(yes)), Some(Plain(no) | Pointer(no)), _) => {
                Pointer(Number::choice(condition, yes, no))
            }
            (_, taken, Some(0)) | (taken, _, Some(_)) => taken?,
            (yes, no, None) => {
                let options = [self.to_words(yes?)?, self.to_words(no?)?];
                Operand::Words(Words::Choice(condition, Box::new(options)))
            }
        })
    }

    fn cast(&mut self, to: &Type<'_>, of: &Expr<'_>) -> Option<Operand> {
        let operand = self.operand(of)?;
        let name = match to {
            Type::Named(name) => *name,
            Type::Of(like) => {
                let to = self.unevaluated(like)?.into_number()?.c_type;
                return Some(Operand::Number(operand.into_number()?.convert(to)));
            }
        };
        let number = match (operand, name.strip_suffix('*')) {
            (Operand::Array(span, _), Some(element)) => {
                let layout = |to: CType| Int::new(to.size, to.signed, self.abi.order);
                return Some(Operand::Array(span, self.c_type(element).map(layout)));
            }
            (words @ Operand::Words(_), Some(_)) => return Some(words),
            (operand, _) => operand.into_number()?,
        };
        let number = match self.c_type(name) {
            Some(_) if matches!(name, "bool" | "_Bool") => unary(b'!', unary(b'!', number)?)?,
            Some(to) => number.convert(to),
            // Flags are cast to a type of their own, which holds them whatever its size.
            None => number.as_constant().filter(|&flag| flag >> 31 == 0).and(Some(number))?,
        };
        Some(typed(number, name))
    }

    /// The type called `name`. One that varies between kernels is known if a field has it.
    fn c_type(&self, name: &str) -> Option<CType> {
        CType::named(name, self.abi.long_size).or_else(|| {
            self.format.declared().find_map(|(field, type_name)| match field.kind {
                Kind::Int(int) if type_name == name.trim_end() => Some(int.into()),
                _ => None,
            })
        })
    }

    fn size_of(&mut self, of: &Type<'_>) -> Option<u32> {
        match of {
            Type::Named(name) => Some(self.c_type(name)?.size.into()),
            Type::Of(expr) => match (self.unevaluated(expr)?, &**expr) {
                (Operand::Array(Span { extent: Extent::Fixed(size), .. }, _), Expr::Field(_)) => {
                    Some(size)
                }
                (operand, _) => Some(operand.into_number()?.c_type.size.into()),
            },
        }
    }
}

impl Operand {
    pub fn into_number(self) -> Option<Number> {
        match self {
            Self::Number(number) | Self::Pointer(number) => Some(number),
            Self::Array(..) | Self::Words(_) => None,
        }
    }
}

/// `number` as a value of the type `name`. A pointer to bytes adds as an integer does.
fn typed(number: Number, name: &str) -> Operand {
    let is_byte = |word| matches!(word, "void" | "char" | "unsigned" | "u8");
    match name.strip_suffix('*') {
        Some(target) if !c_type::words(target).all(is_byte) => Operand::Pointer(number),
        _ => Operand::Number(number),
    }
}

fn unary(sign: u8, of: Number) -> Option<Number> {
    let (operator, right) = match sign {
        b'-' => (Operator::Multiply, -1),
        b'~' => (Operator::Xor, -1),
        b'!' => (Operator::Equal, 0),
        _ => (Operator::Add, 0),
    };
    of.binary(operator, Number::constant(right, INT))
}

/// The constants that kernels before 4.1 left as names, and whose values have never changed.
fn known_constant(name: &str) -> Option<i64> {
    Some(match name {
        "false" | "NULL" | "HI_SOFTIRQ" | "HRTIMER_NORESTART" => 0,
        "true" | "TIMER_SOFTIRQ" | "HRTIMER_RESTART" => 1,
        "NET_TX_SOFTIRQ" => 2,
        "NET_RX_SOFTIRQ" => 3,
        "BLOCK_SOFTIRQ" => 4,
        "BLOCK_IOPOLL_SOFTIRQ" | "IRQ_POLL_SOFTIRQ" => 5,
        "TASKLET_SOFTIRQ" => 6,
        "SCHED_SOFTIRQ" => 7,
        "HRTIMER_SOFTIRQ" => 8,
        "RCU_SOFTIRQ" => 9,
        _ => return None,
    })
}
