//! Links between pages.

use std::path::Path;

use super::{all_pages, assert_none, captures, prose, read, root};

/// The anchors that GitHub gives a page's headings.
fn anchors(page: &str) -> Vec<String> {
    let anchor = |heading: &String| {
        let kept = heading.chars().filter(|c| c.is_alphanumeric() || " -_".contains(*c));
        kept.collect::<String>().to_lowercase().replace(' ', "-")
    };
    captures(r"(?m)^#+ (.*)$", &prose(page)).iter().map(anchor).collect()
}

#[test]
fn every_link_and_anchor_resolves() {
    let mut problems = Vec::new();
    for page in all_pages() {
        for link in captures(r"\]\(([^)]+)\)", &prose(&page)).iter().filter(|link| !link.contains("://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone().into() } else { Path::new(&page).with_file_name(file) };
            if !root().join(&target).exists() {
                problems.push(format!("{page}: {link} leads to no file"));
            } else if !anchor.is_empty() && !anchors(target.to_str().unwrap()).iter().any(|it| it == anchor) {
                problems.push(format!("{page}: {link} leads to no heading"));
            }
        }
    }
    assert_none(&problems);
}

#[test]
fn the_readme_links_to_every_page() {
    let readme = read("README.md");
    let mut unlisted = all_pages();
    unlisted.retain(|page| page != "README.md" && !readme.contains(&format!("({page})")));
    assert_none(&unlisted);
}
