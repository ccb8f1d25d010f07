//! What makes the times or the items of a stream doubtful.

use tracemill_model::words::{counted, duration};

use super::lane::CpuStream;
use super::stream::Stream;

pub fn warnings(stream: &Stream) -> impl Iterator<Item = String> {
    let sum = |figure: fn(&CpuStream) -> u64| stream.lanes.iter().map(figure).sum::<u64>();
    let tell =
        |count, noun, text: &str| (count > 0).then(|| text.replace("{}", &counted(count, noun)));
    let wrap = duration(stream.scale.wrap_ns());
    let is_relative = stream.has_ended
        && stream.first_anchor.is_none()
        && stream.lanes.iter().any(|lane| lane.timeline.first_ns.is_some());
    let across = if stream.lanes.len() > 1 {
        format!(", and between CPUs may be out by a multiple of {wrap}")
    } else {
        String::new()
    };
    [
        is_relative.then(|| format!("no uptime was recorded, so times are relative{across}")),
        tell(
            sum(|lane| lane.timeline.doubts.unanchored),
            "event",
            &format!("a stretch with no uptime holds {{}}. Times there are relative, and may be out by a multiple of {wrap}"),
        ),
        tell(
            sum(|lane| lane.timeline.doubts.counter_steps),
            "place",
            "the counter steps back in {}. Times after a step are counted back from the next uptime",
        ),
        tell(
            sum(|lane| lane.timeline.doubts.missed_wraps),
            "place",
            &format!("the counter wrapped unseen in {{}}. Events before the next uptime may be early by a multiple of {wrap}"),
        ),
        tell(
            sum(|lane| lane.timeline.doubts.held_still),
            "event",
            "time is held still for {}, which would else be earlier than the one before",
        ),
        tell(
            sum(|lane| lane.suspects),
            "item",
            "the ring was so full that {} may have been overwritten in transit. They are shown, and counted as lost",
        ),
    ]
    .into_iter()
    .flatten()
}
