//! Parses text into YAML documents.

use granit_parser::{Event, Marker, Parser, ScanError, Span, StrInput};

use super::sections::{Section, sections};
use super::syntax::{explain, likely_cause, respell};
use super::tree::{ALIAS_BUDGET, Builder};
use super::{Flaw, MAX_OBJECTS, MIB, YamlNode};

/// Each rewrite by [`respell`] means parsing the document again. Once this many bytes of a file have been parsed again,
/// the rest has to be strict YAML.
const REREAD_BUDGET: usize = 16 * MIB;

/// The non-empty documents in `text`, which comes from [`decode`](super::decode). A document with a mistake yields an
/// error, and reading continues with the next.
pub(crate) fn documents(text: &str) -> impl Iterator<Item = Result<YamlNode<'_>, Flaw>> {
    let mut reader = Reader { aliases: ALIAS_BUDGET, rereads: REREAD_BUDGET };
    // Counting is many times quicker than reading, so a file with too many objects is refused at once.
    let excess = sections(text).filter(|section| section.text.contains("kind")).nth(MAX_OBJECTS);
    let documents =
        sections(if excess.is_some() { "" } else { text }).filter_map(move |section| reader.read(section).transpose());
    excess.map(|section| Err(Flaw::too_many_objects(section.start))).into_iter().chain(documents)
}

/// What is left of one file's budgets.
struct Reader {
    aliases: usize,
    rereads: usize,
}

/// Why reading stopped, with the parser's error if it was the one to stop.
struct Stop {
    flaw: Flaw,
    cause: Option<ScanError>,
}

impl Reader {
    fn read<'a>(&mut self, section: Section<'a>) -> Result<Option<YamlNode<'a>>, Flaw> {
        let aliases = self.aliases;
        let mut outcome = self.build(section, parser(section.text));
        let mut respelt: Option<String> = None;
        while let Err(stop) = &outcome
            && let Some(error) = &stop.cause
            && let Some(left) = self.rereads.checked_sub(section.text.len() + aliases - self.aliases)
            && let Some(text) = respell(respelt.as_deref().unwrap_or(section.text), error)
        {
            *self = Self { aliases, rereads: left };
            let events = parser(respelt.insert(text)).map(|next| next.map(|(event, span)| (event.into_owned(), span)));
            outcome = self.build(section, events);
        }
        outcome.map_err(|stop| stop.flaw)
    }

    fn build<'a>(
        &mut self,
        section: Section<'_>,
        events: impl Iterator<Item = Result<(Event<'a>, Span), ScanError>>,
    ) -> Result<Option<YamlNode<'a>>, Box<Stop>> {
        let position = |marker: &Marker| section.start.advanced(marker.line().saturating_sub(1), marker.col());
        let mut builder = Builder::new(&mut self.aliases);
        for next in events {
            let step = match next {
                Ok((event, span)) => builder.take(event, position(&span.start)).map_err(|flaw| (flaw, None)),
                Err(error) => Err((explain(&error, position(error.marker())), Some(error))),
            };
            if let Err((flaw, cause)) = step {
                let flaw = likely_cause(&flaw, section).unwrap_or(flaw);
                return Err(Box::new(Stop { flaw: flaw.inside(builder.subject()), cause }));
            }
        }
        Ok(builder.finish().filter(|document| !document.is_null()))
    }
}

fn parser(text: &str) -> Parser<'_, StrInput<'_>> {
    let options = granit_parser::options! {
        emit_comments: false,
        // These two make JSON parse as it does in kubectl: a string may hold a byte-order mark, and a key may be longer
        // than YAML's 1,024 characters.
        bom_inside_document_as_content: true,
        simple_key_max_lookahead: 8192,
    };
    Parser::new_from_str_with_options(text, options)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::manifest::Position;

    fn read(text: &str) -> Result<Vec<Value>, Flaw> {
        documents(text).map(|document| Ok(document?.to_value())).collect()
    }

    #[test]
    fn values_mean_what_they_mean_to_kubectl() {
        for (text, expected) in [
            ("[0600, '0600', \"off\", off, <<, ]", json!([384, "0600", "off", false, "<<"])),
            ("a:", json!({"a": null})),
            ("[!!str 5, !!int '5', !!float 5, !own 5, ! 5, !!bool 'on']", json!(["5", 5, 5, "5", "5", true])),
            ("[!!timestamp 2030-01-31, !!binary 'b2\n s=']", json!(["2030-01-31", "ok"])),
            (
                "{8080: a, 0x10: b, y: c, 'y': d, 1.50: e}",
                json!({"8080": "a", "16": "b", "true": "c", "y": "d", "1.5": "e"}),
            ),
            ("a: {x: 1}\na: {z: 2}", json!({"a": {"z": 2}})),
            ("[a:b, {c:d}]", json!(["a:b", {"c:d": null}])),
            ("a:\tb", json!({"a": "b"})),
            ("a:\n  b: [\n1\n]\n  c: 'x\nz'", json!({"a": {"b": [1], "c": "x z"}})),
            (
                "a: |\n  ---\n  # kept\nb: >\n  one\n  two\nc: |",
                json!({"a": "---\n# kept\n", "b": "one two\n", "c": ""}),
            ),
            ("a: |\n  no line end", json!({"a": "no line end\n"})),
            (r#"{"a":"\ud83d\ude00\/\u0007","b":-1E2}"#, json!({"a": "😀/\u{7}", "b": -100})),
        ] {
            assert_eq!(read(text), Ok(vec![expected]), "{text}");
        }
    }

    #[test]
    fn what_kubectl_lets_pass_is_read_although_yaml_forbids_it() {
        for (text, expected) in [
            ("é: 'é'#c\nb: [1]#c\nc: |#c\n  x", json!({"é": "é", "b": [1], "c": "x\n"})),
            ("[apply, -f, -, {a: -}, -]", json!(["apply", "-f", "-", {"a": "-"}, "-"])),
            (r#"["it\'s \"\\'\"", '\']"#, json!(["it's \"\\'\"", "\\"])),
            ("a: &k b\n*k: c", json!({"a": "b", "b": "c"})),
            ("a:\n- {\n\t\"b\": [\n\t\t1\n\t]\n}\nc: |\n  x\n  \tz", json!({"a": [{"b": [1]}], "c": "x\n\tz\n"})),
        ] {
            assert_eq!(read(text), Ok(vec![expected]), "{text}");
        }
        assert!(read(r#"a: "\'\q""#).is_err());
        assert!(read(&format!("{}# {}", "- [-]\n".repeat(17), "x".repeat(MIB))).is_err(), "rereading is bounded");
    }

    #[test]
    fn a_merge_overrides_what_is_above_it_and_its_first_mapping_wins() {
        let merged =
            |mapping: &str| read(&format!("[&a {{k: a, i: 1}}, &b {{k: b}}, {mapping}]")).unwrap()[0][2].take();
        assert_eq!(merged("{<<: *a, k: own}"), json!({"k": "own", "i": 1}));
        assert_eq!(merged("{k: own, <<: *a}"), json!({"k": "a", "i": 1}));
        assert_eq!(merged("{<<: [*b, *a]}"), json!({"k": "b", "i": 1}));
        assert_eq!(merged("{'<<': *b}"), json!({"<<": {"k": "b"}}));
    }

    #[test]
    fn documents_are_found_however_they_are_separated() {
        for text in [
            "a: 1\n---\nb: 2",
            "---\n# Source: empty.yaml\n---\n\n---\na: 1\n--- # note\nb: 2\n---\nnull\n---",
            "a: 1\n---#note\nb: 2\n---\t \n",
            "%YAML 1.1\n---\na: 1\n...\n%YAML 1.1\n---\nb: 2\n...\n",
            "--- {a: 1}\n--- !!map\nb: 2",
            "{\"a\": 1}\n{\n\t\"b\": 2\n}\n",
            "{\"a\": 1}{\"b\": 2}",
        ] {
            assert_eq!(read(text), Ok(vec![json!({"a": 1}), json!({"b": 2})]), "{text}");
        }
    }

    #[test]
    fn json_may_have_long_keys_and_lines() {
        let value = json!({"k".repeat(5000): ["v".repeat(5000), {"del\u{7f}": "nel\u{85}\u{2028}\u{feff}"}]});
        assert_eq!(read(&value.to_string()), Ok(vec![value]));
    }

    #[test]
    fn a_mistake_has_its_place_in_the_file() {
        for (text, line, column, words) in [
            ("a: 1\n---\n---\nb: c: d", 4, 5, "mapping values"),
            ("a:\n\tb: 1", 2, 2, "tab"),
            ("a: [1\nb: 2", 2, 2, "invalid YAML"),
            ("a: -.inf", 1, 4, "infinity"),
            ("a: 1\nnull: 2", 2, 1, "cannot be null"),
            ("[x]: 1", 1, 1, "cannot be a list"),
            ("a: &x {b: *x}", 1, 11, "its own anchor"),
            ("a: &x 1\n---\nb: *x", 3, 4, "no anchor"),
            ("a: {<<: 1}", 1, 9, "only mappings"),
            ("a: !!int one", 1, 10, "its tag"),
            ("{\"a\": 1}\n{\"b\": 1} {\"c\": .nan}", 2, 16, "NaN"),
            ("a: 1\nimage: {{ .Values.image }}", 2, 8, "unrendered"),
            ("a: 1\n{{- if .Values.on }}\nb: 2\n{{- end }}", 2, 1, "unrendered"),
            ("a:\n  {{ include \"labels\" . | nindent 2 }}\n  b: c", 2, 3, "unrendered"),
            ("a:\n- {{ .x }}/{{ .y }}", 2, 3, "unrendered"),
            ("```yaml\na: 1\n```", 1, 1, "Markdown"),
            ("// note\n{\n\"a\": 1\n}", 1, 1, "// comments"),
            ("a:\u{a0}1\nb: 2", 1, 3, "no-break space"),
        ] {
            let flaw = read(text).unwrap_err();
            assert!(flaw.at == Position { line, column } && flaw.message.contains(words), "{text}: {flaw:?}");
        }
    }

    #[test]
    fn a_mistake_names_its_document_and_spoils_no_other() {
        let mut read = documents("kind: Secret\nmetadata:\n  name: token\ndata:\n  a: @hunter2\n---\nb: 2");
        let message = read.next().unwrap().err().unwrap().message;
        assert!(message.starts_with("Secret token: ") && !message.contains('@'), "{message}");
        assert_eq!(read.next().unwrap().unwrap().to_value(), json!({"b": 2}));
    }

    #[test]
    fn nesting_ends_at_200_levels() {
        let flow = |depth: usize| format!("{}{}", "[".repeat(depth), "]".repeat(depth));
        let through_alias = |depth: usize| format!("[&a {}, {}]", flow(100), flow(depth - 101).replace("[]", "[*a]"));
        let block = |depth: usize| "- ".repeat(depth);
        for nested in [&flow as &dyn Fn(usize) -> String, &through_alias, &block] {
            assert!(read(&nested(200)).is_ok());
            for depth in [201, 100_000] {
                assert!(read(&nested(depth)).unwrap_err().message.contains("200 levels"));
            }
        }
    }

    #[test]
    fn aliases_share_one_budget_in_a_file() {
        let doubling: String = (1..64).map(|n| format!("k{n}: &a{n} [*a{0}, *a{0}]\n", n - 1)).collect();
        assert!(read(&format!("k0: &a0 []\n{doubling}")).unwrap_err().message.contains("aliases expand"));

        let one_mib = format!("- &a {}\n{}---\n", "x".repeat(1024), "- *a\n".repeat(1024));
        assert!(documents(&one_mib.repeat(15)).all(|document| document.is_ok()));
        assert!(read(&one_mib.repeat(17)).unwrap_err().message.contains("aliases expand"));
    }

    #[test]
    fn too_many_documents_are_refused_unread() {
        let flaw = read(&"kind: [\n---\n".repeat(MAX_OBJECTS + 1)).unwrap_err();
        assert!(flaw.at.line == 100_001 && flaw.message.contains("50000 objects"), "{flaw:?}");
    }
}
