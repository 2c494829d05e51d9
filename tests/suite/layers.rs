//! The imports between source files run one way: through the layers in order, and never in a cycle.
//!
//! An import counts against the file that defines the item, however many re-exports lie between. A re-export is itself
//! an import, so a `mod.rs` cannot both re-export from a child and define something that the child needs. Test modules
//! may import anything.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fs;
use std::path::Path;

use syn::visit::{self, Visit};
use syn::{Attribute, ItemMod, ItemUse, Macro, UseTree, VisRestricted};

use crate::lab::scratch;

/// A module may import from its own layer and from those before it.
const LAYERS: &[&[&str]] = &[
    &["text", "json", "identity", "error", "settings"],
    &["net", "program"],
    &["manifest"],
    &["channel"],
    &["ownership"],
    &["source"],
    &["policy"],
    &["health"],
    &["report"],
    &["authoring"],
    &["cluster"],
    &["state"],
    &["engine::model"],
    &["engine::rules"],
    &["engine::machine"],
    &["engine::survey"],
    &["engine::object"],
    &["engine::prune"],
    &["engine::observe"],
    &["engine::target"],
    &["engine::plan"],
    &["engine::execute"],
    &["engine::driver"],
    &["engine::verbs"],
    &["service"],
    &["cli"],
    &["fuzz"],
];

/// Each verb is an `impl Engine` block, so the verbs need the struct, while `engine` re-exports from them.
const ENGINE: &str = "engine";
const VERBS: &str = "engine::verbs";

/// The segments of a path. That of a module starts at the crate's root, without `crate`.
type Segments = Vec<String>;

/// What one file says, apart from its tests.
#[derive(Default)]
struct Module {
    children: Vec<String>,
    /// The paths that `use` gives a name to.
    names: BTreeMap<String, Segments>,
    /// Every path that may lead to another file.
    paths: Vec<Segments>,
}

impl Module {
    fn add_use(&mut self, mut path: Segments, tree: &UseTree) {
        let (item, name) = match tree {
            UseTree::Path(step) => {
                path.push(step.ident.to_string());
                return self.add_use(path, &step.tree);
            }
            UseTree::Group(group) => return group.items.iter().for_each(|tree| self.add_use(path.clone(), tree)),
            UseTree::Glob(_) => return self.paths.push(path),
            UseTree::Name(name) => (&name.ident, None),
            UseTree::Rename(rename) => (&rename.ident, Some(rename.rename.to_string())),
        };
        if item != "self" {
            path.push(item.to_string());
        }
        let name = name.unwrap_or_else(|| path[path.len() - 1].clone());
        // Following `use time::time`, or the export of a macro, would never end.
        if path[0] != name {
            self.names.insert(name, path.clone());
        }
        self.paths.push(path);
    }
}

fn is_for_tests(attributes: &[Attribute]) -> bool {
    let mut lists = attributes.iter().filter_map(|attribute| attribute.meta.require_list().ok());
    lists.any(|list| list.path.is_ident("cfg") && list.tokens.to_string() == "test")
}

impl Visit<'_> for Module {
    fn visit_item_mod(&mut self, module: &ItemMod) {
        if !is_for_tests(&module.attrs) {
            assert!(
                module.content.is_none(),
                "give the module {} a file, so that its imports are checked",
                module.ident
            );
            self.children.push(module.ident.to_string());
        }
    }

    fn visit_item_use(&mut self, item: &ItemUse) {
        if !is_for_tests(&item.attrs) {
            self.add_use(Vec::new(), &item.tree);
        }
    }

    fn visit_path(&mut self, path: &syn::Path) {
        if path.segments.len() > 1 {
            self.paths.push(path.segments.iter().map(|segment| segment.ident.to_string()).collect());
        }
        visit::visit_path(self, path);
    }

    /// A macro's arguments are not parsed, so their text is searched.
    fn visit_macro(&mut self, call: &Macro) {
        self.visit_path(&call.path);
        let text = call.tokens.to_string().replace(" :: ", "::");
        let words = text.split(|c: char| !c.is_alphanumeric() && c != '_' && c != ':');
        let paths = words.filter(|word| word.contains("::"));
        self.paths.extend(paths.map(|path| path.split("::").map(String::from).collect()));
    }

    /// `pub(in crate::engine)` imports nothing.
    fn visit_vis_restricted(&mut self, _: &VisRestricted) {}
}

struct Crate(BTreeMap<Segments, Module>);

impl Crate {
    fn read(source: &Path) -> Self {
        let mut modules = BTreeMap::new();
        let mut unread = vec![Segments::new()];
        while let Some(name) = unread.pop() {
            let stem = source.join(if name.is_empty() { "lib".into() } else { name.join("/") });
            let text =
                fs::read_to_string(stem.with_extension("rs")).or_else(|_| fs::read_to_string(stem.join("mod.rs")));
            let mut module = Module::default();
            module.visit_file(&syn::parse_file(&text.unwrap()).unwrap());
            unread.extend(module.children.iter().map(|child| [&name[..], std::slice::from_ref(child)].concat()));
            modules.insert(name, module);
        }
        Self(modules)
    }

    /// The module that defines what `path` means in the module `from`, and the rest of the path from there. A path
    /// that leads out of the crate ends in the module that it leaves from.
    fn resolve(&self, from: &[String], path: &[String]) -> (Segments, Segments) {
        let Some((first, rest)) = path.split_first() else { return (from.to_vec(), Vec::new()) };
        let module = &self.0[from];
        match first.as_str() {
            "crate" => self.resolve(&[], rest),
            "self" => self.resolve(from, rest),
            "super" => self.resolve(&from[..from.len() - 1], rest),
            _ if module.children.contains(first) => self.resolve(&[from, &path[..1]].concat(), rest),
            _ => match module.names.get(first) {
                Some(target) => self.resolve(from, &[target, rest].concat()),
                None => (from.to_vec(), path.to_vec()),
            },
        }
    }

    /// The modules that each module imports from.
    fn imports(&self) -> Imports {
        let mut imports = Imports::new();
        for (name, module) in &self.0 {
            let from = name.join("::");
            let mut targets = BTreeSet::new();
            for path in &module.paths {
                let (target, item) = self.resolve(name, path);
                let target = target.join("::");
                let is_engine_struct = target == ENGINE && item.first().is_some_and(|item| item == "Engine");
                if target != from && !(is_engine_struct && is_within(&from, VERBS)) {
                    targets.insert(target);
                }
            }
            imports.insert(from, targets);
        }
        imports
    }
}

type Imports = BTreeMap<String, BTreeSet<String>>;

fn is_within(module: &str, folder: &str) -> bool {
    module.strip_prefix(folder).is_some_and(|rest| rest.is_empty() || rest.starts_with("::"))
}

fn layer(module: &str) -> Option<usize> {
    match module {
        "" => Some(LAYERS.len()),
        ENGINE => layer(VERBS),
        _ => LAYERS.iter().position(|folders| folders.iter().any(|folder| is_within(module, folder))),
    }
}

/// The shortest chain of imports that leads from `start` back to it.
fn cycle<'a>(imports: &'a Imports, start: &'a str) -> Option<Vec<&'a str>> {
    let mut seen = BTreeSet::new();
    let mut chains = VecDeque::from([vec![start]]);
    while let Some(chain) = chains.pop_front() {
        for next in imports[chain[chain.len() - 1]].iter().filter(|next| seen.insert(*next)) {
            let longer = [&chain[..], &[next]].concat();
            if next == start {
                return Some(longer);
            }
            chains.push_back(longer);
        }
    }
    None
}

fn complaints(source: &Path) -> Vec<String> {
    let imports = Crate::read(source).imports();
    let mut complaints = Vec::new();
    let mut in_a_cycle = BTreeSet::new();
    for (module, targets) in &imports {
        match layer(module) {
            None => complaints.push(format!("{module} is in no layer")),
            Some(own) => {
                let later = targets.iter().filter(|target| layer(target).is_some_and(|theirs| theirs > own));
                complaints.extend(later.map(|target| format!("{module} imports from a later layer: {target}")));
            }
        }
        if !in_a_cycle.contains(module.as_str())
            && let Some(cycle) = cycle(&imports, module)
        {
            complaints.push(format!("cycle: {}", cycle.join(" -> ")));
            in_a_cycle.extend(cycle);
        }
    }
    complaints
}

#[test]
fn imports_follow_the_layers_and_form_no_cycle() {
    let complaints = complaints(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"));
    assert!(complaints.is_empty(), "\n{}\n", complaints.join("\n"));
}

#[test]
fn the_check_finds_each_kind_of_fault() {
    let source = scratch();
    for (file, text) in [
        ("lib.rs", "mod channel; mod engine; mod manifest; mod stray; mod text; pub use engine::Engine;"),
        ("stray.rs", ""),
        (
            "text.rs",
            r#"fn show() { format!("{}", crate::channel::name()); } #[cfg(test)] mod tests { use crate::Engine; }"#,
        ),
        ("channel/mod.rs", "mod a; mod b; pub use a::{A, name}; pub use self::b::B as Bee;"),
        ("channel/a.rs", "use super::Bee; pub struct A; pub fn name() {}"),
        ("channel/b.rs", "pub struct B(Box<super::A>);"),
        ("manifest/mod.rs", "mod yaml; pub use yaml::parse; const LIMIT: u8 = 1;"),
        ("manifest/yaml.rs", "use super::LIMIT; pub fn parse() {}"),
        ("engine/mod.rs", "mod rules; mod verbs; pub use verbs::Options; pub struct Engine;"),
        ("engine/rules.rs", "use crate::Engine;"),
        ("engine/verbs.rs", "use super::Engine; pub struct Options;"),
    ] {
        let path = source.path().join(file);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    let expected = [
        "cycle: channel::a -> channel::b -> channel::a",
        "engine::rules imports from a later layer: engine",
        "cycle: manifest -> manifest::yaml -> manifest",
        "stray is in no layer",
        "text imports from a later layer: channel::a",
    ];
    assert_eq!(complaints(source.path()), expected);
}
