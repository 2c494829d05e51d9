//! What the channels offer, beside what the cluster has recorded.

use std::collections::{BTreeMap, BTreeSet};

use crate::channel::Addon;
use crate::cluster::{HOME, each};
use crate::engine::install::pki;
use crate::engine::model::context::Context;
use crate::engine::model::options::ApplyOptions;
use crate::error::{Error, ErrorKind};
use crate::report::{AddonReport, Outcome};
use crate::source::Channel;
use crate::state::records::{self, AddonState};

#[derive(Default)]
pub(crate) struct Survey {
    pub offers: Vec<Offer>,
    /// Why some channels could not be read.
    pub unread: Vec<Error>,
}

/// An addon that a channel offers.
pub(crate) struct Offer {
    pub addon: Addon,
    pub standing: AddonState,
    pub pki_due: bool,
}

/// Reads the channels, the server's version and the records. It fails only if the cluster does not answer.
pub(crate) async fn take(cx: &Context<'_>, channels: &[Channel]) -> Result<Survey, Error> {
    let fetches =
        cx.api.unless_cancelled(each(cx.api.concurrency(), channels, |channel| cx.engine.sources.fetch(channel)));
    let (fetched, version, home) = tokio::join!(fetches, cx.server_version(), records::annotations(&cx.api, HOME));
    let (fetched, version, home) = (fetched?, version?, home?);

    let (mut addons, mut places, mut unread) = (Vec::<Addon>::new(), BTreeMap::new(), Vec::new());
    for selected in fetched.into_iter().map(|fetched| fetched.map(|file| file.select(version))) {
        let selected = match selected {
            Ok(selected) => selected,
            Err(error) => {
                unread.push(error);
                continue;
            }
        };
        selected.warnings.iter().for_each(|warning| cx.warn(warning));
        // As within one channel: of two addons with one name, the later wins if it differs.
        for addon in selected.addons {
            match *places.entry(addon.name.clone()).or_insert(addons.len()) {
                place if place == addons.len() => addons.push(addon),
                place if !addons[place].record().same_release(&addon.record()) => addons[place] = addon,
                _ => {}
            }
        }
    }

    let elsewhere: BTreeSet<_> =
        addons.iter().map(|addon| addon.namespace.clone()).filter(|namespace| namespace != HOME).collect();
    let (read, pki_due) = tokio::join!(
        each(cx.api.concurrency(), &elsewhere, |namespace| records::annotations(&cx.api, namespace)),
        each(cx.api.concurrency(), &addons, |addon| pki::is_due(&cx.api, addon)),
    );
    let mut annotations: BTreeMap<_, _> = elsewhere.into_iter().zip(read).collect();
    annotations.insert(HOME.into(), Ok(home));
    let offer = |(mut addon, pki_due): (Addon, bool)| {
        let known = annotations[&addon.namespace].as_ref();
        addon.fault = addon.fault.or(known.err().cloned());
        let standing = AddonState::from_annotations(&addon.namespace, &addon.name, known.unwrap_or(&BTreeMap::new()));
        Offer { addon, standing, pki_due }
    };
    Ok(Survey { offers: addons.into_iter().zip(pki_due).map(offer).collect(), unread })
}

impl Survey {
    /// The offers that `options` ask for, or why the call must not go on.
    pub fn chosen(&self, options: &ApplyOptions) -> Result<Vec<&Offer>, Error> {
        // With a channel missing, a name that nobody knows is no surprise, and must not stop the other channels.
        if self.unread.is_empty() {
            crate::channel::check_dependencies(
                &self.offers.iter().map(|offer| offer.addon.clone()).collect::<Vec<_>>(),
            )?;
            if let Some(name) =
                options.only.iter().find(|name| self.offers.iter().all(|offer| offer.addon.name != **name))
            {
                let message = format!("no channel offers an addon named {name} to this cluster");
                return Err(Error::new(ErrorKind::NotFound, message)
                    .with_hint("`channels status CHANNEL` lists those that are offered"));
            }
        }
        Ok(self
            .offers
            .iter()
            .filter(|offer| options.only.is_empty() || options.only.contains(&offer.addon.name))
            .collect())
    }
}

impl Offer {
    /// Whether the cluster is not known to have the offered release.
    pub fn differs(&self) -> bool {
        self.addon.is_due(self.standing.record.as_ref()) || self.standing.pending.is_some()
    }

    /// Where the addon stands before any work: current, due, held, skipped or failed.
    pub fn report(&self, options: &ApplyOptions) -> AddonReport {
        let Self { addon, standing, pki_due } = self;
        let mut report = AddonReport::new(&addon.name, &addon.namespace, Outcome::Current);
        let offered = addon.record();
        let skip = standing.skip.as_ref().filter(|skip| skip.names(&offered) && !options.reapply);
        let backing_off = options.backing_off.get(&addon.name).filter(|(release, _)| release.same_release(&offered));
        if standing.held {
            report.outcome = Outcome::Held;
        } else if let Some(skip) = skip {
            report.outcome = Outcome::Skipped;
            report.error = skip.failure.as_ref().map(|failure| {
                Error::new(ErrorKind::Unhealthy, format!("this release failed and was rolled back: {failure}"))
                    .with_hint("Publish a fixed release, or try this one again with --reapply")
                    .in_addon(&addon.name)
            });
        } else if self.differs() || options.reapply {
            report.outcome = Outcome::Due;
            if let Some(error) = addon.fault.as_ref().or(backing_off.map(|(_, error)| error)) {
                report.fail(error.clone());
            }
        }
        AddonReport { installed: standing.record.clone(), offered: Some(offered), pki_due: *pki_due, ..report }
    }
}
