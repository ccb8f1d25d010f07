//! The kernel's words for thread states and soft interrupts, which its own formats carry and CTF
//! does not.

use std::sync::Arc;

use tracemill_model::{Event, EventType, Setting, Symbols, Template, Text, Tracer};

use super::environment;

/// With a number after it, the setting that has the letters of that `prev_state`.
pub const STATE_SETTING: &str = "prev_state_";
const SOFT_INTERRUPTS: [&str; 10] =
    ["HI", "TIMER", "NET_TX", "NET_RX", "BLOCK", "IRQ_POLL", "TASKLET", "SCHED", "HRTIMER", "RCU"];

#[derive(Debug)]
struct Labels {
    /// The letter of each bit of a state, from the lowest. `+` marks a preemption.
    letters: &'static str,
    /// What a converted trace says of its states.
    stated: Vec<(i64, String)>,
}

pub fn labels(event_type: &EventType, tracer: &Tracer) -> Option<Arc<dyn Template>> {
    let name = event_type.short_name();
    if name != "sched_switch" && !name.contains("softirq_") {
        return None;
    }
    let stated = tracer.environment.iter().filter_map(|(key, setting)| match setting {
        Setting::Text(letters) => {
            Some((key.strip_prefix(STATE_SETTING)?.parse().ok()?, letters.clone()))
        }
        Setting::Number(_) => None,
    });
    let release = environment::machine(tracer).kernel.unwrap_or_default();
    let mut numbers =
        release.split(|character: char| !character.is_ascii_digit()).map(str::parse::<u32>);
    let letters = match (numbers.next(), numbers.next()) {
        (Some(Ok(..=2)), _) | (Some(Ok(3)), Some(Ok(..=8))) => "SDTtZXxKW+",
        (Some(Ok(3)), _) | (Some(Ok(4)), Some(Ok(..=1))) => "SDTtZXxKWP+",
        (Some(Ok(4)), Some(Ok(..=13))) => "SDTtZXxKWPN++",
        // Some tracers go on storing the kernel's own bits, in which the ninth is never alone.
        _ => "SDTtXZPI+WN++",
    };
    Some(Arc::new(Labels { letters, stated: stated.collect() }))
}

impl Template for Labels {
    fn write(&self, _: &Event<'_>, _: &Symbols, _: &mut Text) -> Option<()> {
        None
    }

    fn label(&self, field: &str, value: i64) -> Option<String> {
        if field == "vec" {
            return SOFT_INTERRUPTS.get(usize::try_from(value).ok()?).map(|&name| name.into());
        } else if field != "prev_state" {
            return None;
        } else if let Some((_, letters)) = self.stated.iter().find(|(stated, _)| *stated == value) {
            return Some(letters.clone());
        }
        let set = (0..self.letters.len()).filter(|bit| value >> bit & 1 == 1);
        let letters: Vec<_> = set.map(|bit| &self.letters[bit..=bit]).collect();
        match letters[..] {
            [] => (value == 0).then(|| "R".into()),
            ["+"] => Some("R+".into()),
            ["D", "+"] if value == 0x102 => Some("D|K".into()),
            [.., "+"] => Some(format!("{}+", letters[..letters.len() - 1].join("|"))),
            _ => Some(letters.join("|")),
        }
    }
}
