//! Bytes to text, in the encodings and with the line ends that editors and shells write.

use std::borrow::Cow;

use super::{Flaw, MAX_FILE_BYTES, MIB, Position};

const BYTE_ORDER_MARK: char = '\u{feff}';

/// The file's text, with `\n` for line ends and no byte-order marks.
pub(crate) fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, Flaw> {
    if bytes.len() > MAX_FILE_BYTES {
        let message = format!("the file is larger than the limit of {} MiB", MAX_FILE_BYTES / MIB);
        return Err(Flaw::new(Position::START, message).with_hint("Split it into several addons"));
    }
    let mut text = match bytes {
        [0x1f, 0x8b, ..] | [b'P', b'K', 3, 4, ..] => {
            return Err(Flaw::new(Position::START, "the file is compressed").with_hint("Store it as plain text"));
        }
        [0xff, 0xfe, 0, 0, ..] => utf32(bytes, u32::from_le_bytes)?.into(),
        [0, 0, 0xfe, 0xff, ..] => utf32(bytes, u32::from_be_bytes)?.into(),
        [0xff, 0xfe, ..] | [1..=127, 0, 1..=127, 0, ..] => utf16(bytes, u16::from_le_bytes)?.into(),
        [0xfe, 0xff, ..] | [0, 1..=127, 0, 1..=127, ..] => utf16(bytes, u16::from_be_bytes)?.into(),
        _ => Cow::Borrowed(utf8(bytes)?.trim_start_matches(BYTE_ORDER_MARK)),
    };
    // Files joined with `cat` keep a byte-order mark each.
    for spelling in ["\r\n", "\r", "\n\u{feff}"] {
        if text.contains(spelling) {
            text = text.replace(spelling, "\n").into();
        }
    }
    match text.bytes().position(|byte| byte < b' ' && !matches!(byte, b'\t' | b'\n')) {
        None => Ok(text),
        Some(offset) => {
            let message = format!("the control character U+{:04X} is not allowed", text.as_bytes()[offset]);
            Err(Flaw::new(Position::after(&text[..offset]), message)
                .with_hint("Remove it, or write it as an escape in double quotes"))
        }
    }
}

fn utf8(bytes: &[u8]) -> Result<&str, Flaw> {
    str::from_utf8(bytes).map_err(|error| malformed(&String::from_utf8_lossy(&bytes[..error.valid_up_to()]), "UTF-8"))
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Result<String, Flaw> {
    let (units, rest) = bytes.as_chunks();
    collect(char::decode_utf16(units.iter().copied().map(unit)).map(Result::ok), rest, "UTF-16")
}

fn utf32(bytes: &[u8], unit: fn([u8; 4]) -> u32) -> Result<String, Flaw> {
    let (units, rest) = bytes.as_chunks();
    collect(units.iter().copied().map(unit).map(char::from_u32), rest, "UTF-32")
}

fn collect(characters: impl Iterator<Item = Option<char>>, rest: &[u8], encoding: &str) -> Result<String, Flaw> {
    let mut text = String::new();
    for character in characters.skip_while(|character| *character == Some(BYTE_ORDER_MARK)) {
        text.push(character.ok_or_else(|| malformed(&text, encoding))?);
    }
    if rest.is_empty() { Ok(text) } else { Err(malformed(&text, encoding)) }
}

fn malformed(valid: &str, encoding: &str) -> Flaw {
    Flaw::new(Position::after(valid), format!("the text is not valid {encoding}")).with_hint("Save the file as UTF-8")
}

#[cfg(test)]
mod tests {
    use super::*;

    const TEXT: &str = "a: é😀\nb: c\n";

    #[test]
    fn every_encoding_and_line_end_gives_the_same_text() {
        for mark in ["", "\u{feff}"] {
            for line_end in ["\n", "\r\n", "\r"] {
                let text = format!("{mark}{}", TEXT.replace('\n', line_end));
                let little: Vec<_> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
                let big: Vec<_> = text.encode_utf16().flat_map(u16::to_be_bytes).collect();
                for bytes in [text.as_bytes(), &little, &big] {
                    assert_eq!(decode(bytes).unwrap(), TEXT, "{bytes:?}");
                }
            }
        }
        for unit in [u32::to_le_bytes, u32::to_be_bytes] {
            let bytes: Vec<_> = format!("\u{feff}{TEXT}").chars().flat_map(|c| unit(c.into())).collect();
            assert_eq!(decode(&bytes).unwrap(), TEXT);
        }
    }

    #[test]
    fn joined_files_lose_all_their_marks() {
        assert_eq!(decode("\u{feff}a: 1\n\u{feff}---\n\u{feff}b: 2".as_bytes()).unwrap(), "a: 1\n---\nb: 2");
    }

    #[test]
    fn what_is_not_text_is_refused_with_its_place() {
        for (bytes, line, column, words) in [
            (&b"a: 1\nb: caf\xe9\n"[..], 2, 7, "not valid UTF-8"),
            (b"\xff\xfea\0:\0 ", 1, 3, "not valid UTF-16"),
            (b"\xff\xfea\0\x00\xd8b\0", 1, 2, "not valid UTF-16"),
            (b"a: 1\n\n  \x1b[2J", 3, 3, "U+001B"),
            (&[0; 512], 1, 1, "U+0000"),
            (b"\x1f\x8b\x08", 1, 1, "compressed"),
            (&vec![b' '; MAX_FILE_BYTES + 1], 1, 1, "64 MiB"),
        ] {
            let flaw = decode(bytes).unwrap_err();
            assert!(flaw.at == Position { line, column } && flaw.message.contains(words), "{words}: {flaw:?}");
        }
    }
}
