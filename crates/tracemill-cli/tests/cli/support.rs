//! The program in a scratch folder, and traces to give it.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};

use tempfile::TempDir;
use tracemill_testkit::Options;
use tracemill_testkit::State::*;

pub const MS: u64 = 1_000_000;

pub struct Scratch(TempDir);

#[derive(Debug)]
pub struct Run {
    pub code: Option<i32>,
    pub out: String,
    pub err: String,
}

impl Scratch {
    pub fn empty() -> Self {
        Self(TempDir::new().unwrap())
    }

    /// A folder that holds `bytes` as perf.data.
    pub fn new(bytes: &[u8]) -> Self {
        Self::empty().with("perf.data", bytes)
    }

    pub fn with(self, name: &str, bytes: &[u8]) -> Self {
        fs::write(self.0.path().join(name), bytes).unwrap();
        self
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// The names of what the folder holds.
    pub fn names(&self) -> Vec<String> {
        let entries = fs::read_dir(&self.0).unwrap();
        entries.map(|entry| entry.unwrap().file_name().to_string_lossy().into()).collect()
    }

    /// The program, with arguments as a shell would split them.
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_tracemill"));
        command.args(shlex::split(arguments).unwrap()).current_dir(&self.0).env("TZ", "UTC");
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    pub fn run(&self, arguments: &str) -> Run {
        self.feed(arguments, &[])
    }

    /// Runs a line of the shell, in which `tracemill` is the program.
    #[cfg(unix)]
    pub fn shell(&self, line: &str) -> Run {
        let program = env!("CARGO_BIN_EXE_tracemill");
        let script = format!("tracemill() {{ \"$0\" \"$@\"; }}; {line}");
        let mut shell = Command::new("sh");
        shell.args(["-c", &script, program]).current_dir(&self.0).env("TZ", "UTC");
        shell.output().unwrap().into()
    }

    /// Each of `commands` with its output, as a terminal would have them.
    pub fn transcript(&self, commands: &[&str]) -> String {
        let shown = |command: &&str| format!("$ tracemill {command}\n{}\n", self.run(command).ok());
        commands.iter().map(shown).collect()
    }

    pub fn feed(&self, arguments: &str, input: &[u8]) -> Run {
        let mut child = self.command(arguments).spawn().unwrap();
        let mut stdin = child.stdin.take().unwrap();
        std::thread::scope(|scope| {
            scope.spawn(move || stdin.write_all(input));
            child.wait_with_output().unwrap().into()
        })
    }
}

impl From<Output> for Run {
    fn from(output: Output) -> Self {
        let [out, err] =
            [output.stdout, output.stderr].map(|text| String::from_utf8(text).unwrap());
        Self { code: output.status.code(), out, err }
    }
}

impl Run {
    /// The output of a run that must have succeeded.
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.code, Some(0), "{self:?}");
        self.out
    }

    /// Checks the exit status, and that the messages have each of `parts`.
    #[track_caller]
    pub fn ends(self, code: i32, parts: &[&str]) -> Self {
        assert_eq!(self.code, Some(code), "{}", self.err);
        assert!(parts.iter().all(|part| self.err.contains(part)), "{parts:?} in {}", self.err);
        self
    }

    pub fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.out).unwrap()
    }
}

/// Runs the program in 256 MiB, and for at most a minute.
#[cfg(target_os = "linux")]
pub fn confined(arguments: Vec<std::ffi::OsString>) -> Run {
    let mut shell = Command::new("sh");
    shell.args(["-c", r#"ulimit -d 262144; exec timeout 60 "$0" "$@""#]);
    let mut output = shell.arg(env!("CARGO_BIN_EXE_tracemill")).args(&arguments).output().unwrap();
    // Babeltrace passes on bytes that are not UTF-8, and so that format does.
    if arguments.contains(&"babeltrace".into()) {
        output.stdout = String::from_utf8_lossy(&output.stdout).as_bytes().into();
    }
    output.into()
}

/// A path from the repository's root.
pub fn committed(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}

/// Two CPUs for 100 ms. `web` shares one with `hog`; `db` is starved on the other to the end.
pub fn shop(options: Options) -> Vec<u8> {
    let mut t = options.cpus(2).record();
    t.thread(10, "web").cgroup("/shop/web");
    t.thread(11, "db").cgroup("/shop/db");
    t.thread(20, "hog").cgroup("/batch").running_on(0);
    t.thread(21, "hog").pid(20).cgroup("/batch");
    t.at(1_000 * MS).wakeup(10);
    t.at(1_008 * MS).switch(20, Preempted, 10);
    t.at(1_010 * MS).switch(10, Sleeping, 20);
    t.at(1_020 * MS).cpu(1).wakeup(21);
    t.at(1_020 * MS + 50_000).cpu(1).switch(0, Runnable, 21);
    t.at(1_030 * MS).cpu(1).irq_entry(24, "eth0").wakeup(11);
    t.at(1_031 * MS).cpu(1).irq_exit(24);
    t.at(1_050 * MS).wakeup(10);
    t.at(1_051 * MS).switch(20, Preempted, 10);
    t.at(1_100 * MS).switch(10, Sleeping, 20);
    t.bytes()
}
