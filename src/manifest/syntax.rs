//! What to do when the parser stops. Syntax that kubectl allows but YAML 1.2 forbids is rewritten as strict YAML, to be
//! parsed again. Any other error is explained.

use granit_parser::{ErrorKind, Parser, ScanError};
use serde::de::IgnoredAny;

use super::sections::Section;
use super::tree::too_deep;
use super::{Flaw, Position};

/// The parser's error, in words that a person can act on.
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

/// Rewrites the spot that `error` points at as strict YAML, without changing line numbers. Returns `None` if kubectl
/// would refuse it too.
pub(super) fn respell(text: &str, error: &ScanError) -> Option<String> {
    let (before, after) = text.split_at_checked(error.marker().byte_offset()?)?;
    match error.kind() {
        // "value"# comment
        ErrorKind::CommentNotSeparated if after.starts_with('#') => Some(format!("{before} {after}")),
        // [kubectl, apply, -f, -]
        ErrorKind::PlainScalarStartsWithDashFlowIndicator if before.trim_end().ends_with(['[', '{', ',', ':']) => {
            Some(format!("{before}'-'{}", after.strip_prefix('-')?))
        }
        // "it\'s"
        ErrorKind::UnknownQuotedScalarEscape => Some(format!("{before}{}", without_escaped_apostrophes(after)?)),
        // *key: value
        ErrorKind::UnknownAnchor | ErrorKind::SimpleKeyExpected if after.starts_with('*') => {
            let alias = after.split_ascii_whitespace().next()?.strip_suffix(':')?;
            Some(format!("{before}{alias} {}", &after[alias.len()..]))
        }
        // JSON that is indented with tabs, as a value in YAML.
        ErrorKind::TabNotAllowed | ErrorKind::TabInBlockIndentation | ErrorKind::TabInPlainScalar => {
            // The parser may point at a value on the line above.
            let this_line = before.rfind('\n').map_or(0, |end| end + 1);
            let start = if text[this_line..].trim_start_matches(' ').starts_with('\t') {
                this_line
            } else {
                before.len() + after.find('\n')? + 1
            };
            let (above, line) = text.split_at(start);
            let content = line.trim_start_matches([' ', '\t']);
            let indentation = line.len() - content.len();
            (line[..indentation].contains('\t') && ends_inside_brackets(above))
                .then(|| format!("{above}{}{content}", " ".repeat(indentation)))
        }
        // JSON strings may hold characters that YAML allows only as escapes.
        ErrorKind::UnexpectedCharacter { character } if serde_json::from_str::<IgnoredAny>(text).is_ok() => {
            Some(text.replace(*character, &format!("\\u{:04x}", u32::from(*character))))
        }
        _ => None,
    }
}

/// Replaces `\'` with `'` in the double-quoted string that `text` starts with. Returns `None` if there is none to
/// replace.
fn without_escaped_apostrophes(text: &str) -> Option<String> {
    let mut rest = text.strip_prefix('"')?.chars();
    let mut respelt = String::from('"');
    loop {
        match rest.next()? {
            '"' => return Some(format!("{respelt}\"{}", rest.as_str())).filter(|respelt| respelt != text),
            '\\' => match rest.next()? {
                '\'' => respelt.push('\''),
                escaped => respelt.extend(['\\', escaped]),
            },
            other => respelt.push(other),
        }
    }
}

fn ends_inside_brackets(text: &str) -> bool {
    let error = Parser::new_from_str(text).find_map(Result::err);
    error.is_some_and(|error| matches!(error.kind(), ErrorKind::UnclosedFlowCollection { .. }))
}
