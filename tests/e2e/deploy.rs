//! Checks the files of `deploy/` with the programs that read them, such as Helm and promtool. No container is run.

use std::{collections::BTreeSet, ffi::OsStr, fs, net::TcpListener, path::Path};

use deltatap_synth::Features;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::process::Command;

use crate::{
    monitor::troubled_share,
    project::{Output, Project, Running, eventually},
};

fn deploy(name: &str) -> String {
    format!("{}/../deploy/{name}", env!("CARGO_MANIFEST_DIR"))
}

fn read(name: &str) -> String {
    fs::read_to_string(deploy(name)).unwrap()
}

fn installed(variable: &str) -> String {
    std::env::var(variable).unwrap_or_else(|_| panic!("{variable} is not set: run this test through tests/run"))
}

/// A command that sees none of the user's settings, and so cannot reach their clusters or container engines.
fn tool(project: &Project, program: impl AsRef<OsStr>, arguments: &[&str]) -> Command {
    let mut command = Command::new(program);
    command.args(arguments).current_dir(project.path("")).kill_on_drop(true).env_clear();
    command.env("HOME", project.path("")).env("KUBECONFIG", project.path("kubeconfig"));
    command.env("DOCKER_HOST", format!("unix://{}", project.path("no-engine").display()));
    command.env("SYSTEMD_LOG_TARGET", "console");
    command
}

fn conda(project: &Project, name: &str, arguments: &[&str]) -> Command {
    tool(project, Path::new(&installed("DELTATAP_TEST_CONDA")).join("bin").join(name), arguments)
}

fn promtool(project: &Project, arguments: &[&str]) -> Command {
    tool(project, installed("DELTATAP_TEST_PROMTOOL"), arguments)
}

async fn finish(project: &Project, command: Command) -> Output {
    project.spawn(command).wait().await
}

/// Runs `helm ACTION` on the chart with the example's values.
async fn helm(project: &Project, action: &str, options: &[&str]) -> Output {
    let chart = deploy("chart");
    let example = deploy("chart-example.yaml");
    finish(project, conda(project, "helm", &[&[action, &chart, "--values", &example], options].concat())).await
}

fn object(manifests: &str, kind: &str) -> Value {
    let mut all = serde_yaml::Deserializer::from_str(manifests).map(|document| Value::deserialize(document).unwrap());
    all.find(|object| object["kind"] == kind).unwrap_or_else(|| panic!("there is no {kind}"))
}

/// Starts etcd and kube-apiserver, which listen on, advertise and contact loopback alone.
async fn cluster(project: &Project) -> [Running; 2] {
    let sockets = [(); 3].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    let [clients, peers, api] = sockets.map(|socket| socket.local_addr().unwrap().port());
    let clients = format!("http://127.0.0.1:{clients}");
    let peers = format!("http://127.0.0.1:{peers}");
    let start = |name, options: String| project.spawn(conda(project, name, &options.split(' ').collect::<Vec<_>>()));
    let etcd = start(
        "etcd",
        format!(
            "--data-dir=etcd --listen-client-urls={clients} --advertise-client-urls={clients} \
             --listen-peer-urls={peers} --initial-advertise-peer-urls={peers} --initial-cluster=default={peers}"
        ),
    );
    let token = deltatap_testkit::services::unique_name();
    project.write("tokens.csv", format!("{token},tester,1,system:masters\n"));
    let key = rcgen::KeyPair::generate().unwrap();
    project.write("accounts.pem", key.serialize_pem() + &key.public_key_pem());
    let server = start(
        "kube-apiserver",
        format!(
            "--etcd-servers={clients} --bind-address=127.0.0.1 --advertise-address=127.0.0.1 --secure-port={api} \
             --endpoint-reconciler-type=none --service-cluster-ip-range=192.0.2.0/24 --cert-dir=certificates \
             --token-auth-file=tokens.csv --authorization-mode=RBAC --service-account-issuer=https://127.0.0.1:{api} \
             --service-account-key-file=accounts.pem --service-account-signing-key-file=accounts.pem"
        ),
    );
    let address =
        json!({"server": format!("https://127.0.0.1:{api}"), "certificate-authority": "certificates/apiserver.crt"});
    let kubeconfig = json!({
        "clusters": [{"name": "test", "cluster": address}],
        "users": [{"name": "test", "user": {"token": token}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "current-context": "test",
    });
    project.write("kubeconfig", kubeconfig.to_string());
    server.logs("Serving securely").await;
    eventually(async || kubectl(project, "get --raw /readyz").await.code == Some(0)).await;
    [server, etcd]
}

async fn kubectl(project: &Project, arguments: &str) -> Output {
    finish(project, conda(project, "kubectl", &arguments.split(' ').collect::<Vec<_>>())).await
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Helm and Kubernetes: run tests/run"]
async fn a_real_api_server_accepts_the_chart_under_the_restricted_policy_with_conda() {
    let project = Project::new();
    helm(&project, "lint", &["--strict"]).await.succeeds();
    let manifests = helm(&project, "template", &["--namespace", "strict"]).await.succeeds().stdout;
    let _cluster = cluster(&project).await;
    kubectl(&project, "create namespace strict").await.succeeds();
    kubectl(&project, "label namespace strict pod-security.kubernetes.io/warn=restricted").await.succeeds();
    let dry_run = async |manifests: &str| {
        project.write("manifests.yaml", manifests);
        kubectl(&project, "apply --dry-run=server --validate=strict --warnings-as-errors -f manifests.yaml").await
    };
    assert_eq!(dry_run(&manifests).await.succeeds().stdout.matches("created (server dry run)").count(), 4);
    dry_run(&manifests.replace("runAsNonRoot: true", "runAsNonRoot: false")).await.ends(1, &["PodSecurity"]);
    dry_run(&manifests.replace("failureThreshold", "failures")).await.ends(1, &["unknown field"]);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Helm: run tests/run"]
async fn the_charts_pipeline_and_arguments_are_ones_that_deltatap_takes_with_conda() {
    let (project, _orders) = Project::with_orders(Features::CHANGE_FEED, 1).await;
    let manifests = helm(&project, "template", &[]).await.succeeds().stdout;
    project.write("pipeline.yaml", object(&manifests, "ConfigMap")["data"]["pipeline.yaml"].as_str().unwrap());
    let unused = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = unused.local_addr().unwrap();
    let mut check = project.command(&["check", "--offline", "pipeline.yaml"]);
    check
        .env("DATABASE_URL", format!("postgres://loader@{address}/sales"))
        .env("AWS_ENDPOINT", format!("https://{address}"));
    check.envs([("STATE_KEY_ID", "test-key"), ("STATE_SECRET_KEY", "test-secret")]);
    finish(&project, check).await.succeeds();

    // Options are parsed before the file is read, so an error about the file shows that they passed.
    let container = &object(&manifests, "StatefulSet")["spec"]["template"]["spec"]["containers"][0];
    let in_pod =
        |argument: &Value| argument.as_str().unwrap().replace("$(SHARD)", "2").replace("/etc/deltatap/", "absent/");
    let arguments: Vec<_> = container["args"].as_array().unwrap().iter().map(in_pod).collect();
    assert!(arguments.contains(&"--shard=2/3".into()) && arguments.contains(&"--memory=512MB".into()));
    assert_eq!(container["resources"]["requests"]["memory"], "512M");
    project.run(&arguments.iter().map(String::as_str).collect::<Vec<_>>()).await.ends(2, &["absent/pipeline.yaml"]);

    let (_share, monitored) = troubled_share(1, &[]).await;
    for (probe, answer) in [("livenessProbe", "alive\n"), ("readinessProbe", "ready\n")] {
        assert_eq!(monitored.text(container[probe]["httpGet"]["path"].as_str().unwrap()).await, answer);
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Helm: run tests/run"]
async fn a_new_pipeline_restarts_the_pods_and_one_that_would_lose_its_checkpoint_is_refused_with_conda() {
    let project = Project::new();
    let render = async |pipeline: &str| {
        project.write("p.yaml", pipeline);
        helm(&project, "template", &["--set-file", "pipeline=p.yaml"]).await
    };
    let mut pods = Vec::new();
    for pipeline in ["name: a\ncheckpoint: s3://b/c\n", "\u{feff}name: b\r\ncheckpoint: ${STATE}\r\n"] {
        let manifests = render(pipeline).await.succeeds().stdout;
        assert_eq!(object(&manifests, "ConfigMap")["data"]["pipeline.yaml"], pipeline);
        pods.push(object(&manifests, "StatefulSet")["spec"]["template"].take());
    }
    assert_ne!(pods[0], pods[1]);
    for pipeline in ["name: a\n", "checkpoint: ./state\n"] {
        render(pipeline).await.ends(1, &["pods keep no files"]);
    }
    helm(&project, "template", &["--set", "image="]).await.ends(1, &["build deploy/Dockerfile"]);
    helm(&project, "template", &["--set", "replicas=2"]).await.ends(1, &["replicas"]);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Helm: run tests/run"]
async fn the_operators_objects_select_the_pods_and_hold_the_tested_rules_with_conda() {
    let options = ["--set", "podMonitor.enabled=true,prometheusRule.enabled=true"];
    let manifests = helm(&Project::new(), "template", &options).await.succeeds().stdout;
    let rules: Value = serde_yaml::from_str(&read("chart/alerts.yaml")).unwrap();
    assert_eq!(object(&manifests, "PrometheusRule")["spec"], rules);
    let monitor = &object(&manifests, "PodMonitor")["spec"];
    let pod = &object(&manifests, "StatefulSet")["spec"]["template"];
    assert_eq!(monitor["selector"]["matchLabels"], pod["metadata"]["labels"]);
    assert_eq!(monitor["podMetricsEndpoints"][0]["port"], pod["spec"]["containers"][0]["ports"][0]["name"]);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Docker Compose: run tests/run"]
async fn compose_opens_only_loopback_ports_and_has_no_default_password_with_conda() {
    let (project, _orders) = Project::with_orders(Features::CHANGE_FEED, 2).await;
    let profile = project.read("config.share");
    let variables = [
        ("POSTGRES_PASSWORD", "a"),
        ("GRAFANA_PASSWORD", "b"),
        ("SHARE_TABLE", "shop.*.*"),
        ("SHARE_PROFILE", &profile),
    ];
    let config = async |without: &str| {
        project.write(
            ".env",
            variables
                .iter()
                .filter(|(name, _)| *name != without)
                .map(|(name, value)| format!("{name}='{value}'\n"))
                .collect::<String>(),
        );
        let arguments = ["--file", &deploy("compose/compose.yaml"), "--env-file", ".env", "config", "--format", "json"];
        finish(&project, conda(&project, "docker-compose", &arguments)).await
    };
    for (name, _) in variables {
        let output = config(name).await;
        assert!(output.code != Some(0) && output.stderr.contains(name), "{output:?}");
    }
    let services = serde_json::from_str::<Value>(&config("").await.succeeds().stdout).unwrap()["services"].take();
    for service in services.as_object().unwrap().values() {
        assert!(service["ports"].as_array().unwrap().iter().all(|port| port["host_ip"] == "127.0.0.1"));
        for mount in service["volumes"].as_array().unwrap().iter().filter(|mount| mount["type"] == "bind") {
            assert!(Path::new(mount["source"].as_str().unwrap()).is_file(), "{mount}");
        }
    }
    let mut check = project.command(&["check", "--offline", &deploy("compose/pipeline.yaml")]);
    check.envs(
        services["deltatap"]["environment"]
            .as_object()
            .unwrap()
            .iter()
            .map(|(name, value)| (name, value.as_str().unwrap())),
    );
    finish(&project, check).await.succeeds();
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs promtool: run tests/run"]
async fn the_alerts_fire_when_they_should_and_the_dashboards_queries_parse_with_promtool() {
    let project = Project::new();
    let dashboard = read("dashboard.json").replace("$__rate_interval", "1m");
    let panels = serde_json::from_str::<Value>(&dashboard).unwrap()["panels"].take();
    let rule = |panel: &Value| json!({"record": format!("panel{}", panel["id"]), "expr": panel["targets"][0]["expr"]});
    let rules: Vec<_> = panels.as_array().unwrap().iter().map(rule).collect();
    project.write("panels.json", json!({"groups": [{"name": "panels", "rules": rules}]}).to_string());
    for arguments in [
        &["check", "rules", "panels.json", &deploy("chart/alerts.yaml")][..],
        &["test", "rules", &deploy("alerts.test.yaml")],
        &["check", "config", "--syntax-only", &deploy("compose/prometheus.yaml")],
    ] {
        finish(&project, promtool(&project, arguments)).await.succeeds();
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs promtool: run tests/run"]
async fn the_metrics_follow_prometheus_conventions_with_promtool() {
    let (project, monitored) = troubled_share(1, &[]).await;
    project.write("metrics", monitored.text("/metrics").await);
    let mut check = promtool(&project, &["check", "metrics"]);
    check.stdin(fs::File::open(project.path("metrics")).unwrap());
    finish(&project, check).await.succeeds();
}

fn metric_names(text: &str) -> BTreeSet<&str> {
    let words = text.split(|ch: char| !ch.is_ascii_alphanumeric() && ch != '_');
    words.filter(|word| word.starts_with("deltatap_")).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn every_metric_and_state_that_is_used_exists_and_every_metric_is_documented() {
    let (_project, monitored) = troubled_share(1, &[]).await;
    let metrics = monitored.text("/metrics").await;
    let lines = |prefix| metrics.lines().filter(|line| line.starts_with(prefix)).collect::<Vec<_>>().join("\n");
    let samples = lines("deltatap_");
    let families = lines("# TYPE");
    for file in ["dashboard.json", "chart/alerts.yaml"] {
        let text = read(file).replace('\\', "");
        let used = metric_names(&text);
        assert!(used.len() > 5 && used.is_subset(&metric_names(&samples)), "{file}: {used:?}");
        let matchers =
            ["state=\"", "state=~\"", "state!=\""].into_iter().flat_map(|matcher| text.split(matcher).skip(1));
        for state in matchers.flat_map(|rest| rest.split_once('"').unwrap().0.split('|')) {
            assert!(samples.contains(&format!("state=\"{state}\"")), "{file}: {state}");
        }
    }
    assert_eq!(metric_names(&read("../docs/operations.md")), metric_names(&families));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs systemd-analyze: run tests/run"]
async fn the_unit_is_valid_and_hardened_with_systemd() {
    let project = Project::new();
    let unit = read("deltatap.service").replace("/usr/local/bin/deltatap", env!("CARGO_BIN_EXE_deltatap-under-test"));
    project.write("deltatap.service", unit);
    let analyze = async |arguments| finish(&project, tool(&project, "systemd-analyze", arguments)).await.succeeds();
    // systemd only warns of an unknown setting, so the exit code is not enough.
    let warnings = analyze(&["verify", "./deltatap.service"][..]).await.stderr;
    assert!(!warnings.contains("deltatap.service"), "{warnings}");
    analyze(&["security", "--offline=true", "--threshold=20", "./deltatap.service"]).await;
}
