//! Bytes to text: UTF-8, or UTF-16 with a byte-order mark, with any line ends.

use std::borrow::Cow;

use super::{Flaw, MAX_FILE_BYTES, MIB, Position};

const BYTE_ORDER_MARK: char = '\u{feff}';

/// The file's text, with `\n` for line ends and no byte-order marks.
pub(crate) fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, Flaw> {
    if bytes.len() > MAX_FILE_BYTES {
        let message = format!("the file is larger than the limit of {} MiB", MAX_FILE_BYTES / MIB);
        return Err(Flaw::new(Position::START, message).with_hint("Split it into several addons"));
    }
    let (mut text, encoding, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    // Files joined with `cat` keep a byte-order mark each.
    if text.starts_with(BYTE_ORDER_MARK) {
        text = text.trim_start_matches(BYTE_ORDER_MARK).to_owned().into();
    }
    for spelling in ["\r\n", "\r", "\n\u{feff}"] {
        if text.contains(spelling) {
            text = text.replace(spelling, "\n").into();
        }
    }

    let refuse = |offset, message, hint| Err(Flaw::new(Position::after(&text[..offset]), message).with_hint(hint));
    if let Some(offset) = text.find('\0') {
        let message = "the file has a NUL byte, so it may be compressed, UTF-32, or UTF-16 without a byte-order mark";
        return refuse(offset, message.into(), "Save it as plain text in UTF-8");
    }
    if is_malformed {
        let offset = text.find(char::REPLACEMENT_CHARACTER).unwrap_or_default();
        return refuse(offset, format!("the text is not valid {}", encoding.name()), "Save the file as UTF-8");
    }
    if let Some(offset) = text.bytes().position(|byte| byte < b' ' && !matches!(byte, b'\t' | b'\n')) {
        let message = format!("the control character U+{:04X} is not allowed", text.as_bytes()[offset]);
        return refuse(offset, message, "Remove it, or write it as an escape in double quotes");
    }
    Ok(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    const TEXT: &str = "a: é😀\nb: c\n";

    fn utf16(text: &str) -> [Vec<u8>; 2] {
        [u16::to_le_bytes, u16::to_be_bytes].map(|unit| text.encode_utf16().flat_map(unit).collect())
    }

    #[test]
    fn every_encoding_and_line_end_gives_the_same_text() {
        for line_end in ["\n", "\r\n", "\r"] {
            let text = TEXT.replace('\n', line_end);
            let marked = format!("\u{feff}{text}");
            let [little, big] = utf16(&marked);
            for bytes in [text.as_bytes(), marked.as_bytes(), &little, &big] {
                assert_eq!(decode(bytes).unwrap(), TEXT, "{bytes:?}");
            }
        }
    }

    #[test]
    fn other_encodings_are_refused_by_name() {
        let marked = format!("\u{feff}{TEXT}");
        let utf32 =
            [u32::to_le_bytes, u32::to_be_bytes].map(|unit| marked.chars().flat_map(|c| unit(c.into())).collect());
        for (files, words) in [(utf16(TEXT), "UTF-16 without a byte-order mark"), (utf32, "UTF-32")] {
            for bytes in files {
                let flaw = decode(&bytes).unwrap_err();
                assert!(flaw.message.contains(words) && flaw.hint.unwrap().contains("UTF-8"), "{bytes:?}");
            }
        }
    }

    #[test]
    fn joined_files_lose_all_their_marks() {
        assert_eq!(decode("\u{feff}\u{feff}a: 1\n\u{feff}---\n\u{feff}b: 2".as_bytes()).unwrap(), "a: 1\n---\nb: 2");
    }

    #[test]
    fn what_is_not_text_is_refused_with_its_place() {
        for (bytes, line, column, words) in [
            (&b"a: 1\nb: caf\xe9\n"[..], 2, 7, "not valid UTF-8"),
            (b"\xff\xfea\0:\0 ", 1, 3, "not valid UTF-16"),
            (b"\xff\xfea\0\x00\xd8b\0", 1, 2, "not valid UTF-16"),
            (b"a: 1\n\n  \x1b[2J", 3, 3, "U+001B"),
            (&[0; 512], 1, 1, "NUL"),
            (b"\x1f\x8b\x08\0", 1, 4, "compressed"),
            (&vec![b' '; MAX_FILE_BYTES + 1], 1, 1, "64 MiB"),
        ] {
            let flaw = decode(bytes).unwrap_err();
            assert!(flaw.at == Position { line, column } && flaw.message.contains(words), "{words}: {flaw:?}");
        }
    }
}
