//! Small inputs for each parser, to be damaged. The seeded tests and the fuzzer share them.

mod traces;

use std::ffi::OsString;
use std::fs;
use std::path::Path;
use std::sync::Arc;

use crate::{Options, format_text};

/// The names of the parsers.
pub const PARSERS: [&str; 10] =
    ["perf", "ftrace", "ltt", "rtems", "jfr", "ctf", "tsdl", "ctf2", "print-fmt", "where"];

/// Every command that reads a trace. `out` and `symbols` stand for files.
const COMMANDS: &[&str] = &[
    "info --json",
    "print --json",
    "info",
    "info --packets",
    "print",
    "print -f perf",
    "print -f babeltrace",
    "print --all-fields --from +1us",
    "explain --kallsyms symbols",
    "explain --name * --json",
    "check --max p99=1s",
    "pauses",
    "sched latency --histogram",
    "sched top --by cpu",
    "sched timehist -S",
    "sched map",
    "sched replay --dry-run",
    "monitor -i",
    "convert -f ctf -o out",
    "convert -f ctf2 -o out",
    "convert -f perfetto -o out",
    "convert -f parquet -o out",
    "report -o out",
];

/// A name that must stay text in every output.
const HOSTILE: &str = "\x1b[2J</b>\"\n\u{9b}/..";

/// Runs the program with some arguments.
pub type Program<'a> = &'a dyn Fn(Vec<OsString>);
type Place = dyn Fn(&[u8], &Path) -> Vec<OsString> + Send + Sync;

/// Some bytes, and a trace or a flag of which they are a part.
pub struct Specimen {
    /// The sound bytes.
    pub bytes: Vec<u8>,
    /// Whether they say how long they are, so that any cut must be noticed.
    pub is_sealed: bool,
    /// The commands in which they matter.
    pub commands: &'static [&'static str],
    place: Box<Place>,
}

impl Specimen {
    /// Puts the trace in the empty `folder`, with `bytes` in place of the sound ones. Returns the
    /// arguments that have `command` read it.
    pub fn arguments(&self, command: &str, bytes: &[u8], folder: &Path) -> Vec<OsString> {
        let word = |word: &str| match word {
            "out" => folder.join(word).into(),
            "symbols" => write(folder, word, traces::symbols().as_bytes()),
            _ => word.into(),
        };
        command.split(' ').map(word).chain((self.place)(bytes, folder)).collect()
    }

    fn file(bytes: Vec<u8>, is_sealed: bool) -> Self {
        let place = Box::new(|bytes: &[u8], folder: &Path| vec![write(folder, "trace", bytes)]);
        Self { bytes, is_sealed, commands: COMMANDS, place }
    }

    /// One for each file in `source` whose name `is_chosen`.
    fn members(source: &Path, is_chosen: impl Fn(&str) -> bool) -> Vec<Self> {
        let paths = source.read_dir().unwrap().map(|entry| entry.unwrap().path());
        let name = |path: &Path| path.file_name().unwrap().to_str().unwrap().to_owned();
        let mut files: Vec<_> = paths.map(|path| (name(&path), fs::read(path).unwrap())).collect();
        files.sort();
        let files = Arc::new(files);
        let specimen = |(member, bytes): (String, Vec<u8>)| {
            let files = files.clone();
            let place = move |bytes: &[u8], folder: &Path| {
                let folder = folder.join("trace");
                fs::create_dir(&folder).unwrap();
                for (name, sound) in files.iter() {
                    write(&folder, name, if *name == member { bytes } else { sound });
                }
                vec![folder.into()]
            };
            Self { bytes, is_sealed: false, commands: COMMANDS, place: Box::new(place) }
        };
        files.iter().filter(|(name, _)| is_chosen(name)).cloned().map(specimen).collect()
    }
}

/// The specimens for one of [`PARSERS`]. It needs an empty `folder`, and `program` to write CTF.
pub fn specimens(parser: &str, folder: &Path, program: Program<'_>) -> Vec<Specimen> {
    let as_ctf = |format: &str, is_chosen: fn(&str) -> bool| {
        let sources = [traces::perf(traces::few_tracepoints()), traces::jfr()].into_iter().zip(0..);
        let convert = |(source, index): (Vec<u8>, u8)| {
            let copy = folder.join(index.to_string());
            let words = ["convert", "-f", format, "-o"].map(OsString::from);
            program(
                [&words[..], &[copy.clone().into(), write(folder, "source", &source)]].concat(),
            );
            let sealed = |member| Specimen { is_sealed: !is_chosen("metadata"), ..member };
            Specimen::members(&copy, is_chosen).into_iter().map(sealed).collect::<Vec<_>>()
        };
        sources.flat_map(convert).collect()
    };
    let files = |all: Vec<Vec<u8>>, is_sealed| {
        all.into_iter().map(|bytes| Specimen::file(bytes, is_sealed)).collect::<Vec<_>>()
    };
    let plain = traces::few_tracepoints;
    match parser {
        "perf" => {
            let sealed =
                [traces::many_tracepoints(), plain().zstd(), plain().big_endian().call_chains()];
            let mut all = files(sealed.map(traces::perf).into(), true);
            all.extend(files([plain().pipe(), plain().killed()].map(traces::perf).into(), false));
            all.push(Specimen::file(traces::throttled(), true));
            all
        }
        "ftrace" => files(traces::trace_dats(), true),
        "ltt" => {
            let members = |(ltt, index): (crate::ltt::Ltt, u8)| {
                ltt.write(&folder.join(index.to_string())).unwrap();
                Specimen::members(&folder.join(index.to_string()), |_| true)
            };
            traces::ltts().into_iter().zip(0..).flat_map(members).collect()
        }
        "rtems" => files(traces::rtems(), false),
        "jfr" => files(vec![traces::jfr()], false),
        "ctf" => as_ctf("ctf", |name| name != "metadata"),
        "tsdl" => as_ctf("ctf", |name| name == "metadata"),
        "ctf2" => as_ctf("ctf2", |name| name == "metadata"),
        "print-fmt" => PRINT_FMTS.map(print_fmt).into(),
        "where" => CONDITIONS.map(condition).into(),
        _ => panic!("there is no parser {parser}; there are {PARSERS:?}"),
    }
}

const PRINT_FMTS: [&str; 4] = [
    r#""%-*.3s é %c %#llo", REC->n, REC->text, '\n', (u64)REC->a[REC->n % 3] << 2"#,
    r#""%pISpc %*ph %pUl %pS %s", REC->a, 4, REC->a, REC->a, REC->n, __print_hex(REC->a, 9)"#,
    r#""%s %s", __get_cpumask(d), __print_array(__get_dynamic_array(d), 2, sizeof(u32))"#,
    r#""%s%s", REC->n & 3 ? __print_flags(REC->n, "|", { 1, "S" }) : __get_str(d), __print_symbolic(REC->n, { 5, "x" })"#,
];

fn print_fmt(sound: &str) -> Specimen {
    let place = |text: &[u8], folder: &Path| {
        let fields = [
            ("long n", 8, 8, true),
            ("__data_loc u32[] d", 16, 4, false),
            ("u8 a[20]", 20, 20, false),
            ("char text[16]", 40, 16, false),
        ];
        let format = format_text("probe", 9, &fields, &String::from_utf8_lossy(text));
        let mut t = Options::new().tracepoints(&[]).custom("demo", &format).record();
        for n in [5, -1, i64::MIN] {
            let payload =
                [&n.to_le_bytes()[..], &[20, 0, 8, 0], &[2; 20], HOSTILE.as_bytes(), &[0; 8]];
            t.at(1).custom("probe", &payload.concat());
        }
        vec![write(folder, "trace", &t.bytes())]
    };
    let commands = &["print", "print -f perf"];
    Specimen { bytes: sound.into(), is_sealed: false, commands, place: Box::new(place) }
}

const CONDITIONS: [&str; 2] = [
    r#"prev_state == "D" && (next_comm ~ 'kworker/*' || cpu != 0x1)"#,
    "not (pid & 3 or prev_comm[0] < -1.5e3) and !(time_ns >= prio)",
];

fn condition(sound: &str) -> Specimen {
    let trace = traces::throttled();
    let place = move |text: &[u8], folder: &Path| {
        // An argument cannot hold a NUL.
        let flag = format!("--where={}", String::from_utf8_lossy(text).replace('\0', " "));
        vec![write(folder, "trace", &trace), flag.into()]
    };
    Specimen { bytes: sound.into(), is_sealed: false, commands: &["print"], place: Box::new(place) }
}

fn write(folder: &Path, name: &str, bytes: &[u8]) -> OsString {
    let path = folder.join(name);
    fs::write(&path, bytes).unwrap();
    path.into()
}
