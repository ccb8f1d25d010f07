//! The text of a note on a mapping: `PID FILE PATH`.

use tracemill_model::{BuildId, FileId, Mapping, Update};

pub fn encode(pid: Option<u32>, mapping: &Mapping) -> String {
    let file = match mapping.file_id {
        FileId::Build(id) => id.to_string(),
        FileId::Inode { device: [major, minor], inode } => format!("{major}:{minor}:{inode}"),
        _ => "-".into(),
    };
    let pid = pid.map_or("-".into(), |pid| pid.to_string());
    format!("{pid} {file} {}", String::from_utf8_lossy(&mapping.path))
}

pub fn decode([start, end, file_offset]: [u64; 3], text: &str) -> Option<Update> {
    let [pid, file, path] = text.splitn(3, ' ').collect::<Vec<_>>()[..] else { return None };
    let file_id = match file.split(':').collect::<Vec<_>>()[..] {
        ["-"] => FileId::Unknown,
        [major, minor, inode] => FileId::Inode {
            device: [major.parse().ok()?, minor.parse().ok()?],
            inode: inode.parse().ok()?,
        },
        _ => {
            let byte = |at| u8::from_str_radix(file.get(at..at + 2)?, 16).ok();
            let bytes: Option<Vec<_>> = (0..file.len()).step_by(2).map(byte).collect();
            FileId::Build(BuildId::new(&bytes?)?)
        }
    };
    let mapping = Mapping { start, end, file_offset, path: path.as_bytes().into(), file_id };
    Some(Update::Map { pid: pid.parse().ok(), mapping })
}

#[test]
fn a_mapping_is_read_as_it_was_written() {
    let build = FileId::Build(BuildId::new(&[0x0a; 20]).unwrap());
    let ids = [FileId::Unknown, FileId::Inode { device: [254, 1], inode: 7 }, build];
    for (file_id, pid) in ids.into_iter().zip([None, Some(0), Some(9)]) {
        let mapping =
            Mapping { start: 1, end: 2, file_offset: 3, path: b"/a b"[..].into(), file_id };
        assert_eq!(decode([1, 2, 3], &encode(pid, &mapping)), Some(Update::Map { pid, mapping }));
    }
}
