//! Naming a cgroup by its path, or by a part of it.

use tracemill_model::filter::{ancestors, is_within, resolve_cgroup};

const KNOWN: [&str; 5] = [
    "/shop/web/pool",
    "/shop/website",
    "/shop/db",
    "/test/db",
    "/kubepods.slice/kubepods-pod3f2a1b7c_1111.slice/cri-containerd-9d8e7f.scope",
];

#[test]
fn a_cgroup_holds_its_descendants_but_not_its_namesakes() {
    assert!(is_within("/shop/web", "/shop/web") && is_within("/shop/web/pool", "/shop/web"));
    assert!(is_within("/shop", "/") && !is_within("/shop/website", "/shop/web"));
    assert!(ancestors("/a/b").eq(["/", "/a", "/a/b"]) && ancestors("/").eq(["/"]));
}

#[test]
fn the_whole_path_wins_then_its_end_then_any_part() {
    for (wanted, path) in [
        ("/shop", "/shop"),
        ("/sys/fs/cgroup/shop/db/", "/shop/db"),
        ("/sys/fs/cgroup", "/"),
        ("web", "/shop/web"),
        ("test/db", "/test/db"),
        ("site", "/shop/website"),
        ("9d8e", KNOWN[4]),
        ("3f2a1b7c-1111", "/kubepods.slice/kubepods-pod3f2a1b7c_1111.slice"),
    ] {
        assert_eq!(resolve_cgroup(wanted, KNOWN).unwrap(), path, "{wanted}");
    }
}

#[test]
fn none_or_several_is_an_error_that_names_them() {
    let problem = |wanted, known: &[&str]| {
        resolve_cgroup(wanted, known.iter().copied()).unwrap_err().to_string()
    };
    assert!(problem("db", &KNOWN).ends_with("/shop/db, /test/db"));
    assert!(problem("/shop/wbe", &KNOWN).contains("Nearest: /shop/web,"));
    assert!(problem("web", &[]).contains("tracemill record"));
}
