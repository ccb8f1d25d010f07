//! The files that another process has mapped or can see.
//!
//! That process may be hostile, and this one is root. So a path is resolved by the kernel within
//! the other's root, and nothing is opened for reading before it is known to be a regular file.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::MetadataExt;

use rustix::fs::{FileType, Mode, OFlags, ResolveFlags, fstat, fstatfs, open, openat2};
use tracemill_model::{FileId, Mapping};

const MAX_MAPS_BYTES: u64 = 16 << 20;
/// Those in which files have a length: procfs, sysfs and debugfs.
const KERNEL_FILE_SYSTEMS: [u32; 3] = [0x9fa0, 0x6265_6572, 0x6462_6720];
const PATH_ONLY: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);

/// The code that the thread `tid` has mapped, as the kernel's MMAP2 records would give it.
pub fn mappings(tid: u32) -> Vec<Mapping> {
    let file = File::open(format!("/proc/{tid}/maps")).into_iter();
    let lines = file.flat_map(|file| BufReader::new(file.take(MAX_MAPS_BYTES)).split(b'\n'));
    lines.map_while(Result::ok).filter_map(|line| parse_mapping(&line)).collect()
}

fn parse_mapping(line: &[u8]) -> Option<Mapping> {
    let mut columns = line.splitn(6, |&byte| byte == b' ');
    let mut next = || str::from_utf8(columns.next()?).ok();
    let hex = |text| u64::from_str_radix(text, 16).ok();
    let (start, end) = next()?.split_once('-')?;
    next().filter(|rights| rights.contains('x'))?;
    let (offset, (major, minor), inode) = (next()?, next()?.split_once(':')?, next()?);
    let path = columns.next().map(<[u8]>::trim_ascii_start).filter(|path| !path.is_empty());
    let device = [hex(major)? as u32, hex(minor)? as u32];
    Some(Mapping {
        start: hex(start)?,
        end: hex(end)?,
        file_offset: hex(if path.is_some() { offset } else { start })?,
        path: path.unwrap_or(b"//anon").into(),
        file_id: FileId::Inode { device, inode: inode.parse().ok()? },
    })
}

/// The file that `tid` has at the addresses of `mapping`, even if it has been deleted. That needs
/// `CAP_SYS_ADMIN` or `CAP_CHECKPOINT_RESTORE`.
pub fn open_mapped(tid: u32, mapping: &Mapping) -> Option<File> {
    let link = format!("/proc/{tid}/map_files/{:x}-{:x}", mapping.start, mapping.end);
    for_reading(&open(link, PATH_ONLY, Mode::empty()).ok()?)
}

/// A thread, and processes that may see the same files once it has ended.
#[derive(Clone, Default)]
pub struct Viewers {
    pub tid: u32,
    /// The thread's mount namespace. Only those of the `others` that are in it count.
    pub namespace: Option<u64>,
    pub others: Vec<u32>,
}

impl Viewers {
    /// The file that the thread would find at `path`. That needs Linux 5.6.
    pub fn open(&self, path: &[u8]) -> Option<File> {
        let root = |tid| open(format!("/proc/{tid}/root"), PATH_ONLY, Mode::empty()).ok();
        let shared = |&pid: &u32| root(pid).filter(|_| mount_namespace(pid) == self.namespace);
        let others = || self.namespace.and_then(|_| self.others.iter().find_map(shared));
        open_below(&root(self.tid).or_else(others)?, path)
    }
}

pub fn mount_namespace(tid: u32) -> Option<u64> {
    Some(fs::metadata(format!("/proc/{tid}/ns/mnt")).ok()?.ino())
}

fn open_below(root: &OwnedFd, path: &[u8]) -> Option<File> {
    let confined = ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS;
    for_reading(&openat2(root, path, PATH_ONLY, Mode::empty(), confined).ok()?)
}

/// The user as whom `tid` runs.
pub fn owner(tid: u32) -> Option<u32> {
    Some(fs::metadata(format!("/proc/{tid}")).ok()?.uid())
}

/// To read one of the kernel's own files may have effects, or never end.
fn for_reading(found: &OwnedFd) -> Option<File> {
    let status = fstat(found).ok()?;
    let is_kernels = KERNEL_FILE_SYSTEMS.contains(&(fstatfs(found).ok()?.f_type as u32));
    if !FileType::from_raw_mode(status.st_mode).is_file() || status.st_size == 0 || is_kernels {
        return None;
    }
    // Without NONBLOCK, the holder of a lease could make this wait.
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    open(format!("/proc/self/fd/{}", found.as_raw_fd()), flags, Mode::empty()).ok().map(File::from)
}

#[test]
fn only_code_is_a_mapping() {
    let parse = |line: &str| parse_mapping(line.as_bytes());
    let file_id = FileId::Inode { device: [0xfe, 1], inode: 12 };
    let web = Mapping { start: 0x10, end: 0x20, file_offset: 8, path: b"/a b"[..].into(), file_id };
    assert_eq!(parse("10-20 r-xp 00000008 fe:01 12      /a b"), Some(web));
    assert_eq!(parse("10-20 rw-p 00000008 fe:01 12      /a b"), None);
    assert_eq!(&*parse("10-20 rwxp 00000000 00:00 0 ").unwrap().path, b"//anon");
}

#[test]
fn no_path_leads_out_of_the_root_or_to_a_pipe() {
    let outer = tempfile::tempdir().unwrap();
    let at = |path: &str| outer.path().join(path);
    fs::create_dir(at("root")).unwrap();
    ["secret", "root/own"].iter().for_each(|path| fs::write(at(path), "text").unwrap());
    std::os::unix::fs::symlink(at("secret"), at("root/absolute")).unwrap();
    std::os::unix::fs::symlink("../secret", at("root/relative")).unwrap();
    std::os::unix::fs::symlink("/own", at("root/inward")).unwrap();
    rustix::fs::mknodat(rustix::fs::CWD, at("root/pipe"), FileType::Fifo, Mode::RWXU, 0).unwrap();
    let root = open(at("root"), PATH_ONLY, Mode::empty()).unwrap();
    let paths = ["/own", "/inward", "/absolute", "/relative", "/../secret", "/pipe"];
    let found = paths.into_iter().filter(|path| open_below(&root, path.as_bytes()).is_some());
    assert_eq!(found.collect::<Vec<_>>(), ["/own", "/inward"]);
}

#[test]
fn a_thread_that_has_ended_sees_only_the_files_of_its_own_mount_namespace() {
    let (own, file) = (std::process::id(), std::env::current_exe().unwrap());
    let open = |namespace, path: &[u8]| {
        Viewers { tid: u32::MAX, namespace, others: vec![own] }.open(path).is_some()
    };
    let namespaces = [mount_namespace(own), Some(1), None];
    assert_eq!(
        namespaces.map(|it| open(it, file.as_os_str().as_encoded_bytes())),
        [true, false, false]
    );
    assert!(!open(namespaces[0], b"/sys/devices/system/cpu/online"));
}
