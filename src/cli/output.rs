//! Standard output and standard error.

use std::io::{self, IsTerminal, Write};

use serde::Serialize;

use crate::error::{Error, ErrorKind};
use crate::text::printable;

/// Writes to standard output. A closed pipe is not an error, so that `channels ... | head` succeeds.
pub(super) fn print(text: &str) -> Result<(), Error> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(unwritable(error)),
        _ => Ok(()),
    }
}

pub(super) fn print_line(line: &str) -> Result<(), Error> {
    print(&format!("{}\n", printable(line)))
}

/// Prints indented JSON on a terminal. Elsewhere it prints one line, so that the output of a loop is JSON Lines.
pub(super) fn print_json(value: &impl Serialize) -> Result<(), Error> {
    let json =
        if io::stdout().is_terminal() { serde_json::to_string_pretty(value) } else { serde_json::to_string(value) };
    print(&(inert_json(&json.map_err(unwritable)?) + "\n"))
}

/// Escapes the control characters that JSON allows in a string but that a terminal would interpret.
pub(super) fn inert_json(json: &str) -> String {
    let mut inert = String::with_capacity(json.len() + 1);
    for c in json.chars() {
        if c <= '~' || printable(c.encode_utf8(&mut [0; 4])).starts_with(c) {
            inert.push(c);
        } else {
            inert += &format!("\\u{:04x}", u32::from(c));
        }
    }
    inert
}

fn unwritable(error: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Config, format!("cannot write the output: {error}"))
}

/// Prints a line to standard error. A failed write is ignored, as there is nowhere left to report it.
pub(super) fn print_stderr(line: &str) {
    let _ = io::stderr().write_all(format!("{}\n", printable(line)).as_bytes());
}

/// Aligned columns, with `-` in an empty cell so that scripts can split a row at white space.
pub(super) fn table<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let cell = |text: String| if text.is_empty() { "-".into() } else { printable(&text).into_owned() };
    let rows: Vec<_> =
        [header.map(String::from)].into_iter().chain(rows.into_iter().map(|row| row.map(cell))).collect();
    let widths: [usize; N] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0));
    let mut text = String::new();
    for row in rows {
        let padded =
            row.iter().zip(widths).map(|(cell, width)| cell.clone() + &" ".repeat(width + 2 - cell.chars().count()));
        text += padded.collect::<String>().trim_end();
        text += "\n";
    }
    text
}

/// Whether `stream` is a terminal that takes escape codes.
pub(super) fn is_capable(stream: &impl IsTerminal) -> bool {
    stream.is_terminal() && std::env::var_os("TERM").is_none_or(|name| name != "dumb")
}

pub(super) fn wants_colour() -> bool {
    is_capable(&io::stdout()) && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
}

#[derive(Clone, Copy)]
pub(super) enum Style {
    Plain,
    Heading,
    Removed,
    Added,
    Position,
    Comment,
}

impl Style {
    pub fn of_diff_line(line: &str) -> Self {
        use Style::*;
        let styles =
            [("--- ", Heading), ("+++ ", Heading), ("-", Removed), ("+", Added), ("@@", Position), ("#", Comment)];
        styles.into_iter().find(|(start, _)| line.starts_with(start)).map_or(Plain, |(_, style)| style)
    }

    /// Returns the line with a newline, coloured in this style if `colour` is true.
    pub fn paint(self, line: &str, colour: bool) -> String {
        let code = match self {
            Self::Heading if colour => 1,
            Self::Removed if colour => 31,
            Self::Added if colour => 32,
            Self::Comment if colour => 33,
            Self::Position if colour => 36,
            _ => return format!("{}\n", printable(line)),
        };
        format!("\x1b[{code}m{}\x1b[0m\n", printable(line))
    }
}

/// Colours a line of a diff according to how it starts.
pub(super) fn paint(line: &str, colour: bool) -> String {
    Style::of_diff_line(line).paint(line, colour)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_table_is_aligned_and_inert() {
        let rows = [["é\n".into(), "".into()], ["longer".into(), "x".into()]];
        assert_eq!(table(["NAME", "HASH"], rows), "NAME    HASH\né\\n     -\nlonger  x\n");
    }

    #[test]
    fn json_is_inert_and_means_the_same() {
        let text = "é\u{1b}\u{7f}\u{9b}\u{202e}😀";
        let json = inert_json(&serde_json::to_string(text).unwrap());
        assert_eq!(json, r#""é\u001b\u007f\u009b\u202e😀""#);
        assert_eq!(serde_json::from_str::<String>(&json).unwrap(), text);
    }
}
