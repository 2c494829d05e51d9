//! Accepts syntax that kubectl allows but YAML 1.2 forbids. When our parser stops at such a spot, the text is rewritten
//! as strict YAML and parsed again.

use granit_parser::{ErrorKind, Parser, ScanError};
use serde::de::IgnoredAny;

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
