//! Follows a page as a reader would: block by block, in one folder, against one cluster.

use std::os::unix::fs::symlink;

use regex_lite::Regex;
use tempfile::TempDir;

use super::coverage::blocks_to_run;
use crate::lab::{Call, Case, Output, binary, free_port, programs, scratch};

pub struct Reader<'a> {
    case: &'a Case,
    page: &'a str,
    placeholders: Vec<(&'a str, String)>,
    /// The programs that the page calls.
    bin: TempDir,
}

impl<'a> Reader<'a> {
    pub fn new(case: &'a Case, page: &'a str) -> Self {
        let bin = scratch();
        symlink(binary(), bin.path().join("channels")).unwrap();
        symlink(programs::find("kubectl"), bin.path().join("kubectl")).unwrap();
        Self { case, page, placeholders: Vec::new(), bin }
    }

    pub fn with_program(self, name: &str, path: std::path::PathBuf) -> Self {
        symlink(path, self.bin.path().join(name)).unwrap();
        self
    }

    /// Where a command has `placeholder`, `value` is run.
    pub fn filling(mut self, placeholder: &'a str, value: String) -> Self {
        self.placeholders.push((placeholder, value));
        self
    }

    pub fn follow(&self) {
        self.follow_with(|_| {});
    }

    /// `prepare` gets each heading before its first block runs, to bring about what the section assumes.
    pub fn follow_with(&self, mut prepare: impl FnMut(&str)) {
        let mut heading = String::new();
        let mut differences = Vec::new();
        for block in blocks_to_run(self.page) {
            if block.heading != heading {
                prepare(&block.heading);
                heading = block.heading;
            }
            if block.language == "sh" {
                self.shell(&block.text).succeeds();
                continue;
            }
            assert!(block.text.starts_with("$ "), "a console block starts with a prompt: {}", block.text);
            for step in format!("\n{}", block.text).split("\n$ ").skip(1) {
                let (command, shown) = step.split_once('\n').unwrap_or((step, ""));
                let code = command.split_once("# exits with ").map_or(0, |(_, code)| code.parse().unwrap());
                // The tests' objects have a namespace of their own, where the manual's are in kube-system.
                let printed = self.shell(command).exits(code).stdout.replace(&self.case.ns, "kube-system");
                if !is_excerpt(shown, &printed) {
                    differences.push(format!("$ {command}\n--- shown\n{shown}\n--- printed\n{printed}"));
                }
            }
        }
        // The manual shows the default version's output, and older servers word things differently.
        if programs::requested_kubernetes().is_none() {
            super::assert_none(&differences);
        }
    }

    /// Both streams arrive as standard output, in the order that a terminal shows them.
    fn shell(&self, script: &str) -> Output {
        let script = self.placeholders.iter().fold(script.to_owned(), |text, (from, to)| text.replace(from, to));
        let path = format!("{}:{}", self.bin.path().display(), std::env::var("PATH").unwrap());
        Call::of("sh", &["-ec", &format!("exec 2>&1\n{script}")])
            .in_dir(self.case.dir())
            .env("PATH", path)
            .env("KUBECONFIG", self.case.kubeconfig())
            .env("CHANNEL", &self.case.url)
            .env("COSIGN_PASSWORD", "")
            // A command that tries to leave this machine gets no further than a closed port.
            .env("HTTPS_PROXY", format!("127.0.0.1:{}", free_port()))
            .run()
    }
}

/// Whether `shown` is `printed`, apart from white space. `...` stands for any text.
fn is_excerpt(shown: &str, printed: &str) -> bool {
    let squeezed = |text: &str| text.split_whitespace().collect::<Vec<_>>().join(" ");
    let parts: Vec<_> = shown.split("...").map(|part| regex_lite::escape(&squeezed(part))).collect();
    Regex::new(&format!("^{}$", parts.join(".*"))).unwrap().is_match(&squeezed(printed))
}

#[test]
fn an_excerpt_leaves_out_only_what_it_marks() {
    let printed = "NAME  STATE\ndns   due\nDone.\n";
    for (shown, expected) in [
        ("NAME STATE\ndns due\nDone.", true),
        ("NAME STATE\n...\nDone.", true),
        ("NAME STATE\nDone.", false),
        ("NAME STATE\ndns current\n...", false),
        ("", false),
    ] {
        assert_eq!(is_excerpt(shown, printed), expected, "{shown}");
    }
}
