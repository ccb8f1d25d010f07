//! `tracemill info --packets`. A trace can have millions, so each is written as it is met.

use std::io::{self, BufWriter, Write};

use serde::Serialize;
use tracemill::words::seconds;
use tracemill::{Error, Packet, Result, Summary, Trace, printable};

use crate::show::json;

const HEADER: [&str; 8] =
    ["CPU", "OFFSET", "SIZE", "DATA", "BEGIN", "END", "LOST EVENTS", "LOST PACKETS"];
const WIDTHS: [usize; 8] = [4, 12, 9, 9, 17, 17, 12, 13];

#[derive(Serialize)]
struct Row {
    trace: usize,
    #[serde(flatten)]
    packet: Packet,
}

/// Writes `summary`, as JSON or as `show` lays it out, and then the packets.
pub fn list(
    trace: &mut Trace,
    summary: &Summary,
    is_json: bool,
    show: fn(&Summary, &mut dyn Write) -> io::Result<()>,
) -> Result<()> {
    let (mut opening, mut out) =
        (Vec::new(), BufWriter::with_capacity(1 << 16, io::stdout().lock()));
    let opened = if is_json {
        writeln!(opening, "{{{},\"packets\":[", json::members(summary))
    } else {
        show(summary, &mut opening).and_then(|()| {
            opening.push(b'\n');
            line(HEADER.map(String::from), "STREAM", &mut opening)
        })
    };
    opened.map_err(Error::Output)?;
    // A format that has no packets gets only its message.
    let mut opening = Some(opening);
    trace.each_packet(|trace, packet| {
        let before =
            opening.take().unwrap_or_else(|| if is_json { ",".into() } else { Vec::new() });
        let written = out.write_all(&before).and_then(|()| match is_json {
            true => json::write(&Row { trace, packet }, &mut out),
            false if summary.traces.len() > 1 => {
                line(cells(&packet), &format!("#{trace} {}", packet.stream), &mut out)
            }
            false => line(cells(&packet), &packet.stream, &mut out),
        });
        written.map_err(Error::Output)
    })?;
    let ending = [opening.unwrap_or_default(), if is_json { "]}\n" } else { "" }.into()];
    out.write_all(&ending.concat()).and_then(|()| out.flush()).map_err(Error::Output)
}

fn cells(packet: &Packet) -> [String; 8] {
    let number = |number: Option<u64>| number.map(|number| number.to_string());
    let cells = [
        number(packet.cpu.map(u64::from)),
        number(Some(packet.offset)),
        number(Some(packet.size)),
        number(Some(packet.data_size)),
        packet.begin_ns.map(seconds),
        packet.end_ns.map(seconds),
        number(packet.lost_events),
        number(packet.lost_packets),
    ];
    cells.map(|cell| cell.unwrap_or_else(|| "?".into()))
}

fn line(cells: [String; 8], stream: &str, out: &mut impl Write) -> io::Result<()> {
    cells.iter().zip(WIDTHS).try_for_each(|(cell, width)| write!(out, "{cell:>width$} "))?;
    writeln!(out, " {}", printable(stream))
}
