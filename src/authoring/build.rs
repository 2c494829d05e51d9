//! Writes a channel for a folder of manifests.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde_json::{Value, json};

use super::entries::{Draft, check_label, copy_path, labelled_copy, prune_block};
use super::folder::{self, CHANNEL_FILE, Inputs};
use super::inventory::take_inventory;
use super::scope::check_namespaces;
use super::{Problem, Severity, kustomize};
use crate::channel::{Addon, Fetched, Location, Manifest, Place, addon_name_problem, manifest_hash, sha256_in};
use crate::error::{Error, ErrorKind};
use crate::manifest::{self, Flaw, Object};
use crate::source::Sources;
use crate::text::{listed, printable};

/// The result of [`build`].
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Built {
    /// The channel file.
    pub channel: PathBuf,
    /// Whether any file was written, or for [`check_build`] would be.
    pub changed: bool,
    /// The files that were written or removed, or would be.
    pub files: Vec<PathBuf>,
    /// The addons that come from the folder, by name.
    pub addons: Vec<BuiltAddon>,
    /// What the author should know, such as an addon that has left the channel.
    pub warnings: Vec<String>,
}

/// One addon of a [`Built`] channel.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct BuiltAddon {
    /// The name of its file or folder.
    pub name: String,
    /// Its manifest, relative to the channel.
    pub manifest: String,
    /// The hash in its channel entry.
    pub manifest_hash: String,
    /// How many objects it has.
    pub objects: usize,
}

/// Writes `channel.yaml` into `dir`, with an addon for each manifest file and each subfolder. A subfolder with a
/// kustomization is rendered by the program `kustomize`, or else by `kubectl`.
///
/// The manifests stay as they are. The channel points at copies in `_built/`, whose objects carry the label that the
/// addon's prune block selects. Fields and entries that were added to the channel by hand are kept. The same input
/// gives the same bytes, and a mistake in it leaves every file alone.
///
/// ```no_run
/// # async fn example() -> Result<(), addon_channels::Error> {
/// let built = addon_channels::build("addons".as_ref()).await?;
/// println!("upload {} with the files beside it", built.channel.display());
/// # Ok(()) }
/// ```
pub async fn build(dir: &Path) -> Result<Built, Error> {
    let Build { mut built, writes, removals, .. } = prepare(dir).await?;
    for (path, contents, mode) in writes {
        if folder::write(&path, &contents, mode)? {
            built.files.push(path);
        }
    }
    removals.iter().try_for_each(|path| folder::remove(path))?;
    built.files.extend(removals);
    Ok(Built { changed: !built.files.is_empty(), ..built })
}

/// Tells what [`build`] would do, and writes nothing.
pub async fn check_build(dir: &Path) -> Result<Built, Error> {
    let Build { built, writes, removals, .. } = prepare(dir).await?;
    let stale = writes.into_iter().filter(|(path, contents, _)| !folder::has_contents(path, contents));
    let files: Vec<_> = stale.map(|(path, ..)| path).chain(removals).collect();
    Ok(Built { changed: !files.is_empty(), files, ..built })
}

async fn prepare(dir: &Path) -> Result<Build<'_>, Error> {
    let built = Built { channel: dir.join(CHANNEL_FILE), ..Built::default() };
    let mut job = Build { dir, sources: Sources::default(), built, writes: Vec::new(), removals: Vec::new() };
    let mut found = folder::find_addons(dir)?;
    let (mut draft, earlier) = job.read_channel().await?;

    let mut entries = Vec::new();
    for (mut entry, addon) in std::mem::take(&mut draft.entries).into_iter().zip(earlier) {
        if entry["manifest"] != copy_path(&addon.name) {
            job.refresh_hand_written(&mut entry, &addon, &mut found).await?;
        }
        entries.push((entry, addon));
    }
    let objects = job.read_addons(found).await?;
    draft.entries = job.update_entries(entries, &objects);
    if draft.entries.is_empty() && job.removals.is_empty() {
        return Err(Error::new(ErrorKind::InvalidFile, format!("{} holds no manifests", dir.display()))
            .with_hint("Put each addon in a file NAME.yaml or a folder NAME/"));
    }

    // The channel goes last, so that it never names a copy that is not there.
    job.writes.push((job.built.channel.clone(), draft.into_yaml().into(), folder::mode_for(&[])));
    Ok(job)
}

/// The objects of a file that is about to get a hash. That hash would vouch for an empty file too, such as a failed
/// `helm template >` leaves. So a file without objects needs a comment, which only a person would put there.
fn source_objects(file: &str, contents: &[u8]) -> Result<Vec<Object>, Error> {
    let objects = manifest::parse(file, contents)?;
    if objects.is_empty() && !contents.contains(&b'#') {
        let message = format!("{file} is empty: it has neither an object nor a comment");
        let hint = "Check the command that wrote it. If it is to have no objects, say so in a comment in the file";
        return Err(Error::new(ErrorKind::InvalidFile, message).with_hint(hint));
    }
    Ok(objects)
}

/// An addon's objects, and the permissions for their copy.
type Contents = (Vec<Object>, u32);

/// Nothing is written until everything has been read.
struct Build<'a> {
    dir: &'a Path,
    sources: Sources,
    built: Built,
    /// Each path, its contents, and its permissions.
    writes: Vec<(PathBuf, Vec<u8>, u32)>,
    removals: Vec<PathBuf>,
}

impl Build<'_> {
    async fn read_channel(&mut self) -> Result<(Draft, Vec<Addon>), Error> {
        let path = self.built.channel.clone();
        if !path.exists() {
            return Ok((Draft::empty(), Vec::new()));
        }
        let location = Location::of_path(&path);
        let contents = self.sources.read(&location).await?;
        let in_file = |flaw: Flaw| flaw.into_error(&location.to_string());
        let channel = Fetched::parse(&location, &contents).map_err(in_file)?;
        let notes = channel.entries.iter().map(|entry| &entry.notes).chain([&channel.notes]);
        if let Some(flaw) = notes.flat_map(|notes| notes.errors.iter().chain(&notes.mistakes)).next() {
            return Err(in_file(flaw.clone()));
        }
        let draft = Draft::of(&contents).map_err(in_file)?;
        if draft.had_comments {
            let backup = path.with_extension("yaml.bak");
            self.warn(format!("the channel's comments are not kept; the file as it was is in {}", backup.display()));
            self.writes.push((backup, contents.into(), folder::mode_for(&[path])));
        }
        Ok((draft, channel.entries.into_iter().map(|entry| entry.addon).collect()))
    }

    /// Handles an entry that a person wrote, which keeps its own manifest. If that is a local file, its hash is brought
    /// up to date, and the addon that has the file is removed from `found` so that it gets no second entry.
    async fn refresh_hand_written(
        &mut self,
        entry: &mut Value,
        addon: &Addon,
        found: &mut BTreeMap<String, Inputs>,
    ) -> Result<(), Error> {
        let Manifest::At(location) = &addon.manifest else { return Ok(()) };
        for place in location.places() {
            if let Place::Disk(path) = place {
                let is_it = |file: &PathBuf| folder::is_same_file(file, Path::new(&*path));
                found.retain(|_, inputs| !inputs.files.iter().any(is_it));
            }
        }
        if location.is_local() && (addon.hash.is_empty() || sha256_in(&addon.hash).is_some()) {
            let contents = self.sources.read(location).await?;
            self.report(take_inventory(&location.to_string(), &contents).1)?;
            source_objects(&location.to_string(), &contents)?;
            entry["manifestHash"] = manifest_hash(&contents).into();
        }
        Ok(())
    }

    async fn read_addons(&mut self, found: BTreeMap<String, Inputs>) -> Result<BTreeMap<String, Contents>, Error> {
        let mut addons = BTreeMap::new();
        let mut declared_in = HashMap::new();
        let mut inventories = Vec::new();
        for (name, inputs) in found {
            if let Some(problem) = addon_name_problem(&name) {
                let error = Error::new(ErrorKind::InvalidFile, format!("{}: {problem}", inputs.files[0].display()));
                return Err(error.with_hint("Rename the file or folder, or put a _ before its name to leave it out"));
            }
            let mut objects = Vec::new();
            for (file, contents) in self.read_manifests(&inputs).await? {
                let (declared, problems) = take_inventory(&file, &contents);
                self.report(problems)?;
                for object in source_objects(&file, &contents)? {
                    check_label(&name, &object).map_err(|flaw| flaw.into_error(&file))?;
                    if !object.is_left_out()
                        && let Some(other) = declared_in.insert(object.id.key(), file.clone())
                    {
                        let flaw = Flaw::new(object.position(), format!("{}: it is also in {other}", object.id));
                        return Err(flaw.with_hint("Keep it in one of them").into_error(&file));
                    }
                    objects.push(object);
                }
                inventories.push((file, declared));
            }
            // Nothing tells which files kustomize has read.
            let may_leak = inputs.kustomization.is_some() && objects.iter().any(|it| it.id.kind == "Secret");
            addons.insert(name, (objects, if may_leak { 0o600 } else { folder::mode_for(&inputs.files) }));
        }
        let files: Vec<_> = inventories.iter().map(|(file, declared)| (file.clone(), &**declared)).collect();
        self.report(check_namespaces(&files))?;
        Ok(addons)
    }

    /// The name and the contents of each of an addon's manifests.
    async fn read_manifests(&mut self, inputs: &Inputs) -> Result<Vec<(String, Vec<u8>)>, Error> {
        let Some(folder) = &inputs.kustomization else {
            let mut manifests = Vec::new();
            for location in inputs.files.iter().map(|file| Location::of_path(file)) {
                manifests.push((location.to_string(), self.sources.read(&location).await?.into()));
            }
            return Ok(manifests);
        };
        let file = format!("{} as rendered", folder.display());
        let (first, second) = (kustomize::render(folder).await?, kustomize::render(folder).await?);
        if !first.remarks.is_empty() {
            self.warn(format!("{}: {}", folder.display(), first.remarks));
        }
        if first.manifest != second.manifest {
            let again: HashSet<_> = manifest::parse(&file, &second.manifest)?.iter().map(Object::json).collect();
            let mut objects = manifest::parse(&file, &first.manifest)?;
            objects.retain(|object| !again.contains(&object.json()));
            self.warn(format!(
                "{}: two renders differ in {}, so each build is a new release. Give the chart a fixed value for what it \
                 makes up, such as a certificate",
                folder.display(),
                listed(objects.iter().map(|object| &object.id), 5)
            ));
        }
        Ok(vec![(file, first.manifest)])
    }

    /// Fails for the first error, and keeps the warnings.
    fn report(&mut self, problems: Vec<Problem>) -> Result<(), Error> {
        for problem in problems {
            match problem.severity {
                Severity::Error => return Err(problem.to_error()),
                Severity::Warning => self.warn(problem.to_error().to_string()),
            }
        }
        Ok(())
    }

    /// The earlier entries in their order, then the new ones by name.
    fn update_entries(&mut self, earlier: Vec<(Value, Addon)>, addons: &BTreeMap<String, Contents>) -> Vec<Value> {
        let mut entries = Vec::new();
        for (entry, addon) in earlier {
            let manifest = copy_path(&addon.name);
            if entry["manifest"] == manifest && !addons.contains_key(&addon.name) {
                let name = addon.name;
                self.warn(format!(
                    "{name} has left the channel; it stays until `channels remove {name}` or a policy removes it"
                ));
                self.removals.push(self.dir.join(manifest));
            } else {
                entries.push((entry, addon.prune));
            }
        }
        for (name, (objects, mode)) in addons {
            let manifest = copy_path(name);
            let copy = labelled_copy(name, objects);
            let hash = manifest_hash(copy.as_bytes());
            if !entries.iter().any(|(entry, _)| entry["manifest"] == manifest) {
                entries.push((json!({"name": name, "manifest": manifest}), Vec::new()));
            }
            for (entry, rules) in entries.iter_mut().filter(|(entry, _)| entry["manifest"] == manifest) {
                entry["manifestHash"] = hash.as_str().into();
                entry["prune"] = prune_block(name, rules, objects);
            }
            if objects.is_empty() {
                self.warn(format!("{name} has no objects, so applying it deletes those that it had"));
            }
            self.writes.push((self.dir.join(&manifest), copy.into(), *mode));
            self.built.addons.push(BuiltAddon {
                name: name.clone(),
                manifest,
                manifest_hash: hash,
                objects: objects.len(),
            });
        }
        entries.into_iter().map(|(entry, _)| entry).collect()
    }

    fn warn(&mut self, warning: String) {
        self.built.warnings.push(printable(&warning).into_owned());
    }
}
