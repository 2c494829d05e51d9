//! Reading settings: environment variables, configuration files, URLs and durations.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::time::Duration;

/// An environment variable; an empty one counts as unset.
pub(crate) fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// The value of the first of these environment variables that is set.
#[cfg(any(feature = "s3", feature = "gcs", feature = "azure"))]
pub(crate) fn first_variable(names: &[&str]) -> Option<String> {
    names.iter().find_map(|name| variable(name))
}

#[cfg(any(feature = "gcs", feature = "azure", feature = "swift"))]
pub(crate) fn is_on(name: &str) -> bool {
    variable(name).is_some_and(|value| ["true", "1", "yes", "on"].contains(&&*value.to_lowercase()))
}

/// Reads a file of settings or credentials, up to 16 MiB.
pub(crate) fn read_file(path: &Path) -> io::Result<Vec<u8>> {
    const LIMIT: u64 = 16 << 20;
    let mut contents = Vec::new();
    if File::open(path)?.take(LIMIT + 1).read_to_end(&mut contents)? as u64 > LIMIT {
        return Err(io::Error::other("it is larger than the limit of 16 MiB"));
    }
    Ok(contents)
}

/// `url`, with `scheme` if it has none.
pub(crate) fn with_scheme(url: &str, scheme: &str) -> String {
    if url.contains("://") { url.into() } else { format!("{scheme}://{url}") }
}

/// This machine's name, for people who want to know which node did something.
pub(crate) fn host_name() -> String {
    std::fs::read_to_string("/proc/sys/kernel/hostname").map_or("channels".into(), |name| name.trim().into())
}

/// The longest duration that Go can represent. Adding it to an `Instant` cannot overflow.
const LONGEST: Duration = Duration::from_nanos(i64::MAX as u64);

/// Parses a duration in Go's syntax, such as `1m30s`. A negative one is refused.
pub(crate) fn duration(text: &str) -> Result<Duration, String> {
    // Unlike Go's parser, kube's accepts an empty string and a trailing 0 without a unit, as in `1m0`.
    let has_unit = text.ends_with(char::is_alphabetic) || matches!(text, "0" | "+0");
    let parsed = text.parse::<kube::core::Duration>().ok().filter(|parsed| has_unit && !parsed.is_negative());
    let time = Duration::from(parsed.ok_or("give numbers with the units h, m, s or ms, such as 1m30s or 1.5h")?);
    if time > LONGEST { Err("that is longer than 292 years".into()) } else { Ok(time) }
}

pub(crate) fn positive_duration(text: &str) -> Result<Duration, String> {
    let time = duration(text)?;
    if time.is_zero() { Err("it must be longer than zero".into()) } else { Ok(time) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_are_gos() {
        let good = [
            ("1m0s", 60_000),
            ("300ms", 300),
            ("1.5h", 5_400_000),
            ("0", 0),
            (".5s", 500),
            ("+1h2m3.s", 3_723_000),
            ("2000µs", 2),
        ];
        for (text, milliseconds) in good {
            assert_eq!(duration(text), Ok(Duration::from_millis(milliseconds)), "{text}");
        }
        for text in [
            "",
            "60",
            "s",
            "-1s",
            "1d",
            "1 s",
            "1m0",
            "1.2.3s",
            "1e3s",
            ".s",
            "9999999h",
            &format!("{}s", "9".repeat(400)),
        ] {
            assert!(duration(text).is_err(), "{text}");
        }
    }
}
