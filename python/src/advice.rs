//! The library's advice names the program's flags. Here it is reworded to name keywords.

const PHRASES: [(&str, &str); 2] = [
    (
        "A bare number is seconds; end nanoseconds with `ns`",
        "An integer is nanoseconds on the trace's clock, and text such as \"6.8\" is seconds",
    ),
    ("`--offset 0`", "`offsets=[0]`"),
];

const KEYWORDS: [(&str, &str); 11] = [
    ("--from", "start"),
    ("--to", "end"),
    ("--cpu", "cpu"),
    ("--cgroup", "cgroup"),
    ("--pid", "pid"),
    ("--tid", "tid"),
    ("--name", "name"),
    ("--force", "force=True"),
    ("--kallsyms", "kallsyms"),
    ("--formats-from", "formats_from"),
    ("--offset", "offsets"),
];

pub fn in_python(message: &str) -> String {
    let message =
        PHRASES.iter().fold(message.to_owned(), |text, (old, new)| text.replace(old, new));
    // What stands in backquotes is a command, which keeps its flags.
    let parts = message.split('`').enumerate().map(|(index, part)| match index % 2 {
        0 => part.split_inclusive(' ').map(reworded).collect(),
        _ => part.to_owned(),
    });
    parts.collect::<Vec<String>>().join("`")
}

fn reworded(word: &str) -> String {
    let flag = word.trim_end_matches([' ', ',', '.']);
    match KEYWORDS.iter().find(|(known, _)| *known == flag) {
        Some((_, keyword)) => format!("`{keyword}`{}", &word[flag.len()..]),
        None => word.into(),
    }
}
