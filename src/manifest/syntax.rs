//! The parser's complaints, put in words that a person can act on.

use granit_parser::{ErrorKind, ScanError};

use super::sections::Section;
use super::tree::too_deep;
use super::{Flaw, Position};

pub(super) fn explain(error: &ScanError, at: Position) -> Flaw {
    let flaw = Flaw::new(at, format!("invalid YAML: {}", error.kind()));
    match error.kind() {
        ErrorKind::RecursionLimitExceeded => too_deep(at),
        ErrorKind::UnexpectedCharacter { character } if !character.is_ascii_graphic() => {
            Flaw::new(at, format!("the character U+{:04X} is not allowed here", u32::from(*character)))
                .with_hint("Remove it, or write it as an escape in double quotes")
        }
        // The parser's own words would quote the character, which may begin a password.
        ErrorKind::UnexpectedCharacter { .. } => {
            Flaw::new(at, "invalid YAML: a value cannot start with this character").with_hint("Quote the value")
        }
        ErrorKind::UnknownAnchor => Flaw::new(at, "invalid YAML: this alias has no anchor in its document")
            .with_hint("Quote the value if the * is meant as text"),
        ErrorKind::MappingValueNotAllowed => {
            flaw.with_hint("Check the indentation, and quote a value that holds a colon and a space")
        }
        ErrorKind::TabNotAllowed | ErrorKind::TabInBlockIndentation | ErrorKind::TabInIndentation => {
            flaw.with_hint("Indent with spaces")
        }
        _ => flaw,
    }
}

/// Looks for a common mistake, such as an unrendered template, on the line of `flaw` and the two lines above it. Such
/// mistakes cause many different parser errors, so naming the cause helps more than the parser's message.
pub(super) fn likely_cause(flaw: &Flaw, section: Section<'_>) -> Option<Flaw> {
    let index = flaw.at.line.saturating_sub(section.start.line) as usize;
    let mut nearby = section.text.lines().enumerate().take(index + 1).skip(index.saturating_sub(2));
    nearby.find_map(|(number, line)| {
        let after = |before: &str| section.start.advanced(number, before.chars().count());
        let template = template_in(line, number == index).map(|before| Flaw::template(after(before)));
        template
            .or_else(|| stray_text_in(line).map(|(before, what, hint)| Flaw::new(after(before), what).with_hint(hint)))
    })
}

/// If `line` has a `{{ template }}`, returns the text before it. The template must start the line or, if the error is
/// on this line (`is_at_fault`), start a value.
fn template_in(line: &str, is_at_fault: bool) -> Option<&str> {
    let (before, after) = line.split_once("{{")?;
    let opens_a_value = before.trim().is_empty() || (is_at_fault && before.trim_end().ends_with([':', '-']));
    (opens_a_value && after.contains("}}")).then_some(before)
}

/// Finds debris from copying YAML off a web page. Returns the text before it, a message and a hint.
fn stray_text_in(line: &str) -> Option<(&str, &'static str, &'static str)> {
    if line.starts_with("```") {
        return Some(("", "this is a Markdown code fence", "Remove it"));
    }
    if line.trim_start().starts_with("// ") {
        return Some(("", "YAML and JSON have no // comments", "Start the comment with #"));
    }
    let (before, _) = line.split_once('\u{a0}')?;
    let is_syntax = before.trim().is_empty() || before.ends_with([':', '-']);
    is_syntax.then_some((before, "this is a no-break space (U+00A0)", "Replace it with a plain space"))
}
