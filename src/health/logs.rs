//! Which part of a crashed container's log to show.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use serde_json::Value;

use crate::manifest::configuration_of;
use crate::text::shortened;

const LINES_SHOWN: usize = 3;
const LONGEST_LINE: usize = 240;
/// Masking anything shorter, such as `1` or `on`, would only garble the log.
const SHORTEST_SECRET: usize = 4;
/// How Go and Rust begin the report of a crash. The stack trace that follows tells an operator little.
const CRASH_MARKS: [&str; 3] = ["panic: ", "fatal error: ", "panicked at "];

/// The last lines, or those where a crash report begins, with each line of the `secrets` masked.
pub(crate) fn last_words(log: &str, secrets: &[String]) -> Option<String> {
    let lines: Vec<_> = log.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
    let crash = lines.iter().rposition(|line| CRASH_MARKS.iter().any(|mark| line.contains(mark)));
    let start = crash.unwrap_or(lines.len().saturating_sub(LINES_SHOWN));
    let mut secrets: Vec<_> = secrets.iter().flat_map(|it| it.lines()).map(str::trim).collect();
    secrets.retain(|secret| secret.len() >= SHORTEST_SECRET);
    // Mask the longest first, since one value may contain another.
    secrets.sort_by_key(|secret| Reverse(secret.len()));
    let shown = lines[start..].iter().take(LINES_SHOWN).map(|line| {
        let masked = secrets.iter().fold((*line).to_owned(), |line, secret| line.replace(secret, "***"));
        shortened(&masked, LONGEST_LINE).into_owned()
    });
    Some(shown.collect::<Vec<_>>().join(" | ")).filter(|words| !words.is_empty())
}

/// The names of the Secrets that a pod's containers can read.
pub(crate) fn secrets_of(pod: &Value) -> BTreeSet<&str> {
    configuration_of(&pod["spec"]).into_iter().filter(|it| it.kind == "Secret").map(|it| it.name).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shows_the_end_or_the_start_of_a_panic() {
        assert_eq!(last_words("a\nb\r\n\nc\nd\n", &[]).unwrap(), "b | c | d");
        assert_eq!(
            last_words("a\npanic: nil map\n\ngoroutine 1\nmain()\n\tmain.go:1", &[]).unwrap(),
            "panic: nil map | goroutine 1 | main()"
        );
        assert_eq!(last_words(" \n", &[]), None);
    }

    #[test]
    fn a_secret_is_masked_before_its_line_is_cut() {
        let secrets = ["hunter".into(), "hunter2\nsecond line\n".into(), "1".into()];
        let words = last_words(&format!("1 second line\n{}hunter2", "x".repeat(LONGEST_LINE - 6)), &secrets).unwrap();
        assert!(words.starts_with("1 *** | x") && words.ends_with("x***"), "{words}");
    }
}
