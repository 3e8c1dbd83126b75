//! A YAML file as a tree of values, and the way back from a key to its line.

use std::{
    fmt,
    io::Read,
    path::{Path, PathBuf},
};

use deltatap_core::{Context, Error, Options, Result};
use serde::de::{self, DeserializeSeed, IgnoredAny};

use super::variables;

const MAX_BYTES: u64 = 1 << 20;

pub(crate) struct Document {
    path: PathBuf,
    text: String,
}

impl Document {
    pub(crate) fn read(path: &Path) -> Result<Self> {
        let mut text = String::new();
        std::fs::File::open(path).and_then(|file| file.take(MAX_BYTES + 1).read_to_string(&mut text)).map_err(
            |cause| {
                Error::config(format!("cannot read {}", path.display()))
                    .caused_by(cause)
                    .help("give the path of a YAML file saved as UTF-8; `deltatap init` writes one")
            },
        )?;
        if text.len() as u64 > MAX_BYTES {
            return Err(Error::config(format!("{} is larger than 1 MiB", path.display())).help("split it into several"));
        }
        Ok(Self { path: path.to_owned(), text: text.trim_start_matches('\u{feff}').to_owned() })
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    pub(crate) fn context(&self) -> Context {
        let file = std::path::absolute(&self.path).unwrap_or_else(|_| self.path.clone());
        Context { base_dir: file.parent().unwrap_or(&file).to_owned(), ..Context::default() }
    }

    /// The top-level keys, with variables filled in.
    pub(crate) fn options(&self) -> Result<Options> {
        let mut yaml: serde_yaml::Value = serde_yaml::from_str(&self.text).map_err(|cause| self.not_yaml(&cause))?;
        yaml.apply_merge().map_err(|cause| self.not_yaml(&cause))?;
        let mut tree = serde_json::to_value(yaml).map_err(|_| {
            let error = Error::config(format!("{}: a key is not plain text", self.path.display()));
            error.help("put quotes around any value that starts with `{`")
        })?;
        variables::fill(&mut tree, &self.context())
            .and_then(|()| Options::new(tree))
            .map_err(|error| self.locate(error))
    }

    fn not_yaml(&self, cause: &serde_yaml::Error) -> Error {
        let line = cause.location().map(|at| format!(":{}", at.line())).unwrap_or_default();
        Error::config(format!("{}{line}: this is not valid YAML: {cause}", self.path.display())).help(
            "indent with spaces, give each key once, and put quotes around a value that starts with * ` ' { [ or %, \
             holds `: `, or has `${...}` inside `{...}`",
        )
    }

    /// Puts the file, the line and the key that `error` blames before its message.
    pub(crate) fn locate(&self, error: Error) -> Error {
        let keys = error.key_path();
        // A key that is missing or merged in has no line, so its section's line serves.
        let line = (1..=keys.len()).rev().find_map(|depth| self.line_of(&keys[..depth]));
        let place = format!("{}{}", self.path.display(), line.map(|line| format!(":{line}")).unwrap_or_default());
        // `url:postgres://...`, typed with no space, is a key that holds a password.
        let shown: Vec<_> = keys.iter().filter_map(|key| key.split(':').next()).collect();
        let subject = if shown.is_empty() { place } else { format!("{place}: {}", shown.join(".")) };
        error.about(subject)
    }

    /// The parser tells positions only in errors, so this walks to the key and fails there.
    fn line_of(&self, keys: &[String]) -> Option<usize> {
        let stopped = Seek(keys).deserialize(serde_yaml::Deserializer::from_str(&self.text)).err()?;
        stopped.to_string().contains(FOUND).then_some(stopped.location()?.line())
    }
}

const FOUND: &str = "found the key";

/// Walks a mapping, towards the last of these keys.
struct Seek<'a>(&'a [String]);

/// Reads a key, and says whether it is the first of these.
struct SeekKey<'a>(&'a [String]);

impl<'de> DeserializeSeed<'de> for Seek<'_> {
    type Value = ();

    fn deserialize<D: de::Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_map(self)
    }
}

impl<'de> de::Visitor<'de> for Seek<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a mapping")
    }

    fn visit_map<A: de::MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        while let Some(on_the_way) = map.next_key_seed(SeekKey(self.0))? {
            if on_the_way { map.next_value_seed(Seek(&self.0[1..]))? } else { _ = map.next_value::<IgnoredAny>()? }
        }
        Ok(())
    }
}

impl<'de> DeserializeSeed<'de> for SeekKey<'_> {
    type Value = bool;

    fn deserialize<D: de::Deserializer<'de>>(self, deserializer: D) -> Result<bool, D::Error> {
        deserializer.deserialize_str(self)
    }
}

impl de::Visitor<'_> for SeekKey<'_> {
    type Value = bool;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a key")
    }

    fn visit_str<E: de::Error>(self, key: &str) -> Result<bool, E> {
        match key.eq_ignore_ascii_case(&self.0[0]) {
            true if self.0.len() == 1 => Err(E::custom(FOUND)),
            matches => Ok(matches),
        }
    }
}
