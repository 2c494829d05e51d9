//! Where channels and manifests come from.

use std::fs;

use crate::lab::{Case, Minio, Server};

#[test]
fn a_channel_may_be_a_file_url_a_path_or_an_http_url() {
    let case = Case::new();
    let server = Server::files(case.dir());
    let absolute = case.dir().join("channel.yaml").display().to_string();
    for location in [case.url.clone(), absolute, "channel.yaml".into(), format!("{}/channel.yaml", server.url)] {
        let addon = case.publish(case.addon(&[&case.config_map("settings", &location)]));
        case.run(&["apply", "channel", &location, "--yes"]).succeeds();
        assert!(case.is_recorded(&addon), "{location}");
    }
}

#[test]
fn a_manifest_may_be_a_url_or_a_path_that_leaves_the_folder() {
    let case = Case::new();
    let server = Server::files(case.dir());
    let [by_url, by_path] =
        ["by-url", "by-path"].map(|name| case.addon(&[&case.config_map(name, "x")]).with("name", name));
    case.publish_all(&[&by_url, &by_path]);
    let channel = fs::read_to_string(case.dir().join("channel.yaml")).unwrap();
    let channel = channel.replace(by_url.path(), &format!("{}/{}", server.url, by_url.path()));
    case.write("nested/channel.yaml", channel.replace(by_path.path(), &format!("../{}", by_path.path())));

    case.run(&["apply", "channel", "nested/channel.yaml", "--yes"]).succeeds();

    assert!(case.is_recorded(&by_url) && case.is_recorded(&by_path));
    assert_eq!(server.requests().len(), 1);
}

#[test]
fn every_s3_scheme_reads_from_the_store_at_s3_endpoint() {
    let minio = Minio::shared();
    let mut case = Case::new();
    for scheme in ["s3", "do", "hos", "scw", "linode"] {
        let addon = case.publish(case.addon(&[&case.config_map("settings", scheme)]));
        minio.upload(case.dir(), &format!("state/{}/addons", case.ns));
        case.url = format!("{scheme}://state/{}/addons/channel.yaml", case.ns);

        case.apply_call(&[]).envs(minio.env()).env("S3_REGION", "").run().succeeds();

        assert!(case.is_recorded(&addon), "{scheme}");
        assert_eq!(case.record().unwrap()["channel"], case.url);
    }
}

#[test]
fn a_location_that_cannot_be_read_is_refused_by_name() {
    let case = Case::new();
    for (url, words) in [("do://state/channel.yaml", "S3_ENDPOINT"), ("swift://state/channel.yaml", "swift")] {
        let output = case.call(&["apply", "channel", url, "--yes"]).env("S3_ENDPOINT", "").run();
        assert_ne!(output.says(words).code, Some(0));
    }
}

#[test]
fn several_channels_are_applied_and_each_record_names_its_own() {
    let case = Case::new();
    let urls = ["first", "second"].map(|name| {
        case.write_channel(&format!("{name}.yaml"), &[&case.addon(&[&case.config_map(name, "x")]).with("name", name)])
    });
    case.run(&["apply", "channel", "--yes", &urls[0], &urls[1]]).succeeds();
    assert_eq!(["first", "second"].map(|name| case.record_of("kube-system", name).unwrap()["channel"].clone()), urls);
}
