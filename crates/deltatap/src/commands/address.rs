//! Turns a browsing command's arguments into a `source` section, and hands it to the registry's factory.
//!
//! | Arguments | Section |
//! |---|---|
//! | `config.share#a.b.c` | `{type: sharing, table: config.share#a.b.c}` |
//! | `./orders` | `{type: delta, table: ./orders}` |
//! | `ticks --source clock --option every=1s` | `{type: clock, table: ticks, every: 1s}` |

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use deltatap_core::{Context, Error, ListedTable, Options, Result, SourceFactory, TableBrowser, Tables, shown_key};
use deltatap_sharing::{Profile, TableName, split_address};
use serde_json::{Map, Value, json};

use crate::{Registry, config::fill_variables};

pub(super) const TABLE_HELP: &str = "PROFILE#share.schema.table, or the path or URL of a Delta table";

// The two types of source that are recognised by their address. Any other needs `--source`.
pub(super) const SHARING: &str = "sharing";
pub(super) const DELTA: &str = "delta";

#[derive(clap::Args)]
#[command(next_help_heading = "Connection")]
pub(super) struct SourceArgs {
    /// A PEM file of certificate authorities to trust beside the system's
    #[arg(long, value_name = "FILE")]
    pub(super) ca_file: Option<PathBuf>,
    /// The type of source, for a table that is neither shared nor a Delta table
    #[arg(long = "source", value_name = "TYPE", hide = true)]
    source_type: Option<String>,
    /// An option of that source, as under `source` in a pipeline file. Write a secret as '${VARIABLE}'
    #[arg(long = "option", value_name = "NAME=VALUE", requires = "source_type", hide = true)]
    source_options: Vec<String>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Connection")]
pub(super) struct ConnectionArgs {
    #[command(flatten)]
    pub(super) source: SourceArgs,
    /// An option of the table's object store, as under `storage` in a pipeline file. The usual environment variables
    /// work too, and keep secrets off the command line
    #[arg(long, value_name = "NAME=VALUE")]
    storage: Vec<String>,
}

/// A `source` section that was made from arguments, with the factory that reads it.
pub(super) struct NamedSource<'a> {
    factory: &'a dyn SourceFactory,
    options: Options,
    context: Context,
}

/// Shows `--source` and `--option` in the help, if `registry` has a type of source that needs them.
pub(crate) fn reveal_source_flags(cli: clap::Command, registry: &Registry) -> clap::Command {
    if registry.sources().all(is_known_by_address) {
        return cli;
    }
    let reveal = |arg: clap::Arg| match arg.get_id().as_str() {
        "source_type" | "source_options" => arg.hide(false),
        _ => arg,
    };
    cli.mut_subcommands(|command| command.mut_args(reveal))
}

fn is_known_by_address(factory: &dyn SourceFactory) -> bool {
    [SHARING, DELTA].contains(&factory.kind())
}

/// Splits an address into a profile and what follows its `#`. `None` if the address names a Delta table.
pub(super) fn profile_and_name(address: &str) -> Option<(&str, &str)> {
    match Path::new(address) {
        _ if Profile::is_inline(address) => split_address(address).or(Some((address, ""))),
        path if path.is_dir() || address.contains("://") => None,
        path if path.is_file() => Some((address, "")),
        path => split_address(address).or(path.extension().filter(|end| *end == "share").map(|_| (address, ""))),
    }
}

fn named_values(flag: &str, typed: &[String]) -> Result<Map<String, Value>> {
    let entry = |option: &String| option.split_once('=').map(|(name, value)| (name.into(), value.into()));
    let entries = typed.iter().map(entry).collect::<Option<_>>();
    entries.ok_or_else(|| Error::config(format!("a `{flag}` option has no `=`")).help("write it as NAME=VALUE"))
}

impl SourceArgs {
    /// The factory that `--source` names, if the flag is given.
    pub(super) fn chosen_factory<'a>(&self, registry: &'a Registry) -> Result<Option<&'a dyn SourceFactory>> {
        let factory = self.source_type.as_deref().map(|kind| registry.source(kind)).transpose()?;
        if factory.is_some_and(is_known_by_address) {
            return Err(Error::config("a shared table or a Delta table is recognised by its address")
                .help("leave out `--source` and `--option`"));
        }
        Ok(factory)
    }

    /// The values of `--option` as they were typed, with no variable filled in.
    pub(super) fn typed_options(&self) -> Result<Map<String, Value>> {
        named_values("--option", &self.source_options)
    }

    /// The section for `table` in the source that `--source` names. `storage` is passed on unless it is empty.
    pub(super) fn chosen_source<'a>(
        &self,
        registry: &'a Registry,
        table: &str,
        storage: Map<String, Value>,
    ) -> Result<Option<NamedSource<'a>>> {
        let Some(factory) = self.chosen_factory(registry)? else { return Ok(None) };
        let mut section = Value::Object(self.typed_options()?);
        if section.get(factory.table_key()).is_some() {
            return Err(Error::config(format!("`{}` is given twice", factory.table_key()))
                .help("give it only as the command's first argument"));
        }
        fill_variables(&mut section, &Context::default())?;
        section[factory.table_key()] = table.into();
        if !storage.is_empty() {
            section["storage"] = storage.into();
        }
        self.named(factory, section).map(Some)
    }

    /// The section for a profile and a `name` within it, which need not be a whole table's.
    pub(super) fn share<'a>(&self, registry: &'a Registry, profile: &str, name: &str) -> Result<NamedSource<'a>> {
        self.named(registry.source(SHARING)?, json!({"profile": profile, "table": name}))
    }

    fn named<'a>(&self, factory: &'a dyn SourceFactory, section: Value) -> Result<NamedSource<'a>> {
        let context = Context { ca_file: self.ca_file.clone(), ..Context::default() };
        Ok(NamedSource { factory, options: Options::new(section)?, context })
    }
}

impl ConnectionArgs {
    pub(super) fn storage(&self) -> Result<Map<String, Value>> {
        named_values("--storage", &self.storage)
    }

    /// Opens the one table that `address` names.
    pub(super) fn open(&self, registry: &Registry, address: &str) -> Result<Arc<dyn TableBrowser>> {
        if let Some(source) = self.source.chosen_source(registry, address, self.storage()?)? {
            return source.browse();
        }
        let section = json!({"table": address, "storage": self.storage()?});
        self.source.named(registry.source(type_of_table(address)?)?, section)?.browse()
    }

    /// The set of tables that `address` names, such as a share. `None` if it names one table.
    pub(super) fn catalog<'a>(&self, registry: &'a Registry, address: &str) -> Result<Option<NamedSource<'a>>> {
        if self.source.source_type.is_some() {
            return match self.source.chosen_source(registry, address, self.storage()?)? {
                Some(source) if source.is_catalog()? => Ok(Some(source)),
                _ => Ok(None),
            };
        }
        let share = profile_and_name(address).filter(|(_, name)| name.parse::<TableName>().is_err());
        share.map(|(profile, name)| self.source.share(registry, profile, name)).transpose()
    }
}

/// The type of source that an address of one table belongs to.
fn type_of_table(address: &str) -> Result<&'static str> {
    match profile_and_name(address) {
        Some((_, "")) => Err(Error::config("this is a file, and no table").help(
            "add `#share.schema.table` to a profile (`deltatap ls` lists the tables), or give a Delta table's folder",
        )),
        Some((_, name)) if name.contains('*') => Err(Error::config("this command takes one table")
            .help("name it in full; `*` works in `deltatap ls` and in a pipeline file")),
        Some(_) => Ok(SHARING),
        None if address.parse::<TableName>().is_ok() && !Path::new(address).exists() => {
            Err(Error::config("there is no such folder, and a shared table needs its profile")
                .help("write it as `config.share#share.schema.table`"))
        }
        None => Ok(DELTA),
    }
}

impl NamedSource<'_> {
    fn browse(&self) -> Result<Arc<dyn TableBrowser>> {
        self.factory.browse(self.options.clone(), &self.context).map_err(|error| self.name_the_option(error))
    }

    fn is_catalog(&self) -> Result<bool> {
        let tables = self.factory.build(self.options.clone(), &self.context);
        Ok(matches!(tables.map_err(|error| self.name_the_option(error))?, Tables::Many(_)))
    }

    pub(super) async fn list(&self) -> Result<Vec<ListedTable>> {
        self.factory.list(self.options.clone(), &self.context).await.map_err(|error| self.name_the_option(error))
    }

    pub(super) async fn describe_catalog(&self) -> Result<Value> {
        let described = self.factory.describe_catalog(self.options.clone(), &self.context).await;
        described.map_err(|error| self.name_the_option(error))
    }

    /// An error such as "unknown key" does not say which key. Here there is no file and line to point at, so the
    /// option is named instead.
    fn name_the_option(&self, error: Error) -> Error {
        match error.key_path().first() {
            Some(key) if !is_known_by_address(self.factory) => {
                let subject = format!("option `{}`", shown_key(key));
                error.about(subject)
            }
            _ => error,
        }
    }
}
