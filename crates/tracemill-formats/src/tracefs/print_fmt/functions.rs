//! The helper functions that the kernel offers to a `print fmt`.

use tracemill_model::{ByteOrder, Int, Literal, printable};

use super::lower::{Lowering, Operand};
use super::number::{INT, Number, Source};
use super::syntax::Expr;
use super::words::Words;
use crate::tracefs::c_type::CType;

/// A separator is repeated for each flag, so its length multiplies.
const MAX_SEPARATOR_BYTES: usize = 16;

impl Lowering<'_> {
    pub fn call(&mut self, name: &str, arguments: &[Expr<'_>]) -> Option<Operand> {
        if let ([Expr::Name(field)], Some(what)) = (arguments, name.strip_prefix("__get_")) {
            return self.dynamic(what.strip_prefix("rel_").unwrap_or(what), field);
        }
        if let Some(what) = name.strip_prefix("__print_") {
            return self.printed(what, arguments).map(Operand::Words);
        }
        Some(Operand::Number(match (name, arguments) {
            ("__builtin_expect", [value, _]) => self.number(value)?,
            ("__builtin_constant_p", [value]) => {
                let number = self.unevaluated(value).and_then(Operand::into_number);
                Number::constant(number.and_then(|n| n.as_constant()).is_some().into(), INT)
            }
            ("__builtin_choose_expr", [condition, yes, no]) => {
                let taken = if self.number(condition)?.as_constant()? != 0 { yes } else { no };
                return self.operand(taken);
            }
            (_, [value]) => {
                let (size, swaps) = byte_swap(name, self.abi.order)?;
                let value = self.number(value)?.convert(CType::new(size, false));
                if swaps { value.swap_bytes(size)? } else { value }
            }
            _ => return None,
        }))
    }

    fn dynamic(&mut self, what: &str, field: &str) -> Option<Operand> {
        let Operand::Array(span, _) = self.field(field)? else { return None };
        Some(match what {
            "str" => Operand::Array(span, Some(Int::new(1, true, self.abi.order))),
            "dynamic_array" | "sockaddr" => Operand::Array(span, None),
            "dynamic_array_len" => {
                Operand::Number(Number::new(Source::Length(span), CType::new(4, false)))
            }
            "bitmask" => Operand::Words(Words::Bitmask(span, self.abi)),
            "cpumask" => Operand::Words(Words::CpuList(span, self.abi)),
            _ => return None,
        })
    }

    fn printed(&mut self, what: &str, arguments: &[Expr<'_>]) -> Option<Words> {
        let (what, c_type) = match what.strip_suffix("_u64") {
            Some(what) => (what, CType::new(8, false)),
            None => (what, self.unsigned_long()),
        };
        Some(match (what, arguments) {
            ("flags", [value, Expr::String(separator), entries @ ..])
                if separator.len() <= MAX_SEPARATOR_BYTES =>
            {
                let mut names = self.names(entries, c_type)?;
                names.retain(|&(mask, _)| mask != 0);
                let separator = Literal::new(&printable(separator));
                Words::Flags(self.number(value)?.convert(c_type), separator, names)
            }
            ("symbolic", [value, entries @ ..]) => {
                Words::Symbolic(self.number(value)?.convert(c_type), self.names(entries, c_type)?)
            }
            ("hex", [bytes, count]) => Words::Hex(self.span(bytes)?, self.count(count)?, " "),
            ("hex_str", [bytes, count]) => Words::Hex(self.span(bytes)?, self.count(count)?, ""),
            ("array", [elements, count, size]) => {
                let size @ (1 | 2 | 4 | 8) = self.number(size)?.as_constant()? else { return None };
                let element = Int::new(size as u8, false, self.abi.order);
                Words::Array(self.span(elements)?, self.count(count)?, element)
            }
            _ => return None,
        })
    }

    pub fn count(&mut self, count: &Expr<'_>) -> Option<Number> {
        Some(self.number(count)?.convert(INT))
    }

    /// A table of `{ value, "name" }`, without the entries whose value is unknown.
    fn names(&mut self, entries: &[Expr<'_>], c_type: CType) -> Option<Vec<(u64, Literal)>> {
        let mut names = Vec::with_capacity(entries.len());
        for entry in entries {
            let Expr::Braces(entry) = entry else { return None };
            let (value, name) = match &entry[..] {
                [value, Expr::String(name)] => (value, name),
                // An entry with no name ends the table.
                [] => break,
                [_, name] if self.number(name)?.as_constant()? == 0 => break,
                _ => return None,
            };
            let value = self.unevaluated(value).and_then(Operand::into_number);
            if let Some(value) = value.and_then(|value| value.convert(c_type).as_constant()) {
                names.push((value as u64, Literal::new(&printable(name))));
            }
        }
        Some(names)
    }
}

/// For a function that converts between byte orders: the size that it works on, and whether it
/// swaps in a kernel of this `order`.
fn byte_swap(name: &str, order: ByteOrder) -> Option<(u8, bool)> {
    let size_of = |bits| match bits {
        "16" => Some(2),
        "32" => Some(4),
        "64" => Some(8),
        _ => None,
    };
    let name = name.trim_start_matches('_');
    let swappers = ["fswab", "swab", "arch_swab", "builtin_bswap"];
    if let Some(bits) = swappers.iter().find_map(|prefix| name.strip_prefix(prefix)) {
        return Some((size_of(bits)?, true));
    }
    let stored = match name {
        "ntohs" | "htons" => "be16",
        "ntohl" | "htonl" => "be32",
        _ => name.strip_suffix("_to_cpu").or(name.strip_prefix("cpu_to_"))?,
    };
    match stored.split_at_checked(2)? {
        ("be", bits) => Some((size_of(bits)?, order == ByteOrder::Little)),
        ("le", bits) => Some((size_of(bits)?, order == ByteOrder::Big)),
        _ => None,
    }
}
