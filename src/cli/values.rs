//! Flag values, spelt as Go programs spell them.

use std::net::SocketAddr;
use std::time::SystemTime;

pub(super) use crate::settings::{duration, positive_duration};

pub(super) fn boolean(text: &str) -> Result<bool, &'static str> {
    match text {
        "true" | "True" | "TRUE" | "t" | "T" | "1" => Ok(true),
        "false" | "False" | "FALSE" | "f" | "F" | "0" => Ok(false),
        _ => Err("give true or false"),
    }
}

/// A time in RFC 3339, or a duration from now.
pub(super) fn time(text: &str) -> Result<SystemTime, &'static str> {
    let from_now = || SystemTime::now().checked_add(positive_duration(text).ok()?);
    let time = text.parse::<jiff::Timestamp>().ok().and_then(|time| time.try_into().ok()).or_else(from_now);
    time.ok_or("give a time with its zone, such as 2027-01-04T08:00:00Z, or a duration such as 48h")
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
