//! Figures in Prometheus's text format.

use prometheus::proto::{Bucket, Counter, Histogram, LabelPair, Metric, MetricFamily, MetricType};
use prometheus::{Encoder, TextEncoder};
use tracemill_analysis::sched::{CgroupFigures, Figures};

const CULPRITS_SHOWN: usize = 3;

/// `figures` as Prometheus scrapes them. A cgroup's label is `id`, as in cAdvisor's metrics.
pub fn metrics(figures: &Figures) -> Vec<u8> {
    let mut text = Vec::new();
    let mut family = |name: &str, kind, help: &str, metrics: Vec<Metric>| {
        if !metrics.is_empty() {
            let mut family = MetricFamily::default();
            family.set_name(format!("tracemill_{name}"));
            family.set_help(help.into());
            family.set_field_type(kind);
            family.set_metric(metrics);
            TextEncoder::new().encode(&[family], &mut text).expect("it has a name and metrics");
        }
    };
    let rows = || figures.cgroups.iter().map(|(id, row)| (id.as_str(), row));
    family(
        "cgroup_wait_seconds",
        MetricType::HISTOGRAM,
        "Lengths of the waits for a CPU that have ended.",
        rows().map(|(id, row)| histogram(id, row)).collect(),
    );

    let mut counters = |name, help, metrics| family(name, MetricType::COUNTER, help, metrics);
    let causes = rows().flat_map(|(id, row)| {
        row.causes.iter().map(move |(cause, &ns)| {
            counter(&[("cause", &cause.to_string()), ("id", id)], seconds(ns))
        })
    });
    counters(
        "cgroup_waiting_seconds_total",
        "Thread time spent waiting for a CPU, by cause.",
        causes.collect(),
    );
    let culprits = rows().flat_map(|(id, row)| {
        row.culprits.iter().take(CULPRITS_SHOWN).map(move |culprit| {
            counter(
                &[("by", &culprit.by), ("cause", &culprit.cause.to_string()), ("id", id)],
                seconds(culprit.ns),
            )
        })
    });
    counters(
        "cgroup_culprit_seconds_total",
        "Waiting caused by each of the few worst recent neighbours, quotas and interrupts.",
        culprits.collect(),
    );
    let each = |value: fn(&CgroupFigures) -> f64| {
        rows().map(|(id, row)| counter(&[("id", id)], value(row))).collect()
    };
    counters(
        "cgroup_run_seconds_total",
        "Thread time spent on a CPU.",
        each(|row| seconds(row.run_ns)),
    );
    counters(
        "cgroup_discarded_waits_total",
        "Waits left out because missing events hide their length.",
        each(|row| row.discarded_waits as f64),
    );

    let Figures { losses, switches, missed_switches, discarded_waits, from_ns, to_ns, .. } =
        *figures;
    for (name, help, value) in [
        ("observed_seconds_total", "Time that the figures span.", seconds(to_ns - from_ns)),
        (
            "lost_seconds_total",
            "Time in which at least one CPU was losing events.",
            seconds(losses.lost_ns),
        ),
        ("lost_events_total", "Events that did not fit in a buffer.", losses.lost_events as f64),
        ("switches_total", "Context switches followed.", switches as f64),
        (
            "missed_switches_total",
            "Context switches missing with no loss reported.",
            missed_switches as f64,
        ),
        ("discarded_waits_total", "Waits left out, in all cgroups.", discarded_waits as f64),
    ] {
        counters(name, help, vec![counter(&[], value)]);
    }
    text
}

fn seconds(ns: u64) -> f64 {
    ns as f64 / 1e9
}

fn labelled(labels: &[(&str, &str)]) -> Metric {
    let pair = |&(name, value): &(&str, &str)| {
        let mut pair = LabelPair::default();
        pair.set_name(name.into());
        pair.set_value(value.into());
        pair
    };
    Metric::from_label(labels.iter().map(pair).collect())
}

fn counter(labels: &[(&str, &str)], value: f64) -> Metric {
    let (mut metric, mut counter) = (labelled(labels), Counter::default());
    counter.set_value(value);
    metric.set_counter(counter);
    metric
}

fn histogram(id: &str, row: &CgroupFigures) -> Metric {
    let (mut metric, mut histogram, mut so_far) =
        (labelled(&[("id", id)]), Histogram::default(), 0);
    let bucket = |(bound_ns, count)| {
        let mut bucket = Bucket::default();
        so_far += count;
        bucket.set_upper_bound(seconds(bound_ns));
        bucket.set_cumulative_count(so_far);
        bucket
    };
    histogram.set_bucket(Figures::BOUNDS_NS.into_iter().zip(row.buckets).map(bucket).collect());
    histogram.set_sample_count(row.waits());
    histogram.set_sample_sum(seconds(row.wait_ns));
    metric.set_histogram(histogram);
    metric
}
