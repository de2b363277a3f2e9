//! The shape of the source: no circle of imports, and no two types of one name.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use syn::{Item, UseTree, Visibility};

/// Such as `["engine", "hosts"]`.
type ItemPath = Vec<String>;
type Graph = BTreeMap<ItemPath, BTreeSet<ItemPath>>;

/// One source file, without its tests.
#[derive(Default)]
struct Module {
    types: Vec<String>,
    /// By the name that each gives, with whether it is only passed on.
    imports: BTreeMap<String, (ItemPath, bool)>,
}

fn read_module(path: &ItemPath, modules: &mut BTreeMap<ItemPath, Module>) {
    let base = Path::new(env!("CARGO_MANIFEST_DIR")).join("src").join(path.join("/"));
    let candidates = [base.join("lib.rs"), base.join("mod.rs"), base.with_extension("rs")];
    let text = candidates.iter().find_map(|file| std::fs::read_to_string(file).ok()).unwrap();
    let mut module = Module::default();
    for item in syn::parse_file(&text).unwrap().items {
        match item {
            Item::Mod(child)
                if child.content.is_none() && !child.attrs.iter().any(|attr| attr.path().is_ident("cfg")) =>
            {
                read_module(&[path.clone(), vec![child.ident.to_string()]].concat(), modules);
            }
            Item::Use(import) => {
                add_imports(&import.tree, path.clone(), !matches!(import.vis, Visibility::Inherited), &mut module)
            }
            Item::Struct(item) => module.types.push(item.ident.to_string()),
            Item::Enum(item) => module.types.push(item.ident.to_string()),
            Item::Trait(item) => module.types.push(item.ident.to_string()),
            _ => {}
        }
    }
    modules.insert(path.clone(), module);
}

fn add_imports(tree: &UseTree, mut path: ItemPath, is_reexport: bool, module: &mut Module) {
    let mut follow = |segment: &syn::Ident| match segment.to_string().as_str() {
        "crate" => path.clear(),
        "super" => _ = path.pop(),
        "self" => {}
        name => path.push(name.into()),
    };
    match tree {
        UseTree::Path(step) => {
            follow(&step.ident);
            add_imports(&step.tree, path, is_reexport, module);
        }
        UseTree::Name(syn::UseName { ident }) | UseTree::Rename(syn::UseRename { ident, .. }) => {
            follow(ident);
            module.imports.insert(path.last().unwrap().clone(), (path, is_reexport));
        }
        UseTree::Group(group) => {
            for item in &group.items {
                add_imports(item, path.clone(), is_reexport, module);
            }
        }
        UseTree::Glob(_) => {}
    }
}

fn modules() -> BTreeMap<ItemPath, Module> {
    let mut modules = BTreeMap::new();
    read_module(&Vec::new(), &mut modules);
    modules
}

/// The file that defines an item, behind any re-exports. An item of another crate gives the importing file.
fn defining_file(item: &ItemPath, modules: &BTreeMap<ItemPath, Module>) -> ItemPath {
    let length = (0..=item.len()).rfind(|&length| modules.contains_key(&item[..length])).unwrap();
    match item.get(length).and_then(|name| modules[&item[..length]].imports.get(name)) {
        // A macro is re-exported under its own path.
        Some((origin, true)) if origin != item => defining_file(origin, modules),
        _ => item[..length].to_vec(),
    }
}

/// What each file imports from, with paths cut to `depth` so that a folder can stand for its files.
fn import_graph(depth: usize) -> Graph {
    let modules = modules();
    let cut = |path: &ItemPath| path[..path.len().min(depth)].to_vec();
    let mut graph = Graph::new();
    for (file, module) in &modules {
        for (item, _) in module.imports.values().filter(|(_, is_reexport)| !is_reexport) {
            let origin = cut(&defining_file(item, &modules));
            if origin != cut(file) {
                graph.entry(cut(file)).or_default().insert(origin);
            }
        }
    }
    graph
}

/// Each import that leads back to the importer.
fn circles(graph: &Graph) -> Vec<String> {
    let mut found = Vec::new();
    for (file, origins) in graph {
        for origin in origins {
            let mut reached = BTreeSet::new();
            let mut next = vec![origin];
            while let Some(step) = next.pop() {
                if reached.insert(step) {
                    next.extend(graph.get(step).into_iter().flatten());
                }
            }
            if reached.contains(file) {
                found.push(format!("{} -> {}", file.join("::"), origin.join("::")));
            }
        }
    }
    found
}

#[test]
fn no_module_or_file_imports_itself_through_others() {
    for depth in [1, usize::MAX] {
        let graph = import_graph(depth);
        assert!(graph.len() > 10, "the imports were not found");
        assert_eq!(circles(&graph), Vec::<String>::new());
    }
}

#[test]
fn no_two_types_have_one_name() {
    let mut seen = BTreeSet::new();
    let types = modules().into_values().flat_map(|module| module.types);
    let repeated: Vec<_> = types.filter(|name| !seen.insert(name.clone())).collect();
    assert_eq!(repeated, Vec::<String>::new());
}
