//! The reference and the list of errors, against the source. `src/cli/commands.rs` checks the flags.

use super::{assert_none, captures, files_below, read, root};
use crate::lab::Call;

/// A source file, up to its tests.
fn without_tests(path: impl AsRef<std::path::Path>) -> String {
    read(path).split("#[cfg(test)]\nmod tests {").next().unwrap().into()
}

fn source() -> String {
    files_below(&root().join("src")).iter().filter(|path| !path.ends_with("tests.rs")).map(without_tests).collect()
}

#[track_caller]
fn assert_listed(mut names: Vec<String>, at_least: usize) {
    assert!(names.len() >= at_least, "the search no longer finds them all: {names:?}");
    let listed = captures(r"`(\w+)[`=]", &read("docs/reference.md"));
    names.retain(|name| !listed.contains(name));
    assert_none(&names);
}

#[test]
fn it_has_every_variable_that_the_source_reads() {
    let source = source();
    // Many names pass through a list or a helper, so every literal that looks like one counts.
    let mut names = captures(r#""([A-Z][A-Z0-9]*(?:_[A-Z0-9]+)+)""#, &source);
    names.extend(captures(r#"(?:var|var_os|variable|is_on)\("(\w+)"\)"#, &source));
    // Cargo's are read at compile time, and the other is a word in cosign's bundles.
    names.retain(|name| !name.starts_with("CARGO_") && name != "SHA2_256");
    assert_listed(names, 70);
}

#[test]
fn it_has_the_variable_of_every_flag() {
    let help = |command: &[&str]| Call::new(command).args(&["--help"]).run().succeeds().stdout;
    assert_listed(captures(r"\[env:\s+(\w+)", &(help(&["serve"]) + &help(&["apply", "channel"]))), 30);
}

#[test]
fn it_has_every_metric() {
    // A metric is registered with its name and its help. The library adds the prefix, and a counter's suffix.
    let reference = read("docs/reference.md");
    let names = captures(r#""([a-z_]+)",\s*"[A-Z0-9]"#, &without_tests("src/service/metrics.rs"));
    let full_name = |name: &String| {
        let counter = format!("channels_{name}_total");
        if reference.contains(&counter) { counter } else { format!("channels_{name}") }
    };
    assert_listed(names.iter().map(full_name).collect(), 12);
}

#[test]
fn troubleshooting_quotes_real_messages() {
    const FROM_THE_API_SERVER: [&str; 5] = [
        "is invalid",
        "field not declared in schema",
        "failed calling webhook",
        "denied the request",
        "is already allocated",
    ];
    let source = source();
    let first_cells = captures(r"(?m)^\| (`[^|]*)\|", &read("docs/troubleshooting.md")).concat();
    let mut quotes = captures("`([^`]+)`", &first_cells);
    assert!(quotes.len() > 40, "{quotes:?}");
    quotes.retain(|quote| !FROM_THE_API_SERVER.contains(&&**quote) && !source.contains(quote));
    assert_none(&quotes);
}
