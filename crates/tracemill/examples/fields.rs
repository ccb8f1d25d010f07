//! Decodes every field of every event, and prints a checksum of them. The benchmark times this.
//!
//! ```text
//! cargo run --release --example fields -- examples/noisy-neighbour.perf.data.zst
//! ```

use tracemill::Value;

#[inline(always)]
fn checksum(value: Value<'_>) -> u64 {
    match value {
        Value::Signed(number) => number as u64,
        Value::Unsigned(number, _) => number,
        Value::Float(number) => number.to_bits(),
        Value::Text(bytes) | Value::Bytes(bytes) => {
            bytes.len() as u64 + u64::from(*bytes.last().unwrap_or(&0))
        }
        _ => checksum_of_parts(value),
    }
}

fn checksum_of_parts(value: Value<'_>) -> u64 {
    match value {
        Value::Array(elements) => elements.iter().map(checksum).fold(0, u64::wrapping_add),
        Value::Struct(members) | Value::Variant(members) => {
            members.iter().map(|(_, member)| checksum(member)).fold(0, u64::wrapping_add)
        }
        Value::Reference(reference) => reference.resolve().is_some().into(),
        _ => value.as_i128().unwrap_or(0) as u64,
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let path = std::env::args_os().nth(1).ok_or("usage: fields TRACE")?;
    let (mut fields, mut sum) = (0u64, 0u64);
    for batch in tracemill::open(path)? {
        for event in batch?.events() {
            // These are the packet's fields and the contexts as well as the payload.
            event.each_value(
                #[inline(always)]
                |_, value| {
                    sum = sum.wrapping_add(checksum(value));
                    fields += 1;
                },
            );
            sum ^= event.time_ns().unwrap_or(0);
        }
    }
    println!("{fields} fields, checksum {sum:016x}");
    Ok(())
}
