//! Numbers as people read them, for messages and tables.

/// `1,234,567`.
pub fn grouped(number: u64) -> String {
    match number / 1000 {
        0 => number.to_string(),
        thousands => format!("{},{:03}", grouped(thousands), number % 1000),
    }
}

/// `1 event`, `1,200 events`.
pub fn counted(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", grouped(number), if number == 1 { "" } else { "s" })
}

/// A length of time to three digits: `870 ns`, `12.3 ms`, `1.50 s`.
pub fn duration(ns: u64) -> String {
    let (value, unit) = match ns {
        ..1_000 => return format!("{ns} ns"),
        1_000..999_500 => (ns as f64 / 1e3, "µs"),
        999_500..999_500_000 => (ns as f64 / 1e6, "ms"),
        _ => (ns as f64 / 1e9, "s"),
    };
    match value {
        ..9.995 => format!("{value:.2} {unit}"),
        ..99.95 => format!("{value:.1} {unit}"),
        _ => format!("{} {unit}", grouped(value.round() as u64)),
    }
}

/// A time in seconds, cut to the microsecond as perf prints it.
pub fn seconds(time_ns: u64) -> String {
    format!("{}.{:06}", time_ns / 1_000_000_000, time_ns % 1_000_000_000 / 1000)
}

/// A share of 1 as a percentage with `decimals` decimals. It never rounds a part to all or nothing.
pub fn percent(share: f64, decimals: usize) -> String {
    let step = 0.1f64.powi(decimals as i32);
    match 100.0 * share {
        percent if percent > 0.0 && percent < step / 2.0 => format!("<{step:.decimals$}%"),
        percent if percent < 100.0 => format!("{:.decimals$}%", percent.min(100.0 - step)),
        percent => format!("{percent:.decimals$}%"),
    }
}

/// A sentence that offers those of `known` that are most like `wanted`; nothing if there are none.
pub fn near_matches(wanted: &str, known: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    const OFFERED: usize = 5;
    let wanted = wanted.to_lowercase().replace(['*', '?'], "");
    let scored = |name: String| {
        // A name is compared by its last part too, since people leave out the rest.
        let lower = name.to_lowercase();
        let last = lower.rsplit(['/', ':']).next().unwrap_or_default();
        let likeness =
            strsim::jaro_winkler(&wanted, &lower).max(strsim::jaro_winkler(&wanted, last));
        (likeness + f64::from(lower.contains(&wanted)), name)
    };
    let known: std::collections::BTreeSet<_> =
        known.into_iter().map(|name| crate::printable(name.as_ref())).collect();
    let mut known: Vec<_> = known.into_iter().map(scored).collect();
    known.sort_by(|a, b| b.0.total_cmp(&a.0));
    let nearest: Vec<_> = known.into_iter().take(OFFERED).map(|(_, name)| name).collect();
    if nearest.is_empty() { String::new() } else { format!(" Nearest: {}", nearest.join(", ")) }
}
