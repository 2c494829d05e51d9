//! Turns a report into notices: the messages that the terminal, the log and Kubernetes Events share.

use std::collections::HashSet;
use std::fmt;

use sha2::{Digest, Sha256};

use crate::channel::Record;
use crate::error::{Error, ErrorKind};
use crate::identity::ObjectRef;
use crate::ownership::Repair;
use crate::report::{Action, AddonReport, ObjectReport, Outcome, Report};
use crate::text::printable;

/// An old object may need hundreds of repairs for the same reason, and a few are enough to show what is going on.
const REPAIRS_SHOWN_PER_RULE: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Topic {
    Failure(ErrorKind),
    Warning,
    Drifted,
    /// A release is recorded, and does not work.
    Unhealthy,
    /// An update is on offer and was not applied.
    Waiting,
    Updated,
    RolledBack,
    Repaired,
    /// An object was deleted or recreated, or spared from that.
    Deletion,
    /// An object was created or changed.
    Write,
}

#[derive(Debug)]
pub(crate) struct Notice<'a> {
    pub topic: Topic,
    pub addon: Option<&'a AddonReport>,
    pub object: Option<&'a ObjectRef>,
    pub headline: String,
    pub details: Vec<String>,
}

impl<'a> Notice<'a> {
    fn new(topic: Topic, addon: Option<&'a AddonReport>, headline: &str) -> Self {
        Self { topic, addon, object: None, headline: printable(headline).into_owned(), details: Vec::new() }
    }

    fn failure(addon: Option<&'a AddonReport>, error: &'a Error) -> Self {
        let named = addon.map_or_else(|| error.clone(), |addon| error.clone().in_addon(&addon.name));
        Self { object: error.object(), ..Self::new(Topic::Failure(error.kind()), addon, &named.to_string()) }
    }

    /// Whether it describes a state that the next pass may find again, rather than something that was done.
    pub fn is_condition(&self) -> bool {
        matches!(self.topic, Topic::Failure(_) | Topic::Warning | Topic::Drifted | Topic::Unhealthy | Topic::Waiting)
    }

    /// A hash that is equal for the same message about the same release, on any node. Words with digits are left out,
    /// since they are usually ports, counts or request ids. File names and URLs are always included.
    pub fn fingerprint(&self) -> String {
        let text = self.to_string();
        let is_name =
            |word: &str| word.contains("://") || word.contains(".y") || word.contains(".json") || word.starts_with('/');
        let is_steady = |word: &&str| !word.contains(|c: char| c.is_ascii_digit()) || is_name(word);
        // The pods of one crash loop come and go, and each look finds them in another state.
        let words: String = if self.topic == Topic::Unhealthy {
            "unhealthy".into()
        } else {
            text.split(' ').filter(is_steady).collect()
        };
        let release = self.addon.map(|addon| {
            (&addon.name, addon.offered.as_ref().map(|it| (&it.id, it.manifest_hash.clone() + &it.patches_digest)))
        });
        hex::encode(&Sha256::digest(format!("{release:?} {:?} {words}", self.object))[..8])
    }
}

/// One line, which names the addon.
impl fmt::Display for Notice<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // A failure's headline already names its addon.
        if let Some(addon) = self.addon
            && !matches!(self.topic, Topic::Failure(_))
        {
            write!(f, "addon {}: ", printable(&addon.name))?;
        }
        f.write_str(&self.headline)?;
        if self.details.is_empty() { Ok(()) } else { write!(f, ": {}", self.details.join("; ")) }
    }
}

pub(crate) fn notices(report: &Report) -> Vec<Notice<'_>> {
    report.addons.iter().flat_map(notices_of_addon).chain(notices_of_call(&report.warnings, &report.errors)).collect()
}

/// The notices that belong to no addon.
pub(crate) fn notices_of_call<'a>(warnings: &'a [String], errors: &'a [Error]) -> impl Iterator<Item = Notice<'a>> {
    let warnings = warnings.iter().map(|warning| Notice::new(Topic::Warning, None, warning));
    warnings.chain(errors.iter().map(|error| Notice::failure(None, error)))
}

/// An addon's notices: first those about its objects, then its outcome, then its failures.
pub(crate) fn notices_of_addon(addon: &AddonReport) -> Vec<Notice<'_>> {
    let done = addon.changed_objects().iter().flat_map(|object| of_object(addon, object));
    let mut notices: Vec<_> = done.chain(of_outcome(addon)).chain(of_drift(addon)).chain(of_health(addon)).collect();
    notices.extend(addon.error.iter().map(|error| Notice::failure(Some(addon), error)));
    // An outage or a signal fails every object with the same message, so each message is reported only once.
    let mut causes: HashSet<_> = addon.error.iter().map(Error::message).collect();
    for error in addon.objects.iter().filter_map(|object| object.error.as_ref()) {
        if causes.insert(error.message()) {
            notices.push(Notice::failure(Some(addon), error));
        }
    }
    notices
}

/// The repairs that were really made. Those of a failed or skipped object were only planned.
pub(super) fn repairs_made(object: &ObjectReport) -> &[Repair] {
    if matches!(object.action, Action::Failed | Action::Skipped) { &[] } else { &object.repairs }
}

fn of_object<'a>(addon: &'a AddonReport, report: &'a ObjectReport) -> impl Iterator<Item = Notice<'a>> {
    let object = &report.object;
    let about = move |topic, verb: &str, details| Notice {
        object: Some(object),
        details,
        ..Notice::new(topic, Some(addon), &format!("{verb} {object}"))
    };
    let repairs = repairs_made(report);
    let repaired = (!repairs.is_empty()).then(|| about(Topic::Repaired, "repaired", describe(repairs)));
    let note = Vec::from_iter(report.note.clone());
    let topic = match report.action {
        Action::Pruned | Action::Recreated | Action::Terminating => Some(Topic::Deletion),
        // If the addon failed, its skipped objects are only a consequence of that, and get no notice.
        Action::Skipped if addon.error.is_none() || addon.outcome == Outcome::RolledBack => Some(Topic::Deletion),
        Action::Created | Action::Configured => Some(Topic::Write),
        _ => None,
    };
    let verb = if report.action == Action::Skipped { "spared".into() } else { report.action.to_string() };
    repaired.into_iter().chain(topic.map(|topic| about(topic, &verb, note)))
}

fn describe(repairs: &[Repair]) -> Vec<String> {
    let mut repairs: Vec<_> = repairs.iter().collect();
    repairs.sort_by_key(|repair| repair.reason);
    let mut lines = Vec::new();
    for alike in repairs.chunk_by(|a, b| a.reason == b.reason) {
        let shown = if alike.len() == REPAIRS_SHOWN_PER_RULE + 1 { alike.len() } else { REPAIRS_SHOWN_PER_RULE };
        lines.extend(alike.iter().take(shown).map(ToString::to_string));
        if alike.len() > shown {
            lines.push(format!("and {} more like these", alike.len() - shown));
        }
    }
    lines
}

fn of_outcome(addon: &AddonReport) -> Option<Notice<'_>> {
    let (installed, offered) = (release(addon.installed.as_ref()), release(addon.offered.as_ref()));
    let is_new =
        addon.offered.as_ref().is_some_and(|new| !addon.installed.as_ref().is_some_and(|old| old.same_release(new)));
    let (topic, headline) = match addon.outcome {
        Outcome::Updated if addon.installed.is_none() => (Topic::Updated, format!("installed {offered}")),
        Outcome::Updated if is_new => (Topic::Updated, format!("updated from {installed} to {offered}")),
        Outcome::Updated if addon.pki_due => (Topic::Updated, "made its missing PKI".into()),
        Outcome::Updated => (Topic::Updated, format!("applied {offered} again")),
        Outcome::RolledBack if addon.error.is_some() => {
            let installed = release(addon.installed.as_ref().or(Some(&Record::default())));
            (Topic::RolledBack, format!("rolled back to {installed}, as {offered} failed"))
        }
        Outcome::RolledBack => {
            let from = release(addon.unfinished.as_ref().or(addon.installed.as_ref()));
            (Topic::RolledBack, format!("rolled back from {from} to {offered}"))
        }
        Outcome::RollingOut => match &addon.canary {
            Some(canary) => (Topic::Waiting, format!("the new release {canary}")),
            None => (Topic::Waiting, format!("{offered} is rolling out, and is recorded once it is healthy")),
        },
        Outcome::Waiting if is_new => (Topic::Waiting, format!("{offered} {}", addon.waiting.as_ref()?)),
        Outcome::Waiting => (Topic::Waiting, format!("applying {offered} again {}", addon.waiting.as_ref()?)),
        Outcome::Due => (Topic::Waiting, format!("{offered} is due")),
        Outcome::Held if is_new => {
            let hold = addon.waiting.as_ref();
            let end = hold
                .and_then(|hold| hold.until.as_ref())
                .map_or("for `channels unhold`".into(), |it| format!("until {it}"));
            let reason = hold.and_then(|hold| hold.reason.as_ref()).map(|it| format!(": {it}")).unwrap_or_default();
            (Topic::Waiting, format!("held, so {offered} waits {end}{reason}"))
        }
        Outcome::Skipped if addon.error.as_ref().is_none_or(|error| error.kind() != ErrorKind::Dependency) => {
            (Topic::Waiting, format!("{offered} was rolled back, and waits for a new release or --reapply"))
        }
        _ => return None,
    };
    Some(Notice::new(topic, Some(addon), &headline))
}

fn of_drift(addon: &AddonReport) -> Option<Notice<'_>> {
    if !addon.drifted {
        return None;
    }
    let differing = addon.objects.iter().filter(|it| !matches!(it.action, Action::Unchanged | Action::Skipped));
    let details = differing.map(|it| format!("{} would be {}", it.object, it.action)).collect();
    Some(Notice { details, ..Notice::new(Topic::Drifted, Some(addon), "has drifted from its manifest") })
}

fn of_health(addon: &AddonReport) -> Option<Notice<'_>> {
    let (why, name) = (addon.unhealthy.as_ref()?, &addon.name);
    let headline = format!(
        "it does not work since its last upgrade: {why}. See `channels status --addon {name}`, and publish a fix or run \
         `channels rollback {name}`"
    );
    Some(Notice::new(Topic::Unhealthy, Some(addon), &headline))
}

/// Such as `release 1dc0a7b3e9f2 (k8s-1.25)`.
pub(crate) fn release(record: Option<&Record>) -> String {
    let Some(record) = record else { return "an unknown release".into() };
    if *record == Record::default() {
        return "the objects that it took over".into();
    }
    let manifest = match (short_hash(record), record.id.as_str()) {
        ("", "") => "a release without a hash".into(),
        (name, "") | ("", name) => format!("release {name}"),
        (hash, id) => format!("release {hash} ({id})"),
    };
    match record.patches_digest.get(..8) {
        Some(digest) => format!("{manifest} with patches {digest}"),
        None => manifest,
    }
}

/// Enough of the hash for a person to tell releases apart.
pub(crate) fn short_hash(record: &Record) -> &str {
    &record.manifest_hash[..record.manifest_hash.floor_char_boundary(12)]
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ownership::RepairReason;

    fn map(name: &str) -> ObjectRef {
        ObjectRef::new("v1", "ConfigMap", Some("dns"), name)
    }

    fn failing(messages: &[&str]) -> AddonReport {
        let mut addon = AddonReport::new("dns", "kube-system", Outcome::Due);
        for (message, name) in messages.iter().zip(["a", "b", "c"]) {
            let report = ObjectReport::failed(&map(name), Error::new(ErrorKind::Rejected, message));
            addon.fail(report.error.clone().unwrap());
            addon.objects.push(report);
        }
        addon
    }

    #[test]
    fn an_addon_that_waits_for_another_is_not_called_rolled_back() {
        let error = Some(Error::new(ErrorKind::Dependency, "it depends on net"));
        let skipped = AddonReport { error, ..AddonReport::new("dns", "kube-system", Outcome::Skipped) };
        let told: Vec<_> = notices_of_addon(&skipped).iter().map(ToString::to_string).collect();
        assert_eq!(told, ["addon dns: it depends on net"]);
    }

    #[test]
    fn each_cause_is_told_once() {
        let told: Vec<_> =
            notices_of_addon(&failing(&["down", "down", "invalid"])).iter().map(ToString::to_string).collect();
        assert_eq!(told, ["addon dns: ConfigMap dns/a: down", "addon dns: ConfigMap dns/c: invalid"]);
    }

    #[test]
    fn a_fingerprint_ignores_numbers_but_not_words_or_the_release() {
        let print = |addon: AddonReport| notices_of_addon(&addon)[0].fingerprint();
        let newer =
            AddonReport { offered: Some(Record { id: "2".into(), ..Record::default() }), ..failing(&["reset on :80"]) };
        assert_eq!(print(failing(&["reset on :80"])), print(failing(&["reset on :81"])));
        assert_ne!(print(failing(&["reset on :80"])), print(failing(&["refused on :80"])));
        assert_ne!(print(failing(&["reset on :80"])), print(newer));
    }

    #[test]
    fn many_repairs_under_one_rule_do_not_hide_another_rule() {
        let repair = |reason| Repair { path: "data.key".into(), former_owner: None, reason };
        let mut repairs = vec![repair(RepairReason::LastApplied); 50];
        repairs.insert(20, repair(RepairReason::Dropped));
        assert_eq!(describe(&repairs)[3..], ["and 47 more like these".into(), repairs[20].to_string()]);
    }

    #[test]
    fn two_channels_are_two_failures_and_two_ports_are_one() {
        let fingerprint = |text: &str| Notice::failure(None, &Error::new(ErrorKind::Source, text)).fingerprint();
        assert_ne!(
            fingerprint("cannot read s3://state/1.yaml: gone"),
            fingerprint("cannot read s3://state/2.yaml: gone")
        );
        assert_eq!(fingerprint("reset by 127.0.0.1:4001"), fingerprint("reset by 127.0.0.1:4002"));
    }
}
