//! Help, completions and man pages.

use crate::support::Scratch;

/// Each command that the help of `parent` lists, and those below it.
fn commands(scratch: &Scratch, parent: &str) -> Vec<String> {
    let help = scratch.run(&format!("{parent} --help")).ok();
    let listed = help.lines().skip_while(|&line| line != "Commands:").skip(1);
    let mut all = Vec::new();
    for line in listed.take_while(|line| !line.is_empty() && !line.starts_with("  help")) {
        let (name, _) = line.trim().split_once("  ").expect("each command has a summary");
        let command = format!("{parent} {name}");
        all.extend(commands(scratch, &command));
        all.push(command);
    }
    all
}

#[test]
fn each_command_has_an_example_a_man_page_and_completions() {
    let scratch = Scratch::empty();
    scratch.run("manual -o man/man1").ok();
    let scripts = ["bash", "zsh", "fish"].map(|shell| scratch.run(&format!("completions {shell}")));
    let commands = commands(&scratch, "");
    assert!(commands.contains(&" sched latency".into()), "{commands:?}");
    for command in commands {
        let help = scratch.run(&format!("{command} --help")).ok();
        let (_, examples) = help.split_once("\nExample").expect(&command);
        assert!(examples.contains(&format!("tracemill{command}")), "{command}");
        let page = format!("man/man1/tracemill{}.1", command.replace(' ', "-"));
        let page = std::fs::read_to_string(scratch.path(&page)).unwrap();
        let (rest, examples) = page.split_once(".SH EXAMPLES").expect(&command);
        assert!(rest.contains("EXIT STATUS") && examples.contains(&format!("tracemill{command}")));
        let name = command.rsplit(' ').next().unwrap();
        assert!(scripts.iter().all(|script| script.out.contains(name)), "{command}");
    }
    assert!(scripts.iter().all(|script| script.out.contains("max-regression")));
}
