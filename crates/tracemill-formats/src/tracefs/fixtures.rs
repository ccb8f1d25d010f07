//! Formats, tracing data and events for tests.

use std::sync::Arc;

use tracemill_model::{Batch, Block, ByteOrder, Entry, Event, EventType};

/// A `format` file whose fields, each a declaration and a size, follow each other with no gaps.
pub fn format_file(name: &str, id: u64, fields: &[(&str, u32)], print_fmt: &str) -> String {
    let mut text = format!("name: {name}\nID: {id}\nformat:\n");
    let mut offset = 0;
    for (declaration, size) in fields {
        text += &format!("\tfield:{declaration};\toffset:{offset};\tsize:{size};\n");
        offset += size;
    }
    text + &format!("\nprint fmt: {print_fmt}\n")
}

/// Tracing data from a 64-bit kernel, with `formats` in the system `test`.
pub fn tracing_data(order: ByteOrder, formats: &[&str], printk_formats: &str) -> Vec<u8> {
    let number = |value: usize, size: usize| match order {
        ByteOrder::Little => (value as u64).to_le_bytes()[..size].to_vec(),
        ByteOrder::Big => (value as u64).to_be_bytes()[8 - size..].to_vec(),
    };
    let sized = |text: &str, size| [number(text.len(), size), text.into()].concat();
    [
        b"\x17\x08\x44tracing0.5\0".to_vec(),
        vec![u8::from(order == ByteOrder::Big), 8],
        number(4096, 4),
        b"header_page\0".to_vec(),
        sized("\tfield: local_t commit;\toffset:8;\tsize:8;\tsigned:1;\n", 8),
        b"header_event\0".to_vec(),
        sized("", 8),
        number(0, 4),
        number(1, 4),
        b"test\0".to_vec(),
        number(formats.len(), 4),
        formats.iter().flat_map(|format| sized(format, 8)).collect(),
        sized("", 4),
        sized(printk_formats, 4),
    ]
    .concat()
}

/// Calls `read` on an event that has this type and payload.
pub fn with_event<T>(of: &EventType, payload: &[u8], read: impl FnOnce(&Event<'_>) -> T) -> T {
    let mut block = Block::default();
    block.bytes = payload.to_vec();
    let entry = Entry { end: payload.len() as u32, ..Entry::default() };
    let batch = Batch::new([Arc::new(of.clone())].into(), vec![Arc::new(block)], vec![entry]);
    read(&batch.events().next().unwrap())
}
