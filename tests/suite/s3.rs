//! S3: MinIO where a real store can show it, and a scripted server for what only Amazon does.

use std::fs;

use serde_json::json;

use crate::lab::{Call, Minio, Reply, Request, Server, TlsServer, scratch};
use crate::stores::{
    CHANNEL, MANIFEST, assert_idle_passes_download_nothing, assert_read, cut_off, files, flaky, validate,
};

const URL: &str = "s3://state/channel.yaml";
const NEXT_CENTURY: &str = "2100-01-01T00:00:00Z";

fn upload(folder: &str) -> &'static Minio {
    let minio = Minio::shared();
    minio.put(&format!("{folder}/channel.yaml"), CHANNEL);
    minio.put(&format!("{folder}/team.yaml"), MANIFEST);
    minio
}

/// Has every AWS service that the SDK may call be this server, which is also the proxy for anything else.
fn aws(url: &str, endpoint: &str) -> Call {
    let names = ["AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_STS", "AWS_ENDPOINT_URL_SSO", "HTTPS_PROXY"];
    validate(url).envs(names.map(|name| (name, endpoint)))
}

fn keys(id: &'static str, secret: &'static str) -> [(&'static str, &'static str); 2] {
    [("AWS_ACCESS_KEY_ID", id), ("AWS_SECRET_ACCESS_KEY", secret)]
}

fn signed(request: &Request, words: &str) -> bool {
    request.header("authorization").is_some_and(|signature| signature.contains(words))
}

fn refusal(status: u16, code: &str) -> Reply {
    Reply::new(status, format!("<Error><Code>{code}</Code><Message>no</Message></Error>"))
}

#[test]
fn compatible_stores_are_read_under_each_scheme() {
    let minio = upload("state/schemes");
    for scheme in ["s3", "do", "hos", "scw", "linode"] {
        assert_read(
            validate(&format!("{scheme}://state/schemes/channel.yaml")).envs(minio.env()).env("S3_REGION", "").run(),
        );
    }
    let without_endpoint = aws("do://state/schemes/channel.yaml", &minio.url).env("S3_ENDPOINT", "");
    without_endpoint.run().fails().says("needs S3_ENDPOINT");
}

#[test]
fn buckets_may_have_dots_and_keys_anything() {
    Minio::shared().create_bucket("state.example.org");
    for (folder, written) in [("a b+c", "a b+c"), ("a b+c", "a%20b%2Bc"), ("100%", "100%"), ("é#%41", "é#%41")] {
        let minio = upload(&format!("state.example.org/{folder}"));
        let call = aws(&format!("s3://state.example.org/{written}/channel.yaml"), &minio.url);
        assert_read(call.envs(keys(Minio::ACCESS_KEY, Minio::SECRET_KEY)).run());
    }
}

#[test]
fn each_failure_has_its_own_message() {
    let minio = Minio::shared();
    let read = |url: &str| validate(url).envs(minio.env());
    read("s3://state/absent.yaml").run().fails().says("the bucket state has no such key");
    read("s3://absent/channel.yaml").run().fails().says("the bucket absent does not exist");
    read(URL)
        .env("S3_SECRET_ACCESS_KEY", "hunter2")
        .run()
        .fails()
        .says("not accept the credentials")
        .never_says("hunter2");
    read(URL).env("S3_ACCESS_KEY_ID", "").run().fails().says("no credentials").says("S3_ACCESS_KEY_ID");
    aws(URL, &minio.url).run().fails().says("no AWS credentials").says("AWS_PROFILE");

    let strict = Server::start(|_| refusal(403, "AccessDenied"));
    aws(URL, &strict.url).envs(keys("id", "secret")).run().fails().says("access is denied").says("s3:GetObject");
    assert_eq!(strict.requests().len(), 1);
}

#[test]
fn a_bucket_in_another_region_is_found_once() {
    for (status, code) in [(301, "PermanentRedirect"), (400, "AuthorizationHeaderMalformed"), (403, "AccessDenied")] {
        let server = Server::start(move |request| match signed(request, "/ap-south-1/s3/") {
            true => files(request),
            false => refusal(status, code).header("x-amz-bucket-region", "ap-south-1"),
        });
        assert_read(aws(URL, &server.url).envs(keys("id", "secret")).env("AWS_REGION", "eu-west-1").run());
        let from_home: Vec<_> = server.requests().iter().map(|request| signed(request, "/eu-west-1/")).collect();
        assert_eq!(from_home, [true, false, false]);
    }
}

#[test]
fn a_region_that_only_head_bucket_names_is_found() {
    let server = Server::start(|request| match &*request.method {
        _ if signed(request, "/af-south-1/s3/") => files(request),
        "HEAD" => Reply::new(400, "").header("x-amz-bucket-region", "af-south-1"),
        _ => refusal(400, "IllegalLocationConstraintException"),
    });
    assert_read(aws(URL, &server.url).envs(keys("id", "secret")).env("AWS_PROFILE", "").run());
    assert_eq!(server.requests().len(), 4);
}

#[test]
fn a_ca_bundle_is_named_by_a_variable_or_a_profile() {
    let server = TlsServer::start(format!("HTTP/1.1 200 OK\r\nconnection: close\r\n\r\n{MANIFEST}"));
    let (dir, read) = (scratch(), || aws(URL, &server.url).envs(keys("id", "secret")));
    let config = dir.path().join("config");
    fs::write(&config, format!("[profile own]\nca_bundle = {}\n", server.ca_file().display())).unwrap();
    read().run().fails().says("certificate");
    assert_read(read().env("AWS_CA_BUNDLE", server.ca_file()).run());
    assert_read(read().env("AWS_CONFIG_FILE", &config).env("AWS_DEFAULT_PROFILE", "own").run());
    read().env("AWS_CA_BUNDLE", &config).run().fails().says("holds no certificate");
}

#[test]
fn a_compatible_store_is_not_asked_for_checksums() {
    let server = Server::start(files);
    let variables = [("S3_ENDPOINT", &*server.url), ("S3_ACCESS_KEY_ID", "id"), ("S3_SECRET_ACCESS_KEY", "secret")];
    assert_read(validate("linode://state/channel.yaml").envs(variables).run());
    assert!(server.requests().iter().all(|request| request.header("x-amz-checksum-mode").is_none()));
}

#[test]
fn an_instance_has_its_role_and_region_from_the_metadata_service() {
    let server = Server::start(|request| {
        match request.path().trim_start_matches("/latest/") {
        "api/token" => Reply::ok("session").header("x-aws-ec2-metadata-token-ttl-seconds", "21600"),
        "meta-data/placement/region" => Reply::ok("eu-north-1"),
        "meta-data/iam/security-credentials/" => Reply::ok("masters"),
        "meta-data/iam/security-credentials/masters" => Reply::ok(
            json!({"Code": "Success", "AccessKeyId": "node", "SecretAccessKey": "s", "Token": "t", "Expiration": NEXT_CENTURY})
                .to_string(),
        ),
        _ => files(request),
    }
    });
    let own_metadata = [("AWS_EC2_METADATA_SERVICE_ENDPOINT", &*server.url), ("AWS_EC2_METADATA_DISABLED", "false")];
    assert_read(aws(URL, &server.url).envs(own_metadata).run());
    let last = server.requests().pop().unwrap();
    assert!(signed(&last, "Credential=node/") && signed(&last, "/eu-north-1/"), "{last:?}");
}

#[test]
fn the_default_chain_finds_credentials_where_aws_documents_them() {
    let server = Server::start(|request| match request.path() {
        "/" => Reply::ok(format!(
            "<AssumeRoleWithWebIdentityResponse><AssumeRoleWithWebIdentityResult><Credentials>\
             <AccessKeyId>web</AccessKeyId><SecretAccessKey>s</SecretAccessKey><SessionToken>t</SessionToken>\
             <Expiration>{NEXT_CENTURY}</Expiration></Credentials>\
             <AssumedRoleUser><Arn>arn:aws:sts::1:assumed-role/a/b</Arn><AssumedRoleId>a</AssumedRoleId></AssumedRoleUser>\
             </AssumeRoleWithWebIdentityResult></AssumeRoleWithWebIdentityResponse>"
        )),
        "/container" => {
            let role =
                json!({"AccessKeyId": "container", "SecretAccessKey": "s", "Token": "t", "Expiration": NEXT_CENTURY});
            Reply::ok(role.to_string())
        }
        "/federation/credentials" => {
            let role =
                json!({"accessKeyId": "sso", "secretAccessKey": "s", "sessionToken": "t", "expiration": 1_u64 << 42});
            Reply::ok(json!({"roleCredentials": role}).to_string())
        }
        _ => files(request),
    });
    let home = scratch();
    let write = |path: &str, text: &str| {
        fs::create_dir_all(home.path().join(path).parent().unwrap()).unwrap();
        fs::write(home.path().join(path), text).unwrap();
        home.path().join(path).display().to_string()
    };
    let config = "[profile keys]\naws_access_key_id = profile\naws_secret_access_key = s\n\
                  [profile sso]\nsso_start_url = http://127.0.0.1/start\nsso_region = us-east-1\n\
                  sso_account_id = 1\nsso_role_name = reader\n";
    write(".aws/config", config);
    // The name is the SHA-1 of the start URL.
    let session = json!({"accessToken": "t", "expiresAt": NEXT_CENTURY}).to_string();
    write(".aws/sso/cache/2a76dd796461638ee53abbca9eb0f5261eca1108.json", &session);
    let (token, container) = (write("token", "t"), format!("{}/container", server.url));

    for (id, variables) in [
        ("profile", vec![("AWS_PROFILE", "keys")]),
        ("sso", vec![("AWS_PROFILE", "sso")]),
        ("web", vec![("AWS_WEB_IDENTITY_TOKEN_FILE", &token), ("AWS_ROLE_ARN", "arn:aws:iam::1:role/a")]),
        ("container", vec![("AWS_CONTAINER_CREDENTIALS_FULL_URI", &container)]),
    ] {
        assert_read(aws(URL, &server.url).env("HOME", home.path()).envs(variables).run());
        assert!(signed(&server.requests().pop().unwrap(), &format!("Credential={id}/")), "{id}");
    }
}

#[test]
fn disk_and_http_channels_load_no_cloud_credentials() {
    let (store, dir) = (Server::start(files), scratch());
    let (config, trace) = (dir.path().join("config"), dir.path().join("asked"));
    fs::write(&config, format!("[default]\ncredential_process = touch {}\n", trace.display())).unwrap();
    fs::write(dir.path().join("team.yaml"), MANIFEST).unwrap();
    let read = |url: &str| aws(url, &store.url).env("AWS_CONFIG_FILE", &config).in_dir(dir.path()).run();

    assert_read(read("team.yaml"));
    assert_read(read(&format!("{}/channel.yaml", store.url)));
    assert!(!trace.exists());
    read(URL).fails().says("AWS credentials");
    assert!(trace.exists());
}

#[test]
fn an_outage_is_retried_and_half_a_file_is_an_error() {
    let (flaky, broken) = (flaky(), Server::start(|_| cut_off()));
    assert_read(aws(URL, &flaky.url).envs(keys("id", "secret")).run());
    aws(URL, &broken.url).envs(keys("id", "secret")).run().fails().says("cut off");
}

#[test]
fn an_idle_service_downloads_nothing() {
    let server = Server::start(files);
    let variables = [("S3_ENDPOINT", &*server.url), ("S3_ACCESS_KEY_ID", "id"), ("S3_SECRET_ACCESS_KEY", "secret")];
    assert_idle_passes_download_nothing(&server, URL, &variables);
}

#[test]
fn no_token_is_shown_even_if_a_server_or_a_program_prints_it() {
    const TOKEN: &str = "hunter2-hunter2";
    let server = Server::start(|request| {
        let echo = format!("{:?} {}", request.header("x-amz-security-token"), String::from_utf8_lossy(&request.body));
        let error = format!("<Error><Code>Bad</Code><Message>no {}</Message></Error>", echo.replace('&', " "));
        Reply::new(400, if request.path() == "/" { format!("<ErrorResponse>{error}</ErrorResponse>") } else { error })
    });
    let dir = scratch();
    let (token, config) = (dir.path().join("token"), dir.path().join("config"));
    fs::write(&token, TOKEN).unwrap();
    fs::write(&config, format!("[default]\ncredential_process = cat {} absent >&2\n", token.display())).unwrap();
    let read = || aws(URL, &server.url);
    for call in [
        read().envs(keys("id", "secret")).env("AWS_SESSION_TOKEN", TOKEN),
        read().env("AWS_WEB_IDENTITY_TOKEN_FILE", &token).env("AWS_ROLE_ARN", "arn:aws:iam::1:role/a"),
        read().env("AWS_CONFIG_FILE", &config),
    ] {
        call.run().fails().never_says("hunter2");
    }
}
