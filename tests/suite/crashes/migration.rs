//! The binary is killed while it stores a CRD's resources anew.

use super::{run_and_kill, sample};
use crate::lab::Case;
use crate::unstuck::stored_versions::{COUNT, assert_migrated, stored, stored_versions, with_old_resources};

fn drop_the_old_version(case: &Case) -> Vec<String> {
    case.publish(case.addon(&[&case.crd("Widget", &["v2"])]));
    ["apply", "channel", &case.url, "--yes"].map(Into::into).into()
}

/// Returns how many writes were sent.
fn trial(fatal: usize, lands: bool) -> usize {
    let case = Case::new();
    with_old_resources(&case, &case.crd("Widget", &["v1", "v2"]));
    let writes = run_and_kill(&case, drop_the_old_version, fatal, lands);
    let listed = stored_versions(&case);
    for number in 0..COUNT {
        let resource = stored(&case, number);
        let version = resource["apiVersion"].as_str().unwrap().rsplit('/').next().unwrap();
        assert!(listed.as_array().unwrap().contains(&version.into()), "after write {fatal}: {listed} lacks {version}");
    }
    case.apply(&[]);
    assert_migrated(&case);
    writes
}

#[test]
fn a_killed_migration() {
    let writes = trial(usize::MAX, true);
    let trials = sample(writes, &[()]);
    for ((fatal, lands), ()) in &trials {
        trial(*fatal, *lands);
    }
    println!("{} trials, of {writes} writes", trials.len());
}
