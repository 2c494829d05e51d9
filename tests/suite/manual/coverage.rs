//! Every command in the manual is run by a test, or is listed here with the reason why it cannot be.

use super::{all_pages, assert_none, captures, pages, prose, read};
use crate::lab::Call;
use crate::lab::manual::{Block, fenced};

/// Sections whose blocks another test reads by heading and runs: the page, the heading, and that test.
const RUN_BY_ANOTHER_TEST: &[(&str, &str, &str)] = &[
    ("docs/migrating.md", "The way back", "tests/node/setup.rs"),
    ("docs/service.md", "Set it up on one node", "tests/node/service.rs"),
    ("docs/service.md", "Go back to protokube", "tests/node/service.rs"),
    ("docs/policy.md", "Keep a change to CoreDNS", "tests/suite/policy/recipes.rs"),
    ("docs/policy.md", "Upgrade only at weekends", "tests/suite/policy/recipes.rs"),
    ("docs/policy.md", "Canary the CNI", "tests/suite/policy/recipes.rs"),
];

/// Commands that no test runs from the manual's text, by how they start, and why.
const NOT_RUN: &[(&str, &str)] = &[
    ("kops ", "needs a kOps cluster in a cloud"),
    ("cargo install ", "is a release build into the reader's home"),
    ("make build", "is a release build; `make soak` has the same prerequisite"),
    ("sudo make install", "needs root; `make test-node` runs its script on a guest"),
    ("make dist", "is a release build; `make test-node` and `make test-arm64` build these files and run them"),
    ("rustup target add ", "changes the reader's toolchain"),
    ("sudo apt-get install ", "needs root, and changes the reader's machine"),
    ("journalctl ", "needs systemd; `make test-node` queries the journal by its fields on a guest"),
    ("make bench", "takes minutes, and needs a quiet machine"),
    ("HISTORIES=10000 make test", "is the suite's own test, with a hundred times as many histories"),
    ("CLUSTERS=200 make test", "is the suite's own test, with more clusters"),
    ("mkdir -p fuzz/corpus", "prepares for cargo-fuzz"),
    ("cargo fuzz ", "needs cargo-fuzz, and runs for minutes"),
];

/// The other languages that a block may have. They hold no commands.
const DATA: &[&str] = &["yaml", "json", "toml", "text", "rust", "rust,no_run"];

fn is_commands(block: &Block) -> bool {
    matches!(&*block.language, "sh" | "console")
}

/// Whether the command is one of CI's steps, or is excused.
fn is_accounted_for(line: &str) -> bool {
    let command = line.split(" #").next().unwrap().trim();
    read(".ci/run").lines().any(|step| step == command) || NOT_RUN.iter().any(|(start, _)| command.starts_with(start))
}

/// The blocks of a page that its test in `pages` has to run.
pub fn blocks_to_run(page: &str) -> Vec<Block> {
    let is_elsewhere = |block: &Block| {
        RUN_BY_ANOTHER_TEST.iter().any(|(file, heading, _)| *file == page && *heading == block.heading)
            || block.text.lines().all(is_accounted_for)
    };
    fenced(&read(page)).into_iter().filter(|block| is_commands(block) && !is_elsewhere(block)).collect()
}

#[test]
fn every_command_block_is_run() {
    let mut problems = Vec::new();
    for page in all_pages() {
        if !blocks_to_run(&page).is_empty() && !pages::TESTED.contains(&&*page) {
            problems.push(format!("{page} has commands, and no test in pages.rs"));
        }
        for block in fenced(&read(&page)).iter().filter(|block| !is_commands(block)) {
            let commands = captures(r"(?m)^(\$|channels|kubectl|kops|make|cargo|sudo) ", &block.text);
            if !DATA.contains(&&*block.language) || !commands.is_empty() {
                problems.push(format!("{page}: mark the block under {:?} as sh or console", block.heading));
            }
        }
        for line in captures(r"(?m)^ {4,}(\S.*)$", &prose(&page)).iter().filter(|line| !is_accounted_for(line)) {
            problems.push(format!("{page}: put {line:?} in a fenced block"));
        }
    }
    assert_none(&problems);
}

#[test]
fn no_exception_is_stale() {
    for (page, heading, test) in RUN_BY_ANOTHER_TEST {
        assert!(read(test).contains(&format!("{heading:?}")), "{test} does not read {heading:?}");
        let blocks = fenced(&read(page));
        let mut commands = blocks.iter().filter(|block| block.heading == *heading && is_commands(block)).peekable();
        assert!(commands.peek().is_some(), "{page} has no commands under {heading:?}");
        assert!(commands.all(|block| block.language == "sh"), "{test} runs only sh blocks");
    }
    let manual: String = all_pages().iter().map(read).collect();
    for (start, _) in NOT_RUN {
        assert!(manual.lines().any(|line| line.trim().starts_with(start)), "the manual no longer has {start:?}");
    }
}

/// A command inside a sentence cannot be run, but its subcommand and flags can be looked up.
#[test]
fn every_command_that_a_sentence_names_exists() {
    let mut problems = Vec::new();
    for page in all_pages() {
        for mention in captures(r"`channels ([a-z][^`]*)`", &prose(&page)) {
            let words = mention.split_whitespace().take_while(|word| word.chars().all(|c| c.is_ascii_lowercase()));
            let help = Call::new(&words.collect::<Vec<_>>()).args(&["--help"]).run();
            let has_flags = captures("(--[a-z-]+)", &mention).iter().all(|flag| help.stdout.contains(flag));
            if help.code != Some(0) || !has_flags {
                problems.push(format!("{page}: channels {mention}"));
            }
        }
    }
    assert_none(&problems);
}

#[test]
fn every_make_target_exists() {
    let targets = captures(r"(?m)^([a-z][a-z0-9-]*):", &read("Makefile"));
    let manual: String = all_pages().iter().map(read).collect();
    let blocks: String = fenced(&manual).into_iter().map(|block| block.text).collect();
    let mut mentions = captures(r"`make((?: [a-z][a-z0-9-]*)+)", &manual).concat();
    mentions += &captures(r"\bmake((?: [a-z][a-z0-9-]*)+)", &blocks).concat();
    let named = mentions.split_whitespace().map(String::from);
    assert_none(&named.filter(|target| !targets.contains(target)).collect::<Vec<_>>());
}
