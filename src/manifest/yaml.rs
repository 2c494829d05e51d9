//! Text to documents, with the parser's complaints put in words that a person can act on.

use granit_parser::{ErrorKind, Event, Marker, Parser, ScanError, StrInput};

use super::sections::{Section, sections};
use super::tree::{AliasBudget, Builder, too_deep};
use super::{Flaw, Node, Position};

/// The documents of a text from [`decode`](super::decode), without the empty ones. After a flaw it goes on at the
/// next separator.
pub(crate) fn documents(text: &str) -> impl Iterator<Item = Result<Node<'_>, Flaw>> {
    let mut sections = sections(text);
    let mut budget = AliasBudget::for_file(text.len());
    let mut unfinished = None;
    std::iter::from_fn(move || {
        loop {
            let mut reader = unfinished.take().or_else(|| sections.next().map(Reader::new))?;
            match reader.next_document(&mut budget) {
                Err(flaw) => return Some(Err(flaw)),
                Ok(None) => {}
                Ok(Some(document)) => {
                    unfinished = Some(reader);
                    if !document.is_null() {
                        return Some(Ok(document));
                    }
                }
            }
        }
    })
}

struct Reader<'a> {
    section: Section<'a>,
    parser: Parser<'a, StrInput<'a>>,
}

impl<'a> Reader<'a> {
    fn new(section: Section<'a>) -> Self {
        // A stray byte-order mark in a string is text to kubectl.
        let options = granit_parser::options! { emit_comments: false, bom_inside_document_as_content: true };
        Self { section, parser: Parser::new_from_str_with_options(section.text, options) }
    }

    fn next_document(&mut self, budget: &mut AliasBudget) -> Result<Option<Node<'a>>, Flaw> {
        let mut builder = Builder::new(budget);
        while let Some(next) = self.parser.next_event() {
            let step = match next {
                Ok((Event::DocumentEnd { .. }, _)) => return Ok(builder.finish()),
                Ok((event, span)) => builder.take(event, self.position(&span.start)),
                Err(error) => Err(self.explain(&error)),
            };
            if let Err(flaw) = step {
                return Err(self.template_behind(&flaw).unwrap_or(flaw).inside(builder.subject()));
            }
        }
        Ok(None)
    }

    fn position(&self, marker: &Marker) -> Position {
        self.section.start.advanced(marker.line().saturating_sub(1), marker.col())
    }

    fn explain(&self, error: &ScanError) -> Flaw {
        let at = self.position(error.marker());
        let flaw = Flaw::new(at, format!("invalid YAML: {}", error.kind()));
        match error.kind() {
            ErrorKind::RecursionLimitExceeded => too_deep(at),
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

    /// A template breaks YAML in many ways, on its own line or the next.
    fn template_behind(&self, flaw: &Flaw) -> Option<Flaw> {
        let index = flaw.at.line.saturating_sub(self.section.start.line) as usize;
        let mut nearby = self.section.text.lines().enumerate().take(index + 1).skip(index.saturating_sub(1));
        nearby.find_map(|(number, line)| {
            let (before, after) = line.split_once("{{")?;
            let opens_a_value =
                before.trim().is_empty() || (number == index && before.trim_end().ends_with([':', '-']));
            let at = self.section.start.advanced(number, before.chars().count());
            (opens_a_value && after.contains("}}")).then(|| Flaw::template(at))
        })
    }
}
