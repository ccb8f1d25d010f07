//! Ties each length and selector to the field that it names, and checks that it can be one.
//!
//! A field is known by its scope and the names of the members on the way to it. Arrays and
//! variants add no name, so the options of a variant can give one location several fields.

use std::collections::HashMap;

use tracemill_model::{Location, Scope};

use super::{
    Class, Length, Meaning, Member, Metadata, MetadataError, Ranges, Reference, SCOPES, Start,
    Variant, Version,
};

/// A field that has been decoded by the time that the walk has reached.
#[derive(Clone)]
enum Earlier {
    Number {
        meaning: Meaning,
        signed: bool,
    },
    /// With the names of its options, which a TSDL path spells out.
    Variant(Vec<String>),
    Other,
}

#[derive(Default)]
struct Resolver {
    version: Version,
    earlier: HashMap<Location, Earlier>,
    /// The keys of `earlier` in order, so that they can be forgotten again.
    added: Vec<Location>,
    here: Location,
    /// The identity of each enclosing structure. The nth is at the first n names of `here`.
    open: Vec<usize>,
}

pub fn resolve(mut metadata: Metadata) -> Result<Metadata, MetadataError> {
    let mut resolver = Resolver { version: metadata.version, ..Resolver::default() };
    resolver.scope(Scope::PacketHeader, &mut metadata.packet_header)?;
    for stream in metadata.streams.values_mut() {
        let before_stream = resolver.added.len();
        resolver.scope(Scope::PacketContext, &mut stream.packet_context)?;
        resolver.scope(Scope::Header, &mut stream.header)?;
        resolver.scope(Scope::CommonContext, &mut stream.common_context)?;
        for event in stream.events.values_mut() {
            let before_event = resolver.added.len();
            resolver.scope(Scope::SpecificContext, &mut event.specific_context)?;
            resolver.scope(Scope::Payload, &mut event.payload)?;
            resolver.forget(before_event);
        }
        resolver.forget(before_stream);
    }
    Ok(metadata)
}

/// The values of each option of a TSDL variant: those of the labels with its name.
pub fn ranges_by_label(
    options: &[Member],
    selector: &Meaning,
) -> Result<Vec<Ranges>, &'static str> {
    let Meaning::Enum(labels) = selector else { return Err("is not an enumeration") };
    let mut by_name = HashMap::<&str, Ranges>::new();
    for label in labels.iter() {
        by_name.entry(&label.name).or_default().push(label.values.clone());
    }
    let of = |option: &Member| by_name.remove(option.name.as_str()).unwrap_or_default();
    let ranges: Vec<_> = options.iter().map(of).collect();
    match ranges.iter().all(Vec::is_empty) {
        true => Err("has no label that names an option of the variant"),
        false => Ok(ranges),
    }
}

impl Resolver {
    fn scope(&mut self, scope: Scope, class: &mut Option<Class>) -> Result<(), MetadataError> {
        self.here.scope = scope;
        class.as_mut().map_or(Ok(()), |class| self.class(class))
    }

    fn forget(&mut self, from: usize) {
        for location in self.added.drain(from..) {
            self.earlier.remove(&location);
        }
    }

    fn note(&mut self, earlier: Earlier) {
        if self.earlier.insert(self.here.clone(), earlier).is_none() {
            self.added.push(self.here.clone());
        }
    }

    fn class(&mut self, class: &mut Class) -> Result<(), MetadataError> {
        match class {
            Class::Number(number) if number.bits.is_none_or(|bits| bits <= 64) => {
                self.note(Earlier::Number {
                    meaning: number.meaning.clone(),
                    signed: number.signed,
                });
            }
            Class::Number(_) => self.note(Earlier::Other),
            Class::Bytes { length, .. } => {
                length.as_mut().map_or(Ok(()), |length| self.length(length))?;
                self.note(Earlier::Other);
            }
            Class::Array { element, length, .. } => {
                self.length(length)?;
                // Nothing outside an array can depend on one of its elements.
                let before = self.added.len();
                self.class(element)?;
                self.forget(before);
                self.note(Earlier::Other);
            }
            Class::Struct(members) => {
                self.open.push(members.identity);
                for member in &mut members.members {
                    self.here.path.push(member.name.clone());
                    self.class(&mut member.class)?;
                    self.here.path.pop();
                }
                self.open.pop();
                self.note(Earlier::Other);
            }
            Class::Variant(variant) => self.variant(variant)?,
        }
        Ok(())
    }

    fn variant(&mut self, variant: &mut Variant) -> Result<(), MetadataError> {
        let (meaning, signed) = self.target(&mut variant.selector)?;
        let ranges = match (variant.ranges.take(), &meaning) {
            (None, _) if self.version == Version::V1_8 => {
                ranges_by_label(&variant.options, &meaning)
            }
            (None, Meaning::Bool) => Ok(vec![vec![1..=u64::MAX.into()]]),
            (None, _) => Err("is not a boolean, so \"selector-field-ranges\" is needed"),
            (Some(_), Meaning::Bool) => Err("is a boolean, which has no ranges"),
            (Some(ranges), _) => checked(ranges, signed),
        };
        variant.ranges = Some(ranges.map_err(|problem| refusal(&variant.selector, problem))?);
        variant.options.iter_mut().try_for_each(|option| self.class(&mut option.class))?;
        if self.version == Version::V1_8 {
            self.note(Earlier::Variant(variant.options.iter().map(|o| o.name.clone()).collect()));
        }
        Ok(())
    }

    fn length(&self, length: &mut Length) -> Result<(), MetadataError> {
        let Length::Of(reference) = length else { return Ok(()) };
        match self.target(reference)? {
            (Meaning::Bool, _) => Err(refusal(reference, "is not an integer")),
            _ => Ok(()),
        }
    }

    /// Makes `reference` start at a root, and gives the meaning and signedness of its target.
    fn target(&self, reference: &mut Reference) -> Result<(Meaning, bool), MetadataError> {
        let inside = |depth: usize| (self.here.scope, &self.here.path[..depth]);
        let starts: Vec<(Scope, &[String])> = match reference.start {
            Start::Root(scope) => vec![(scope, &[])],
            Start::Parent(out) => {
                self.open.len().checked_sub(out + 1).map(inside).into_iter().collect()
            }
            Start::Struct(identity) => self
                .open
                .iter()
                .rposition(|&open| open == identity)
                .map(inside)
                .into_iter()
                .collect(),
            Start::Nearest => {
                let roots = SCOPES.iter().rev().map(|&(scope, ..)| (scope, &[][..]));
                (0..self.open.len()).rev().map(inside).chain(roots).collect()
            }
        };
        let found = starts.into_iter().find_map(|(scope, path)| {
            let location = self.follow(Location { scope, path: path.to_vec() }, &reference.path);
            Some((self.earlier.get(&location)?, location))
        });
        match found {
            None => {
                Err(refusal(reference, "is not an earlier field that can be reached from here"))
            }
            Some((
                Earlier::Number { meaning: Meaning::Float, .. }
                | Earlier::Variant(_)
                | Earlier::Other,
                _,
            )) => Err(refusal(reference, "is not an integer")),
            Some((Earlier::Number { meaning, signed }, Location { scope, path })) => {
                (reference.start, reference.path) = (Start::Root(scope), path);
                Ok((meaning.clone(), *signed))
            }
        }
    }

    fn follow(&self, mut location: Location, names: &[String]) -> Location {
        let mut has_chosen = false;
        for name in names {
            has_chosen = !has_chosen
                && matches!(self.earlier.get(&location), Some(Earlier::Variant(options)) if options.contains(name));
            if !has_chosen {
                location.path.push(name.clone());
            }
        }
        location
    }
}

fn checked(ranges: Vec<Ranges>, signed: bool) -> Result<Vec<Ranges>, &'static str> {
    let mut all: Vec<_> = (ranges.iter().enumerate())
        .flat_map(|(option, ranges)| {
            ranges.iter().map(move |range| (*range.start(), *range.end(), option))
        })
        .collect();
    all.sort_unstable();
    let possible =
        if signed { i64::MIN.into()..=i64::MAX.into() } else { 0..=i128::from(u64::MAX) };
    if all.iter().any(|(low, high, _)| !possible.contains(low) || !possible.contains(high)) {
        return Err("has a signedness that the options' ranges do not fit");
    }
    let mut furthest = (i128::MIN, 0);
    for (low, high, option) in all {
        if low <= furthest.0 && option != furthest.1 {
            return Err("would choose two options, since their ranges overlap");
        }
        furthest = furthest.max((high, option));
    }
    Ok(ranges)
}

fn refusal(reference: &Reference, problem: &str) -> MetadataError {
    reference.position.error(format_args!("`{}` {problem}", reference.path.join(".")))
}
