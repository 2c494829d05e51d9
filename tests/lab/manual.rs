//! The manual's own text, for tests that run it.

use std::path::Path;

/// The fenced blocks in `language` between a heading of `docs/PAGE.md` and the next heading.
#[track_caller]
pub fn blocks(page: &str, heading: &str, language: &str) -> Vec<String> {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("docs/{page}.md"));
    let text = std::fs::read_to_string(path).unwrap();
    let found: Vec<_> =
        fenced(&text).into_iter().filter(|it| it.heading == heading && it.language == language).collect();
    assert!(!found.is_empty(), "docs/{page}.md has no {language} block under {heading:?}");
    found.into_iter().map(|block| block.text).collect()
}

pub struct Block {
    pub heading: String,
    pub language: String,
    /// Without the indentation that it has in a list.
    pub text: String,
}

pub fn fenced(page: &str) -> Vec<Block> {
    let (mut blocks, mut heading, mut lines) = (Vec::new(), "", page.lines());
    while let Some(line) = lines.next() {
        if line.starts_with('#') {
            heading = line.trim_start_matches(['#', ' ']);
        } else if let Some((indent, language)) = line.split_once("```") {
            let body = lines.by_ref().take_while(|line| line.trim() != "```");
            let text = body.map(|line| format!("{}\n", line.strip_prefix(indent).unwrap_or(line))).collect();
            blocks.push(Block { heading: heading.into(), language: language.into(), text });
        }
    }
    blocks
}
