//! The manual, checked against the product. "Writing the manual" in docs/development.md has the conventions.

mod coverage;
mod links;
mod pages;
mod reader;
mod reference;

use std::fs;
use std::path::{Path, PathBuf};

use regex_lite::Regex;

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

fn read(path: impl AsRef<Path>) -> String {
    let path = root().join(path);
    fs::read_to_string(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()))
}

fn files_below(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths.flat_map(|path| if path.is_dir() { files_below(&path) } else { vec![path] }).collect()
}

/// The path of every page, such as `docs/steering.md`.
fn all_pages() -> Vec<String> {
    let docs = files_below(&root().join("docs"));
    let docs = docs.iter().map(|path| path.strip_prefix(root()).unwrap().display().to_string());
    docs.filter(|path| path.ends_with(".md")).chain(["README.md".into()]).collect()
}

/// A page without its fenced blocks.
fn prose(page: &str) -> String {
    read(page).split("```").step_by(2).collect()
}

/// The first group of each match.
fn captures(pattern: &str, text: &str) -> Vec<String> {
    Regex::new(pattern).unwrap().captures_iter(text).map(|found| found[1].into()).collect()
}

#[track_caller]
fn assert_none(problems: &[String]) {
    assert!(problems.is_empty(), "\n{}", problems.join("\n"));
}
