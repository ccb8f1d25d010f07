//! Writes a history as LTTng's kernel tracer would: CTF 1.8, with a stream for each CPU.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;

use crate::encoder::Encoder;
use crate::simulator::Record;
use crate::{Kernel, Truth};

const METADATA: &str = r#"/* CTF 1.8 */
typealias integer { size = 32; align = 8; } := u32;
typealias integer { size = 64; align = 8; } := u64;
trace { major = 1; minor = 8; byte_order = le; packet.header := struct { u32 magic; }; };
env { domain = "kernel"; tracer_name = "lttng-modules"; tracer_major = 2; tracer_minor = 13; };
clock { name = monotonic; freq = 1000000000; };
typealias integer { size = 64; align = 8; map = clock.monotonic.value; } := time;
stream {
    packet.context := struct {
        time timestamp_begin; time timestamp_end; u64 content_size; u64 packet_size;
        u64 packet_seq_num; u64 events_discarded; u32 cpu_id;
    };
    event.header := struct { u32 id; time timestamp; };
};
event { name = sched_switch; id = 0; fields := struct { u32 prev_tid; u32 prev_state; u32 next_tid; }; };
event { name = sched_wakeup; id = 1; fields := struct { u32 tid; u32 target_cpu; }; };
"#;
const PACKET_HEADER: usize = 56;
const EVENTS_IN_A_PACKET: usize = 40;

/// Writes the switches and wakeups of `truth` into `folder`, with no index.
pub fn write(truth: &Truth, folder: &Path) -> io::Result<()> {
    std::fs::create_dir_all(folder)?;
    std::fs::write(folder.join("metadata"), METADATA)?;
    let mut streams = BTreeMap::<u32, Vec<_>>::new();
    for (time_ns, cpu, happening) in truth.records() {
        streams.entry(cpu).or_default().push((time_ns, happening));
    }
    for (cpu, events) in streams {
        let (mut out, mut begin_ns) = (Encoder::new(false), truth.first_ns);
        let packets: Vec<_> = events.chunks(EVENTS_IN_A_PACKET).collect();
        for (number, events) in packets.iter().enumerate() {
            // A packet is closed by the event that does not fit, or by the end of the session.
            let end_ns = packets.get(number + 1).map_or(truth.last_ns, |next| next[0].0);
            let content = encode(events);
            let bits = 8 * (PACKET_HEADER + content.len()) as u64;
            out.u32(0xc1fc_1fc1).u64(begin_ns).u64(end_ns).u64(bits).u64(bits);
            out.u64(number as u64).u64(0).u32(cpu).raw(&content);
            begin_ns = end_ns;
        }
        std::fs::write(folder.join(format!("channel0_{cpu}")), out.bytes)?;
    }
    Ok(())
}

fn encode(events: &[(u64, Record)]) -> Vec<u8> {
    let mut out = Encoder::new(false);
    for &(time_ns, happening) in events {
        match happening {
            Record::Switch { prev, state, next } => {
                let state = Kernel::Old.state_number(state) as u32 % 1024;
                out.u32(0).u64(time_ns).u32(prev).u32(state).u32(next)
            }
            Record::Wakeup { tid, target } => out.u32(1).u64(time_ns).u32(tid).u32(target),
        };
    }
    out.bytes
}
