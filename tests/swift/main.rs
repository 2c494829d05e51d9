//! `make test-swift`: channels in a real Swift, behind a real Keystone.

#[path = "../lab/mod.rs"]
mod lab;
mod openstack;

use std::sync::LazyLock;

use lab::{Call, Case, Output, scratch};
use openstack::OpenStack;
use serde_json::json;

const URL: &str = "swift://state/my addons+1/channel.yaml";

static CLOUD: LazyLock<OpenStack> = LazyLock::new(|| {
    let cloud = OpenStack::start();
    cloud.put("state", "");
    cloud.put("state/my%20addons+1/channel.yaml", &channel("1"));
    cloud.put("state/my%20addons+1/team.yaml", MANIFEST);
    cloud
});

const MANIFEST: &str = "apiVersion: v1\nkind: Namespace\nmetadata: {name: team}\n";

fn channel(id: &str) -> String {
    format!("kind: Addons\nspec:\n  addons:\n  - {{name: team, id: '{id}', manifest: team.yaml}}\n")
}

/// What kOps gives a node, where unset variables are written empty.
fn on_a_node(call: Call) -> Call {
    let unset =
        ["OS_TENANT_ID", "OS_PROJECT_ID", "OS_DOMAIN_ID", "OS_PROJECT_DOMAIN_NAME", "OS_APPLICATION_CREDENTIAL_ID"];
    call.envs(unset.map(|name| (name, ""))).env("OS_AUTH_URL", format!("{}/v3", CLOUD.keystone)).envs([
        ("OS_USERNAME", "admin"),
        ("OS_PASSWORD", OpenStack::PASSWORD),
        ("OS_TENANT_NAME", "admin"),
        ("OS_DOMAIN_NAME", "Default"),
        ("OS_REGION_NAME", "'east'"),
    ])
}

fn validate(url: &str, variables: &[(&str, &str)]) -> Output {
    on_a_node(Call::new(&["validate", url, "--v=9"]))
        .envs(variables.iter().copied())
        .run()
        .never_says(OpenStack::PASSWORD)
}

#[test]
fn each_kind_of_credentials_reads_a_channel() {
    let path = format!("users/{}/application_credentials", CLOUD.user_id);
    let application = CLOUD.create(&path, "application_credential", json!({"name": "nodes"}));
    let [id, secret] = ["id", "secret"].map(|key| application[key].as_str().unwrap());
    let dir = scratch();
    let file = dir.path().join("config").display().to_string();
    let ini = format!(
        "[Default]\nidentity={}\nuser=admin\npassword=hunter2\ndomain_id=default\ntenant_name=admin\n",
        CLOUD.keystone
    );
    std::fs::write(&file, ini).unwrap();
    for variables in [
        &[][..],
        &[("OS_AUTH_URL", &*CLOUD.keystone), ("OS_REGION_NAME", "")],
        &[
            ("OS_USERNAME", ""),
            ("OS_USERID", &CLOUD.user_id),
            ("OS_PROJECT_ID", &CLOUD.project_id),
            ("OS_TENANT_NAME", "other"),
        ],
        &[("OS_DOMAIN_NAME", ""), ("OS_USER_DOMAIN_NAME", "Default"), ("OS_PROJECT_DOMAIN_ID", "default")],
        &[("OS_PASSWORD", ""), ("OS_APPLICATION_CREDENTIAL_ID", id), ("OS_APPLICATION_CREDENTIAL_SECRET", secret)],
        &[
            ("OS_PASSWORD", ""),
            ("OS_APPLICATION_CREDENTIAL_NAME", "nodes"),
            ("OS_APPLICATION_CREDENTIAL_SECRET", secret),
        ],
        &[("OS_AUTH_URL", ""), ("OS_PASSWORD", ""), ("OPENSTACK_CREDENTIAL_FILE", &file)],
    ] {
        validate(URL, variables).succeeds().says("1 addon, 1 object");
    }
}

#[test]
fn each_failure_has_its_own_message() {
    validate(URL, &[("OS_PASSWORD", "hunter22")]).fails().says("Keystone does not accept the credentials");
    validate(URL, &[("OS_REGION_NAME", "west")]).fails().says("in west, only in east");
    validate(URL, &[("OS_TENANT_NAME", "")]).fails().says("OS_PROJECT_NAME");
    validate("swift://state/absent.yaml", &[]).fails().says("no such container or object");
    validate("swift://absent/channel.yaml", &[]).fails().says("no such container or object");
}

#[test]
fn a_service_follows_the_channel() {
    CLOUD.put("state/live/team.yaml", MANIFEST);
    CLOUD.put("state/live/channel.yaml", &channel("1"));
    let case = Case::new();
    let service =
        on_a_node(case.call(&["serve", "--channels=swift://state/live/channel.yaml", "--interval=100ms"])).serve();
    service.wait_ready();
    service.wait_passes(3);
    CLOUD.put("state/live/channel.yaml", &channel("2"));
    lab::until("the second release is recorded", || case.record_of("kube-system", "team").unwrap()["id"] == "2");
}
