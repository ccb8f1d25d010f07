//! The tracing data block, version 0.6: the recording machine's copy of tracefs.

use std::collections::BTreeMap;

use super::format::{Format, field_line};
use crate::Options;
use crate::encoder::Encoder;

const PAGE_SIZE: usize = 4096;

const HEADER_EVENT: &str = "# compressed entry header\n\
    \ttype_len    :    5 bits\n\
    \ttime_delta  :   27 bits\n\
    \tarray       :   32 bits\n\n\
    \tpadding     : type == 29\n\
    \ttime_extend : type == 30\n\
    \ttime_stamp : type == 31\n\
    \tdata max type_len  == 28\n";

pub(crate) fn tracing_data(options: &Options, formats: &[Format]) -> Vec<u8> {
    let mut out = options.encoder();
    out.raw(b"\x17\x08\x44tracing").c_string("0.6");
    out.u8(options.big_endian.into()).u8(options.long_size as u8).u32(PAGE_SIZE as u32);
    headers(options, &mut out);
    out.u32(0); // No formats of ftrace's own.
    systems(formats, &mut out);
    out.u32(0).u32(0).u64(0); // No kallsyms, printk formats or saved command lines.
    out.bytes
}

pub(crate) fn headers(options: &Options, out: &mut Encoder) {
    sized_text(out.c_string("header_page"), &header_page(options.long_size));
    sized_text(out.c_string("header_event"), HEADER_EVENT);
}

pub(crate) fn systems(formats: &[Format], out: &mut Encoder) {
    let mut systems = BTreeMap::<&str, Vec<&Format>>::new();
    for format in formats {
        systems.entry(&format.system).or_default().push(format);
    }
    out.u32(systems.len() as u32);
    for (system, formats) in systems {
        out.c_string(system).u32(formats.len() as u32);
        for format in formats {
            sized_text(out, &format.text);
        }
    }
}

fn sized_text(out: &mut Encoder, text: &str) {
    out.u64(text.len() as u64).raw(text.as_bytes());
}

fn header_page(long_size: usize) -> String {
    let data_offset = 8 + long_size;
    [
        field_line(" u64 timestamp", 0, 8, false),
        field_line(" local_t commit", 8, long_size, true),
        field_line(" int overwrite", 8, 1, true),
        field_line(" char data", data_offset, PAGE_SIZE - data_offset, true),
    ]
    .concat()
}
