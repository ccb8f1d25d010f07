//! What each event number means. Every version of the format renumbers the system events.

use std::ops::RangeInclusive;

pub const VERSIONS: RangeInclusive<u64> = 1..=10;
/// An item has ten bits for its event.
pub const NUMBERS: usize = 1024;
const FIRST_USER_NUMBER: usize = 512;
/// A version numbers from 0 those of these that it has. `NAME:3-9` is in versions 3 to 9, and a
/// plain name is in all.
const SYSTEM_EVENTS: &str = include_str!("numbering.txt");

/// What an item does to the reading.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// An event that means nothing to the reader.
    Plain,
    SwitchOut,
    Stack,
    SwitchIn,
    UptimeLow,
    UptimeHigh,
    Create,
    Begin,
    Terminate,
    /// An event whose stamp is not a time. The same holds for all the roles below.
    Untimed,
    ThreadId,
    ThreadName,
    Overflow,
    Processor,
    Tail,
    Head,
    Empty,
    Version,
    ProcessorMaximum,
    RingSize,
    Frequency,
    /// A piece of one of the strings that describe the target.
    Text,
}

#[derive(Debug)]
pub struct Numbering {
    pub names: Vec<String>,
    pub roles: Box<[Role; NUMBERS]>,
}

impl Numbering {
    pub fn new(version: u64) -> Self {
        let in_version = |entry: &'static str| {
            let Some((name, versions)) = entry.split_once(':') else { return Some(entry) };
            let (first, last) = versions.split_once('-')?;
            (first.parse().ok()?..=last.parse().ok()?).contains(&version).then_some(name)
        };
        let mut names: Vec<_> =
            SYSTEM_EVENTS.split_whitespace().filter_map(in_version).map(String::from).collect();
        names.extend((names.len()..FIRST_USER_NUMBER).map(|number| format!("SYSTEM_{number}")));
        names.extend((0..NUMBERS - FIRST_USER_NUMBER).map(|number| format!("USER_{number}")));
        Self { roles: Box::new(std::array::from_fn(|number| role(&names[number]))), names }
    }
}

fn role(name: &str) -> Role {
    match name.strip_prefix("PER_CPU_").unwrap_or(name) {
        "THREAD_SWITCH_OUT" => Role::SwitchOut,
        "THREAD_STACK_CURRENT" => Role::Stack,
        "THREAD_SWITCH_IN" => Role::SwitchIn,
        "UPTIME_LOW" => Role::UptimeLow,
        "UPTIME_HIGH" => Role::UptimeHigh,
        "THREAD_CREATE" => Role::Create,
        "THREAD_BEGIN" => Role::Begin,
        "THREAD_TERMINATE" => Role::Terminate,
        "DISCARD" | "TIME_ADJUSTMENT" | "UNRELIABLE_TIME" => Role::Untimed,
        "THREAD_ID" => Role::ThreadId,
        "THREAD_NAME" => Role::ThreadName,
        "OVERFLOW" => Role::Overflow,
        "PROCESSOR" => Role::Processor,
        "TAIL" => Role::Tail,
        "HEAD" => Role::Head,
        "EMPTY" => Role::Empty,
        "VERSION" => Role::Version,
        "PROCESSOR_MAXIMUM" => Role::ProcessorMaximum,
        "COUNT" => Role::RingSize,
        "FREQUENCY" => Role::Frequency,
        "ARCH" | "MULTILIB" | "BSP" | "VERSION_CONTROL_KEY" | "TOOLS" => Role::Text,
        _ => Role::Plain,
    }
}
