//! Where an output may go, what it may replace, and who may read it.
#![cfg(target_os = "linux")]

use std::fs;
use std::io::Write;
use std::os::unix::fs::MetadataExt;

use tracemill_testkit::{Options, Simulation};

use crate::support::{Scratch, shop};

const OUTPUTS: [&str; 4] =
    ["convert -f ctf", "convert -f perfetto", "convert -f parquet", "report"];

/// The rights that the group and others have to any part of the output, after `setup`.
fn shared_bits(setup: &str, command: &str) -> u32 {
    let bytes = shop(Options::new());
    let scratch = Scratch::new(&bytes).with("other", &bytes).with("symbols", b"1 t a\n");
    let line = format!("umask 022; chmod 755 .; chmod 644 *; {setup} tracemill {command} -o out");
    scratch.shell(&line).ok();
    let modes = scratch.shell("find out -printf '%m\n'").ok();
    modes.lines().fold(0, |all, mode| all | u32::from_str_radix(mode, 8).unwrap()) & 0o066
}

#[test]
fn an_output_is_no_more_readable_than_any_input() {
    let ctf = "tracemill convert -o ctf;";
    for (setup, flags, bits) in [
        ("", "", 0o044),
        ("umask 077;", "", 0),
        ("chmod 600 perf.data;", "", 0),
        ("chmod 640 perf.data;", "", 0o040),
        ("chmod 604 perf.data;", "", 0),
        ("chmod 600 symbols;", "--kallsyms symbols", 0),
        ("chmod 600 other;", "--formats-from other", 0),
        ("chmod 600 other;", "perf.data other --offset 1s", 0),
        ("", "- <perf.data", 0o044),
        ("chmod 600 perf.data;", "- <perf.data", 0),
        ("cat perf.data |", "-", 0),
        ("cat symbols |", "--kallsyms /dev/stdin", 0),
        ("mkdir -m 700 home; mv other home; ln -s home/other link;", "link", 0),
        ("chmod 700 .;", "", 0o044),
        (ctf, "ctf", 0o044),
        (&format!("{ctf} chmod 700 ctf;"), "ctf", 0),
        (&format!("{ctf} chmod 600 ctf/cpu_1;"), "ctf", 0),
    ] {
        for command in OUTPUTS {
            let command = format!("{command} {flags}");
            assert_eq!(shared_bits(setup, &command), bits, "{setup} {command}");
        }
    }
    assert_eq!(shared_bits("chmod 600 other;", "report --baseline other"), 0);
    let again = "tracemill convert -o out; chmod 600 perf.data;";
    assert_eq!(shared_bits(again, "convert --force"), 0);
}

#[test]
fn a_group_reads_the_output_only_if_it_can_read_the_input() {
    let scratch = Scratch::new(&shop(Options::new()));
    let own = scratch.path("perf.data").metadata().unwrap().gid();
    // Root may give a file to any group, and a user to any of their own.
    let groups = scratch.shell("id -G").ok() + " 1";
    let mut others = groups.split_whitespace().map(|gid| gid.parse().unwrap());
    let give = |gid| std::os::unix::fs::chown(scratch.path("perf.data"), None, Some(gid)).is_ok();
    let is_given = others.any(|gid| gid != own && give(gid));
    scratch.shell("umask 022; chmod 640 perf.data; tracemill report").ok();
    let mode = scratch.path("report.html").metadata().unwrap().mode() & 0o777;
    assert_eq!(mode, if is_given { 0o600 } else { 0o640 });
}

#[test]
fn the_mask_of_an_acl_is_not_taken_for_the_rights_of_the_group() {
    let scratch = Scratch::new(&shop(Options::new()));
    scratch.shell("chmod 600 perf.data").ok();
    // The version, then a tag, rights and an id: the owner, user 1234, the group, the mask, others.
    let acl = [2, 0x6_0001, !0, 0x4_0002, 1234, 0x4, !0, 0x4_0010, !0, 0x20, !0_u32];
    let (name, flags) = ("system.posix_acl_access", rustix::fs::XattrFlags::empty());
    let bytes = acl.map(u32::to_le_bytes).concat();
    let is_set = rustix::fs::setxattr(scratch.path("perf.data"), name, &bytes, flags).is_ok();
    scratch.shell("umask 022; tracemill report").ok();
    let modes =
        ["perf.data", "report.html"].map(|it| scratch.path(it).metadata().unwrap().mode() & 0o777);
    assert_eq!(modes, [if is_set { 0o640 } else { 0o600 }, 0o600]);
}

#[test]
fn a_partial_output_is_closed_to_others() {
    let scratch = Scratch::empty();
    let mut child = scratch.command("convert - -o out").spawn().unwrap();
    let mut input = child.stdin.take().unwrap();
    input.write_all(&Simulation::default().record(Options::new().pipe()).0).unwrap();
    while scratch.names().is_empty() {
        assert!(child.try_wait().unwrap().is_none());
        std::thread::sleep(std::time::Duration::from_millis(5));
    }
    assert_eq!(scratch.path(&scratch.names()[0]).metadata().unwrap().mode() & 0o077, 0);
    drop(input);
    assert!(child.wait().unwrap().success());
}

#[test]
fn force_replaces_one_trace_or_a_conversion_and_no_more() {
    let scratch = Scratch::new(&shop(Options::new()));
    let session = |name| format!("mkdir -p {name}; echo '/* CTF 1.8 */' > {name}/metadata");
    let refuses = |setup: &str| {
        let list = || scratch.shell("find out | sort").ok();
        let before = (scratch.shell(&format!("rm -rf out; {setup}")).ok(), list()).1;
        for command in OUTPUTS {
            scratch.run(&format!("{command} -o out --force")).ends(1, &["even --force"]);
        }
        assert_eq!(list(), before);
    };
    refuses(&format!("{}; {}", session("out/monday/kernel"), session("out/tuesday/kernel")));
    refuses(&format!("{}; tracemill convert -o out/copy", session("out/monday")));
    refuses(&format!("{}; mkdir out/index; echo precious > out/index/thesis", session("out")));
    refuses("mkdir out; echo PAR1 > out/traces.parquet");
    for setup in [
        &session("out"),
        &session("out/kernel"),
        "cp perf.data other; tracemill convert perf.data other --offset 1s -o out",
        "tracemill convert -f parquet -o out",
    ] {
        scratch.shell(&format!("rm -r out; {setup}; tracemill convert -o out --force")).ok();
        assert_eq!(scratch.shell("ls -A out").ok(), "cpu_0\ncpu_1\nmetadata\n");
    }
}

#[test]
fn missing_folders_are_made_once_the_output_is_complete() {
    let scratch = Scratch::new(&shop(Options::new()));
    scratch.run("convert -o fleet/web-1 -e mistyped").ends(1, &["mistyped"]);
    scratch.run("convert -o fleet/../perf.data --force").ends(1, &["No such file"]);
    assert_eq!(scratch.names(), ["perf.data"]);
    for command in OUTPUTS {
        scratch.run(&format!("{command} -o fleet/eu/web-1")).ends(0, &[]);
        assert_eq!(scratch.shell("ls -A fleet/eu; rm -r fleet").ok(), "web-1\n");
    }
}

/// A mount point cannot be renamed, and nothing can be renamed into it from outside.
#[test]
fn a_folder_that_exists_is_filled_without_touching_the_one_above() {
    let scratch = Scratch::new(&shop(Options::new()));
    fs::create_dir_all(scratch.path("mnt/disk/lost+found")).unwrap();
    scratch.shell("touch -d @1 mnt").ok();
    for flags in ["", "--force", "--force -f parquet", "--force"] {
        scratch.run(&format!("convert -o mnt/disk {flags}")).ends(0, &[]);
    }
    assert_eq!(scratch.path("mnt").metadata().unwrap().mtime(), 1);
    assert_eq!(scratch.shell("ls -A mnt/disk").ok(), "cpu_0\ncpu_1\nlost+found\nmetadata\n");
}

#[test]
fn an_output_inside_its_input_does_not_spoil_it() {
    let scratch = Scratch::new(&shop(Options::new()));
    scratch.run("convert -o session/kernel").ends(0, &[]);
    let before = scratch.run("print session").ok();
    let inside = |command| scratch.shell(&format!("cd session/kernel; tracemill {command}"));
    for _ in 0..2 {
        inside("report .").ends(0, &[]);
        inside("convert . -o a.pftrace --force").ends(0, &[]);
        inside("convert . -o a.parquet --force").ends(0, &[]);
    }
    inside("convert . -o a -f perfetto").ends(1, &["part of the input"]);
    scratch.run("convert session -o session/copy").ends(1, &["part of the input"]);
    inside("report . -o cpu_0 --force").ends(1, &["destroy"]);
    assert_eq!(scratch.run("print session").ok(), before);
}

#[test]
fn symbols_come_from_a_file_whose_size_is_0() {
    let scratch = Scratch::new(&shop(Options::new())).with("hidden", b"0000 t a\n0000 t b\n");
    // No file of /proc that every user can read has addresses, but this one's content is seen.
    scratch.run("print --kallsyms /proc/self/comm").ends(1, &["line 1 is not"]);
    scratch.run("print --kallsyms hidden").ends(1, &["every address in it is 0", "sudo"]);
}
