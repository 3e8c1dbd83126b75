//! `deltatap serve` and `deltatap token`, as a provider runs them and as recipients meet them.

mod access;
mod setup;
mod transport;

use deltatap_core::Timestamp;
use deltatap_synth::{Features, Orders};
use reqwest::{Method, StatusCode};
use serde_json::{Value, json};

use crate::{
    model::{json_row, sorted},
    project::{Project, Running, merge},
};

const FILE: &str = "shares.yaml";
const ORDERS: &str = "shop.sales.orders";

/// A running server with one table on disk under four names. Only `shop.sales.orders` shares its history.
///
/// `acme` may read the schema `shop.sales`, and `zenith` the share `hr` and the table `shop.sales.orders`. Each has a
/// profile, `NAME.share`.
struct Provider {
    project: Project,
    orders: Orders,
    server: Running,
    address: String,
    settings: Value,
}

impl Provider {
    async fn start(settings: Value) -> Self {
        Self::start_in(Project::new(), Features::CHANGE_FEED, settings).await
    }

    async fn start_in(project: Project, features: Features, overrides: Value) -> Self {
        let mut orders = Orders::create(project.path("orders"), features, 1).unwrap();
        orders.append(10).and_then(|()| orders.append(10)).and_then(|()| orders.update(4)).unwrap();
        let table = json!({"location": "orders"});
        let mut settings = json!({
            "listen": 0,
            "shares": {
                "shop": {
                    "sales": {"orders": {"location": "orders", "history": true}, "latest": table},
                    "costs": {"margins": table},
                },
                "hr": {"pay": {"salaries": table}},
            },
            "recipients": {"acme": {"grants": "Shop.Sales"}, "zenith": {"grants": ["hr", ORDERS]}},
        });
        merge(&mut settings, overrides);
        project.write(FILE, settings.to_string());
        let mut command = project.command(&["serve", FILE]);
        command.env("AWS_EC2_METADATA_DISABLED", "true");
        let server = project.spawn(command);
        server.logs("address=").await;
        let address = server.stderr().split("address=").nth(1).unwrap().lines().next().unwrap().to_owned();
        let mut provider = Self { project, orders, server, address, settings };
        provider.edit(json!({"listen": provider.address}));
        provider.issue("acme", "acme", &[]).await;
        provider.issue("zenith", "zenith", &[]).await;
        provider
    }

    fn edit(&mut self, overrides: Value) {
        merge(&mut self.settings, overrides);
        self.project.write(FILE, self.settings.to_string());
    }

    async fn issue(&self, recipient: &str, profile: &str, options: &[&str]) {
        let output = format!("{profile}.share");
        let arguments = [&["token", "issue", FILE, recipient, "--output", &output], options].concat();
        self.project.run(&arguments).await.succeeds();
    }

    fn profile(&self, profile: &str) -> Value {
        serde_json::from_str(&self.project.read(&format!("{profile}.share"))).unwrap()
    }

    fn token(&self, profile: &str) -> String {
        self.profile(profile)["bearerToken"].as_str().unwrap().to_owned()
    }

    fn token_expiry(&self, profile: &str) -> Timestamp {
        self.profile(profile)["expirationTime"].as_str().unwrap().parse().unwrap()
    }

    async fn rows(&self, profile: &str, table: &str) -> Vec<String> {
        let table = format!("{profile}.share#{table}");
        let read = self.project.run(&["read", &table, "--format", "json"]).await;
        sorted(read.succeeds().json_lines().iter().map(json_row))
    }

    /// A GET of `path` below the endpoint, or a POST if there is a `body`.
    async fn call(&self, profile: &str, path: &str, body: Option<Value>) -> Reply {
        let method = if body.is_some() { Method::POST } else { Method::GET };
        let request = http().request(method, format!("http://{}/delta-sharing/{path}", self.address));
        let body = body.map(|body| body.to_string()).unwrap_or_default();
        let response = request.bearer_auth(self.token(profile)).body(body).send().await.unwrap();
        Reply { status: response.status(), text: response.text().await.unwrap() }
    }

    async fn query(&self, profile: &str, table: &str, body: Value) -> Reply {
        self.call(profile, &format!("{}/query", path_of(table)), Some(body)).await
    }

    /// The URL of one of a table's files.
    async fn url(&self, profile: &str, table: &str) -> String {
        self.query(profile, table, json!({})).await.field("file", "url").as_str().unwrap().to_owned()
    }
}

#[derive(Debug, PartialEq)]
struct Reply {
    status: StatusCode,
    text: String,
}

impl Reply {
    /// The field `name` of the first line of that `kind`, such as the `url` of a `file`.
    #[track_caller]
    fn field(&self, kind: &str, name: &str) -> Value {
        let mut lines = self.text.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
        let found = lines.find_map(|line| line.get(kind)?.get(name).cloned());
        found.unwrap_or_else(|| panic!("no {kind}.{name} in {self:?}"))
    }

    #[track_caller]
    fn is_refused(&self, status: u16, phrase: &str) {
        assert!(self.status == status && self.text.contains(phrase), "wanted {status} and {phrase:?}: {self:?}");
    }
}

fn http() -> reqwest::Client {
    reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap()
}

fn path_of(table: &str) -> String {
    let names: Vec<_> = table.split('.').collect();
    format!("shares/{}/schemas/{}/tables/{}", names[0], names[1], names[2])
}

async fn fetch(url: &str) -> Reply {
    assert!(url.starts_with("http://127.0.0.1:"), "{url}");
    let response = http().get(url).send().await.unwrap();
    Reply { status: response.status(), text: String::from_utf8_lossy(&response.bytes().await.unwrap()).into() }
}
