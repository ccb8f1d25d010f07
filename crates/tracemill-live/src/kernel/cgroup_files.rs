//! The files in a cgroup's folder that hold its settings and its pressure.

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::str::FromStr;

use tracemill_model::{CgroupSettings, CpuSet, IoLimit, PressureTotals, Resource};

/// The files through which a cgroup's own settings are changed.
pub const SETTING_FILES: [&str; 9] = [
    "cpu.weight",
    "cpu.weight.nice",
    "cpu.shares",
    "cpu.idle",
    "cpu.max.burst",
    "cpu.cfs_burst_us",
    "memory.high",
    "memory.max",
    "io.max",
];

/// A short file, in one read.
pub fn read(folder: &Path, name: &str) -> Option<String> {
    let mut bytes = [0; 4096];
    let length = File::open(folder.join(name)).ok()?.read(&mut bytes).ok()?;
    (length < bytes.len()).then(|| String::from_utf8_lossy(&bytes[..length]).into())
}

/// The settings in a folder of cgroup v2.
pub fn settings(folder: &Path) -> CgroupSettings {
    CgroupSettings {
        weight: number(folder, "cpu.weight"),
        idle: is_idle(folder),
        burst_ns: microseconds(folder, "cpu.max.burst"),
        cpuset: read(folder, "cpuset.cpus.effective").and_then(|list| CpuSet::parse(&list)),
        memory_high: read(folder, "memory.high").and_then(|text| parse_limit(&text)),
        memory_max: read(folder, "memory.max").and_then(|text| parse_limit(&text)),
        io_max: read(folder, "io.max").and_then(|text| text.lines().map(parse_io).collect()),
    }
}

/// The settings in a folder of cgroup v1's `cpu` hierarchy.
pub fn version_1_settings(folder: &Path) -> CgroupSettings {
    CgroupSettings {
        weight: number(folder, "cpu.shares").map(weight_of_shares),
        idle: is_idle(folder),
        burst_ns: microseconds(folder, "cpu.cfs_burst_us"),
        ..CgroupSettings::default()
    }
}

pub fn pressure(folder: &Path, resource: Resource) -> Option<PressureTotals> {
    let name = match resource {
        Resource::Cpu => "cpu.pressure",
        Resource::Memory => "memory.pressure",
        Resource::Io => "io.pressure",
    };
    parse_pressure(&read(folder, name)?)
}

fn number<T: FromStr>(folder: &Path, name: &str) -> Option<T> {
    read(folder, name)?.trim().parse().ok()
}

fn is_idle(folder: &Path) -> Option<bool> {
    number(folder, "cpu.idle").map(|idle: u8| idle != 0)
}

fn microseconds(folder: &Path, name: &str) -> Option<u64> {
    number::<u64>(folder, name)?.checked_mul(1000)
}

/// As the kernel does it, so that 1,024 shares are a weight of 100.
fn weight_of_shares(shares: u32) -> u32 {
    (shares.saturating_mul(100).saturating_add(512) / 1024).clamp(1, 10_000)
}

fn parse_limit(text: &str) -> Option<Option<u64>> {
    if text.trim() == "max" { Some(None) } else { text.trim().parse().ok().map(Some) }
}

fn parse_io(line: &str) -> Option<IoLimit> {
    let (major, minor) = line.split(' ').next()?.split_once(':')?;
    let limit = |key| parse_limit(line.split(' ').find_map(|word| word.strip_prefix(key))?);
    Some(IoLimit {
        device: (major.parse().ok()?, minor.parse().ok()?),
        read_bps: limit("rbps=")?,
        write_bps: limit("wbps=")?,
        read_iops: limit("riops=")?,
        write_iops: limit("wiops=")?,
    })
}

fn parse_pressure(text: &str) -> Option<PressureTotals> {
    let total = |kind| {
        let (_, total) = text.lines().find(|line| line.starts_with(kind))?.split_once("total=")?;
        total.parse::<u64>().ok()?.checked_mul(1000)
    };
    Some(PressureTotals { some_ns: total("some ")?, full_ns: total("full ") })
}

#[test]
fn the_files_are_read_as_the_kernel_writes_them() {
    assert_eq!([2, 512, 1024, 262_144].map(weight_of_shares), [1, 50, 100, 10_000]);
    let limit =
        IoLimit { device: (8, 16), read_bps: Some(2), write_iops: Some(3), ..IoLimit::default() };
    assert_eq!(parse_io("8:16 rbps=2 wbps=max riops=max wiops=3"), Some(limit));
    let some = "some avg10=0.00 avg60=0.00 avg300=0.00 total=7\n";
    let totals = |full_ns| Some(PressureTotals { some_ns: 7000, full_ns });
    assert_eq!(parse_pressure(some), totals(None));
    assert_eq!(parse_pressure(&format!("{some}full avg10=0.00 total=2\n")), totals(Some(2000)));
}
