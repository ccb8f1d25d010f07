//! What a self-describing format declares besides layouts: enough to write it out again.

use std::sync::Arc;

use super::{Field, Scope};

const NS_PER_SECOND: u64 = 1_000_000_000;

/// The tracer that wrote a set of streams. One folder can hold the work of several.
#[derive(Clone, Debug, Default)]
pub struct Tracer {
    /// Where its files are below the folder that was opened, with `/` between names.
    pub folder: String,
    /// The identity that it gave its trace.
    pub uuid: Option<[u8; 16]>,
    /// What it says of itself and of its machine, in its own order.
    pub environment: Vec<(String, Setting)>,
}

/// A value in a tracer's environment.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Setting {
    /// A whole number.
    Number(i128),
    /// Text.
    Text(String),
}

impl Tracer {
    /// The setting `key`, if it is text.
    pub fn text(&self, key: &str) -> Option<&str> {
        self.environment.iter().find_map(|setting| match setting {
            (name, Setting::Text(text)) if name == key => Some(text.as_str()),
            _ => None,
        })
    }

    /// The setting `key`, if it is a number.
    pub fn number(&self, key: &str) -> Option<i128> {
        self.environment.iter().find_map(|setting| match setting {
            (name, Setting::Number(number)) if name == key => Some(*number),
            _ => None,
        })
    }
}

/// The clock that stamps a stream, as it was declared.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Counter {
    /// Its name.
    pub name: String,
    /// What its tracer says of it.
    pub description: String,
    /// Its identity, which traces of one boot share.
    pub uuid: Option<[u8; 16]>,
    /// Ticks in a second; never zero.
    pub frequency_hz: u64,
    /// Its uncertainty in ticks.
    pub precision: u64,
    /// Whole seconds from its origin to when it read zero.
    pub offset_seconds: i64,
    /// The rest of that offset: fewer ticks than make a second.
    pub offset_ticks: u64,
    /// Whether its origin is declared to be the Unix epoch.
    pub is_from_epoch: bool,
    /// The time of an event at tick zero. It differs between the clocks of one folder.
    pub zero_ns: u64,
    /// Whether ticks become nanoseconds in floating point, as in Babeltrace, and not exactly.
    pub is_approximate: bool,
}

impl Counter {
    /// Nanoseconds from its origin to when it read zero.
    pub fn offset_ns(&self) -> i128 {
        let seconds = i128::from(self.offset_seconds) * i128::from(NS_PER_SECOND);
        seconds + i128::from(self.length_ns(self.offset_ticks))
    }

    /// The time of an event that is stamped `ticks`.
    #[inline(always)]
    pub fn time_ns(&self, ticks: u64) -> u64 {
        self.length_ns(ticks).saturating_add(self.zero_ns)
    }

    /// The first tick that is not before `time_ns`.
    pub fn ticks(&self, time_ns: u64) -> u64 {
        let scaled =
            u128::from(time_ns.saturating_sub(self.zero_ns)) * u128::from(self.frequency_hz);
        scaled.div_ceil(NS_PER_SECOND.into()).try_into().unwrap_or(u64::MAX)
    }

    #[inline(always)]
    fn length_ns(&self, ticks: u64) -> u64 {
        if self.frequency_hz == NS_PER_SECOND {
            return ticks;
        } else if self.is_approximate {
            return (1e9 * ticks as f64 / self.frequency_hz as f64) as u64;
        }
        let scaled = u128::from(ticks) * u128::from(NS_PER_SECOND);
        (scaled / u128::from(self.frequency_hz)).try_into().unwrap_or(u64::MAX)
    }
}

/// What streams of one kind share.
#[derive(Clone, Debug, Default)]
pub struct StreamClass {
    /// Who wrote them.
    pub tracer: Arc<Tracer>,
    /// The number that the tracer gave the class.
    pub id: u64,
    /// What stamps the events, unless they have no time.
    pub clock: Option<Counter>,
    /// The fields that each of its event types starts with: those up to the common context.
    pub fields: Vec<Field>,
}

/// What a tracer declared of an event type.
#[derive(Clone, Debug, Default)]
pub struct EventClass {
    /// The streams that such events are in.
    pub stream: Arc<StreamClass>,
    /// The number that the tracer gave it.
    pub id: u64,
    /// Its severity, from 0 for an emergency to 14 for debugging.
    pub log_level: Option<i64>,
    /// The address of its model in the Eclipse Modeling Framework.
    pub emf_uri: Option<String>,
    /// The scopes that it has, those that were declared empty included.
    pub scopes: Vec<Scope>,
}

/// One sequence of events as a tracer wrote it.
#[derive(Clone, Debug, Default)]
pub struct Stream {
    /// Its kind.
    pub class: Arc<StreamClass>,
    /// Its number among the streams of its class.
    pub id: u64,
    /// The name of its first file.
    pub name: String,
}
