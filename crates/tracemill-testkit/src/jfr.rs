//! JFR chunks with a few of the JVM's types, written by hand.

const HEADER: usize = 68;

/// Each type's name, and its fields as `name:type`. A type may end in `*` for a pool reference,
/// `[]` for an array, or `@UNIT` for a length of time. Types from `jdk.GCPhasePause` on are events.
const TYPES: [(&str, &str); 25] = [
    ("long", ""),
    ("int", ""),
    ("double", ""),
    ("boolean", ""),
    ("java.lang.String", ""),
    ("jdk.jfr.Timespan", ""),
    ("java.lang.Thread", "osName:java.lang.String osThreadId:long javaName:java.lang.String"),
    ("jdk.types.Symbol", "string:java.lang.String"),
    ("jdk.types.Method", "name:jdk.types.Symbol* descriptor:jdk.types.Symbol*"),
    ("jdk.types.StackFrame", "method:jdk.types.Method* lineNumber:int"),
    ("jdk.types.StackTrace", "frames:jdk.types.StackFrame[]"),
    ("test.Node", "next:test.Node*"),
    (
        "jdk.GCPhasePause",
        "duration:long@TICKS eventThread:java.lang.Thread* gcId:int name:java.lang.String",
    ),
    (
        "jdk.GarbageCollection",
        "duration:long@TICKS gcId:int name:java.lang.String sumOfPauses:long@TICKS",
    ),
    (
        "jdk.G1MMU",
        "timeSlice:long@MILLISECONDS gcTime:long@MILLISECONDS pauseTarget:long@MILLISECONDS",
    ),
    ("jdk.SafepointBegin", "duration:long@TICKS eventThread:java.lang.Thread* safepointId:long"),
    ("jdk.SafepointEnd", "duration:long@TICKS safepointId:long"),
    ("jdk.ExecuteVMOperation", "duration:long@TICKS safepoint:boolean safepointId:long"),
    ("jdk.ZAllocationStall", "duration:long@TICKS"),
    ("jdk.JVMInformation", "jvmStartTime:long pid:long"),
    ("jdk.CPUTimeSamplesLost", "lostSamples:int"),
    ("jdk.DataLoss", "amount:long"),
    ("test.Mark", "eventThread:java.lang.Thread* id:long"),
    (
        "test.Values",
        "stackTrace:jdk.types.StackTrace* small:int real:double text:java.lang.String wait:long@SECONDS",
    ),
    ("test.Linked", "node:test.Node*"),
];
const FIRST_EVENT: usize = 12;

/// Values as they are on the wire.
#[derive(Clone, Debug, Default)]
pub struct Wire(pub Vec<u8>);

impl Wire {
    /// Appends an integer or a key.
    pub fn int(mut self, mut value: u64) -> Self {
        for _ in 0..8 {
            if value < 0x80 {
                break;
            }
            self.0.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.raw(&[value as u8])
    }

    /// Appends a string in UTF-8.
    pub fn text(self, text: &str) -> Self {
        self.raw(&[3]).int(text.len() as u64).raw(text.as_bytes())
    }

    /// Appends `bytes` as they are.
    pub fn raw(mut self, bytes: &[u8]) -> Self {
        self.0.extend(bytes);
        self
    }

    /// The same as a record, whose size is padded to four bytes as the JVM's often is.
    fn record(self) -> Vec<u8> {
        let size = self.0.len() + 4;
        let padded =
            [0, 7, 14, 21].map(|shift| (size >> shift) as u8 & 0x7f | u8::from(shift < 21) << 7);
        [&padded[..], &self.0].concat()
    }
}

/// One chunk. A recording is the bytes of several, joined.
#[derive(Clone, Debug)]
pub struct Chunk {
    /// From the Unix epoch. Its ticks count from the epoch too.
    pub start_ns: u64,
    /// Its length.
    pub duration_ns: u64,
    /// Nanoseconds in a tick.
    pub tick_ns: u64,
    /// The id of the first type.
    pub first_id: u64,
    /// Whether the JVM closed it.
    pub is_finished: bool,
    events: Vec<u8>,
    entries: Vec<Wire>,
}

impl Chunk {
    /// A chunk with no events, which lasts a second.
    pub fn new(start_ns: u64) -> Self {
        let (events, entries) = Default::default();
        Self {
            start_ns,
            duration_ns: 1_000_000_000,
            tick_ns: 1,
            first_id: 20,
            is_finished: true,
            events,
            entries,
        }
    }

    fn id(&self, name: &str) -> u64 {
        self.first_id + TYPES.iter().position(|of| of.0 == name).expect(name) as u64
    }

    /// Adds an event. `fields` writes those after its time.
    pub fn event(
        &mut self,
        name: &str,
        time_ns: u64,
        fields: impl FnOnce(Wire) -> Wire,
    ) -> &mut Self {
        let start = Wire::default().int(self.id(name)).int(time_ns / self.tick_ns);
        self.events.extend(fields(start).record());
        self
    }

    /// Adds an entry to the pool of the type `name`.
    pub fn entry(&mut self, name: &str, key: u64, value: impl FnOnce(Wire) -> Wire) -> &mut Self {
        self.entries.push(value(Wire::default().int(self.id(name)).int(1).int(key)));
        self
    }

    /// Adds a thread, whose key is its id.
    pub fn thread(&mut self, tid: u64, name: &str) -> &mut Self {
        self.entry("java.lang.Thread", tid, |value| value.raw(&[0]).int(tid).text(name))
    }

    /// Adds a `test.Mark`.
    pub fn mark(&mut self, time_ns: u64, tid: u64, id: u64) -> &mut Self {
        self.event("test.Mark", time_ns, |fields| fields.int(tid).int(id))
    }

    /// Adds a pause that the thread `tid` records, and the collection that it is the whole of.
    pub fn pause(
        &mut self,
        tid: u64,
        gc_id: u64,
        collector: &str,
        start_ns: u64,
        length_ns: u64,
    ) -> &mut Self {
        let ticks = length_ns / self.tick_ns;
        self.event("jdk.GCPhasePause", start_ns, |fields| {
            fields.int(ticks).int(tid).int(gc_id).text("GC Pause")
        });
        self.event("jdk.GarbageCollection", start_ns, |fields| {
            fields.int(ticks).int(gc_id).text(collector).int(ticks)
        })
    }

    /// The header, the events, the metadata, and one checkpoint.
    pub fn bytes(&self) -> Vec<u8> {
        let metadata = self.metadata();
        let start = Wire::default().raw(&[1, 0, 0, 0, 0]).int(self.entries.len() as u64);
        let checkpoint = self.entries.iter().fold(start, |all, entry| all.raw(&entry.0)).record();
        let metadata_at = (HEADER + self.events.len()) as u64;
        let checkpoint_at = metadata_at + metadata.len() as u64;
        let (size, ticks, rate) = (
            checkpoint_at + checkpoint.len() as u64,
            self.start_ns / self.tick_ns,
            1_000_000_000 / self.tick_ns,
        );
        let words =
            [size, checkpoint_at, metadata_at, self.start_ns, self.duration_ns, ticks, rate]
                .map(u64::to_be_bytes);
        let state = [u8::from(!self.is_finished), 0, 0, 1];
        [b"FLR\0\0\x02\0\x01", words.as_flattened(), &state, &self.events, &metadata, &checkpoint]
            .concat()
    }

    fn metadata(&self) -> Vec<u8> {
        let mut tree = Tree::default();
        tree.element("root", &[], 2);
        tree.element("metadata", &[], TYPES.len());
        for (index, (name, fields)) in TYPES.into_iter().enumerate() {
            let (id, is_event) = (self.id(name).to_string(), index >= FIRST_EVENT);
            let fields: Vec<_> = is_event
                .then_some("startTime:long")
                .into_iter()
                .chain(fields.split_whitespace())
                .collect();
            let mut attributes = vec![("id", &*id), ("name", name)];
            attributes.extend(is_event.then_some(("superType", "jdk.jfr.Event")));
            attributes.extend(name.ends_with("Symbol").then_some(("simpleType", "true")));
            tree.element("class", &attributes, fields.len());
            fields.into_iter().for_each(|field| self.declare(field, &mut tree));
        }
        tree.element("region", &[("locale", "en_US"), ("gmtOffset", "0")], 0);
        let start = Wire::default().raw(&[0, 0, 0, 1]).int(tree.strings.len() as u64);
        tree.strings.iter().fold(start, |all, text| all.text(text)).raw(&tree.wire.0).record()
    }

    fn declare(&self, field: &str, tree: &mut Tree) {
        let (name, of) = field.split_once(':').expect(field);
        let (of, unit) = of.split_once('@').map_or((of, None), |(of, unit)| (of, Some(unit)));
        let class = self.id(of.trim_end_matches(['*', '[', ']'])).to_string();
        let mut attributes = vec![("name", name), ("class", &*class)];
        attributes.extend(of.ends_with('*').then_some(("constantPool", "true")));
        attributes.extend(of.ends_with("[]").then_some(("dimension", "1")));
        tree.element("field", &attributes, unit.iter().len());
        if let Some(unit) = unit {
            tree.element(
                "annotation",
                &[("class", &self.id("jdk.jfr.Timespan").to_string()), ("value", unit)],
                0,
            );
        }
    }
}

#[derive(Default)]
struct Tree {
    strings: Vec<String>,
    wire: Wire,
}

impl Tree {
    /// Starts an element. Its children must follow.
    fn element(&mut self, name: &str, attributes: &[(&str, &str)], children: usize) {
        let mut wire =
            std::mem::take(&mut self.wire).int(self.index(name)).int(attributes.len() as u64);
        for (key, value) in attributes {
            wire = wire.int(self.index(key)).int(self.index(value));
        }
        self.wire = wire.int(children as u64);
    }

    fn index(&mut self, text: &str) -> u64 {
        if !self.strings.iter().any(|known| known == text) {
            self.strings.push(text.into());
        }
        self.strings.iter().take_while(|known| *known != text).count() as u64
    }
}
