//! Flag values, spelt as Go programs spell them.

use std::net::SocketAddr;
use std::time::Duration;

/// Go's limit, which also keeps every sum with an instant in range.
const LONGEST: Duration = Duration::from_nanos(i64::MAX as u64);

pub(super) fn duration(text: &str) -> Result<Duration, String> {
    // kube's parser also takes an empty text and a last 0 without a unit, which Go's does not.
    let has_unit = text.ends_with(char::is_alphabetic) || matches!(text, "0" | "+0");
    let parsed = text.parse::<kube::core::Duration>().ok().filter(|parsed| has_unit && !parsed.is_negative());
    let time = Duration::from(parsed.ok_or("give numbers with the units h, m, s or ms, such as 1m30s or 1.5h")?);
    if time > LONGEST { Err("that is longer than 292 years".into()) } else { Ok(time) }
}

pub(super) fn positive_duration(text: &str) -> Result<Duration, String> {
    Some(duration(text)?).filter(|time| !time.is_zero()).ok_or("it must be longer than zero".into())
}

pub(super) fn boolean(text: &str) -> Result<bool, &'static str> {
    match text {
        "true" | "True" | "TRUE" | "t" | "T" | "1" => Ok(true),
        "false" | "False" | "FALSE" | "f" | "F" | "0" => Ok(false),
        _ => Err("give true or false"),
    }
}

/// `KEY=VALUE`, or `KEY` for an empty value. An empty item, as in `--node-labels=`, has an empty key.
pub(super) fn label(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').unwrap_or((text, ""));
    if key.trim().is_empty() && text.contains('=') {
        return Err("a label needs a key, as in tier=1");
    }
    Ok((key.trim().into(), value.trim().into()))
}

/// `IP:PORT`, `localhost:PORT`, or `:PORT` for every IPv4 interface.
pub(super) fn address(text: &str) -> Result<SocketAddr, &'static str> {
    let spelt_out = match text.rsplit_once(':') {
        Some(("", port)) => format!("0.0.0.0:{port}"),
        Some(("localhost", port)) => format!("127.0.0.1:{port}"),
        _ => text.into(),
    };
    spelt_out.parse().map_err(|_| "give an IP address and a port, such as 127.0.0.1:3986")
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

    #[test]
    fn a_label_may_lack_a_value_but_not_a_key() {
        assert_eq!(["a", "a="].map(label), [Ok(("a".into(), "".into())), Ok(("a".into(), "".into()))]);
        assert!(label("=b").is_err());
    }

    #[test]
    fn addresses() {
        let read = ["localhost:1", ":2", "[::1]:3"].map(|text| address(text).unwrap().to_string());
        assert_eq!(read, ["127.0.0.1:1", "0.0.0.0:2", "[::1]:3"]);
        assert!(address("3986").is_err());
    }
}
