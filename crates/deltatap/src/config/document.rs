//! Reads a YAML file into [`Options`], and finds the line of the key that an error blames.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use deltatap_core::{Context, Error, Options, Result, shown_key};

use super::{text, variables, yaml::Node};

pub(crate) struct Document {
    path: PathBuf,
    root: Arc<Node>,
}

impl Document {
    /// `remedy` is the help that is shown if the file cannot be opened.
    pub(crate) fn read(path: &Path, remedy: &str) -> Result<Self> {
        let root = Node::parse(&text::read(path, remedy)?);
        let root = root.map_err(|(line, error)| error.about(format_args!("{}:{line}", path.display())))?;
        Ok(Self { path: path.to_owned(), root })
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    pub(crate) fn context(&self) -> Context {
        let file = std::path::absolute(&self.path).unwrap_or_else(|_| self.path.clone());
        Context { base_dir: file.parent().unwrap_or(&file).to_owned(), ..Context::default() }
    }

    pub(super) fn has(&self, key: &str) -> bool {
        self.root.line_of(&[key.into()]).is_some()
    }

    /// The top-level keys, with variables filled in.
    pub(crate) fn options(&self) -> Result<Options> {
        let mut tree = self.root.to_json();
        variables::fill(&mut tree, &self.context())
            .and_then(|()| Options::new(tree))
            .map_err(|error| self.locate(error))
    }

    /// Puts the file, the line and the key that `error` blames before its message.
    pub(crate) fn locate(&self, error: Error) -> Error {
        let line = self.root.line_of(error.key_path()).map(|line| format!(":{line}")).unwrap_or_default();
        let location = format!("{}{line}", self.path.display());
        let keys: Vec<_> = error.key_path().iter().map(|key| shown_key(key)).collect();
        let subject = if keys.is_empty() { location } else { format!("{location}: {}", keys.join(".")) };
        error.about(subject)
    }
}
