//! `[17:46:22.794565804] (+0.000001868) `: local time, and the time since the line before.

use jiff::Timestamp;
use jiff::tz::TimeZone;
use tracemill_model::{Literal, Text};

const SECOND: u64 = 1_000_000_000;

/// The time delta of a batch's first line. It is filled in later, since another thread may still be
/// formatting the batch before.
#[derive(Clone, Copy)]
pub struct PendingDelta {
    pub position: usize,
    first_ns: u64,
    pub last_ns: u64,
}

impl PendingDelta {
    /// The text of the delta, if the line before was at `before_ns`.
    pub fn text(&self, before_ns: Option<u64>) -> Text {
        let mut text = Text::default();
        match before_ns {
            Some(before_ns) => delta(self.first_ns.wrapping_sub(before_ns), &mut text),
            None => text.raw("?.?????????"),
        }
        text
    }
}

#[inline(always)]
fn delta(delta_ns: u64, out: &mut Text) {
    if delta_ns < SECOND / 10 {
        out.raw("0.0");
        out.zero_padded(delta_ns, 8);
    } else {
        out.unsigned(delta_ns / SECOND);
        out.raw(".");
        out.zero_padded(delta_ns % SECOND, 9);
    }
}

#[derive(Default)]
pub struct Times {
    pub pending_delta: Option<PendingDelta>,
    /// The tenth of a second that was last written, and the text up to its digit.
    tenth: Option<(i128, Literal)>,
}

impl Times {
    /// `wall_ns` counts from the epoch.
    #[inline(always)]
    pub fn write(&mut self, wall_ns: i128, out: &mut Text) {
        match &self.tenth {
            Some((start_ns, text))
                if (0..i128::from(SECOND / 10)).contains(&(wall_ns - start_ns)) =>
            {
                out.literal(text);
                out.zero_padded((wall_ns - start_ns) as u64, 8);
            }
            _ => self.write_slowly(wall_ns, out),
        }
        out.raw("] (+");
        let now_ns = wall_ns as u64;
        match &mut self.pending_delta {
            Some(pending_delta) => delta(
                now_ns.wrapping_sub(std::mem::replace(&mut pending_delta.last_ns, now_ns)),
                out,
            ),
            None => {
                self.pending_delta = Some(PendingDelta {
                    position: out.position(),
                    first_ns: now_ns,
                    last_ns: now_ns,
                })
            }
        }
        out.raw(") ");
    }

    #[cold]
    fn write_slowly(&mut self, wall_ns: i128, out: &mut Text) {
        let (seconds, rest_ns) = (
            wall_ns.unsigned_abs() / u128::from(SECOND),
            (wall_ns.unsigned_abs() % u128::from(SECOND)) as u64,
        );
        let moment =
            i64::try_from(seconds).ok().and_then(|seconds| Timestamp::from_second(seconds).ok());
        let start = out.position();
        match moment.filter(|_| wall_ns >= 0) {
            Some(moment) => {
                out.display(TimeZone::system().to_datetime(moment).strftime("[%H:%M:%S."))
            }
            None => out.display(format_args!("[{}{seconds}.", if wall_ns < 0 { "-" } else { "" })),
        }
        out.unsigned(rest_ns / (SECOND / 10));
        let within_ns = rest_ns % (SECOND / 10);
        self.tenth =
            (wall_ns >= 0).then(|| (wall_ns - i128::from(within_ns), out.literal_from(start)));
        out.zero_padded(within_ns, 8);
    }
}
