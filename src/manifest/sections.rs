//! Cuts a file at its separators before any YAML is read, as kubectl does. A mistake then spoils one document only.

use serde::de::IgnoredAny;

use super::Position;

/// A part of a file with at most one document, and where it starts.
#[derive(Clone, Copy)]
pub(super) struct Section<'a> {
    pub start: Position,
    pub text: &'a str,
}

pub(super) fn sections(text: &str) -> impl Iterator<Item = Section<'_>> {
    between_separators(text).flat_map(json_values)
}

fn between_separators(text: &str) -> impl Iterator<Item = Section<'_>> {
    let mut rest = Section { start: Position::START, text };
    std::iter::from_fn(move || {
        if rest.text.is_empty() {
            return None;
        }
        let section = rest;
        let mut length = 0;
        for line in section.text.split_inclusive('\n') {
            // A document may begin on the line of its dashes.
            if length > 0 && (line.starts_with("--- ") || line.starts_with("---\t")) {
                break;
            }
            rest = Section { start: rest.start.advanced(1, 0), text: &rest.text[line.len()..] };
            if is_separator(line) {
                break;
            }
            length += line.len();
        }
        Some(Section { text: &section.text[..length], ..section })
    })
    .filter(|section| {
        section.text.trim_ascii().lines().map(str::trim_ascii).any(|line| !line.is_empty() && !line.starts_with('#'))
    })
}

/// Whether `line` ends a document. A `%YAML` directive counts too: it can only appear between documents, and kubectl
/// ignores it.
fn is_separator(line: &str) -> bool {
    let after_marker = line.strip_prefix("---").or_else(|| line.strip_prefix("...")).map(str::trim_start);
    after_marker.is_some_and(|rest| rest.is_empty() || rest.starts_with('#')) || line.starts_with("%YAML ")
}

/// Splits JSON objects that follow one another without separators, as `jq` prints them. That is not valid YAML. Any
/// other section stays in one piece.
fn json_values(section: Section<'_>) -> impl Iterator<Item = Section<'_>> {
    let mut rest = Some(section);
    std::iter::from_fn(move || {
        let section = rest.take()?;
        let mut values = serde_json::Deserializer::from_str(section.text).into_iter::<IgnoredAny>();
        let starts_with_object = |text: &str| text.trim_ascii_start().starts_with('{');
        if starts_with_object(section.text) && matches!(values.next(), Some(Ok(_))) {
            let (first, others) = section.text.split_at(values.byte_offset());
            if starts_with_object(others) {
                let end = Position::after(first);
                let start = section.start.advanced(end.line as usize - 1, end.column as usize - 1);
                rest = Some(Section { start, text: others });
                return Some(Section { text: first, ..section });
            }
        }
        Some(section)
    })
}
