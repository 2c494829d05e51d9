//! `--verify-key`, with signatures from the real cosign.

use std::fs;
use std::path::Path;

use addon_channels::{ApplyOptions, Channel, Engine, ErrorKind, Kubeconfig, VerifyKey};
use serde_json::json;

use crate::lab::{Call, Case, Fault, Output, Server, block_on, free_port, lease, programs, scratch, until};
use crate::stores::{MANIFEST, assert_read};

pub const TRUST: &str = "--verify-key=ours.pub";
const COSIGN_3: &str = "3.0.4";

fn cosign(version: &str, dir: &Path, args: &str) -> Output {
    let call = Call::of(programs::pinned("cosign", version), &args.split(' ').collect::<Vec<_>>());
    // Should it ever try to reach Sigstore, it gets no further than this.
    call.env("HTTPS_PROXY", format!("127.0.0.1:{}", free_port()))
        .env("COSIGN_PASSWORD", "")
        .in_dir(dir)
        .run()
        .succeeds()
}

/// Signs `file` with `KEY.key`, which is made if it is missing.
pub fn sign(dir: &Path, key: &str, file: &str) {
    if !dir.join(format!("{key}.key")).exists() {
        cosign(COSIGN_3, dir, &format!("generate-key-pair --output-key-prefix={key}"));
    }
    let offline = "--use-signing-config=false --tlog-upload=false";
    cosign(COSIGN_3, dir, &format!("sign-blob --yes --key={key}.key {offline} --bundle={file}.sigstore.json {file}"));
}

pub fn channel_file(case: &Case) -> &str {
    case.url.rsplit('/').next().unwrap()
}

fn validate(dir: &Path, location: &str) -> Output {
    Call::new(&["validate", location, "--output=json", TRUST]).in_dir(dir).run()
}

#[test]
fn what_the_key_did_not_sign_changes_nothing() {
    let case = Case::new();
    let (old, file) = (case.config_map("old", "one"), channel_file(&case));
    let first = case.publish(case.addon(&[&old]).pruning(&["ConfigMap"]));
    sign(case.dir(), "ours", file);
    case.apply(&[TRUST]);

    let refused = |words: &str| {
        let writes = case.writes_during(|| case.try_apply(&[TRUST, "--reapply"]).fails().says(words));
        assert!(writes.is_empty() && case.is_recorded(&first), "{writes:?}");
    };
    case.publish(case.addon(&[&case.config_map("new", "two")]).pruning(&["ConfigMap"]));
    refused("is for other contents");
    sign(case.dir(), "theirs", file);
    refused("not made with the trusted key");
    for junk in ["", "{}", "<html>"] {
        case.write(&format!("{file}.sigstore.json"), junk);
        refused("is not one that `cosign sign-blob` wrote");
    }
    fs::remove_file(case.dir().join(format!("{file}.sigstore.json"))).unwrap();
    refused("needs a signature");
    case.write(file, "");
    refused("needs a signature");
}

#[test]
fn a_signature_reaches_the_manifests_only_through_their_hashes() {
    let case = Case::new();
    let settings = case.config_map("settings", "one");
    let addon = case.publish(case.addon(&[&settings]));
    sign(case.dir(), "ours", channel_file(&case));
    case.write(addon.path(), case.config_map("settings", "forged").to_string());
    case.try_apply(&[TRUST, "--verify-hashes=false"]).fails().says("but its channel gives");

    let sibling = case.sibling();
    let loose = sibling.addon(&[&sibling.config_map("settings", "one")]).with("manifestHash", "2");
    case.publish_all(&[&addon, &loose]);
    sign(case.dir(), "ours", channel_file(&case));
    case.try_apply(&[TRUST]).fails().says(&format!("the manifestHash of {} is no SHA-256", sibling.name));
    assert!(!case.api.exists(&settings));
}

#[test]
fn every_command_that_reads_a_channel_verifies_it() {
    let case = Case::new();
    case.converge(&[&case.config_map("settings", "one")]);
    sign(case.dir(), "ours", channel_file(&case));
    for is_signed in [true, false] {
        for command in ["apply channel", "diff", "status", "validate", "images"] {
            let call = case.call(&command.split(' ').collect::<Vec<_>>()).args(&[&case.url]);
            let output = call.env("CHANNELS_VERIFY_KEY", "ours.pub").run();
            assert_eq!(
                (output.code == Some(0), !output.text().contains("signature")),
                (is_signed, is_signed),
                "{output}"
            );
        }
        sign(case.dir(), "theirs", channel_file(&case));
    }
}

#[test]
fn the_service_takes_a_new_key_without_a_restart_and_never_goes_on_without_one() {
    let case = Case::new();
    let addon = case.publish(case.addon(&[&case.config_map("settings", "one")]));
    sign(case.dir(), "old", channel_file(&case));
    sign(case.dir(), "new", channel_file(&case));
    let key = |name: &str| fs::read_to_string(case.dir().join(name)).unwrap();
    let service = case.serve(&[TRUST]);
    service.wait_unready("cannot verify signatures with ours.pub");
    case.write("ours.pub", key("old.pub"));
    service.wait_unready("trusted key");
    assert!(!case.is_recorded(&addon));
    case.write(
        "ours.pub",
        format!("\u{feff}{}\n# The next key\n{}", key("old.pub"), key("new.pub")).replace('\n', "\r\n"),
    );
    service.wait_ready();
    assert!(case.is_recorded(&addon));
}

#[test]
fn the_library_tells_a_bad_signature_by_its_kind() {
    let case = Case::new();
    case.publish(case.addon(&[&case.config_map("settings", "one")]));
    sign(case.dir(), "theirs", channel_file(&case));
    sign(case.dir(), "ours", channel_file(&case));
    let key = |name: &str| VerifyKey::from_file(case.dir().join(name)).unwrap();
    block_on(async {
        let engine =
            Engine::connect(&Kubeconfig::new().path(case.kubeconfig())).await.unwrap().verify_key(key("theirs.pub"));
        let report = engine.apply(&[Channel::url(&case.url)], &ApplyOptions::new()).await;
        assert_eq!(report.errors[0].kind(), ErrorKind::Signature);
        let with_own_key = Channel::url(&case.url).verify_key(key("ours.pub"));
        assert_eq!(engine.apply(&[with_own_key], &ApplyOptions::new()).await.failures().count(), 0);
    });
}

#[test]
fn both_versions_of_cosign_sign_with_each_kind_of_key() {
    for (generate, algorithm) in [
        ("EC -pkeyopt ec_paramgen_curve:P-256", "ecdsa-sha2-256-nistp256"),
        ("EC -pkeyopt ec_paramgen_curve:P-384", "ecdsa-sha2-384-nistp384"),
        ("EC -pkeyopt ec_paramgen_curve:P-521", "ecdsa-sha2-512-nistp521"),
        ("RSA", "rsa-sign-pkcs1-2048-sha256"),
    ] {
        let folder = scratch();
        let dir = folder.path();
        fs::write(dir.join("a.yaml"), MANIFEST).unwrap();
        Call::of("sh", &["-c", &format!("openssl genpkey -out key.pem -algorithm {generate}")])
            .in_dir(dir)
            .run()
            .succeeds();
        cosign(COSIGN_3, dir, "import-key-pair --key=key.pem --output-key-prefix=ours");
        let cosign_3 =
            format!("--use-signing-config=false --signing-algorithm={algorithm} --bundle=a.yaml.sigstore.json");
        let ways = [
            ("2.6.0", "--output-signature=a.yaml.sig"),
            ("2.6.0", "--bundle=a.yaml.sigstore.json"),
            (COSIGN_3, &cosign_3),
        ];
        for (version, flags) in ways {
            cosign(version, dir, &format!("sign-blob --yes --key=ours.key --tlog-upload=false {flags} a.yaml"));
            assert_read(validate(dir, "a.yaml"));
        }
        fs::write(dir.join("a.yaml"), format!("{MANIFEST} ")).unwrap();
        validate(dir, "a.yaml").fails().says("signature");
    }
}

#[test]
fn a_built_channel_is_signed_in_its_folder_and_read_from_the_web() {
    let dir = scratch();
    fs::write(dir.path().join("team.yaml"), MANIFEST).unwrap();
    let build = || Call::new(&["build", "."]).in_dir(dir.path()).run().succeeds();
    build();
    sign(dir.path(), "ours", "channel.yaml");
    build().says("is up to date");
    let server = Server::files(dir.path());
    assert_read(validate(dir.path(), &format!("{}/channel.yaml?ref=main", server.url)));
    assert_eq!(server.requests()[1].target, "/channel.yaml.sigstore.json?ref=main");

    for (key, words) in [("ours.key", "a private key"), ("team.yaml", "no public key"), ("absent", "no such file")] {
        Call::new(&["images", "channel.yaml", "--verify-key", key]).in_dir(dir.path()).run().fails().says(words);
    }
    Call::new(&["images", "channel.yaml", "--verify-key="]).in_dir(dir.path()).run().exits(2);
}

#[test]
fn an_unfinished_release_is_carried_on_only_if_the_key_signed_it() {
    for signer in ["theirs", "ours"] {
        let case = Case::new();
        let (old, new, file) = (case.config_map("old", "one"), case.config_map("new", "two"), channel_file(&case));
        case.converge(&[&old]);
        case.publish(case.addon(&[&new]).pruning(&["ConfigMap"]));
        sign(case.dir(), "ours", file);
        sign(case.dir(), signer, file);
        let proxy =
            case.proxy(|request| (request.is_write() && request.path().ends_with("/new")).then_some(Fault::Hang));
        let trust = format!("--verify-key={signer}.pub");
        let mut first = case.apply_call(&[&trust]).env("KUBECONFIG", &proxy.kubeconfig).start();
        until("the upgrade has begun", || case.run(&["history", &case.name]).text().contains("unfinished"));
        first.signal("KILL").wait();
        case.api.delete(&lease());

        case.publish_all(&[]);
        sign(case.dir(), "ours", file);
        let output = case.try_apply(&[TRUST]);
        let is_signed = signer == "ours";
        assert_eq!([case.api.exists(&new), !case.api.exists(&old)], [is_signed; 2], "{output}");
        assert_eq!(output.text().contains("the key has not signed it"), !is_signed);
    }
}

#[test]
fn nothing_is_pruned_while_the_channel_of_an_addon_that_kops_installed_cannot_be_verified() {
    let case = Case::new();
    let (other, object) = (case.sibling(), case.config_map("shared", "one"));
    case.converge(&[&object]);
    let theirs = other.publish(other.addon(&[&object]));
    other.set_record(json!({"channel": other.url, "manifestHash": theirs.hash(), "systemGeneration": 1}));
    case.publish(case.addon(&[&case.config_map("new", "two")]).pruning(&["ConfigMap"]));
    sign(case.dir(), "ours", channel_file(&case));
    case.try_apply(&[TRUST]).fails().says("deleting is put off").says("needs a signature");
    assert!(case.api.exists(&object));
}
