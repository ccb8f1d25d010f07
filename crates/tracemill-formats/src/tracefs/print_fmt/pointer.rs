//! The kernel's extensions of `%p` that show the bytes pointed to.

use std::net::Ipv6Addr;

use tracemill_model::{ByteOrder, Text};

use super::words::hex_bytes;

const AF_INET: u16 = 2;
const AF_INET6: u16 = 10;

#[derive(Clone, Copy, Debug)]
pub enum Pointee {
    /// `%pM` and `%pm`.
    Mac { separator: &'static str, reversed: bool },
    /// `%pI4` and `%pi4`.
    Ipv4 { style: IpStyle, reversed: bool },
    /// `%pI6` and `%pi6`.
    Ipv6(IpStyle),
    /// `%pIS` and `%piS`: a `struct sockaddr`.
    Socket { style: IpStyle, port: bool, order: ByteOrder },
    /// `%pU`.
    Uuid { little_endian: bool, upper_case: bool },
    /// `%*ph`: as many bytes as the width says.
    Buffer { separator: &'static str },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IpStyle {
    Plain,
    /// Every leading zero, and for IPv6 no colons.
    Contiguous,
    Compressed,
}

impl Pointee {
    /// What the letters after `%p` ask for, in a kernel of this byte order.
    pub fn parse(extension: &[u8], order: ByteOrder) -> Option<Self> {
        let only = |options: &[u8], allowed: &[u8]| options.iter().all(|o| allowed.contains(o));
        let style = match extension {
            [b'i', ..] => IpStyle::Contiguous,
            _ if extension.contains(&b'c') => IpStyle::Compressed,
            _ => IpStyle::Plain,
        };
        Some(match extension {
            b"M" | b"MR" => Self::Mac { separator: ":", reversed: extension == b"MR" },
            b"MF" => Self::Mac { separator: "-", reversed: false },
            b"m" | b"mR" => Self::Mac { separator: "", reversed: extension == b"mR" },
            [b'I' | b'i', b'4', option @ ..] if only(option, b"hnbl") => {
                let reversed = option == b"l" || (option == b"h" && order == ByteOrder::Little);
                Self::Ipv4 { style, reversed }
            }
            b"I6" | b"i6" | b"I6c" => Self::Ipv6(style),
            [b'I' | b'i', b'S', options @ ..] if only(options, b"pc") => {
                Self::Socket { style, port: options.contains(&b'p'), order }
            }
            [b'U', option @ ..] if only(option, b"bBlL") => Self::Uuid {
                little_endian: option.eq_ignore_ascii_case(b"l"),
                upper_case: option.first().is_some_and(u8::is_ascii_uppercase),
            },
            b"h" => Self::Buffer { separator: " " },
            b"hC" => Self::Buffer { separator: ":" },
            b"hD" => Self::Buffer { separator: "-" },
            b"hN" => Self::Buffer { separator: "" },
            _ => return None,
        })
    }

    /// `None` if `bytes` is too short, or is not what was expected.
    pub fn write(self, bytes: &[u8], width: usize, out: &mut Text) -> Option<()> {
        match self {
            Self::Mac { separator, reversed } => {
                hex_bytes(&ordered::<6>(bytes, reversed)?, separator, out);
            }
            Self::Ipv4 { style, reversed } => ipv4(ordered(bytes, reversed)?, style, out),
            Self::Ipv6(style) => ipv6(*bytes.first_chunk()?, style, out),
            Self::Socket { style, port, order } => {
                match order.u16(bytes, 0)? {
                    AF_INET => ipv4(*bytes.get(4..)?.first_chunk()?, style, out),
                    AF_INET6 => {
                        out.raw(if port { "[" } else { "" });
                        ipv6(*bytes.get(8..)?.first_chunk()?, style, out);
                        out.raw(if port { "]" } else { "" });
                    }
                    _ => return None,
                }
                if port {
                    out.raw(":");
                    out.unsigned(ByteOrder::Big.u16(bytes, 2)?.into());
                }
            }
            Self::Uuid { little_endian, upper_case } => {
                uuid(*bytes.first_chunk()?, little_endian, upper_case, out);
            }
            // The kernel shows at most 64 bytes.
            Self::Buffer { separator } => hex_bytes(bytes.get(..width.min(64))?, separator, out),
        }
        Some(())
    }
}

fn ordered<const N: usize>(bytes: &[u8], reversed: bool) -> Option<[u8; N]> {
    let mut bytes = *bytes.first_chunk::<N>()?;
    if reversed {
        bytes.reverse();
    }
    Some(bytes)
}

fn ipv4(address: [u8; 4], style: IpStyle, out: &mut Text) {
    let width = if style == IpStyle::Contiguous { 3 } else { 1 };
    out.separated(".", address, |out, byte| out.zero_padded(byte.into(), width));
}

fn ipv6(address: [u8; 16], style: IpStyle, out: &mut Text) {
    match style {
        IpStyle::Plain => out.separated(":", address.chunks(2), Text::hex_bytes),
        IpStyle::Contiguous => out.hex_bytes(&address),
        IpStyle::Compressed => out.display(Ipv6Addr::from(address)),
    }
}

fn uuid(mut bytes: [u8; 16], little_endian: bool, upper_case: bool, out: &mut Text) {
    out.separated("-", [0..4, 4..6, 6..8, 8..10, 10..16], |out, range| {
        let is_number = range.end <= 8;
        let group = &mut bytes[range];
        if little_endian && is_number {
            group.reverse();
        }
        if upper_case {
            group.iter().for_each(|byte| out.display(format_args!("{byte:02X}")));
        } else {
            out.hex_bytes(group);
        }
    });
}
