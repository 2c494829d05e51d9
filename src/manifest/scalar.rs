//! What an unquoted word means to kubectl, which reads YAML 1.1 with go-yaml and then goes through JSON.

use serde_json::Number;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Meaning {
    Null,
    Bool(bool),
    Number(Number),
    /// Infinity or NaN, which JSON cannot carry.
    NotFinite,
    Text,
}

pub(super) fn resolve(word: &str) -> Meaning {
    match word {
        "" | "~" | "null" | "Null" | "NULL" => Meaning::Null,
        "y" | "Y" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" | "true" | "True" | "TRUE" => Meaning::Bool(true),
        "n" | "N" | "no" | "No" | "NO" | "off" | "Off" | "OFF" | "false" | "False" | "FALSE" => Meaning::Bool(false),
        ".nan" | ".NaN" | ".NAN" => Meaning::NotFinite,
        _ if matches!(split_sign(word).1, ".inf" | ".Inf" | ".INF") => Meaning::NotFinite,
        _ => number(word).map_or(Meaning::Text, Meaning::Number),
    }
}

/// Formats a number that is used as a mapping key. kubectl prints a float there with single precision.
pub(super) fn number_as_key(number: &Number) -> String {
    match number.as_f64() {
        Some(float) if number.is_f64() => (float as f32).to_string(),
        _ => number.to_string(),
    }
}

fn number(word: &str) -> Option<Number> {
    match word.as_bytes().first()? {
        b'.' if word.starts_with("._") => None,
        b'0'..=b'9' | b'+' | b'-' | b'.' if word.contains('_') => {
            let word = word.replace('_', "");
            integer(&word).or_else(|| float(&word))
        }
        b'0'..=b'9' | b'+' | b'-' | b'.' => integer(word).or_else(|| float(word)),
        _ => None,
    }
}

fn integer(word: &str) -> Option<Number> {
    let (negative, unsigned) = split_sign(word);
    let (radix, digits) = match unsigned.as_bytes() {
        [b'0', b'x' | b'X', ..] => (16, &unsigned[2..]),
        [b'0', b'o' | b'O', ..] => (8, &unsigned[2..]),
        [b'0', b'b' | b'B', ..] => (2, &unsigned[2..]),
        [b'0', ..] => (8, unsigned),
        _ => (10, unsigned),
    };
    // Rust's parser would accept a second sign here.
    if digits.starts_with('+') {
        return None;
    }
    let magnitude = i128::from(u64::from_str_radix(digits, radix).ok()?);
    Number::from_i128(if negative { -magnitude } else { magnitude })
}

fn float(word: &str) -> Option<Number> {
    // Rust also parses `inf` and `nan`; like a float that overflows, they are not finite and so stay text.
    let float: f64 = word.parse().ok()?;
    // JSON does not tell 1.0 from 1, and integer fields take only the latter.
    let is_whole = float.fract() == 0.0 && float.abs() < i64::MAX as f64;
    if is_whole { Some((float as i64).into()) } else { Number::from_f64(float) }
}

fn split_sign(word: &str) -> (bool, &str) {
    (word.starts_with('-'), word.strip_prefix(['+', '-']).unwrap_or(word))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_read_as_go_reads_them() {
        for (word, json) in [
            ("0755", "493"),
            ("0o17", "15"),
            ("-010", "-8"),
            ("0", "0"),
            ("019", "19"),
            ("0xfF", "255"),
            ("0B11", "3"),
            ("+7", "7"),
            ("65_536", "65536"),
            ("2e2", "200"),
            ("3.", "3"),
            ("4.0", "4"),
            ("1.20", "1.2"),
            (".5", "0.5"),
            ("-.5e-1", "-0.05"),
            ("18446744073709551615", "18446744073709551615"),
            ("-9223372036854775808", "-9223372036854775808"),
            ("18446744073709551616", "1.8446744073709552e19"),
        ] {
            assert_eq!(resolve(word), Meaning::Number(json.parse().unwrap()), "{word}");
        }
    }

    #[test]
    fn what_only_resembles_a_number_is_text() {
        let words =
            "0x 0x+1 +-1 _1 ._5 - . 1e 9e999 7e12345 +inf -nan Infinity 10.0.0.1 250m 1Gi 23:59 2030-01-31 1,000";
        for word in words.split(' ') {
            assert_eq!(resolve(word), Meaning::Text, "{word}");
        }
    }

    #[test]
    fn keywords_have_three_spellings() {
        for (words, meaning) in [
            ("y Y yes YES On true TRUE", Meaning::Bool(true)),
            ("N No off false False", Meaning::Bool(false)),
            ("~ Null NULL", Meaning::Null),
            (".INF -.inf +.Inf .NaN", Meaning::NotFinite),
            ("yEs oN fALSE nULL None", Meaning::Text),
        ] {
            words.split(' ').for_each(|word| assert_eq!(resolve(word), meaning, "{word}"));
        }
    }
}
