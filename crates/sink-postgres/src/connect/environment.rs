//! Completes a connection string as libpq does: first from a service file, and then from the `PG*` variables.

use std::{
    env, fs,
    path::{self, PathBuf},
};

use deltatap_core::{Error, Result};

use super::parameters::Parameters;

const VARIABLES: [(&str, &str); 20] = [
    ("PGAPPNAME", "application_name"),
    ("PGCHANNELBINDING", "channel_binding"),
    ("PGCONNECT_TIMEOUT", "connect_timeout"),
    ("PGDATABASE", "dbname"),
    ("PGHOST", "host"),
    ("PGHOSTADDR", "hostaddr"),
    ("PGLOADBALANCEHOSTS", "load_balance_hosts"),
    ("PGOPTIONS", "options"),
    ("PGPASSFILE", "passfile"),
    ("PGPASSWORD", "password"),
    ("PGPORT", "port"),
    ("PGSERVICE", "service"),
    ("PGSSLCERT", "sslcert"),
    ("PGSSLKEY", "sslkey"),
    ("PGSSLMINPROTOCOLVERSION", "ssl_min_protocol_version"),
    ("PGSSLMODE", "sslmode"),
    ("PGSSLNEGOTIATION", "sslnegotiation"),
    ("PGSSLROOTCERT", "sslrootcert"),
    ("PGTARGETSESSIONATTRS", "target_session_attrs"),
    ("PGUSER", "user"),
];

/// Each of these asks for a safeguard that deltatap lacks, so to ignore it would be unsafe.
const UNSUPPORTED: [&str; 4] = ["PGREQUIREAUTH", "PGREQUIREPEER", "PGSSLCRL", "PGSSLCRLDIR"];
const PATHS: [&str; 4] = ["passfile", "sslcert", "sslkey", "sslrootcert"];

/// Fills in what the connection string leaves out.
pub(super) fn complete(parameters: &mut Parameters) -> Result<()> {
    let variables = read_variables()?;
    if let Some(service) = parameters.get("service").or(variables.get("service")) {
        let section = read_service(service)?;
        parameters.fall_back_on(section);
    }
    parameters.fall_back_on(variables);
    parameters.take("service");
    Ok(())
}

/// A file in the user's home folder, if it is there.
pub(super) fn home_file(name: &str) -> Option<PathBuf> {
    env::home_dir().map(|home| home.join(name)).filter(|path| path.is_file())
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

fn read_variables() -> Result<Parameters> {
    let needs_gss = (variable("PGGSSENCMODE").as_deref() == Some("require")).then_some("PGGSSENCMODE");
    if let Some(name) = UNSUPPORTED.into_iter().find(|name| variable(name).is_some()).or(needs_gss) {
        return Err(Error::config(format!("{name} asks for a safeguard that deltatap does not have"))
            .help(format!("unset {name} for this process")));
    }
    let mut parameters = Parameters::default();
    if variable("PGREQUIRESSL").as_deref() == Some("1") {
        parameters.set("sslmode", "require".into())?;
    }
    for (name, key) in VARIABLES {
        // libpq goes on without a client certificate that is not there, and containers name a missing one on purpose.
        let is_usable = |value: &String| key != "sslcert" || value.starts_with('~') || path::Path::new(value).exists();
        if let Some(value) = variable(name).filter(is_usable) {
            parameters.set(key, from_working_folder(key, value))?;
        }
    }
    Ok(parameters)
}

/// Makes a relative path absolute, from the working folder. Otherwise it would later be taken as relative to the
/// pipeline file.
fn from_working_folder(key: &str, value: String) -> String {
    if !PATHS.contains(&key) || value == "system" || value.starts_with('~') {
        return value;
    }
    path::absolute(&value).map_or(value, |path| path.to_string_lossy().into_owned())
}

/// The parameters under `[name]`, in the user's service file or else the system's.
fn read_service(name: &str) -> Result<Parameters> {
    let own = variable("PGSERVICEFILE").map(PathBuf::from).or_else(|| home_file(".pg_service.conf"));
    let system = variable("PGSYSCONFDIR").map(|folder| PathBuf::from(folder).join("pg_service.conf"));
    let heading = format!("[{name}]");
    for file in own.into_iter().chain(system) {
        let text = fs::read_to_string(&file).map_err(|cause| {
            Error::config(format!("cannot read {}", file.display())).caused_by(cause).help("check PGSERVICEFILE")
        })?;
        let mut lines = text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'));
        if !lines.any(|line| line == heading) {
            continue;
        }
        let mut parameters = Parameters::default();
        for line in lines.take_while(|line| !line.starts_with('[')) {
            let (key, value) = line.split_once('=').unwrap_or((line, ""));
            let value = from_working_folder(key.trim(), value.trim().into());
            parameters.set(key.trim(), value).map_err(|error| error.about(file.display()))?;
        }
        return Ok(parameters);
    }
    Err(Error::config("no service file has the service that `service` or PGSERVICE names")
        .help("add it to ~/.pg_service.conf, or name its file in PGSERVICEFILE"))
}
