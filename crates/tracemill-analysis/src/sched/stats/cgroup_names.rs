//! Short names for the cgroups that Kubernetes, container runtimes and systemd make.

/// How many characters of an id `docker ps` and `crictl ps` show.
const SHORT_ID: usize = 12;
/// The first group of a pod's UID.
const SHORT_UID: usize = 8;

/// `path` by its pod, container or unit, such as `pod 3f2a1b7c/9d8e7f6a5b4c`, `docker
/// 9d8e7f6a5b4c` or `nginx.service`. Any other path is kept. Each id in the result is a part of
/// the path, so a [`Subject`](tracemill_model::filter::Subject) can name the cgroup by it.
pub fn short_cgroup(path: &str) -> String {
    let parts: Vec<_> = path.split('/').collect();
    let below = |index: usize| -> String {
        let short = |part: &&str| format!("/{}", container(part).map_or(*part, |(_, id)| id));
        parts[index + 1..].iter().map(short).collect()
    };
    let last = |name: &dyn Fn(usize, &str) -> Option<String>| {
        parts
            .iter()
            .enumerate()
            .rev()
            .find_map(|(index, part)| Some(name(index, part)? + &below(index)))
    };
    let in_pod = || {
        last(&|_, part| Some(format!("pod {}", pod(part)?))).filter(|_| path.contains("kubepods"))
    };
    let in_container = || {
        last(&|index, part| {
            // With the cgroupfs driver, the runtime's name is that of the parent.
            let (runtime, id) = container(part)?;
            let runtime =
                runtime.or(parts[..index].last().copied().filter(|&parent| parent == "docker"));
            Some(format!("{} {id}", runtime.unwrap_or("container")))
        })
    };
    let in_unit = || {
        last(&|_, part| {
            (part.ends_with(".service") || part.ends_with(".scope"))
                .then(|| part.replace("\\x2d", "-"))
        })
    };
    in_pod().or_else(in_container).or_else(in_unit).unwrap_or_else(|| path.into())
}

/// The cgroup of the container that `path` is in, or `path` itself if it is in none.
pub(crate) fn whole_container(path: &str) -> &str {
    let is_container = |above: &&str| above.rsplit('/').next().and_then(container).is_some();
    tracemill_model::filter::ancestors(path).rfind(is_container).unwrap_or(path)
}

/// The start of the UID in `kubepods-burstable-pod<uid>.slice` or `pod<uid>`.
fn pod(part: &str) -> Option<&str> {
    let (_, uid) = part.trim_end_matches(".slice").rsplit_once("pod")?;
    let is_uid =
        uid.len() >= 32 && uid.chars().all(|c| c.is_ascii_hexdigit() || c == '-' || c == '_');
    is_uid.then(|| &uid[..SHORT_UID])
}

/// The runtime, if named, and the start of the id in `docker-<id>.scope` or `<id>`.
fn container(part: &str) -> Option<(Option<&str>, &str)> {
    let name = part.trim_end_matches(".scope");
    let (runtime, id) =
        name.rsplit_once(['-', ':']).map_or((None, name), |(runtime, id)| (Some(runtime), id));
    // CRI-O and podman run a monitor, conmon, in a scope with the container's id.
    let start = name.len()
        - id.len()
        - if runtime.is_some_and(|it| it.ends_with("conmon")) { "conmon-".len() } else { 0 };
    let runtime = runtime.map(|runtime| {
        let runtime = runtime.trim_end_matches("-conmon");
        if runtime == "libpod" { "podman" } else { runtime.trim_start_matches("cri-") }
    });
    (id.len() == 64 && id.chars().all(|c| c.is_ascii_hexdigit()))
        .then(|| (runtime, &name[start..name.len() - id.len() + SHORT_ID]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_are_shown_by_pod_container_or_unit() {
        let id = "9d8e7f6a5b4c".repeat(6)[..64].to_string();
        let slice = "/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod3f2a1b7c_1111_2222_3333_444455556666.slice";
        for (path, short) in [
            (format!("{slice}/cri-containerd-{id}.scope"), "pod 3f2a1b7c/9d8e7f6a5b4c"),
            (slice.into(), "pod 3f2a1b7c"),
            (
                format!("/kubepods/besteffort/pod3f2a1b7c-1111-2222-3333-444455556666/{id}"),
                "pod 3f2a1b7c/9d8e7f6a5b4c",
            ),
            (format!("/system.slice/docker-{id}.scope"), "docker 9d8e7f6a5b4c"),
            (format!("/docker/{id}/init"), "docker 9d8e7f6a5b4c/init"),
            (
                format!("/machine.slice/libpod-{id}.scope/container"),
                "podman 9d8e7f6a5b4c/container",
            ),
            (format!("{slice}/crio-conmon-{id}.scope"), "pod 3f2a1b7c/conmon-9d8e7f6a5b4c"),
            (format!("/machine.slice/libpod-conmon-{id}.scope"), "podman conmon-9d8e7f6a5b4c"),
            ("/system.slice/nginx.service".into(), "nginx.service"),
            (
                "/user.slice/user-1000.slice/user@1000.service/app.slice/my\\x2dapp.scope".into(),
                "my-app.scope",
            ),
            ("/kubepods.slice".into(), "/kubepods.slice"),
            ("/shop/web".into(), "/shop/web"),
            ("/".into(), "/"),
        ] {
            assert_eq!(short_cgroup(&path), short);
        }
        assert_eq!(whole_container(&format!("/docker/{id}/init")), format!("/docker/{id}"));
    }
}
