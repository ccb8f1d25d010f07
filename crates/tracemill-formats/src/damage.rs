//! The damage that a reader has found so far.

use std::fmt::Display;

use tracemill_model::{Damage, TraceInfo};

use crate::input::as_named;

const MAX_LISTED: usize = 1000;

/// Lists the first damaged places, and counts the rest.
#[derive(Clone, Default)]
pub(crate) struct Damages {
    listed: Vec<Damage>,
    unlisted: u64,
}

impl Damages {
    pub fn add(&mut self, path: impl Display, offset: u64, problem: impl Display) {
        if self.is_full() {
            self.unlisted += 1;
        } else {
            self.listed.push(Damage {
                path: path.to_string(),
                offset,
                problem: problem.to_string(),
            });
        }
    }

    pub fn is_full(&self) -> bool {
        self.listed.len() >= MAX_LISTED
    }

    pub fn first(&self) -> Option<&Damage> {
        self.listed.first()
    }

    /// `info` with this damage.
    pub fn added_to(&self, mut info: TraceInfo) -> TraceInfo {
        let named =
            |damage: &Damage| Damage { path: as_named(&damage.path, &info), ..damage.clone() };
        (info.damage, info.unlisted_damage) =
            (self.listed.iter().map(named).collect(), self.unlisted);
        info
    }
}

impl Extend<Damage> for Damages {
    fn extend<I: IntoIterator<Item = Damage>>(&mut self, all: I) {
        all.into_iter().for_each(|damage| self.add(damage.path, damage.offset, damage.problem));
    }
}

impl FromIterator<Damage> for Damages {
    fn from_iter<I: IntoIterator<Item = Damage>>(all: I) -> Self {
        let mut damages = Self::default();
        damages.extend(all);
        damages
    }
}
