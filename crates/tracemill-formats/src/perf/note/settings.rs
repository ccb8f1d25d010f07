//! The text of the note on a cgroup's settings: its path, then a `key value` line for each that is
//! known. The kernel allows no line break in a path.

use std::fmt::Write;
use std::str::FromStr;

use tracemill_model::{CgroupSettings, CpuSet, IoLimit, Update};

const NO_LIMIT: &str = "max";

pub(super) fn encode(path: &str, settings: &CgroupSettings) -> String {
    let CgroupSettings { weight, idle, burst_ns, cpuset, memory_high, memory_max, io_max } =
        settings;
    let devices = |limits: &Vec<IoLimit>| limits.iter().map(device).collect::<Vec<_>>().join(",");
    let values = [
        ("weight", weight.map(|weight| weight.to_string())),
        ("idle", idle.map(|idle| u8::from(idle).to_string())),
        ("burst_ns", burst_ns.map(|ns| ns.to_string())),
        ("cpuset", cpuset.as_ref().map(CpuSet::to_string)),
        ("memory_high", memory_high.map(limit)),
        ("memory_max", memory_max.map(limit)),
        ("io_max", io_max.as_ref().map(devices)),
    ];
    let mut text = String::from(path);
    for (key, value) in values {
        let _ = value.map(|value| write!(text, "\n{key} {value}"));
    }
    text
}

/// A line with an unknown key or a bad value is passed over.
pub(super) fn decode(text: &str) -> Update {
    let (path, lines) = text.split_once('\n').unwrap_or((text, ""));
    let value =
        |key: &str| lines.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(' '));
    let settings = CgroupSettings {
        weight: value("weight").and_then(number),
        idle: value("idle").and_then(number).map(|idle: u8| idle != 0),
        burst_ns: value("burst_ns").and_then(number),
        cpuset: value("cpuset").and_then(CpuSet::parse),
        memory_high: value("memory_high").and_then(parse_limit),
        memory_max: value("memory_max").and_then(parse_limit),
        io_max: value("io_max")
            .and_then(|list| list.split_terminator(',').map(parse_device).collect()),
    };
    Update::CgroupSettings { path: path.into(), settings: settings.into() }
}

fn limit(limit: Option<u64>) -> String {
    limit.map_or(NO_LIMIT.into(), |limit| limit.to_string())
}

fn device(of: &IoLimit) -> String {
    let limits = [of.read_bps, of.write_bps, of.read_iops, of.write_iops].map(limit);
    format!("{}:{} {}", of.device.0, of.device.1, limits.join(" "))
}

fn number<T: FromStr>(text: &str) -> Option<T> {
    text.parse().ok()
}

fn parse_limit(text: &str) -> Option<Option<u64>> {
    if text == NO_LIMIT { Some(None) } else { number(text).map(Some) }
}

fn parse_device(text: &str) -> Option<IoLimit> {
    let mut words = text.split(' ');
    let (major, minor) = words.next()?.split_once(':')?;
    let mut limit = || parse_limit(words.next()?);
    Some(IoLimit {
        device: (number(major)?, number(minor)?),
        read_bps: limit()?,
        write_bps: limit()?,
        read_iops: limit()?,
        write_iops: limit()?,
    })
}
