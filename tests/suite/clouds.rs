//! Azure against its emulator, and Google Cloud Storage against a scripted server.

use std::fs;

use serde_json::{Value, json};

use crate::lab::{Azurite, Call, Relay, Reply, Request, Server, TlsServer, scratch, script};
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
    assert_read(read("account/state/my addons/channel.yaml").env("AZURE_STORAGE_ACCOUNT", Azurite::ACCOUNT).run());
    read("other/state/channel.yaml")
        .env("AZURE_STORAGE_ACCOUNT", Azurite::ACCOUNT)
        .run()
        .fails()
        .says("unset that variable");
    let settings =
        format!("AccountName={};AccountKey={};BlobEndpoint={};", Azurite::ACCOUNT, Azurite::KEY, azurite.url);
    assert_read(
        validate("azureblob://account/state/my addons/channel.yaml")
            .env("AZURE_STORAGE_CONNECTION_STRING", settings)
            .run(),
    );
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

/// Gives a token for any request to a path with `token` in it, and files to those who show that token.
fn with_tokens(request: &Request) -> Reply {
    if request.path().contains("token") {
        let token =
            json!({"access_token": "granted", "token_type": "Bearer", "expires_in": 3600, "expires_on": "4102444800"});
        return Reply::ok(token.to_string());
    }
    if request.header("authorization") == Some("Bearer granted") { files(request) } else { Reply::new(401, "") }
}

/// What each request for a token had in its URL and body.
fn token_requests(server: &Server) -> Vec<String> {
    let asked = server.requests().into_iter().filter(|request| request.path().contains("token"));
    asked.map(|request| format!("{} {}", request.target, String::from_utf8_lossy(&request.body))).collect()
}

fn on_gce(server: &Server) -> Call {
    validate(GCS_URL).env("GOOGLE_BASE_URL", &server.url).env("GCE_METADATA_HOST", format!("127.0.0.1:{}", server.port))
}

fn rsa_key() -> String {
    Call::of("openssl", &["genrsa", "2048"]).run().succeeds().stdout
}

#[test]
fn gcs_takes_each_kind_of_googles_credentials_and_asks_for_one_token() {
    let dir = scratch();
    fs::write(dir.path().join("subject"), "from-a-file").unwrap();
    let program = json!({"version": 1, "success": true, "token_type": "urn:ietf:params:oauth:token-type:jwt", "id_token": "from-a-program"});
    let program = script(dir.path(), "program", &format!("echo '{program}'"));
    let federated = |source: Value| {
        json!({"type": "external_account", "audience": "//example.org/pool", "token_url": "URL",
               "subject_token_type": "urn:ietf:params:oauth:token-type:jwt", "credential_source": source})
    };
    for (file, words) in [
        (Value::Null, "/computeMetadata/v1/instance/service-accounts/default/token"),
        (
            json!({"type": "service_account", "client_email": "a@example.org", "private_key": rsa_key(), "token_uri": "URL"}),
            "assertion=ey",
        ),
        (federated(json!({"file": dir.path().join("subject")})), "from-a-file"),
        (federated(json!({"executable": {"command": program}})), "from-a-program"),
    ] {
        let server = Server::start(with_tokens);
        let path = if file.is_null() { "".into() } else { dir.path().join("credentials.json") };
        let text = file.to_string().replace("\"URL\"", &format!("\"{}/token\"", server.url));
        fs::write(dir.path().join("credentials.json"), format!("\u{feff}{text}\r\n")).unwrap();
        let call = on_gce(&server).env("GOOGLE_APPLICATION_CREDENTIALS", path);
        assert_read(call.env("GOOGLE_EXTERNAL_ACCOUNT_ALLOW_EXECUTABLES", "1").run());
        let asked = token_requests(&server);
        assert!(asked.len() == 1 && asked[0].contains(words), "{asked:?}");
    }
}

#[test]
fn broken_google_credentials_are_named_and_never_quoted_or_passed_over() {
    let server =
        Server::start(|request| Reply::new(400, json!({"error": String::from_utf8_lossy(&request.body)}).to_string()));
    let (dir, url) = (scratch(), format!("{}/token", server.url));
    let file = dir.path().join("credentials.json");
    fs::write(dir.path().join("subject"), "hunter2").unwrap();
    let read = || on_gce(&server).env("GOOGLE_APPLICATION_CREDENTIALS", &file).run().fails().never_says("hunter2");
    read().says("credentials.json: there is no such file");
    for (contents, words) in [
        (json!("hunter2"), "not a JSON object"),
        (json!({"type": "hunter2"}), "no usable credentials"),
        (
            json!({"type": "service_account", "client_email": "a", "private_key": "hunter2", "token_uri": url}),
            "private key",
        ),
        (
            json!({"type": "external_account", "audience": "a", "token_url": url, "subject_token_type": "b",
                   "credential_source": {"file": dir.path().join("subject")}}),
            "no usable credentials",
        ),
    ] {
        fs::write(&file, contents.to_string()).unwrap();
        read().says(words);
    }
    assert!(server.requests().iter().all(|request| request.path() == "/token"));
}

#[test]
fn a_token_that_never_expires_is_taken() {
    let server = Server::start(|request| match request.path().contains("token") {
        true => Reply::ok(json!({"access_token": "granted", "expires_in": 1_u64 << 62}).to_string()),
        false => with_tokens(request),
    });
    assert_read(on_gce(&server).run());
}

#[test]
fn azure_takes_each_kind_of_identity() {
    let dir = scratch();
    fs::write(dir.path().join("subject"), "from-a-file").unwrap();
    let subject = dir.path().join("subject").display().to_string();
    for (variable, words) in [
        (("AZURE_STORAGE_KEY", ""), "client_id=app"),
        (("AZURE_CLIENT_SECRET", "word"), "client_secret=word"),
        (("AZURE_FEDERATED_TOKEN_FILE", &subject), "client_assertion=from-a-file"),
    ] {
        let server = Server::start(with_tokens);
        let principal = [("AZURE_TENANT_ID", "tenant"), ("AZURE_CLIENT_ID", "app"), variable];
        assert_read(on_azure(&server, &format!("{}/token", server.url)).envs(principal).run());
        let asked = token_requests(&server);
        assert!(asked.len() == 1 && asked[0].contains(words), "{asked:?}");
    }
}

#[test]
fn azure_takes_a_client_certificate_in_the_public_cloud_only() {
    let (store, dir) = (Server::start(with_tokens), scratch());
    let login = TlsServer::start("HTTP/1.1 200 OK\r\n\r\n{\"access_token\": \"granted\", \"expires_in\": 3600}".into());
    let relay = Relay::start("http", login.port);
    let certificate = dir.path().join("client.pem");
    let self_signed = ["req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=a", "-keyout", "-"];
    fs::write(&certificate, Call::of("openssl", &self_signed).run().succeeds().stdout).unwrap();
    let read = || {
        let principal = [("AZURE_TENANT_ID", "tenant"), ("AZURE_CLIENT_ID", "app"), ("HTTPS_PROXY", &relay.address)];
        let call = on_azure(&store, &store.url).envs(principal).env("SSL_CERT_FILE", login.ca_file());
        call.env("AZURE_CLIENT_CERTIFICATE_PATH", &certificate)
    };
    read().run().fails().says("AZURE_AUTHORITY_HOST");
    assert_eq!(relay.seen().len(), 0);
    assert_read(read().env("AZURE_AUTHORITY_HOST", "").run());
}

/// The server is also the proxy, so that no request can leave this machine.
fn on_azure(server: &Server, identity: &str) -> Call {
    let endpoints = [
        ("AZURE_STORAGE_ENDPOINT", &*server.url),
        ("AZURE_AUTHORITY_HOST", &server.url),
        ("IDENTITY_ENDPOINT", identity),
    ];
    validate("azureblob://account/state/channel.yaml").envs(endpoints).env("HTTPS_PROXY", &server.url)
}

#[test]
fn without_a_managed_identity_azures_command_line_is_asked() {
    let (server, dir) = (Server::start(with_tokens), scratch());
    let read = || on_azure(&server, &format!("{}/none", server.url)).env("PATH", dir.path()).run();
    read().fails().says("managed identity: it answered 401").says("cannot run az");
    script(dir.path(), "az", r#"echo '{"accessToken": "granted", "tokenType": "Bearer", "expires_on": 4102444800}'"#);
    assert_read(read());
}
