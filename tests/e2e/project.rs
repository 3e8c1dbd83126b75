//! A folder with tables, a profile and a pipeline file, and the processes that run in it.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use deltatap_server::{Config, Server, SharedTable};
use deltatap_synth::{Features, Orders};
use deltatap_testkit::{proxy::Proxy, services::unique_name};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::process::{Child, Command};

pub(crate) const ORDERS: &str = "config.share#shop.sales.orders";
/// How long to wait for anything. It is there only so that a test that hangs fails.
const PATIENCE: Duration = Duration::from_secs(180);

pub(crate) struct Project {
    folder: TempDir,
    name: String,
    server: Option<Server>,
}

#[derive(Debug)]
pub(crate) struct Output {
    pub(crate) code: Option<i32>,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

/// A process in the background. It is killed when dropped.
pub(crate) struct Running {
    child: Child,
    stdout: PathBuf,
    stderr: PathBuf,
}

/// The program under test. `DELTATAP_TEST_BINARY` names another build, to see which tests it fails.
pub(crate) fn binary() -> PathBuf {
    std::env::var_os("DELTATAP_TEST_BINARY").unwrap_or(env!("CARGO_BIN_EXE_deltatap-under-test").into()).into()
}

impl Project {
    pub(crate) fn new() -> Self {
        Self { folder: TempDir::new().unwrap(), name: unique_name(), server: None }
    }

    /// A project that shares a new, empty table as [`ORDERS`].
    pub(crate) async fn with_orders(features: Features, seed: u64) -> (Self, Orders) {
        let mut project = Self::new();
        let orders = Orders::create(project.path("orders"), features, seed).unwrap();
        project.share([SharedTable::local("shop.sales.orders", orders.path()).unwrap()]).await;
        (project, orders)
    }

    pub(crate) fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.folder.path().join(name)
    }

    pub(crate) fn write(&self, name: &str, text: impl AsRef<[u8]>) {
        fs::write(self.path(name), text).unwrap();
    }

    pub(crate) fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    pub(crate) async fn share(&mut self, tables: impl IntoIterator<Item = SharedTable>) {
        let server = Server::bind("127.0.0.1:0", Config::new(tables)).await.unwrap();
        self.write("config.share", server.profile());
        self.server = Some(server);
    }

    /// Points the profile at a proxy in front of the server.
    pub(crate) async fn proxy(&self, seed: u64) -> Proxy {
        let proxy = Proxy::start(&self.server.as_ref().unwrap().profile(), seed).await;
        self.write("config.share", proxy.profile());
        proxy
    }

    /// Writes `p.yaml`, which follows [`ORDERS`] unless `settings` say otherwise.
    pub(crate) fn pipeline(&self, settings: Value) {
        let mut pipeline = json!({"name": self.name, "source": {"type": "sharing", "table": ORDERS, "poll": "20ms"}});
        merge(&mut pipeline, settings);
        self.write("p.yaml", format!("{pipeline:#}"));
    }

    pub(crate) fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(binary());
        command.args(arguments).current_dir(self.folder.path()).stdin(Stdio::null()).kill_on_drop(true);
        command
    }

    pub(crate) fn spawn(&self, mut command: Command) -> Running {
        let [stdout, stderr] = ["out", "err"].map(|kind| self.path(format!("{}.{kind}", unique_name())));
        command.stdout(fs::File::create(&stdout).unwrap()).stderr(fs::File::create(&stderr).unwrap());
        Running { child: command.spawn().unwrap(), stdout, stderr }
    }

    pub(crate) fn follow(&self) -> Running {
        self.spawn(self.command(&["run", "p.yaml"]))
    }

    pub(crate) async fn run(&self, arguments: &[&str]) -> Output {
        self.spawn(self.command(arguments)).wait().await
    }

    pub(crate) async fn once(&self) -> Output {
        self.run(&["run", "--once", "p.yaml"]).await
    }
}

pub(crate) fn merge(base: &mut Value, over: Value) {
    match over {
        Value::Object(entries) if base.is_object() => {
            entries.into_iter().for_each(|(key, value)| merge(&mut base[key], value))
        }
        other => *base = other,
    }
}

impl Output {
    #[track_caller]
    pub(crate) fn succeeds(self) -> Self {
        self.ends(0, &[])
    }

    /// Asserts the exit code, and that standard error has each of `phrases`.
    #[track_caller]
    pub(crate) fn ends(self, code: i32, phrases: &[&str]) -> Self {
        let has_all = phrases.iter().all(|phrase| self.stderr.contains(phrase));
        assert!(
            self.code == Some(code) && has_all,
            "wanted {code} and {phrases:?}, got {:?}:\n{}",
            self.code,
            self.stderr
        );
        self
    }

    pub(crate) fn json_lines(&self) -> Vec<Value> {
        self.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}

impl Running {
    pub(crate) fn stdout(&self) -> String {
        fs::read_to_string(&self.stdout).unwrap()
    }

    pub(crate) fn stderr(&self) -> String {
        fs::read_to_string(&self.stderr).unwrap()
    }

    pub(crate) async fn logs(&self, phrase: &str) {
        let logged = tokio::time::timeout(PATIENCE / 3, eventually(async || self.stderr().contains(phrase))).await;
        assert!(logged.is_ok(), "never logged {phrase:?}:\n{}", self.stderr());
    }

    pub(crate) fn id(&self) -> u32 {
        self.child.id().unwrap()
    }

    pub(crate) fn signal(&self, name: &str) {
        signal(self.id(), name);
    }

    pub(crate) async fn stop(self, signal: &str) -> Output {
        self.signal(signal);
        self.wait().await
    }

    pub(crate) async fn wait(mut self) -> Output {
        let status = tokio::time::timeout(PATIENCE, self.child.wait()).await;
        let status = status.unwrap_or_else(|_| panic!("it never ended:\n{}", self.stderr())).unwrap();
        Output { code: status.code(), stdout: self.stdout(), stderr: self.stderr() }
    }
}

/// Sends the signal `name`, such as `TERM`.
pub(crate) fn signal(process: u32, name: &str) {
    let script = format!("kill -{name} {process}");
    assert!(std::process::Command::new("sh").args(["-c", &script]).status().unwrap().success());
}

pub(crate) async fn eventually(mut condition: impl AsyncFnMut() -> bool) {
    let waiting = async {
        while !condition().await {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::time::timeout(PATIENCE, waiting).await.expect("the condition never held");
}

/// A command that runs a script of `tests/readers`. Those scripts read targets with other people's libraries.
pub(crate) fn reader(script: &str, arguments: &[&str]) -> Command {
    let mut command = Command::from(deltatap_testkit::services::python());
    command.arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("readers").join(script)).args(arguments);
    command
}

/// What a [`reader`] prints.
pub(crate) async fn python(script: &str, arguments: &[&str]) -> String {
    let output = reader(script, arguments).output().await.unwrap();
    assert!(output.status.success(), "{arguments:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}
