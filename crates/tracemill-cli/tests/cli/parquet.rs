//! `convert --format parquet`. What the files hold is tested in their own crate.

use tracemill_testkit::Options;

use crate::support::{Scratch, shop};

#[test]
fn only_a_folder_of_our_tables_is_replaced() {
    let scratch = Scratch::new(&shop(Options::default()));
    scratch.run("convert -f parquet -o out").ends(0, &["11 events written"]);
    assert!(scratch.path("out/events/sched.sched_wakeup.parquet").exists());
    scratch.run("convert -f parquet -o out").ends(1, &["exists already"]);
    scratch.run("convert -f parquet -o out --force -e sched_switch").ends(0, &["5 events"]);
    assert!(!scratch.path("out/events/sched.sched_wakeup.parquet").exists());
    let scratch = scratch.with("out/mine.parquet", b"precious");
    scratch.run("convert -f parquet -o out --force").ends(1, &["even --force"]);
}

#[test]
fn a_pipe_and_a_cut_file_are_written_and_a_mistake_leaves_nothing() {
    let bytes = shop(Options::default().pipe());
    let scratch = Scratch::new(&bytes[..bytes.len() - 30]);
    scratch.feed("convert - -f parquet -o piped --host web-1 --label now", &bytes).ends(0, &[]);
    scratch.run("convert -f parquet -o cut").ends(3, &["events written"]);
    assert!(["piped", "cut"].iter().all(|out| scratch.path(out).join("waits.parquet").exists()));
    scratch.run("convert -f parquet -o wrong -e mistyped").ends(3, &["no event in the trace"]);
    scratch.run("convert -o wrong --host web-1").ends(2, &["only to --format parquet"]);
    assert_eq!(scratch.path("").read_dir().unwrap().count(), 3);
}
