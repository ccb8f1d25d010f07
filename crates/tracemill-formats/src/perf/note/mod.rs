//! What tracemill's recorder stores beyond perf's own records.
//!
//! perf refuses a file with a kind of record that it does not know, but passes over the obsolete
//! EVENT_TYPE in every version. So a note is such a record, with a signature for its event id:
//!
//! ```text
//! header | "tracemil" | time | tag | three words | text, padded with NULs
//! ```

mod mapping;
mod settings;

use std::borrow::Cow;
use std::sync::Arc;

use tracemill_model::{
    ByteOrder, CpuSet, Function, ModuleId, Policy, PressureTotals, Quota, Resource, SchedParams,
    StealReading, Update, View,
};

use super::record::{Frame, Record, kind};
use crate::cursor::{Cursor, until_nul};

pub(super) const SIGNATURE: &[u8; 8] = b"tracemil";

/// One fact from the recorder, about the time that is stored with it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Note {
    /// Something that the kernel's records do not say.
    Update(Update),
    /// Every earlier record has been written.
    Settled,
    /// Some events of a CPU may be missing from now on, and nothing counted them.
    Gap {
        /// The CPU.
        cpu: u32,
        /// For how long.
        duration_ns: u64,
    },
    /// How much of the machine is recorded.
    View(View),
    /// A note from a later version.
    Unknown,
}

impl Note {
    /// Whether `record` is a note, though it may be too short for one.
    pub(super) fn is(record: &Record<'_>) -> bool {
        record.kind == kind::EVENT_TYPE && record.body().starts_with(SIGNATURE)
    }

    /// The length, the time and the note of the record that `bytes` start with, in either order.
    pub(crate) fn first_in(bytes: &[u8]) -> Option<(usize, u64, Self)> {
        let order = if *bytes.first()? == 0 { ByteOrder::Big } else { ByteOrder::Little };
        let Frame::Whole(record) = Record::frame(bytes, order) else { return None };
        let (time_ns, note) = Self::decode(&record, order)?;
        Some((record.bytes.len(), time_ns, note))
    }

    /// The time and the note in `record`.
    pub(super) fn decode(record: &Record<'_>, order: ByteOrder) -> Option<(u64, Self)> {
        let mut body = Cursor::new(record.body().strip_prefix(SIGNATURE)?, order);
        let [time_ns, tag, a, b, c] =
            [body.u64()?, body.u64()?, body.u64()?, body.u64()?, body.u64()?];
        let text = || Arc::<str>::from(String::from_utf8_lossy(until_nul(body.rest)));
        let limit = (b != 0).then_some(Quota { quota_ns: a, period_ns: b });
        let pressure = |resource| {
            let totals = PressureTotals { some_ns: a, full_ns: (c != 0).then_some(b) };
            Self::Update(Update::Pressure { path: text(), resource, totals })
        };
        let note = match tag {
            1 => Self::Settled,
            2 => Self::Gap { cpu: a as u32, duration_ns: b },
            3 => Self::View(View::Machine),
            4 => Self::View(View::Cgroups),
            5 => Self::View(View::Threads),
            6 => Self::Update(Update::InnerId { tid: a as u32, inner_tid: b as u32 }),
            7 => Self::Update(Update::Symbol { address: a, name: text() }),
            8 => Self::Update(Update::Quota { path: text(), limit }),
            9 => Self::Update(Update::Throttling {
                path: text(),
                periods: a,
                throttled_periods: b,
                throttled_ns: c,
            }),
            10 => Self::Update(Update::CgroupRemoved { id: a }),
            11 => Self::Update(Update::CountersRead),
            12 => Self::Update(Update::Exit { tid: a as u32, pid: b as u32 }),
            13 => Self::Update(Update::Watching),
            14 => sched_params(b, &text()).map_or(Self::Unknown, |params| {
                Self::Update(Update::Sched { tid: a as u32, params })
            }),
            15 => Self::Update(settings::decode(&text())),
            16 => pressure(Resource::Cpu),
            17 => pressure(Resource::Memory),
            18 => pressure(Resource::Io),
            19 => Self::Update(Update::Steal {
                cpu: a as u32,
                reading: StealReading { total_ns: b, at_ns: c },
            }),
            20 => Self::Update(Update::Recorder { pid: a as u32 }),
            21 => Self::Update(Update::SchedExt { name: text() }),
            22 => Self::Update(Update::RtLimit { limit }),
            23 => Self::Update(Update::Function {
                module: ModuleId(a),
                function: Function { start: b, size: c, name: text() },
            }),
            24 => Self::Update(Update::Device { major: a as u32, minor: b as u32, name: text() }),
            25 => mapping::decode([a, b, c], &text()).map_or(Self::Unknown, Self::Update),
            26 => Self::Update(Update::Exec { pid: a as u32 }),
            _ => Self::Unknown,
        };
        Some((time_ns, note))
    }

    /// The tag with the words, and the text. `None` for what has no place in a note.
    pub(super) fn encode(&self) -> Option<([u64; 4], Cow<'_, str>)> {
        let times = |limit: Option<Quota>| limit.map_or((0, 0), |of| (of.quota_ns, of.period_ns));
        let (words, text): (_, &str) = match *self {
            Self::Settled => ([1, 0, 0, 0], ""),
            Self::Gap { cpu, duration_ns } => ([2, cpu.into(), duration_ns, 0], ""),
            Self::View(View::Machine) => ([3, 0, 0, 0], ""),
            Self::View(View::Cgroups) => ([4, 0, 0, 0], ""),
            Self::View(View::Threads) => ([5, 0, 0, 0], ""),
            Self::Update(Update::InnerId { tid, inner_tid }) => {
                ([6, tid.into(), inner_tid.into(), 0], "")
            }
            Self::Update(Update::Symbol { address, ref name }) => ([7, address, 0, 0], name),
            Self::Update(Update::Quota { ref path, limit }) => {
                let (quota, period) = times(limit);
                ([8, quota, period, 0], path)
            }
            Self::Update(Update::Throttling {
                ref path,
                periods,
                throttled_periods,
                throttled_ns,
            }) => ([9, periods, throttled_periods, throttled_ns], path),
            Self::Update(Update::CgroupRemoved { id }) => ([10, id, 0, 0], ""),
            Self::Update(Update::CountersRead) => ([11, 0, 0, 0], ""),
            Self::Update(Update::Exit { tid, pid }) => ([12, tid.into(), pid.into(), 0], ""),
            Self::Update(Update::Watching) => ([13, 0, 0, 0], ""),
            Self::Update(Update::Sched { tid, ref params }) => {
                let SchedParams { policy, nice, rt_priority, is_kernel_thread, .. } = *params;
                let bytes =
                    [policy.number() as u8, nice as u8, rt_priority, is_kernel_thread.into()];
                let words = [14, tid.into(), u32::from_le_bytes(bytes).into(), 0];
                return Some((words, params.affinity.to_string().into()));
            }
            Self::Update(Update::CgroupSettings { ref path, ref settings }) => {
                return Some(([15, 0, 0, 0], settings::encode(path, settings).into()));
            }
            Self::Update(Update::Pressure { ref path, resource, totals }) => {
                let tag = match resource {
                    Resource::Cpu => 16,
                    Resource::Memory => 17,
                    Resource::Io => 18,
                };
                let PressureTotals { some_ns, full_ns } = totals;
                ([tag, some_ns, full_ns.unwrap_or(0), full_ns.is_some().into()], path)
            }
            Self::Update(Update::Steal { cpu, reading }) => {
                ([19, cpu.into(), reading.total_ns, reading.at_ns], "")
            }
            Self::Update(Update::Recorder { pid }) => ([20, pid.into(), 0, 0], ""),
            Self::Update(Update::SchedExt { ref name }) => ([21, 0, 0, 0], name),
            Self::Update(Update::RtLimit { limit }) => {
                let (runtime, period) = times(limit);
                ([22, runtime, period, 0], "")
            }
            Self::Update(Update::Function { module, ref function }) => {
                ([23, module.0, function.start, function.size], &function.name)
            }
            Self::Update(Update::Device { major, minor, ref name }) => {
                ([24, major.into(), minor.into(), 0], name)
            }
            Self::Update(Update::Map { pid, ref mapping }) => {
                let words = [25, mapping.start, mapping.end, mapping.file_offset];
                return Some((words, mapping::encode(pid, mapping).into()));
            }
            Self::Update(Update::Exec { pid }) => ([26, pid.into(), 0, 0], ""),
            _ => return None,
        };
        Some((words, text.into()))
    }
}

/// `None` for a policy that this version does not know.
fn sched_params(word: u64, affinity: &str) -> Option<SchedParams> {
    let [policy, nice, rt_priority, flags, ..] = word.to_le_bytes();
    Some(SchedParams {
        policy: Policy::from_number(policy.into())?,
        nice: nice as i8,
        rt_priority,
        affinity: CpuSet::parse(affinity)?,
        is_kernel_thread: flags & 1 != 0,
    })
}
