//! A topology file and the files that it includes. Their texts are laid end to end, so that a span names its file too.

use std::path::{Path, PathBuf};

use super::mistake::{Mistake, Span};
use super::yaml::{self, MAX_WEIGHT, Node, NodeContent};
use super::{Environment, MAX_FILE_BYTES, variables};
use crate::base::text;

const MAX_INCLUDED: usize = 100;

#[derive(Clone, Debug)]
pub struct SourceFile {
    pub path: PathBuf,
    /// Its part of the joined text.
    pub span: Span,
    /// The `include` entry that first names it.
    pub included_at: Option<Span>,
}

impl SourceFile {
    /// The one of `files` that holds this place.
    pub fn at(files: &[SourceFile], place: usize) -> Option<&SourceFile> {
        files.iter().rfind(|file| file.span.start <= place)
    }

    pub fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(Path::new(""))
    }
}

#[derive(Default)]
pub struct Files {
    pub text: String,
    /// The topology file is the first.
    pub list: Vec<SourceFile>,
    /// Each file's path with its links followed, which is the same however the file is reached.
    identities: Vec<PathBuf>,
    /// These files are being read, outermost first.
    open: Vec<usize>,
    weight: usize,
}

impl Files {
    /// Also returns each file's document without its `x-` keys, or `None` if any file cannot be read.
    pub fn read(text: &str, path: &Path, env: &Environment, mistakes: &mut Vec<Mistake>) -> (Files, Option<Vec<Node>>) {
        let mut files = Files::default();
        let roots = files.add(text, path, None, env, mistakes);
        (files, roots)
    }

    fn add(
        &mut self,
        text: &str,
        path: &Path,
        included_at: Option<&Span>,
        env: &Environment,
        mistakes: &mut Vec<Mistake>,
    ) -> Option<Vec<Node>> {
        self.text.extend(included_at.map(|_| '\n'));
        let (start, own) = (self.text.len(), self.list.len());
        self.text += &yaml::with_line_feeds(text);
        self.list.push(SourceFile {
            path: path.into(),
            span: start..self.text.len(),
            included_at: included_at.cloned(),
        });
        self.identities.push(identity(path));
        let needs = match included_at {
            Some(_) => "add `define`, `tables`, `databases` or `stores` to it",
            None => "a topology needs a `name` and `stages`",
        };
        let mut root = yaml::parse(&self.text, start..self.text.len(), needs, mistakes)?;
        self.weight += included_at.map_or(0, |_| root.weight().max(text.len()));
        let NodeContent::Mapping(entries) = &mut root.kind else { return Some(vec![root]) };
        entries.retain(|(key, _)| !key.key().to_ascii_lowercase().starts_with("x-"));
        let include = entries.iter().find(|(key, it)| key.key().eq_ignore_ascii_case("include") && !it.is_blank());
        let entries = match include.map(|(_, node)| node) {
            Some(Node { kind: NodeContent::List(items), .. }) => items.clone(),
            one => Vec::from_iter(one.cloned()),
        };
        self.open.push(own);
        let included = super::every(entries.iter().map(|entry| self.include(entry, own, env, mistakes)));
        self.open.pop();
        Some([root].into_iter().chain(included?.into_iter().flatten()).collect())
    }

    fn include(
        &mut self,
        entry: &Node,
        from: usize,
        env: &Environment,
        mistakes: &mut Vec<Mistake>,
    ) -> Option<Vec<Node>> {
        match self.open(entry, self.list[from].folder(), env) {
            Ok(Some((path, text))) => self.add(&text, &path, Some(&entry.span), env, mistakes),
            Ok(None) => Some(Vec::new()),
            Err(mistake) => {
                mistakes.push(mistake);
                None
            }
        }
    }

    /// Returns the path and the text of the file that `entry` names, unless it has been read already.
    fn open(&self, entry: &Node, folder: &Path, env: &Environment) -> Result<Option<(PathBuf, String)>, Mistake> {
        let mistake = |message: String, fix: &str| Mistake::new(&entry.span, message, fix);
        if entry.key().is_empty() {
            return Err(mistake("expected a file's path".into(), "write one after `include:`, or a list of them"));
        }
        let written = variables::expand(entry.key(), env, folder).map_err(|it| mistake(it.message, &it.fix))?;
        let path = folder.join(written.trim());
        let identity = identity(&path);
        if let Some(known) = self.identities.iter().position(|it| *it == identity) {
            let Some(at) = self.open.iter().position(|&it| it == known) else { return Ok(None) };
            let chain = self.open[at..].iter().chain([&known]).map(|&it| self.list[it].path.display().to_string());
            let message = format!("the files include each other in a loop: {}", Vec::from_iter(chain).join(" -> "));
            return Err(mistake(message, "remove this entry: every file sees the names of all the others"));
        }
        if self.list.len() > MAX_INCLUDED || self.weight > MAX_WEIGHT {
            let message =
                format!("the included files pass the limit of {MAX_INCLUDED} files or {} MiB", MAX_WEIGHT >> 20);
            return Err(mistake(message, "include only what this topology uses"));
        }
        let text = text::read_file(&path, MAX_FILE_BYTES).map_err(|error| {
            let fix = match variables::hint(entry.key()) {
                Some(hint) => hint,
                None if written.contains(['*', ',']) => "list the files one by one, each after its own `- `".into(),
                None if written.contains('\\') => "write `/` between the parts of a path".into(),
                None if path.is_file() => "correct the file that this names".into(),
                None => "name a file; a path that is not absolute starts from the folder of this one".into(),
            };
            mistake(format!("cannot read {}: {error}", path.display()), &fix)
        })?;
        Ok(Some((path, text)))
    }
}

fn identity(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| path.into())
}
