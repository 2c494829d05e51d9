//! The times at which upgrades may begin.

use std::time::Duration;

use croner::Cron;
use croner::parser::{CronParser, FixedTimeRule, Seconds, Year};
use jiff::Timestamp;
use jiff::tz::{self, TimeZone};

use super::mapping::{Mapping, suggestion};
use crate::manifest::{Flaw, YamlNode};

/// An upgrade may begin in any one of them. There is at least one.
pub(crate) struct Windows(Vec<Window>);

impl Windows {
    pub(super) fn read(node: &YamlNode<'_>) -> Result<Self, Flaw> {
        match node.items() {
            None => Ok(Self(vec![Window::read(node)?])),
            Some([]) => Err(Flaw::new(node.at, "the list of windows is empty").with_hint("For no window, write none")),
            Some(nodes) => nodes.iter().map(Window::read).collect::<Result<_, _>>().map(Self),
        }
    }

    /// When the next one opens, or `None` if one is open `now`. Both are in seconds since 1970.
    pub fn closed_until(&self, now: i64) -> Option<i64> {
        self.0.iter().map(|window| window.closed_until(now)).min().flatten()
    }
}

struct Window {
    schedule: Cron,
    duration: Duration,
    zone: TimeZone,
}

impl Window {
    fn read(node: &YamlNode<'_>) -> Result<Self, Flaw> {
        let fields = Mapping::new(node, "a window", &["schedule", "duration", "timeZone"])?;
        Ok(Self {
            schedule: fields.required("schedule", fields.parsed("schedule", schedule)?)?,
            duration: fields.required("duration", fields.positive_duration("duration")?)?,
            zone: fields.parsed("timeZone", zone)?.unwrap_or(TimeZone::UTC),
        })
    }

    fn closed_until(&self, now: i64) -> Option<i64> {
        let earliest = now.saturating_sub_unsigned(self.duration.as_secs()).max(0);
        let opening = first_after(&self.schedule, &self.zone, earliest).unwrap_or(i64::MAX);
        (opening > now).then_some(opening)
    }
}

fn first_after(schedule: &Cron, zone: &TimeZone, time: i64) -> Option<i64> {
    let time = Timestamp::from_second(time).ok()?.to_zoned_datetime(zone.clone());
    Some(schedule.find_next_occurrence(&time, false).ok()?.timestamp().as_second())
}

fn schedule(text: &str) -> Result<Cron, String> {
    // With this rule, a window whose start is skipped by daylight saving time opens right after the gap, as in cron
    // itself.
    let parser = CronParser::builder().fixed_time_rule(FixedTimeRule::NoWildcard);
    let schedule = parser.seconds(Seconds::Disallowed).year(Year::Disallowed).build().parse(text).map_err(|error| {
        let why = error.to_string();
        format!("{}. Give the five fields of cron, such as \"0 2 * * sat\"", why.trim_end_matches('.'))
    })?;
    if first_after(&schedule, &TimeZone::UTC, 0).is_none() {
        return Err("there is no such day".into());
    }
    Ok(schedule)
}

/// The zones are built in, so that every node and laptop agrees on them.
fn zone(name: &str) -> Result<TimeZone, String> {
    tz::db().get(name).map_err(|_| {
        let known: Vec<_> = tz::db().available().map(|name| name.to_string()).collect();
        format!("there is no such zone. {}", suggestion(name, &known.iter().map(String::as_str).collect::<Vec<_>>()))
    })
}
