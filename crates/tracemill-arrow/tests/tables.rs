//! Data sets and frames through the public face. The `parquet` crate's reader is the witness.

use std::fs;
use std::io::Cursor;
use std::path::Path;

use arrow_array::cast::AsArray;
use arrow_array::types::{Int64Type, UInt64Type};
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::record::{Field, Row};
use serde_json::{Value, json};
use tempfile::TempDir;
use tracemill::convert::Converted;
use tracemill::filter::{Query, Sieve};
use tracemill::listing::{self, Listing};
use tracemill::sched::explain::{ExplainOptions, Explanation};
use tracemill::sched::{Latency, LatencyOptions};
use tracemill::{Input, OpenOptions, Trace};
use tracemill_arrow::{DataSet, Frame, Labels};
use tracemill_testkit::State::*;
use tracemill_testkit::jfr::Chunk;
use tracemill_testkit::{Options, Simulation, Tracepoint};

const START: u64 = 1_700_000_000_000_000_000;

fn open(bytes: &[u8]) -> Trace {
    open_all(&[bytes])
}

struct Written(TempDir, Converted);

impl Written {
    fn new(trace: &mut Trace) -> Self {
        let folder = TempDir::new().unwrap();
        let labels = Labels { host: Some("web-1".into()), trace: None };
        let converted = DataSet { labels, ..Default::default() }.write(trace, &folder).unwrap();
        Self(folder, converted)
    }

    fn reader(&self, table: &str) -> SerializedFileReader<fs::File> {
        SerializedFileReader::try_from(&*self.0.path().join(format!("{table}.parquet"))).unwrap()
    }

    fn rows(&self, table: &str) -> Vec<Value> {
        self.reader(table).into_iter().map(|row| object(&row.unwrap())).collect()
    }
}

fn object(row: &Row) -> Value {
    row.get_column_iter().map(|(name, field)| (name.clone(), value(field))).collect()
}

fn value(field: &Field) -> Value {
    match field {
        Field::Null => Value::Null,
        Field::Bool(value) => json!(value),
        Field::Long(value) => json!(value),
        Field::ULong(value) => json!(value),
        Field::Double(value) => json!(value),
        Field::Str(value) => json!(value),
        Field::ListInternal(list) => list.elements().iter().map(value).collect(),
        Field::Group(row) => object(row),
        other => panic!("{other:?}"),
    }
}

fn sum<'a>(rows: impl IntoIterator<Item = &'a Value>, column: &str) -> u64 {
    rows.into_iter().filter_map(|row| row[column].as_u64()).sum()
}

fn pick<const N: usize>(row: &Value, columns: [&str; N]) -> Value {
    columns.iter().map(|&column| row.get(column).expect(column).clone()).collect()
}

#[test]
fn each_event_is_a_row_with_what_print_shows() {
    let simulation = Simulation { events: 12_000, lose_one_in: Some(900), ..Simulation::default() };
    for options in [Options::new(), Options::new().big_endian().call_chains()] {
        let mut trace = open(&simulation.record(options).0);
        let mut printed = Vec::new();
        let listing = Listing { format: listing::Format::Json, ..Listing::default() };
        listing.write(&mut trace, &mut printed).unwrap();
        let written = Written::new(&mut trace);
        let mut tables = std::collections::HashMap::new();
        for line in serde_json::Deserializer::from_slice(&printed).into_iter::<Value>() {
            let line = line.unwrap();
            let name =
                line["name"].as_str().map(|name| format!("events/{}", name.replace(':', ".")));
            let table = tables.entry(name.unwrap_or("losses".into()));
            let row =
                table.or_insert_with_key(|name| written.rows(name).into_iter()).next().unwrap();
            assert_eq!(pick(&row, ["host", "trace"]), json!(["web-1", "test"]));
            let Some(fields) = line["fields"].as_object() else {
                let columns = ["lost", "unit", "from_ns", "to_ns", "cpu"];
                assert_eq!(pick(&row, columns), pick(&line, columns));
                continue;
            };
            assert_eq!(
                pick(&row, ["event", "time_ns", "cpu", "thread_id", "process_id", "thread_name"]),
                pick(&line, ["name", "time_ns", "cpu", "tid", "pid", "comm"])
            );
            assert_eq!(
                [&row["cgroup"], &row["call_chain"]],
                [&line["cgroup"], &line["call_chain"]]
            );
            for (name, field) in fields {
                assert_eq!(row.get(format!("field_{name}")).unwrap_or(&row[name]), field, "{name}");
            }
        }
        assert!(tables.len() > 3 && tables.values().all(|rest| rest.len() == 0));
        assert_eq!(sum(&written.rows("traces"), "events"), written.1.events);
    }
}

#[test]
fn the_waits_sum_to_latency_and_their_causes_to_them() {
    let simulation = Simulation { events: 9_000, lose_one_in: Some(900), ..Simulation::default() };
    let mut trace = open(&simulation.record(Options::new()).0);
    let written = Written::new(&mut trace);
    let (waits, latency) =
        (written.rows("waits"), Latency::of(&mut trace, &LatencyOptions::default()).unwrap());
    let whole = || waits.iter().filter(|wait| wait["is_cut"] == false);
    assert_eq!(Some(whole().count() as u64), latency.total.waits);
    assert_eq!(Some(sum(whole(), "wait_ns")), latency.total.wait_ns);
    for wait in &waits {
        let causes = wait["causes"].as_array().unwrap();
        let columns =
            ["throttled_ns", "interrupt_ns", "self_ns", "neighbour_ns", "idle_ns", "unknown_ns"];
        assert_eq!(wait["wait_ns"], sum(causes, "ns"));
        assert_eq!(wait["wait_ns"], columns.map(|column| sum([wait], column)).iter().sum::<u64>());
        assert_eq!(pick(wait, ["cause", "culprit"]), pick(&causes[0], ["cause", "culprit"]));
    }
    assert_eq!(
        pick(&written.rows("traces")[0], ["lost_events", "discarded_waits", "covered"]),
        json!([
            latency.coverage.losses.lost_events,
            latency.discarded_waits,
            latency.coverage.covered
        ])
    );
}

/// The row of a wait of 4,780 units behind forty cgroups in turn, and the conversion's remarks.
fn wait_behind_forty(options: Options, unit_ns: u64) -> (Value, Vec<String>) {
    let mut t = options.record();
    t.thread(1, "victim").cgroup("/victim");
    (100..140).for_each(|tid| _ = t.thread(tid, "hog").cgroup(&format!("/{tid}")));
    t.at(1_000).switch(0, Runnable, 1).switch(1, Preempted, 100);
    let mut time_ns = 1_000;
    for tid in 100..140 {
        time_ns += u64::from(tid) * unit_ns;
        t.at(time_ns).wakeup(if tid < 139 { tid + 1 } else { 100 });
        t.at(time_ns).switch(
            tid,
            if tid < 139 { Sleeping } else { Preempted },
            if tid < 139 { tid + 1 } else { 1 },
        );
    }
    let written = Written::new(&mut open(&t.bytes()));
    let waits = written.rows("waits");
    let wait = waits.iter().rfind(|wait| wait["tid"] == 1).unwrap();
    (wait.clone(), written.1.remarks)
}

#[test]
fn a_wait_behind_many_names_the_largest_culprits_and_sums_the_rest() {
    let (wait, _) = wait_behind_forty(Options::new(), 1);
    let causes = wait["causes"].as_array().unwrap();
    assert_eq!((causes.len(), sum(causes, "ns")), (33, 4_780));
    assert!(causes.contains(&json!({"cause": "neighbour", "culprit": null, "ns": 828})));
    assert_eq!(pick(&wait, ["cause", "culprit", "held_by"]), json!(["neighbour", "/139", []]));
    // The trace has no interrupts.
    assert_eq!(pick(&wait, ["throttled_ns", "interrupt_ns", "idle_ns"]), json!([0, null, 0]));
}

#[test]
fn a_wait_that_may_be_throttling_has_holders_and_no_culprit() {
    let (wait, remarks) =
        wait_behind_forty(Options::new().without(Tracepoint::HrtimerExpire), 10_000);
    assert_eq!(wait["causes"], json!([{"cause": "unknown", "culprit": null, "ns": 47_800_000}]));
    let columns = ["cause", "throttled_ns", "neighbour_ns", "idle_ns", "unknown_ns"];
    assert_eq!(pick(&wait, columns), json!(["unknown", null, null, null, 47_800_000]));
    let held_by = wait["held_by"].as_array().unwrap();
    assert_eq!(held_by[0], json!({"kind": "neighbour", "holder": "/139", "ns": 1_390_000}));
    assert_eq!(sum(held_by, "ns"), 47_800_000);
    assert!(remarks[0].contains("cannot tell a CPU quota from contention"));
}

#[test]
fn an_explanation_with_no_verdict_has_a_holder_and_no_culprit() {
    let first_row = |options: Options| {
        let mut t = options.record();
        t.thread(1, "victim").cgroup("/victim");
        t.thread(2, "hog").cgroup("/batch");
        t.at(1_000).switch(0, Runnable, 1).switch(1, Preempted, 2);
        t.at(80_000_000).switch(2, Preempted, 1);
        let mut trace = open(&t.bytes());
        let found = Explanation::of(&mut trace, None, &ExplainOptions::default()).unwrap();
        let frame = Frame::of_explanation(&found, &Labels::default().origins(&trace)).unwrap();
        let text = |name: &str| frame.batches[0][name].as_string::<i64>().iter().next().unwrap();
        json!(["cause", "culprit", "holder"].map(text))
    };
    assert_eq!(first_row(Options::new()), json!(["neighbour", "/batch", null]));
    let blind = Options::new().without(Tracepoint::HrtimerExpire);
    assert_eq!(first_row(blind), json!(["unknown", null, "/batch"]));
}

#[test]
fn a_jvm_gives_pauses_and_entries_as_text_though_chunks_reuse_their_keys() {
    let chunk = |index: u64, method: &str| {
        let start_ns = START + index * 1_000_000_000;
        let mut chunk = Chunk::new(start_ns);
        chunk.entry("jdk.types.Symbol", 1, |value| value.text(method));
        chunk.entry("jdk.types.Symbol", 2, |value| value.text("()V"));
        chunk.entry("jdk.types.Method", 1, |value| value.int(1).int(2));
        chunk.entry("jdk.types.StackTrace", 1, |value| value.int(1).int(1).int(42));
        chunk.event("test.Values", start_ns, |fields| {
            fields.int(1).int(7).raw(&1.5f64.to_be_bytes()).text("a\nb").int(2)
        });
        chunk.thread(7, "VM Thread").pause(7, index, "G1New", start_ns + 500, 2_000);
        chunk.bytes()
    };
    let written = Written::new(&mut open(&[chunk(0, "run"), chunk(1, "walk")].concat()));
    let values = written.rows("events/test.Values");
    assert_eq!(
        Vec::from_iter(values.iter().map(|row| pick(row, ["stackTrace", "real", "text"]))),
        [json!(["run()V line 42", 1.5, "a\nb"]), json!(["walk()V line 42", 1.5, "a\nb"])]
    );
    let pauses = written.rows("pauses");
    assert_eq!(
        pick(&pauses[0], ["start_ns", "duration_ns", "gc_id"]),
        json!([START + 500, 2_000, 0])
    );
    assert_eq!(pauses.len(), 2);
    assert!(!written.0.path().join("waits.parquet").exists());
    assert!(written.rows("traces")[0]["why_no_waits"].is_string());
}

fn jvm(has_pause: bool) -> Vec<u8> {
    let mut chunk = Chunk::new(START);
    chunk.event("test.Values", START, |fields| {
        fields.int(0).int(7).raw(&1.5f64.to_be_bytes()).text("").int(2)
    });
    if has_pause {
        chunk.thread(7, "VM Thread").pause(7, 0, "G1New", START + 500, 2_000);
    }
    chunk.bytes()
}

fn open_all(all: &[&[u8]]) -> Trace {
    let input = |bytes: &&[u8]| Input::from_reader("test", Cursor::new(bytes.to_vec())).unwrap();
    let options = OpenOptions { rewindable: true, ..Default::default() };
    options.open_inputs(all.iter().map(input)).unwrap()
}

#[test]
fn a_jvm_is_on_the_host_of_the_kernel_beside_it_and_an_unknown_host_still_joins() {
    let kernel = |host| Options::new().hostname(host).clock_data(START, 0).record().bytes();
    let hosts = |all: &[&[u8]]| {
        Vec::from_iter(Labels::default().origins(&open_all(all)).into_iter().map(|it| it.host))
    };
    assert_eq!(hosts(&[&kernel("a"), &jvm(true)]), ["a", "a"]);
    assert_eq!(hosts(&[&kernel("a"), &kernel("b"), &jvm(true)]), ["a", "b", ""]);
    let folder = TempDir::new().unwrap();
    let converted = DataSet::default().write(&mut open(&jvm(true)), &folder).unwrap();
    let written = Written(folder, converted);
    for table in ["pauses", "traces", "events/test.Values"] {
        assert_eq!(written.rows(table)[0]["host"], "");
    }
}

#[test]
fn a_row_of_traces_says_what_is_wrong_with_its_pauses() {
    let row = |all: &[&[u8]]| Written::new(&mut open_all(all)).rows("traces").remove(0);
    let columns = ["problems", "why_no_pauses", "lost_events"];
    assert_eq!(pick(&row(&[&jvm(true)]), columns), json!([[], null, 0]));
    assert!(row(&[&jvm(false)])["problems"].to_string().contains("no collection ran"));
    assert!(row(&[&jvm(true), &jvm(true)])["why_no_pauses"].is_string());
}

#[test]
fn undecoded_records_and_missing_switches_are_problems() {
    let problems = |spoil: fn(&mut tracemill_testkit::Recording)| {
        let mut t = Options::new().cpus(1).record();
        t.at(1_000).wakeup(10).switch(0, Runnable, 10);
        spoil(&mut t);
        t.at(9_000).switch(10, Sleeping, 0);
        let row = Written::new(&mut open(&t.bytes())).rows("traces").remove(0);
        assert_eq!(row["complete"], true);
        row["problems"].clone()
    };
    assert_eq!(problems(|_| {}), json!([]));
    assert_eq!(
        problems(|t| t.raw_record(200, 0, &[0; 8])),
        json!(["1 type 200 record not decoded"])
    );
    let missing = problems(|t| _ = t.at(5_000).switch(11, Sleeping, 10));
    assert!(missing.to_string().contains("missing though no loss"), "{missing}");
}

#[test]
fn a_loss_of_unknown_size_is_not_zero_events() {
    let simulation = Simulation { events: 2_000, ..Simulation::default() };
    let bytes = simulation.record(Options::new().pipe()).0;
    let rows = Written::new(&mut open(&bytes[..bytes.len() - 30])).rows("traces");
    let columns = ["losses", "uncounted_losses", "lost_events", "lost_bytes"];
    assert_eq!(pick(&rows[0], columns), json!([simulation.cpus, simulation.cpus, null, 0]));
}

/// Three types of two names, which a file system may not tell apart.
fn awkward_ctf(folder: &Path) -> Trace {
    let metadata = r#"/* CTF 1.8 */
        typealias integer { size = 8; align = 8; signed = false; } := u8;
        typealias integer { size = 64; align = 8; signed = false; } := u64;
        trace { major = 1; minor = 8; byte_order = le; };
        stream { event.header := struct { u8 id; }; };
        event { name = "../a:B"; id = 0; fields := struct {
            enum : u8 { one, two } tag;
            variant <tag> { u8 one; struct { string inner; } two; } choice;
            u8 count; u8 grid[count][2]; u64 host; u8 x; u8 X; struct {} nothing;
        }; };
        event { name = "../a:B"; id = 1; fields := struct { string x; u8 count; }; };
        event { name = "../a:b"; id = 2; fields := struct { u8 x; }; };"#;
    fs::write(folder.join("metadata"), metadata).unwrap();
    let events: [&[u8]; 4] = [
        b"\0\x01\xff!\0\x01\x03\x04\xff\xff\xff\xff\xff\xff\xff\xff\x05\x06",
        b"\x01text\0\x09",
        b"\0\0\x07\0\x01\0\0\0\0\0\0\0\0\0",
        b"\x02\x08",
    ];
    fs::write(folder.join("stream"), events.concat()).unwrap();
    tracemill::open(folder).unwrap()
}

#[test]
fn nested_fields_keep_their_types_and_names_that_clash_are_told_apart() {
    let folder = TempDir::new().unwrap();
    let written = Written::new(&mut awkward_ctf(folder.path()));
    let columns =
        ["tag_label", "choice", "count", "grid", "field_host", "x", "X_2", "x_3", "time_ns"];
    assert_eq!(
        Value::from_iter(written.rows("events/a.B").iter().map(|row| pick(row, columns))),
        json!([
            ["two", {"one": null, "two": {"inner": "\u{fffd}!"}}, 1, [[3, 4]], u64::MAX, 5, 6, null, null],
            [null, null, 9, null, null, null, null, "text", null],
            ["one", {"one": 7, "two": null}, 0, [], 1, 0, 0, null, null],
        ])
    );
    assert_eq!(written.rows("events/a.b_2")[0]["x"], 8);
    assert!(written.1.remarks[0].starts_with("there is no table of waits: "));
}

#[test]
fn a_frame_has_the_columns_of_all_its_types_even_with_no_rows() {
    let folder = TempDir::new().unwrap();
    let frame = |condition: &str| {
        let (mut trace, condition) = (awkward_ctf(folder.path()), condition.parse().ok());
        let mut sieve = Sieve::new(&Query { condition, ..Query::default() }, &mut trace).unwrap();
        let origins = Labels::default().origins(&trace);
        Frame::of_events(&mut trace, &mut sieve, &origins).unwrap()
    };
    let (all, none) = (frame(""), frame("count == 77"));
    let column = |name| all.batches[0].column_by_name(name).unwrap();
    let numbers: Vec<_> = column("x").as_primitive::<Int64Type>().iter().collect();
    assert_eq!(numbers, [Some(5), None, Some(0), Some(8)]);
    let texts: Vec<_> = column("x_3").as_string::<i64>().iter().collect();
    assert_eq!(texts, [None, Some("text"), None, None]);
    assert_eq!(column("grid").as_list::<i64>().value_offsets(), [0, 1, 1, 1, 1]);
    assert_eq!((none.rows(), none.schema), (0, all.schema.clone()));
}

#[test]
fn a_frame_of_mixed_types_has_each_value_in_its_row() {
    let simulation = Simulation { events: 70_000, interrupts: true, ..Simulation::default() };
    let mut trace = open(&simulation.record(Options::new().call_chains()).0);
    let (mut sieve, origins) =
        (Sieve::new(&Query::default(), &mut trace).unwrap(), Labels::default().origins(&trace));
    let frame = Frame::of_events(&mut trace, &mut sieve, &origins).unwrap();
    assert!(frame.batches.len() > 2);
    let mut rows = frame
        .batches
        .iter()
        .flat_map(|batch| (0..batch.num_rows()).map(move |row| batch.slice(row, 1)));
    trace.rewind().unwrap();
    for batch in &mut trace {
        for (event, row) in
            batch.unwrap().events().filter(|it| !it.event_type().auxiliary).zip(&mut rows)
        {
            let text = |name: &str| row[name].as_string::<i64>().iter().next().unwrap();
            assert_eq!([text("trace"), text("event")], [Some("test"), Some(event.name())]);
            for name in ["comm", "next_comm", "filename"] {
                assert_eq!(text(name), event.get(name).map(|value| value.to_string()).as_deref());
            }
            for name in ["pid", "prev_pid", "irq", "common_pid"] {
                let number = row[name].as_primitive::<Int64Type>().iter().next().unwrap();
                assert_eq!(
                    number.map(i128::from),
                    event.get(name).and_then(|value| value.as_i128())
                );
            }
            let chain = row["call_chain"].as_list::<i64>().value(0);
            let chain = chain.as_primitive::<UInt64Type>().values().iter().copied();
            assert!(chain.eq(event.call_chain().into_iter().flatten()));
        }
    }
    assert!(rows.next().is_none());
}

#[test]
fn much_text_starts_new_row_groups() {
    let folder = TempDir::new().unwrap();
    let metadata = "/* CTF 1.8 */ trace { major = 1; minor = 8; byte_order = le; };
        event { name = long; fields := struct { string text; }; };";
    fs::write(folder.path().join("metadata"), metadata).unwrap();
    let text = |index: usize| format!("{}{index}", "x".repeat(40_000));
    fs::write(
        folder.path().join("stream"),
        String::from_iter((0..1_200).map(|at| text(at) + "\0")),
    )
    .unwrap();
    let written = Written::new(&mut tracemill::open(&folder).unwrap());
    assert!(written.reader("events/long").num_row_groups() > 1);
    let rows = written.rows("events/long");
    assert!(rows.iter().map(|row| row["text"].as_str().unwrap()).eq((0..1_200).map(text)));
}
