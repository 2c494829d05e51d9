//! Azure against its emulator, and Google Cloud Storage against a scripted server.

use crate::lab::{Azurite, Reply, Server};
use crate::stores::{
    CHANNEL, MANIFEST, assert_idle_passes_download_nothing, assert_read, cut_off, files, flaky, validate,
};

const GCS_URL: &str = "gs://state/addons/channel.yaml";

fn gcs(server: &Server) -> [(&'static str, &str); 3] {
    [("GOOGLE_BASE_URL", &server.url), ("GOOGLE_ALLOW_HTTP", "true"), ("GOOGLE_BEARER_TOKEN", "token")]
}

#[test]
fn azure_is_read_in_both_url_forms_and_names_its_failures() {
    let azurite = Azurite::start();
    azurite.put("state/my%20addons/channel.yaml", CHANNEL);
    azurite.put("state/my%20addons/team.yaml", MANIFEST);
    let read = |path: &str| validate(&format!("azureblob://{path}")).envs(azurite.env());

    assert_read(read("account/state/my addons/channel.yaml").env("AZURE_STORAGE_ACCOUNT", "").run());
    assert_read(read("state/my addons/channel.yaml").env("AZURE_STORAGE_ACCOUNT", Azurite::ACCOUNT).run());
    read("account/state/absent.yaml").run().fails().says("no such key");
    read("account/absent/channel.yaml").run().fails().says("container does not exist");
    read("account/state/channel.yaml").env("AZURE_STORAGE_KEY", "d3Jvbmc=").run().fails().says("access is denied");
    read("state/channel.yaml").run().fails().says("azureblob://ACCOUNT/CONTAINER/KEY");
}

#[test]
fn an_azure_signature_reaches_no_message() {
    let server = Server::start(|_| Reply::new(500, "down"));
    let variables = [("AZURE_STORAGE_ENDPOINT", &*server.url), ("AZURE_STORAGE_SAS_KEY", "sv=1&sig=hunter2")];
    validate("azureblob://account/state/channel.yaml").envs(variables).run().fails().says("500").never_says("hunter2");
    assert!(server.requests()[0].target.contains("sig=hunter2"));
}

#[test]
fn gcs_is_read_with_its_token_through_an_outage() {
    let server = flaky();
    assert_read(validate(GCS_URL).envs(gcs(&server)).run());
    assert!(server.requests().iter().all(|request| request.header("authorization") == Some("Bearer token")));
}

#[test]
fn gcs_takes_googles_emulator_variable() {
    let server = Server::start(files);
    let variables =
        [("STORAGE_EMULATOR_HOST", &*format!("127.0.0.1:{}", server.port)), ("GOOGLE_BEARER_TOKEN", "token")];
    assert_read(validate(GCS_URL).envs(gcs(&Server::start(|_| Reply::Reset))).envs(variables).run());
}

#[test]
fn each_gcs_failure_has_its_own_message() {
    for (status, body, words) in [
        (404, "<Code>NoSuchKey</Code>", "no such key"),
        (404, "<Code>NoSuchBucket</Code>", "does not exist"),
        (403, "", "storage.objects.get"),
        (401, "", "not accept the credentials"),
    ] {
        let server = Server::start(move |_| Reply::new(status, body));
        validate(GCS_URL).envs(gcs(&server)).run().fails().says(words);
        assert_eq!(server.requests().len(), 1);
    }
    validate(GCS_URL).envs(gcs(&Server::start(|_| cut_off()))).run().fails().says("cut off");
}

#[test]
fn an_idle_service_downloads_nothing_from_gcs() {
    let server = Server::start(files);
    assert_idle_passes_download_nothing(&server, GCS_URL, &gcs(&server));
}
