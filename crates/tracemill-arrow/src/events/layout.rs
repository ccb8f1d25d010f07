//! Which column each field of a type goes to, and the quickest way to get it there.

use std::collections::{HashMap, HashSet};

use tracemill_model::{
    Context, Event, EventType, Field, Kind as Stored, Part, Scope, Word, until_nul,
};

use super::values::{Filler, column_for};
use crate::Origin;
use crate::table::{Column, Kind, Names, Sink, Table};

/// The columns of every event. The last few are spelt out, since many a payload has a `pid` or a
/// `comm` that is not the running thread's.
const COMMON: [(&str, Kind); 9] = [
    ("host", Kind::Text),
    ("trace", Kind::Text),
    ("event", Kind::Text),
    ("time_ns", Kind::Int),
    ("cpu", Kind::Int),
    ("thread_id", Kind::Int),
    ("process_id", Kind::Int),
    ("thread_name", Kind::Text),
    ("cgroup", Kind::Text),
];
/// The length of the kernel's names for threads.
const COMM: usize = 16;

pub struct EventTable<S> {
    pub table: Table<S>,
    names: Names,
    /// The columns for each name of a field. There are several if types disagree on its type.
    by_field: HashMap<String, Vec<usize>>,
    filler: Filler,
}

#[derive(Default)]
pub struct Layout {
    /// Each source, after the index of its column: for the columns with no children, and the rest.
    flat: Vec<(usize, Source)>,
    nested: Vec<(usize, Source)>,
    /// The length of a payload that has all the words.
    reach: usize,
}

/// Where a column's values are. A number is the index of a field.
#[derive(Clone, Copy)]
enum Source {
    Word(usize, Word),
    Int(usize),
    Comm(usize),
    Value(usize),
    Label(usize),
    CallChain,
}

impl<S: Sink> EventTable<S> {
    pub fn new(sink: S) -> Self {
        let mut names = Names::default();
        let columns = COMMON.map(|(name, kind)| Column::new(names.take(name), kind));
        let (by_field, filler) = Default::default();
        Self { table: Table::new(columns.into(), sink), names, by_field, filler }
    }

    /// Finds or adds a column for each field of the payload, and then of the contexts.
    pub fn lay_out(&mut self, event_type: &EventType) -> Layout {
        let chain = event_type.roles.call_chain.as_ref();
        let mut fields: Vec<_> = event_type.fields.iter().enumerate().collect();
        fields.retain(|(_, field)| {
            field.scope >= Scope::CommonContext && chain.is_none_or(|it| it.name != field.name)
        });
        fields.sort_by_key(|(_, field)| std::cmp::Reverse(field.scope));

        let (mut layout, mut used) = (Layout::default(), HashSet::new());
        let mut add = |column: Column, source| {
            let is_flat = column.children.is_empty();
            let sources = if is_flat { &mut layout.flat } else { &mut layout.nested };
            sources.push((self.find(column, &mut used), source))
        };
        for &(index, field) in &fields {
            let source = match (&field.kind, field.as_payload_int().and_then(Word::new)) {
                (_, Some(word)) => {
                    layout.reach = layout.reach.max(word.end());
                    Source::Word(index, word)
                }
                (Stored::Int(_) | Stored::Enum(..), _) => Source::Int(index),
                (Stored::Text, _)
                    if field.as_payload_range().is_some_and(|at| at.len() == COMM) =>
                {
                    Source::Comm(index)
                }
                _ => Source::Value(index),
            };
            add(column_for(field), source);
        }
        for &(index, field) in fields.iter().filter(|(_, field)| has_labels(event_type, field)) {
            add(Column::new(format!("{}_label", field.name), Kind::Text), Source::Label(index));
        }
        if chain.is_some() {
            add(Column::list("call_chain", Column::new("", Kind::Unsigned)), Source::CallChain);
        }
        layout
    }

    /// The index of a column like `wanted` that is not yet `used`.
    fn find(&mut self, wanted: Column, used: &mut HashSet<usize>) -> usize {
        let (columns, known) =
            (&mut self.table.columns, self.by_field.entry(wanted.name.clone()).or_default());
        let found = known.iter().find(|&&at| columns[at].has_type_of(&wanted) && used.insert(at));
        found.copied().unwrap_or_else(|| {
            let is_common = COMMON.iter().any(|(name, _)| name.eq_ignore_ascii_case(&wanted.name));
            let prefix = if is_common { "field_" } else { "" };
            let name = self.names.take(&format!("{prefix}{}", wanted.name));
            known.push(columns.len());
            used.insert(columns.len());
            columns.push(Column { name, ..wanted });
            columns.len() - 1
        })
    }

    /// Begins the row of `event` with the names that hold now. [`EventTable::fill`] must follow.
    #[inline(always)]
    pub fn name(&mut self, event: &Event<'_>, context: &Context) {
        let [thread_name, cgroup] = &mut self.table.columns[COMMON.len() - 2..COMMON.len()] else {
            unreachable!("those are two")
        };
        let (tid, id) = (event.tid(), event.cgroup_id());
        let epoch = u128::from(context.revision() << 16 ^ event.trace() as u64) << 64;
        thread_name.push_known(epoch | tid.map_or(1 << 32, u128::from), || context.name(tid?));
        let path = || Some(context.cgroup_path(id?)?.as_bytes());
        cgroup.push_known(epoch | id.map_or(0, u128::from), path);
    }

    /// Completes the rows of `events`, which are of one trace. Each comes after the index of its
    /// layout.
    pub fn fill(&mut self, events: &[(usize, Event<'_>)], layouts: &[Layout], origin: &Origin) {
        self.fill_common(events, origin);
        let (first, end) = (self.table.rows, self.table.rows + events.len());
        // The children of a column must be in the order of its rows.
        for run in events.chunk_by(|a, b| a.0 == b.0) {
            self.fill_fields(run, &layouts[run[0].0].nested, &[]);
            if run.len() == events.len() {
                self.fill_flat(run, &layouts[run[0].0]);
                return self.table.rows = end;
            }
            self.table.rows += run.len();
        }
        // Types take turns, so runs are short. Each type is filled at the end, and then dealt out.
        let mut rows: Vec<_> = (first..end).collect();
        rows.sort_by_key(|row| events[row - first].0);
        for rows in rows.chunk_by(|a, b| events[a - first].0 == events[b - first].0) {
            let run: Vec<_> = rows.iter().map(|row| events[row - first]).collect();
            let layout = &layouts[run[0].0];
            self.fill_flat(&run, layout);
            layout.flat.iter().for_each(|&(column, _)| self.table.columns[column].deal(rows));
        }
    }

    fn fill_common(&mut self, run: &[(usize, Event<'_>)], origin: &Origin) {
        let (events, end) = (|| run.iter().map(|(_, event)| event), self.table.rows + run.len());
        let [host, trace, name, time_ns, cpu, tid, pid, ..] = &mut self.table.columns[..] else {
            unreachable!("a table starts with the common columns")
        };
        host.fill_text(end, &origin.host);
        trace.fill_text(end, &origin.trace);
        match run.iter().all(|(layout, _)| *layout == run[0].0) {
            true => name.fill_text(end, run[0].1.name()),
            false => name.extend_known(
                run.iter().map(|(of, event)| (*of as u128, move || Some(event.name()))),
            ),
        }
        time_ns.extend(events().map(|event| event.time_ns()?.try_into().ok()));
        cpu.extend(events().map(|event| event.cpu().map(i64::from)));
        tid.extend(events().map(|event| event.tid().map(i64::from)));
        pid.extend(events().map(|event| event.pid().map(i64::from)));
    }

    fn fill_flat(&mut self, run: &[(usize, Event<'_>)], layout: &Layout) {
        let payloads: Vec<_> = run.iter().map(|(_, event)| event.onward(layout.reach)).collect();
        self.fill_fields(run, &layout.flat, &payloads);
    }

    /// Adds values after the table's rows. The events of `run` are of one type. Only words need
    /// their `payloads`.
    #[inline]
    fn fill_fields(
        &mut self,
        run: &[(usize, Event<'_>)],
        sources: &[(usize, Source)],
        payloads: &[&[u8]],
    ) {
        let (events, event_type) = (|| run.iter().map(|(_, event)| event), run[0].1.event_type());
        let start = self.table.rows;
        for &(column, source) in sources {
            let (column, fields) = (&mut self.table.columns[column], &event_type.fields);
            if column.words.len() < start {
                column.pad(start);
            }
            match source {
                Source::Word(field, word) => {
                    column.extend(payloads.iter().zip(run).map(|(payload, (_, event))| {
                        word.read(payload).or_else(|| slowly(&fields[field], event))
                    }))
                }
                Source::Int(field) => column.extend(events().map(|event| fields[field].int(event))),
                Source::Comm(field) => {
                    for comm in events().map(|event| fields[field].bytes(event)?.as_array()) {
                        match comm {
                            Some(comm) => column
                                .push_known(u128::from_le_bytes(*comm), || Some(until_nul(comm))),
                            None => column.push(None),
                        }
                    }
                }
                Source::Value(field) => events()
                    .for_each(|event| self.filler.push(Part::new(&fields[field], event), column)),
                Source::Label(field) => column.extend_known(events().map(|event| {
                    let (field, value) = (&fields[field], fields[field].int(event));
                    let of = (event.type_index() as u128) << 65;
                    let key = of | value.map_or(1 << 64, |value| u128::from(value as u64));
                    (key, move || label(event_type, field, value?))
                })),
                Source::CallChain => events().for_each(|event| {
                    let frames = &mut column.children[0].words;
                    let (before, chain) = (frames.len(), event.call_chain());
                    let length = chain.map(|chain| {
                        frames.extend(chain.map(|frame| frame as i64));
                        (frames.len() - before) as i64
                    });
                    column.push(length);
                }),
            }
        }
    }
}

#[cold]
fn slowly(field: &Field, event: &Event<'_>) -> Option<i64> {
    field.int(event)
}

fn has_labels(event_type: &EventType, field: &Field) -> bool {
    matches!(field.kind, Stored::Enum(..))
        || matches!(field.kind, Stored::Int(_)) && label(event_type, field, 1).is_some()
}

/// The word for a number: its enumeration's, or the one that its producer shows.
fn label(event_type: &EventType, field: &Field, value: i64) -> Option<String> {
    let Stored::Enum(int, labels) = &field.kind else {
        return event_type.template.as_ref()?.label(&field.name, value);
    };
    let value = if int.signed { value.into() } else { i128::from(value as u64) };
    Some(labels.iter().find(|label| label.values.contains(&value))?.name.clone())
}
