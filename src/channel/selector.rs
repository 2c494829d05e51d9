//! Kubernetes label selectors, so that one listing can serve many prune rules.

use std::collections::BTreeMap;

use super::names::{is_key_name, is_label_key};

/// Requirements that must all hold. The empty selector matches everything.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Selector {
    pub text: String,
    tests: Vec<(String, Test)>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Test {
    Exists,
    Absent,
    In(Vec<String>),
    NotIn(Vec<String>),
    Above(i64),
    Below(i64),
}

impl Selector {
    pub fn parse(text: &str) -> Result<Self, String> {
        if text.trim_ascii().is_empty() {
            return Ok(Self { text: String::new(), tests: Vec::new() });
        }
        let mut in_set = false;
        let parts = text.split(|c| {
            in_set = (in_set || c == '(') && c != ')';
            c == ',' && !in_set
        });
        let parsed = parts.map(str::trim_ascii).map(|part| {
            requirement(part).ok_or_else(|| format!("{part:?} is not a requirement such as key=value or key in (a,b)"))
        });
        Ok(Self { text: text.into(), tests: parsed.collect::<Result<_, _>>()? })
    }

    pub fn matches(&self, labels: &BTreeMap<String, String>) -> bool {
        self.tests.iter().all(|(key, test)| {
            let value = labels.get(key);
            let number = || value?.parse::<i64>().ok();
            match test {
                Test::Exists => value.is_some(),
                Test::Absent => value.is_none(),
                Test::In(values) => value.is_some_and(|value| values.contains(value)),
                Test::NotIn(values) => value.is_none_or(|value| !values.contains(value)),
                Test::Above(bound) => number().is_some_and(|number| number > *bound),
                Test::Below(bound) => number().is_some_and(|number| number < *bound),
            }
        })
    }

    /// Whether the selector limits the label `key` to given values, with `=` or `in`.
    pub fn gives_value(&self, key: &str) -> bool {
        self.tests.iter().any(|(own, test)| own == key && matches!(test, Test::In(_)))
    }

    /// The labels that every matching object has.
    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.tests
            .iter()
            .filter(|(_, test)| !matches!(test, Test::Absent | Test::NotIn(_)))
            .map(|(key, _)| key.as_str())
    }
}

fn requirement(text: &str) -> Option<(String, Test)> {
    let (key, test) = match text.strip_prefix('!') {
        Some(key) => (key.trim_ascii(), Test::Absent),
        None => {
            let end = text.find(|c: char| c.is_ascii_whitespace() || "=!<>".contains(c)).unwrap_or(text.len());
            (&text[..end], test(text[end..].trim_ascii())?)
        }
    };
    is_label_key(key).then(|| (key.into(), test))
}

fn test(text: &str) -> Option<Test> {
    let operators = ["==", "=", "!=", ">", "<", "in", "notin"];
    let Some((operator, operand)) = operators.iter().find_map(|&name| Some((name, text.strip_prefix(name)?))) else {
        return text.is_empty().then_some(Test::Exists);
    };
    let set = || operand.trim_ascii().strip_prefix('(')?.strip_suffix(')')?.split(',').map(value).collect();
    match operator {
        "=" | "==" => Some(Test::In(vec![value(operand)?])),
        "!=" => Some(Test::NotIn(vec![value(operand)?])),
        ">" => value(operand)?.parse().ok().map(Test::Above),
        "<" => value(operand)?.parse().ok().map(Test::Below),
        "in" => Option::map(set(), Test::In),
        _ => Option::map(set(), Test::NotIn),
    }
}

fn value(text: &str) -> Option<String> {
    let text = text.trim_ascii();
    (text.is_empty() || is_key_name(text)).then(|| text.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_operator_matches_as_in_kubernetes() {
        let labels =
            [("a.org/app", "dns"), ("tier", "2"), ("blank", "")].map(|(key, value)| (key.into(), value.into()));
        let matches = |text| Selector::parse(text).unwrap().matches(&labels.clone().into());
        for text in
            ["", "tier", "! gone", "a.org/app = dns,tier==2", "gone!=x", "blank=", "tier in (1, 2),gone notin(x)"]
        {
            assert!(matches(text), "{text}");
        }
        for text in
            ["gone", "!tier", "gone=", "tier!=2", "tier=2,gone", "tier notin (2)", "tier>2", "blank<1", "gone in ()"]
        {
            assert!(!matches(text), "{text}");
        }
        assert!(matches("tier>1,tier<3"));
    }

    #[test]
    fn a_malformed_selector_is_refused() {
        for text in [",", "a,", "=b", "a=b=c", "a b", "a: b", "!a=b", "a in b", "a in (b", "a>x", "a/b/c", "a={{ .x }}"]
        {
            assert!(Selector::parse(text).is_err(), "{text}");
        }
    }

    #[test]
    fn keys_are_the_labels_that_must_be_there() {
        let selector = Selector::parse("a=1,b!=1,c,!d,e in (1),f notin (1),g>1").unwrap();
        assert_eq!(selector.keys().collect::<Vec<_>>(), ["a", "c", "e", "g"]);
    }
}
