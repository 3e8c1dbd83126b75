//! A section of the pipeline file, on its way to the type that gives it meaning.

mod reader;

use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

pub use self::reader::shown_key;
use self::reader::{Mistake, Reader};
use crate::Result;

/// Settings of the whole pipeline that a factory may need.
#[derive(Debug, Clone, Default)]
pub struct Context {
    /// The pipeline file's folder.
    pub base_dir: PathBuf,
    /// A PEM file of certificate authorities to trust beside the system's.
    pub ca_file: Option<PathBuf>,
    /// How many streams will follow each table, so that a source can share its downloads between them.
    pub sinks: usize,
}

impl Context {
    /// Resolves a path as typed in the pipeline file.
    pub fn path(&self, path: impl AsRef<Path>) -> PathBuf {
        let path = path.as_ref();
        match (path.strip_prefix("~"), std::env::home_dir()) {
            (Ok(rest), Some(home)) => home.join(rest),
            _ => self.base_dir.join(path).components().collect(),
        }
    }
}

/// Keys and values, read the way people type them: keys and fixed words in any letter case, numbers in quotes, one
/// value in place of a list. Unknown keys are refused. Errors name the key ([`crate::Error::at`]) and never show a
/// value, which may be a secret.
#[derive(Clone, Default)]
pub struct Options {
    entries: Map<String, Value>,
    /// Keys that earlier readers know, to suggest for a misspelt one.
    taken: Vec<&'static str>,
}

impl Options {
    pub fn new(section: Value) -> Result<Self> {
        match section {
            Value::Object(entries) => Ok(Self { entries, taken: Vec::new() }),
            _ => Err(reader::not_a_section(&section)),
        }
    }

    /// Reads the keys that the struct `T` has, and leaves the others.
    pub fn take<T: DeserializeOwned>(&mut self) -> Result<T> {
        let fields = reader::fields_of::<T>();
        let (ours, rest) = std::mem::take(&mut self.entries)
            .into_iter()
            .partition(|(key, _)| fields.iter().any(|field| reader::same_word(key, field)));
        self.entries = rest;
        self.taken.extend(fields);
        Self { entries: ours, taken: Vec::new() }.parse()
    }

    /// Rewrites each value that is text, and not within a list or a section.
    pub fn map_text(mut self, rewrite: impl Fn(&str) -> Result<String>) -> Result<Self> {
        for (key, value) in &mut self.entries {
            if let Value::String(text) = value {
                *text = rewrite(text).map_err(|error| error.at(key))?;
            }
        }
        Ok(self)
    }

    /// Reads all that is left as the struct `T`.
    pub fn parse<T: DeserializeOwned>(self) -> Result<T> {
        T::deserialize(Reader { value: Value::Object(self.entries), also_known: &self.taken })
            .map_err(|Mistake(error)| error)
    }
}

#[cfg(test)]
mod tests {
    use serde::Deserialize;
    use serde_json::json;

    use super::*;
    use crate::{Mode, Start};

    #[derive(Debug, PartialEq, Deserialize)]
    struct Common {
        mode: Option<Mode>,
        start: Option<Start>,
    }

    #[derive(Debug, PartialEq, Deserialize)]
    struct Own {
        key: Vec<String>,
        #[serde(default)]
        max_size: u32,
        #[serde(default)]
        shared: bool,
    }

    fn read(section: Value) -> Result<(Common, Own)> {
        let mut options = Options::new(section)?;
        Ok((options.take()?, options.parse()?))
    }

    #[test]
    fn values_are_read_as_people_type_them() {
        let typed = json!({"Mode": "MIRROR", "start": {"Version": "12"}, "key": 7, "max-size": " 8", "shared": "Yes"});
        let common = Common { mode: Some(Mode::Mirror), start: Some(Start::Version(12)) };
        assert_eq!(read(typed).unwrap(), (common, Own { key: vec!["7".into()], max_size: 8, shared: true }));
    }

    #[test]
    fn an_unknown_key_gets_the_nearest_of_every_readers_keys() {
        let error = read(json!({"key": "id", "mdoe": "mirror"})).unwrap_err();
        assert_eq!(error.key_path(), ["mdoe"]);
        assert_eq!(error.remedy(), Some("did you mean `mode`?"));
    }

    #[test]
    fn a_key_given_twice_in_different_cases_is_refused() {
        assert!(read(json!({"key": "id", "KEY": "other"})).unwrap_err().to_string().contains("twice"));
    }

    #[test]
    fn errors_name_the_key_and_not_the_value() {
        for (key, value) in [("max_size", json!("hunter2")), ("mode", json!("hunter2")), ("start", json!(["hunter2"]))]
        {
            let error = read(json!({"key": "id", key: value})).unwrap_err();
            assert_eq!(error.key_path(), [key]);
            assert!(!format!("{error:#}").contains("hunter2"), "{error:#}");
        }
    }
}
