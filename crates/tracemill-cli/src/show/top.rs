//! Who used the CPUs, for the terminal and for the HTML page alike.

use tracemill::sched::{Top, TopRow};
use tracemill::words::{duration, grouped, percent};

use crate::show::{self, Table};

pub fn usage(report: &Top) -> Option<String> {
    let (cpu_ns, idle_ns) = report.cpu_ns.zip(report.idle_ns)?;
    let share = |ns: u64| percent(ns as f64 / cpu_ns.max(1) as f64, 1);
    let interrupts =
        report.interrupt_ns.map(|ns| format!("; interrupts took {} out of the two", share(ns)));
    let (busy, idle) = (share(cpu_ns - idle_ns), share(idle_ns));
    Some(format!(
        "{} of CPU time: {busy} busy, {idle} idle{}",
        duration(cpu_ns),
        interrupts.unwrap_or_default()
    ))
}

pub fn rows(report: &Top) -> Table<'_, TopRow> {
    let mut table = Table::new(&report.rows);
    show::group_columns(&mut table, report.by, |row| &row.group);
    table
        .right("RAN", |row| show::time(row.run_ns))
        .right("LONGEST RUN", |row| show::time(row.longest_run_ns))
        .right("OFF CPU", |row| show::time(row.off_cpu_ns))
        .right("LONGEST OFF", |row| show::time(row.longest_off_cpu_ns))
        .right("SWITCHES", |row| grouped(row.switches))
        .right("IDLE", |row| show::time(row.idle_ns))
        .right("INTERRUPTS", |row| show::time(row.interrupt_ns))
        .right("SHARE", |row| show::or_absent(row.share, |share| percent(share, 1)))
        .bars(|row| row.share);
    table
}
