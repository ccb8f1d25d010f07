//! Real recordings, against the kernel's own schedstat.

use serde_json::Value;
use tracemill::sched::{Latency, LatencyOptions};

use crate::support::{committed, row};

#[test]
fn waits_agree_with_schedstat() {
    let mut compared = 0;
    for entry in committed("tests/scenarios").read_dir().unwrap() {
        let folder = entry.unwrap().path();
        let Ok(truth) = std::fs::read(folder.join("truth.json")) else { continue };
        let truth: Value = serde_json::from_slice(&truth).unwrap();
        let mut trace = tracemill::open(folder.join("perf.data.zst")).unwrap();
        let report = Latency::of(&mut trace, &LatencyOptions::default()).unwrap();
        for (tid, kernel) in truth["threads"].as_object().unwrap() {
            let [slices, delay_ns] =
                ["timeslices", "run_delay_ns"].map(|key| kernel[key].as_u64().unwrap());
            if slices == 0 {
                continue;
            }
            let row = row(&report, tid.parse().unwrap());
            let about = format!("{}: {kernel} but {row:?}", folder.display());
            assert_eq!(row.waits, Some(slices), "{about}");
            assert_eq!(row.group.cgroup.as_deref(), kernel["cgroup"].as_str(), "{about}");
            // The kernel reads its clock a little before each tracepoint fires, and under
            // emulation a little is tens of microseconds.
            let slack_ns = delay_ns / 200 + 40_000 * slices;
            if delay_ns > 5_000_000 {
                assert!(row.wait_ns.unwrap().abs_diff(delay_ns) <= slack_ns, "{about}");
                compared += 1;
            }
        }
    }
    assert!(compared >= 20, "{compared}");
}
