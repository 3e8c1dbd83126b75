//! `deltatap token`: issues, revokes and lists the tokens of `serve`'s recipients.

use std::{
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use chrono::{SubsecRound, Utc};
use deltatap_core::{Error, Interval, Result, nearest, same_name};
use deltatap_server::{Token, profile, random_token};
use serde_json::json;

use super::{
    file::SharesFile,
    token_file::{IssuedToken, TokenFile},
};
use crate::{
    commands::output::{ListFormat, ListFormatArg, create, list, print},
    exit::Exit,
};

const LONGEST_LIFETIME: Duration = Duration::from_hours(100 * 366 * 24);

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    command: TokenCommand,
}

#[derive(clap::Subcommand)]
enum TokenCommand {
    /// Write a profile with a new token for a recipient. Their other tokens stay valid
    Issue {
        /// The YAML file of shares and recipients
        file: PathBuf,
        /// A name under `recipients` in that file
        recipient: String,
        /// How long the token works
        #[arg(long, default_value = "90d", value_name = "DURATION")]
        expires_in: Interval,
        /// The profile to create
        #[arg(long, short, default_value = "config.share", value_name = "FILE")]
        output: PathBuf,
    },
    /// End a recipient's tokens at once
    Revoke {
        /// The YAML file of shares and recipients
        file: PathBuf,
        /// The name that the tokens were issued for
        recipient: String,
        /// Only this token, as `deltatap token list` names it
        #[arg(long)]
        id: Option<String>,
    },
    /// List the tokens that were issued
    List {
        /// The YAML file of shares and recipients
        file: PathBuf,
        #[command(flatten)]
        output: ListFormatArg,
    },
}

pub(crate) fn run(args: Args) -> Result<Exit> {
    match args.command {
        TokenCommand::Issue { file, recipient, expires_in, output } => issue(&file, &recipient, expires_in.0, &output),
        TokenCommand::Revoke { file, recipient, id } => revoke(&file, &recipient, id.as_deref()),
        TokenCommand::List { file, output } => show(&file, output.format),
    }
    .map(|()| Exit::Done)
}

fn issue(path: &Path, name: &str, lifetime: Duration, output: &Path) -> Result<()> {
    let file = SharesFile::load(path)?;
    let Some(recipient) = file.recipient(name) else {
        let near = nearest(name, file.recipients.iter().map(|recipient| recipient.name.as_str()));
        let remedy = near.map_or("add them under `recipients`".into(), |near| format!("did you mean `{near}`?"));
        return Err(Error::config(format!("{} has no recipient `{name}`", path.display())).help(remedy));
    };
    if lifetime > LONGEST_LIFETIME {
        return Err(Error::config("a token can last 100 years at most").help("shorten `--expires-in`"));
    }
    let secret = random_token();
    let issued_at = Utc::now().trunc_subsecs(3);
    let expires_at = issued_at + lifetime;
    let token = Token::of(&secret, Some(expires_at));
    let id = token.id();
    let recipient = &recipient.name;

    // Write the profile before recording the token, so that a failure never leaves a live token that nobody holds.
    let text = profile(&file.endpoint()?, &secret, Some(expires_at));
    create(output, &text, true).map_err(|error| error.help("name another file with `--output`"))?;
    let recorded = TokenFile::beside(path).update(|tokens| {
        tokens.push(IssuedToken { recipient: recipient.clone(), issued_at, token });
        Ok(())
    });
    recorded.inspect_err(|_| drop(fs::remove_file(output)))?;
    print(format!("wrote {} for {recipient}: token {id} works until {}", output.display(), expires_at.trunc_subsecs(0)))
}

/// This does not read the shares file, so that a token can be revoked even while that file is broken.
fn revoke(path: &Path, name: &str, id: Option<&str>) -> Result<()> {
    let is_meant = |issued: &&mut IssuedToken| {
        same_name(&issued.recipient, name) && id.is_none_or(|id| same_name(id, &issued.token.id()))
    };
    let file = TokenFile::beside(path);
    if !file.0.exists() {
        return Err(Error::config(format!("there is no {}, so no token was issued there", file.0.display()))
            .help("give the path of the shares file that the server runs with"));
    }
    let revoked = file.update(|tokens| {
        let mut revoked = Vec::new();
        for issued in tokens.iter_mut().filter(is_meant) {
            issued.token.revoked = true;
            revoked.push(issued.token.id());
        }
        if revoked.is_empty() {
            let which = if id.is_some() { "no token with that id" } else { "no token" };
            return Err(Error::config(format!("`{name}` has {which}"))
                .help(format!("`deltatap token list {}` shows them all", path.display())));
        }
        Ok(revoked)
    })?;
    revoked.iter().try_for_each(|id| print(format!("revoked token {id} of {name}")))
}

fn show(path: &Path, format: ListFormat) -> Result<()> {
    let file = SharesFile::load(path)?;
    let item = |IssuedToken { recipient, issued_at, token }: IssuedToken| {
        let state = token.ended().unwrap_or(if file.recipient(&recipient).is_some() { "live" } else { "unlisted" });
        json!({
            "recipient": recipient, "id": token.id(), "state": state,
            "issued_at": issued_at, "expires_at": token.expires_at,
        })
    };
    let items: Vec<_> = TokenFile::beside(path).read()?.into_iter().map(item).collect();
    list(format, &["recipient", "id", "state", "issued_at", "expires_at"], &items)
}
