//! All the tracepoints that a recording describes, by the ids of the kernel that made it.

use std::collections::HashMap;
use std::fmt;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use tracemill_model::dialect::Dialect;
use tracemill_model::{EventType, printable};

use super::format::Format;
use super::kernel_strings::KernelStrings;
use super::sections::Sections;
use super::{Abi, print_fmt};

/// The formats of one recording. A file may hold thousands and use five, so each is parsed only
/// when it is asked for.
#[derive(Clone, Default)]
pub(crate) struct Catalog(Arc<Contents>);

#[derive(Default)]
struct Contents {
    abi: Abi,
    text: Vec<u8>,
    tracepoints: HashMap<u64, Tracepoint>,
    strings: Arc<KernelStrings>,
}

/// Places in [`Contents::text`], and what was parsed from there.
struct Tracepoint {
    system: Range<usize>,
    source: Range<usize>,
    format: OnceLock<Box<Format>>,
}

impl Catalog {
    /// Reads perf's tracing data, from its magic on. Whatever follows the printk formats is
    /// ignored. The error names the place and the cause.
    pub fn from_tracing_data(bytes: &[u8]) -> Result<Self, String> {
        Sections::read(bytes).map(|read| Self::new(&read))
    }

    /// The catalog of `sections`. A format with no id is left out.
    pub fn new(sections: &Sections<'_>) -> Self {
        // No system's name is this long, and the bound keeps its copies from outgrowing the file.
        const MAX_NAME_BYTES: usize = 255;
        let mut text = Vec::new();
        let mut keep = |bytes: &[u8]| {
            text.extend_from_slice(bytes);
            text.len() - bytes.len()..text.len()
        };
        let mut tracepoints = HashMap::with_capacity(sections.formats.len());
        for &(system, source) in &sections.formats {
            let Some(id) = Format::id(source) else { continue };
            tracepoints.entry(id).or_insert_with(|| Tracepoint {
                system: keep(&system[..system.len().min(MAX_NAME_BYTES)]),
                source: keep(source),
                format: OnceLock::new(),
            });
        }
        let strings = Arc::new(KernelStrings::parse(sections.kernel_strings));
        Self(Arc::new(Contents { abi: sections.abi, text, tracepoints, strings }))
    }

    /// The type with this tracepoint id, named `system:name`. Each call compiles it anew.
    pub fn event_type(&self, id: u64) -> Option<EventType> {
        let (system, format) = self.find(id)?;
        let name = format!("{}:{}", printable(system), format.name);
        let template = print_fmt::compile(format, self.0.abi, &self.0.strings);
        let mut event_type =
            EventType { name, fields: format.fields.clone(), template, ..EventType::default() };
        if event_type.field("common_pid").is_some() {
            crate::dialect::declare(&mut event_type, Dialect::Linux);
        }
        Some(event_type)
    }

    /// Whether [`Catalog::event_type`] has a type for `id`.
    pub fn has(&self, id: u64) -> bool {
        self.find(id).is_some()
    }

    /// The kernel's constant string at `address`, with the escapes that the kernel wrote.
    pub fn string(&self, address: u64) -> Option<&[u8]> {
        self.0.strings.get(address)
    }

    /// Whether a raw payload of `length` bytes, padding included, could be an event of that type.
    pub fn fits(&self, id: u64, length: usize) -> bool {
        self.find(id).is_some_and(|(_, format)| format.fits(length))
    }

    fn find(&self, id: u64) -> Option<(&[u8], &Format)> {
        let Contents { abi, text, tracepoints, .. } = &*self.0;
        let Tracepoint { system, source, format } = tracepoints.get(&id)?;
        let format = format.get_or_init(|| Format::parse(&text[source.clone()], *abi).into());
        (!format.name.is_empty()).then(|| (&text[system.clone()], &**format))
    }
}

impl fmt::Debug for Catalog {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Catalog({} formats)", self.0.tracepoints.len())
    }
}

#[cfg(test)]
mod tests {
    use tracemill_model::{ByteOrder, Scope};

    use super::super::fixtures::{format_file, tracing_data, with_event};
    use super::*;

    fn sample(order: ByteOrder) -> Vec<u8> {
        let fixed = format_file("fixed", 7, &[("int common_pid", 4), ("long n", 8)], "\"\"");
        let dynamic = format_file("dynamic", 9, &[("__data_loc char[] s", 4)], "\"\"");
        tracing_data(order, &["rubbish", &fixed, &dynamic], "")
    }

    #[test]
    fn types_are_found_by_id_in_either_byte_order() {
        for (order, pid) in [(ByteOrder::Little, 1), (ByteOrder::Big, 1 << 24)] {
            let catalog =
                Catalog::from_tracing_data(&[sample(order), vec![0; 7]].concat()).unwrap();
            let event_type = catalog.event_type(7).unwrap();
            assert_eq!(event_type.name, "test:fixed");
            assert_eq!(event_type.fields[0].scope, Scope::SpecificContext);
            let read = with_event(&event_type, &[1, 0, 0, 0], |e| e.get("common_pid")?.as_i64());
            assert_eq!(read, Some(pid));
            assert!(catalog.event_type(8).is_none());
        }
    }

    #[test]
    fn only_a_type_with_dynamic_fields_fits_a_long_payload() {
        let catalog = Catalog::from_tracing_data(&sample(ByteOrder::Little)).unwrap();
        assert_eq!(
            [11, 12, 20, 28].map(|length| catalog.fits(7, length)),
            [false, true, true, false]
        );
        assert_eq!([3, 4, 400].map(|length| catalog.fits(9, length)), [false, true, true]);
        assert!(!catalog.fits(8, 12));
    }

    #[test]
    fn data_cut_anywhere_says_where_it_ends() {
        let data = sample(ByteOrder::Little);
        for length in 0..data.len() {
            let error = Catalog::from_tracing_data(&data[..length]).unwrap_err();
            assert!(error.contains(&format!("ends after {length} bytes")), "{error}");
        }
    }
}
