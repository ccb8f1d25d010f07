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
    assert!(problem("web", &[]).contains("has no cgroups"));
}

#[test]
fn a_leading_slash_means_the_whole_path() {
    for wanted in ["/mesos/task1", "/task10", "/sys/fs/cgroup/mesos/task1"] {
        let problem = resolve_cgroup(wanted, ["/mesos/task10"]).unwrap_err().to_string();
        assert!(problem.contains("Nearest: /mesos/task10"), "{problem}");
    }
}

#[test]
fn a_containers_id_names_the_container_and_not_its_monitor() {
    let known = ["/pod/crio-a1b2c3.scope/container", "/pod/crio-conmon-a1b2c3.scope"];
    assert_eq!(resolve_cgroup("a1b2", known).unwrap(), "/pod/crio-a1b2c3.scope");
    assert_eq!(resolve_cgroup("conmon-a1b2", known).unwrap(), known[1]);
}
