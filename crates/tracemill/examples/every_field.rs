//! Decodes every field of every event, and prints a checksum. The benchmark times this.

use tracemill::Value;

fn main() -> tracemill::Result<()> {
    let path = std::env::args().nth(1).unwrap_or_else(|| "perf.data".into());
    let (mut events, mut sum) = (0u64, 0u64);
    for batch in tracemill::open(path)? {
        for event in batch?.events() {
            events += 1;
            event.each_value(
                #[inline(always)]
                |_, value| {
                    sum = sum.wrapping_add(match value {
                        Value::Signed(number) => number as u64,
                        Value::Unsigned(number, _) => number,
                        Value::Text(text) => text.len() as u64,
                        Value::Reference(reference) => reference.resolve().is_some().into(),
                        _ => 1,
                    });
                },
            );
        }
    }
    println!("{events} events, checksum {sum}");
    Ok(())
}
