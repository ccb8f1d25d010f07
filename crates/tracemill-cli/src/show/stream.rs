//! Output with a line or a JSON row for each switch, which is written as it is made.

use std::io::{self, Write};

use serde::Serialize;
use tracemill::output::{Literal, Text};
use tracemill::sched::{Coverage, Thread};
use tracemill::words::seconds;
use tracemill::{Error, Loss, Result};

use super::json;

const PIECE: usize = 1 << 16;

pub struct Stream {
    text: Text,
    is_json: bool,
    /// What comes before the first row. A trace that turns out to have none gets only a message.
    header: Option<String>,
}

impl Stream {
    pub fn new(is_json: bool, header: &str) -> Self {
        Self {
            text: Text::default(),
            is_json,
            header: Some(if is_json { "{\"rows\":[\n" } else { header }.into()),
        }
    }

    /// Call this before each row.
    #[inline(always)]
    pub fn begin_row(&mut self) -> io::Result<&mut Text> {
        if self.text.position() >= PIECE {
            self.flush()?;
        }
        match self.header.take() {
            Some(header) => self.text.raw(&header),
            None if self.is_json => self.text.raw(",\n"),
            None => {}
        }
        Ok(&mut self.text)
    }

    pub fn loss(&mut self, loss: &Loss) -> io::Result<()> {
        let Loss { from_ns, to_ns, cpu, unit, count, .. } = *loss;
        let is_json = self.is_json;
        let out = self.begin_row()?;
        if is_json {
            out.display(serde_json::json!({"lost": count, "unit": unit.to_string(), "from_ns": from_ns, "to_ns": to_ns, "cpu": cpu}));
        } else {
            let count = count.map_or("an unknown number of".into(), |count| count.to_string());
            let cpu = cpu.map(|cpu| format!(" on CPU {cpu}")).unwrap_or_default();
            out.display(format_args!(
                "{:>15} LOST {count} {unit}{cpu} until {}\n",
                seconds(from_ns),
                seconds(to_ns)
            ));
        }
        Ok(())
    }

    /// Ends the output. JSON gets the members of `rest` and of the coverage.
    pub fn finish(mut self, coverage: Result<Coverage>, rest: impl Serialize) -> Result<Coverage> {
        #[derive(Serialize)]
        struct Ending<'a, T> {
            #[serde(flatten)]
            rest: T,
            #[serde(flatten)]
            coverage: &'a Coverage,
        }
        if let (Ok(coverage), true) = (&coverage, self.is_json) {
            let (start, ending) =
                (self.header.as_deref(), json::members(&Ending { rest, coverage }));
            self.text.display(format_args!("{}],\n{ending}}}\n", start.unwrap_or("\n")));
        }
        let flushed = self.flush().map_err(Error::Output);
        coverage.and_then(|coverage| flushed.map(|()| coverage))
    }

    pub fn is_empty(&self) -> bool {
        self.header.is_some()
    }

    fn flush(&mut self) -> io::Result<()> {
        let mut out = io::stdout().lock();
        out.write_all(self.text.as_bytes()).and_then(|()| out.flush())?;
        self.text.rewind(0);
        Ok(())
    }
}

/// A piece of text about each thread, laid out again only when the thread changes.
#[derive(Default)]
pub struct ThreadTexts(Vec<Option<(u64, Literal)>>);

impl ThreadTexts {
    #[inline(always)]
    pub fn write(
        &mut self,
        thread: Thread<'_>,
        out: &mut Text,
        lay_out: impl FnOnce(Thread<'_>, &mut Text),
    ) {
        if let Some(Some((revision, text))) = self.0.get(thread.serial())
            && *revision == thread.revision()
        {
            return out.literal(text);
        }
        let start = out.position();
        lay_out(thread, out);
        self.0.resize(self.0.len().max(thread.serial() + 1), None);
        self.0[thread.serial()] = Some((thread.revision(), out.literal_from(start)));
    }
}

/// The members of a JSON object that say who `thread` is.
pub fn json_members(thread: Thread<'_>, out: &mut Text) {
    let who = thread.identity();
    let name = who.name.map(String::from_utf8_lossy);
    let object =
        serde_json::json!({"tid": who.tid, "pid": who.pid, "name": name, "cgroup": who.cgroup});
    out.raw(&json::members(&object));
}

/// Seconds to the microsecond, with `width` characters before the point.
#[inline(always)]
pub fn time(time_ns: u64, width: usize, out: &mut Text) {
    out.space_padded(time_ns / 1_000_000_000, width);
    out.raw(".");
    out.zero_padded(time_ns % 1_000_000_000 / 1000, 6);
}
