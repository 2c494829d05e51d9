//! Whether the addons' `dependsOn` lists can be satisfied.

use std::collections::{BTreeMap, BTreeSet};

use super::Addon;
use crate::error::{Error, ErrorKind};

/// Every cycle, and every name that is neither among `addons` nor elsewhere. Each error names the addon that it was
/// found at.
pub(crate) fn dependency_errors<'a>(
    addons: impl IntoIterator<Item = &'a Addon>,
    is_elsewhere: impl Fn(&str) -> bool,
) -> Vec<Error> {
    let mut graph = BTreeMap::<&str, BTreeSet<&str>>::new();
    for addon in addons {
        graph.entry(&addon.name).or_default().extend(addon.depends_on.iter().map(String::as_str));
    }
    let mut errors = Vec::new();
    let mut report = |addon: &str, message: String, hint: &str| {
        errors.push(Error::new(ErrorKind::InvalidFile, message).in_addon(addon).with_hint(hint));
    };

    // A depth-first search with an explicit stack, because recursion could overflow on a long chain of dependencies.
    let mut visited = BTreeSet::new();
    let mut on_path = BTreeMap::new();
    for (&start, needs) in &graph {
        if !visited.insert(start) {
            continue;
        }
        let mut path = vec![(start, needs.iter())];
        on_path.insert(start, 0);
        while let Some((addon, needs)) = path.last_mut() {
            let addon = *addon;
            let Some(&needed) = needs.next() else {
                on_path.remove(addon);
                path.pop();
                continue;
            };
            match (graph.get(needed), on_path.get(needed)) {
                (None, _) if is_elsewhere(needed) => {}
                (None, _) => report(
                    addon,
                    format!("dependsOn names {needed:?}, which none of the channels offers"),
                    "Correct the name, or also give the channel that has it",
                ),
                (_, Some(&first)) => {
                    let cycle = describe_cycle(path[first..].iter().map(|(name, _)| *name), needed);
                    report(addon, format!("dependsOn forms a cycle: {cycle}"), "Remove one of these dependencies");
                }
                (Some(needs), None) if visited.insert(needed) => {
                    on_path.insert(needed, path.len());
                    path.push((needed, needs.iter()));
                }
                _ => {}
            }
        }
    }
    errors
}

fn describe_cycle<'a>(mut members: impl Iterator<Item = &'a str>, first: &'a str) -> String {
    let mut shown: Vec<_> = members.by_ref().take(20).collect();
    shown.extend(members.next().map(|_| "..."));
    shown.push(first);
    shown.join(" -> ")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::channel::{Location, Manifest};

    /// Each word is `NAME:NEEDED,NEEDED`.
    fn addons(graph: &str) -> Vec<Addon> {
        let addon = |(name, needs): (&str, &str)| Addon {
            depends_on: needs.split_terminator(',').map(Into::into).collect(),
            ..Addon::new(name, "", Manifest::At(Location::parse("a.yaml").unwrap()))
        };
        graph.split_whitespace().filter_map(|word| word.split_once(':')).map(addon).collect()
    }

    #[test]
    fn a_diamond_and_a_long_chain_are_fine() {
        assert_eq!(dependency_errors(&addons("a:b,c b:d c:d d:"), |_| false), []);
        let chain: String = (0..10_000).map(|n| format!("{n}:{} ", n + 1)).collect();
        assert_eq!(dependency_errors(&addons(&format!("{chain} 10000:")), |_| false), []);
    }

    #[test]
    fn every_cycle_and_unknown_name_is_found() {
        let errors = dependency_errors(&addons("a:b b:c c:b d:d e:typo f:installed"), |name| name == "installed");
        let found: Vec<_> =
            errors.iter().map(|error| format!("{}: {}", error.addon().unwrap(), error.message())).collect();
        let expected = [
            "c: dependsOn forms a cycle: b -> c -> b",
            "d: dependsOn forms a cycle: d -> d",
            "e: dependsOn names \"typo\", which none of the channels offers",
        ];
        assert_eq!(found, expected);
    }
}
