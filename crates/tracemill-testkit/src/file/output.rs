//! Sends each record to its file, and completes the files.

use std::io::{self, Seek, SeekFrom, Write};

use super::features::{Feature, features};
use super::header::{DATA_SIZE_OFFSET, file_footer, file_header, pipe_header};
use super::rings::{OverwriteRings, Rings};
use super::stream::Stream;
use super::{Attrs, abi};
use crate::Options;

pub(crate) struct Output<W: Write> {
    files: Files<W>,
    rings: Option<Rings>,
    overwrite_rings: Option<OverwriteRings>,
    /// What to write after each round of the rings: a FINISHED_ROUND record, or nothing.
    round_marker: Option<Vec<u8>>,
    features: Vec<Feature>,
    data_offset: u64,
}

struct Files<W: Write> {
    main: Stream<W>,
    /// Empty unless the recording is a folder.
    per_cpu: Vec<Stream<W>>,
}

impl<W: Write> Files<W> {
    fn write(&mut self, cpu: usize, records: &[u8]) {
        self.per_cpu.get_mut(cpu).unwrap_or(&mut self.main).write_compressible(records);
    }
}

impl<W: Write + Seek> Output<W> {
    pub fn start(options: &Options, attrs: &Attrs, main: W, per_cpu: Vec<W>) -> Self {
        let features = features(options, attrs);
        let header =
            if options.pipe { pipe_header } else { file_header }(options, attrs, &features);
        let mut main = Stream::new(main, options);
        main.write_plain(&header);
        if options.id_index {
            main.write_plain(&attrs.id_index(options));
        }
        let per_cpu = per_cpu.into_iter().map(|file| Stream::new(file, options)).collect();
        Self {
            files: Files { main, per_cpu },
            rings: None,
            overwrite_rings: None,
            round_marker: None,
            features,
            data_offset: header.len() as u64,
        }
    }

    pub fn use_rings(&mut self, options: &Options, ring_bytes: usize, round_markers: bool) {
        self.drain_rings();
        match options.overwrite {
            true => self.overwrite_rings = Some(OverwriteRings::new(options.cpus, ring_bytes)),
            false => self.rings = Some(Rings::new(options.cpus, ring_bytes)),
        }
        self.round_marker = (round_markers && !options.folder)
            .then(|| options.encoder().begin_record(abi::FINISHED_ROUND, 0).end_record().to_vec());
    }

    /// Writes a record that the kernel made on `cpu`.
    pub fn kernel_record(&mut self, cpu: u32, record: &[u8]) {
        if let Some(rings) = &mut self.overwrite_rings {
            return rings.push(cpu as usize, record);
        }
        let Some(rings) = &mut self.rings else { return self.files.write(cpu as usize, record) };
        if rings.push(cpu as usize, record, |cpu, records| self.files.write(cpu, records)) {
            self.end_round();
        }
    }

    /// Writes a record that perf made itself.
    pub fn perf_record(&mut self, record: &[u8]) {
        self.files.main.write_plain(record);
    }

    /// Writes what the rings hold, and stops using them unless they overwrite.
    pub fn drain_rings(&mut self) {
        let snapshot = self.overwrite_rings.as_mut().map(OverwriteRings::snapshot);
        if let Some(remains) = snapshot.or(self.rings.take().map(Rings::into_remains)) {
            for (cpu, records) in remains.iter().enumerate() {
                self.files.write(cpu, records);
            }
            self.end_round();
        }
    }

    pub fn has_failed(&self) -> bool {
        self.files.main.has_failed()
    }

    pub fn finish(self, options: &Options) -> io::Result<W> {
        for stream in self.files.per_cpu {
            stream.finish()?;
        }
        let mut main = self.files.main.finish()?;
        if !options.pipe && !options.killed {
            let data_end = main.stream_position()?;
            main.write_all(&file_footer(options, &self.features, data_end))?;
            main.seek(SeekFrom::Start(DATA_SIZE_OFFSET))?;
            main.write_all(&options.encoder().u64(data_end - self.data_offset).bytes)?;
        }
        main.flush()?;
        Ok(main)
    }

    fn end_round(&mut self) {
        if let Some(marker) = &self.round_marker {
            self.files.main.write_plain(marker);
        }
    }
}
