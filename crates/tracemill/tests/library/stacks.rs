//! Names for the frames of call chains.

use std::fs;
use std::path::Path;

use tempfile::TempDir;
use tracemill::{
    BuildId, Context, FileId, Function, Item, Mapping, ModuleId, Symbolizer, Symbols, Update,
};
use tracemill_testkit::State::Sleeping;
use tracemill_testkit::elf::Binary;
use tracemill_testkit::{Member, Options, Tracepoint};

use crate::support::open;

/// Where the offset 0x1000 of a binary is mapped.
const TEXT: u64 = 0x5500_0000_1000;
const KERNEL: u64 = 0xffff_ffff_8100_0000;
const WEB: Binary<'_> = Binary {
    build_id: &[0xab; 20],
    functions: &[
        (0x1000, 0x10, "_ZN4shop4lockEv"),
        (0x1010, 0x10, "serve"),
        (0x1010, 0x10, "__serve"),
    ],
    is_stripped: false,
    frames: &[],
};

fn symfs(files: &[(&str, &[u8])]) -> TempDir {
    let root = TempDir::new().unwrap();
    for (path, bytes) in files {
        let path = root.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
    }
    root
}

fn mapping(path: &str, file_id: FileId) -> Mapping {
    Mapping {
        start: TEXT,
        end: TEXT + 0x1000,
        file_offset: 0x1000,
        path: path.as_bytes().into(),
        file_id,
    }
}

fn context(updates: impl IntoIterator<Item = Update>) -> Context {
    let mut context = Context::with_mappings();
    updates.into_iter().for_each(|update| context.apply(&update));
    context
}

fn names(symbolizer: &mut Symbolizer<'_>, time_ns: u64, chain: &[u64]) -> String {
    let frames = symbolizer.frames(Some(10), time_ns, chain);
    frames
        .iter()
        .map(|frame| frame.function.as_deref().unwrap_or("?"))
        .collect::<Vec<_>>()
        .join(" ")
}

fn names_in(mapping: Mapping, root: &Path, chain: &[u64]) -> String {
    let context = context([Update::Map { pid: Some(10), mapping }]);
    names(&mut Symbolizer::new(&context, &Symbols::default(), Some(root)), 0, chain)
}

#[test]
fn a_return_address_belongs_to_its_call_and_a_function_ends_at_its_size() {
    let root = symfs(&[("bin/web", &WEB.bytes())]);
    let chain = [-512_i64 as u64, TEXT + 0x10, TEXT + 0x10, TEXT + 0x20, TEXT + 0x21];
    let found = names_in(mapping("/bin/web", FileId::Unknown), root.path(), &chain);
    assert_eq!(found, "serve shop::lock serve ?");
}

#[test]
fn a_binary_must_have_the_recorded_build_id_and_lie_under_the_folder() {
    let outer = symfs(&[("root/bin/web", &WEB.bytes()), ("secret", &WEB.bytes())]);
    let id = |byte| FileId::Build(BuildId::new(&[byte; 20]).unwrap());
    let name = |path, id| names_in(mapping(path, id), &outer.path().join("root"), &[TEXT]);
    assert_eq!([name("/bin/web", id(0xab)), name("/bin/web", id(1))], ["shop::lock", "?"]);
    assert_eq!([name("/../secret", id(0xab)), name("/bin", id(0xab))], ["?", "?"]);
}

#[test]
fn a_stripped_binary_is_named_from_its_debug_file() {
    let stripped = Binary { functions: &WEB.functions[1..], is_stripped: true, ..WEB }.bytes();
    let debug = format!("usr/lib/debug/.build-id/ab/{}.debug", "ab".repeat(19));
    let roots =
        [symfs(&[("web", &stripped)]), symfs(&[("web", &stripped), (&debug, &WEB.bytes())])];
    let chain = [TEXT, TEXT + 0x11];
    let found =
        roots.map(|root| names_in(mapping("/bin/web", FileId::Unknown), root.path(), &chain));
    assert_eq!(found, ["? serve", "shop::lock serve"]);
}

#[test]
fn a_damaged_binary_gives_a_frame_all_the_same() {
    let (root, whole) = (symfs(&[]), WEB.bytes());
    let mut named = 0;
    for at in (0..0x460).step_by(2) {
        let mut bytes = whole.clone();
        bytes[at..at + 2].fill(0xff);
        fs::write(root.path().join("web"), bytes).unwrap();
        named += usize::from(
            names_in(mapping("/web", FileId::Unknown), root.path(), &[TEXT]) == "shop::lock",
        );
    }
    assert!((400..0x230).contains(&named), "{named}");
}

#[test]
fn the_recorders_notes_need_no_file() {
    let web = mapping("/bin/web", FileId::Inode { device: [8, 1], inode: 7 });
    let note = |module, start, name: &str| Update::Function {
        module,
        function: Function { start, size: 8, name: name.into() },
    };
    let context = context([
        note(ModuleId::KERNEL, KERNEL, "schedule"),
        note(web.module(), 0x1000, "_ZN4shop4lockEv"),
        note(mapping("/bin/web", FileId::Unknown).module(), 0x1008, "of_another_file"),
        note(ModuleId::jit(10), 0x7000, "JS:handle"),
        Update::Map { pid: Some(10), mapping: web },
    ]);
    let chain = [KERNEL, KERNEL + 9, TEXT, TEXT + 9, 0x7001];
    let found = names(&mut Symbolizer::new(&context, &Symbols::default(), None), 0, &chain);
    assert_eq!(found, "schedule ? shop::lock ? JS:handle");
}

#[test]
fn kallsyms_may_be_from_another_boot() {
    let kallsyms = format!("{KERNEL:x} T _text\n{:x} T schedule\n", KERNEL + 0x100);
    let kallsyms = Symbols::from_kallsyms(&kallsyms).unwrap();
    let moved = KERNEL + 0x200_0000;
    let context = context([Update::Symbol { address: moved, name: "_text".into() }]);
    let frames = Symbolizer::new(&context, &kallsyms, None).frames(None, 0, &[moved + 0x104]);
    let frame = (frames[0].is_kernel, frames[0].function.as_deref(), frames[0].function_offset);
    assert_eq!(frame, (true, Some("schedule"), 4));
    assert_eq!(
        names(&mut Symbolizer::new(&context, &Symbols::default(), None), 0, &[moved + 4]),
        "?"
    );
}

#[test]
fn a_stack_from_before_an_exec_is_named_after_the_trace_has_ended() {
    let other = Binary { functions: &[(0x1000, 0x10, "compress")], ..WEB };
    let root = symfs(&[("bin/web", &WEB.bytes()), ("bin/zip", &other.bytes())]);
    let mut t = Options::new().call_chains().record();
    t.at(10).mmap2(10, TEXT, 0x1000, 0x1000, "/bin/web");
    t.at(20).comm_record(10, "zip", true).mmap2(10, TEXT + 0x1000, 0x1000, 0x1000, "/bin/zip");
    t.at(30).switch(10, Sleeping, 0).exit_record(10);
    let mut context = Context::with_mappings();
    for batch in open(&t.bytes()) {
        for (entry, item) in batch.unwrap().items_with_entries() {
            if let Item::Update { update, .. } = item {
                context.apply_at(entry.time_ns, update);
            }
        }
    }
    let kallsyms = Symbols::default();
    let mut symbolizer = Symbolizer::new(&context, &kallsyms, Some(root.path()));
    assert_eq!(names(&mut symbolizer, 15, &[TEXT]), "shop::lock");
    assert_eq!(names(&mut symbolizer, 25, &[TEXT, TEXT + 0x1001]), "? compress");
}

#[test]
fn registers_give_the_arguments_of_a_system_call() {
    let members = [Member::CallChain, Member::RegsUser, Member::Cgroup];
    let mut t = Options::new().layout(Tracepoint::Switch, &members).record();
    t.at(10).syscall_args([0x7000, 128, 2]).switch(10, Sleeping, 0).wakeup(10);
    let batches: Vec<_> = open(&t.bytes()).map(Result::unwrap).collect();
    let args = batches.iter().flat_map(|batch| batch.events()).map(|event| event.syscall_args());
    assert_eq!(args.collect::<Vec<_>>(), [Some([0x7000, 128, 2]), None]);
}
