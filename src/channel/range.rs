//! The `kubernetesVersion` ranges of kOps, which are not Cargo's.

use std::cmp::Ordering::{self, Equal, Greater, Less};

use semver::Version;

/// Parses the API server's `gitVersion` for comparing with ranges. Suffixes are dropped, so `v1.30.2-eks-1552ad0`
/// counts as `1.30.2`.
pub(crate) fn server_version(git_version: &str) -> Option<Version> {
    let core = git_version.trim().trim_start_matches('v').split(['-', '+']).next()?;
    let numbers: Vec<u64> = core.split('.').map(|number| number.parse().ok()).collect::<Option<_>>()?;
    match numbers[..] {
        [major, minor] => Some(Version::new(major, minor, 0)),
        [major, minor, patch] => Some(Version::new(major, minor, patch)),
        _ => None,
    }
}

/// Alternatives separated by `||`. An alternative matches if all of its comparisons do.
#[derive(Clone, Debug)]
pub(crate) struct Range(Vec<Vec<Comparison>>);

#[derive(Clone, Debug)]
struct Comparison {
    accepted: &'static [Ordering],
    bound: Bound,
}

#[derive(Clone, Debug)]
enum Bound {
    Exact(Version),
    Major(u64),
    Minor(u64, u64),
}

impl Range {
    pub fn parse(text: &str) -> Result<Self, String> {
        let mut words = text.split_ascii_whitespace();
        let mut alternatives = Vec::new();
        let mut current = Vec::new();
        while let Some(word) = words.next() {
            if word == "||" {
                alternatives.push(std::mem::take(&mut current));
                continue;
            }
            let (operator, version) = word.split_at(word.find(|c| !"<>=!".contains(c)).unwrap_or(word.len()));
            let version = if version.is_empty() { words.next().unwrap_or_default() } else { version };
            current.push(Comparison {
                accepted: accepted_by(operator).ok_or_else(|| format!("{operator:?} is not an operator"))?,
                bound: Bound::parse(version)
                    .ok_or_else(|| format!("{version:?} is not a version like 1.30.0 or 1.30.x"))?,
            });
        }
        alternatives.push(current);
        if alternatives.iter().any(Vec::is_empty) {
            return Err("a comparison is missing".into());
        }
        Ok(Self(alternatives))
    }

    pub fn contains(&self, version: &Version) -> bool {
        let holds = |comparison: &Comparison| comparison.accepted.contains(&comparison.bound.place_of(version));
        self.0.iter().any(|comparisons| comparisons.iter().all(holds))
    }
}

fn accepted_by(operator: &str) -> Option<&'static [Ordering]> {
    Some(match operator {
        "" | "=" | "==" => &[Equal],
        "!" | "!=" => &[Less, Greater],
        "<" => &[Less],
        "<=" => &[Less, Equal],
        ">" => &[Greater],
        ">=" => &[Equal, Greater],
        _ => return None,
    })
}

impl Bound {
    fn parse(text: &str) -> Option<Self> {
        let filled = |known: &str, zeros: &str| Version::parse(&format!("{known}{zeros}")).ok();
        match text.split('.').collect::<Vec<_>>()[..] {
            [major, "x"] | [major, "x", "x"] => filled(major, ".0.0").map(|version| Self::Major(version.major)),
            [major, minor, "x"] => filled(&format!("{major}.{minor}"), ".0").map(|v| Self::Minor(v.major, v.minor)),
            _ => Version::parse(text).ok().map(Self::Exact),
        }
    }

    /// Whether `version` is below, within or above this bound.
    fn place_of(&self, version: &Version) -> Ordering {
        match *self {
            Self::Exact(ref exact) => version.cmp_precedence(exact),
            Self::Major(major) => version.major.cmp(&major),
            Self::Minor(major, minor) => (version.major, version.minor).cmp(&(major, minor)),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn holds(range: &str, version: &str) -> bool {
        Range::parse(range).unwrap().contains(&server_version(version).unwrap())
    }

    #[test]
    fn ranges_read_as_in_kops() {
        for (range, inside, outside) in [
            ("1.30.0", "1.30.0", "1.30.1"),
            ("== 1.30.0", "v1.30.0-eks-1+abc", "1.31.0"),
            (">= 1.28.0 <1.31.0", "1.30.9", "v1.31.0-alpha.1"),
            ("<1.20.0 || >1.30.0 !1.30.2", "1.30.1", "1.30.2"),
            (">1.30.0-beta.1", "1.30.0", "1.29.9"),
            ("1.x", "1.99.0", "2.0.0"),
            ("1.30.x", "1.30.7", "1.31.0"),
            ("<=1.30.x", "1.30.7", "1.31.0"),
            (">1.30.x", "1.31.0", "1.30.7"),
            ("!=1.30.x", "1.29.0", "1.30.7"),
        ] {
            assert!(holds(range, inside) && !holds(range, outside), "{range}");
        }
    }

    #[test]
    fn the_ranges_of_other_tools_do_not_parse() {
        for range in
            ["^1.30.0", "~1.30.0", ">=1.30", "v1.30.0", "*", "1.*", ">=1.0.0, <2.0.0", "=>1.0.0", ">=", "1.x ||", " "]
        {
            assert!(Range::parse(range).is_err(), "{range}");
        }
    }

    #[test]
    fn a_server_version_needs_its_numbers() {
        assert_eq!(server_version("v1.29+"), Some(Version::new(1, 29, 0)));
        assert_eq!(["", "v1", "unknown", "1.2.3.4"].map(server_version), [const { None }; 4]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn opposite_operators_split_the_versions(bound in "[12]\\.(x|[0-2]\\.[0-2x])", version in "[12]\\.[0-2]\\.[0-2]") {
            let holds = |operator| holds(&format!("{operator}{bound}"), &version);
            prop_assert!(holds("<") != holds(">=") && holds(">") != holds("<=") && holds("") != holds("!"));
            prop_assert_eq!(holds("="), holds("<=") && holds(">="));
        }
    }
}
