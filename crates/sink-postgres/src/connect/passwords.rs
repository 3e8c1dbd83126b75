//! Reads libpq's password file, whose lines are `host:port:database:user:password`.

use std::{mem, path::Path};

use super::{environment::home_file, parameters::Endpoint};

/// The file is read for each connection, so a password that is rotated needs no restart.
pub(super) async fn look_up(file: Option<&Path>, endpoint: &Endpoint) -> Option<String> {
    let file = file.map(Path::to_owned).or_else(|| home_file(".pgpass"))?;
    #[cfg(unix)]
    if std::os::unix::fs::MetadataExt::mode(&tokio::fs::metadata(&file).await.ok()?) & 0o077 != 0 {
        tracing::warn!(file = %file.display(), "ignoring a password file that others can use; run `chmod 600` on it");
        return None;
    }
    let Endpoint { host, port, config } = endpoint;
    let user = config.get_user().map(String::from).or_else(|| whoami::username().ok())?;
    let database = config.get_dbname().unwrap_or(&user);
    let text = String::from_utf8_lossy(&tokio::fs::read(&file).await.ok()?).into_owned();
    let on_host = |host| find(&text, [host, port, database, &user]);
    on_host(host).or_else(|| on_host("localhost").filter(|_| host.starts_with('/')))
}

/// The password of the first line whose other fields each match `login` or are `*`.
fn find(text: &str, login: [&str; 4]) -> Option<String> {
    text.lines().filter(|line| !line.starts_with('#')).find_map(|line| {
        let fields = fields(line);
        let applies = fields.iter().zip(login).all(|(field, login)| field == "*" || field == login);
        fields.into_iter().nth(login.len()).filter(|_| applies)
    })
}

/// Splits at each colon that has no backslash before it.
fn fields(line: &str) -> Vec<String> {
    let mut fields = Vec::new();
    let mut field = String::new();
    let mut characters = line.chars();
    while let Some(character) = characters.next() {
        match character {
            ':' => fields.push(mem::take(&mut field)),
            '\\' => field.push(characters.next().unwrap_or('\\')),
            _ => field.push(character),
        }
    }
    fields.push(field);
    fields
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_first_line_that_applies_gives_the_password() {
        let text = "#*:*:*:*:comment\ndb:5432:sales\n\\:\\:1:*:*:me:a\\:b\\\\c\r\ndb:5432:*:me:second\n*:*:*:me:last";
        let find = |host, user| super::find(text, [host, "5432", "sales", user]);
        assert_eq!(find("::1", "me").as_deref(), Some(r"a:b\c"));
        assert_eq!(find("db", "me").as_deref(), Some("second"));
        assert_eq!(find("other", "me").as_deref(), Some("last"));
        assert_eq!(find("db", "you"), None);
    }
}
