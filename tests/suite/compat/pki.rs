//! `needsPKI`.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::lab::{Call, Case, merged, reference};

const DAY: u64 = 24 * 60 * 60;

fn issuer_crd(case: &Case) -> Value {
    case.crd_in("cert-manager.io", "Issuer", &["v1"])
}

fn secret_and_issuer(case: &Case) -> [Value; 2] {
    [
        reference("v1", "Secret", "kube-system", &format!("{}-ca", case.name)),
        reference("cert-manager.io/v1", "Issuer", "kube-system", &case.name),
    ]
}

#[test]
fn the_authority_is_what_kops_would_make() {
    let case = Case::new();
    case.release(case.addon(&[&issuer_crd(&case)]).with("needsPKI", true));

    let [secret, issuer] = secret_and_issuer(&case).map(|object| case.api.live(&object));
    assert_eq!(issuer["spec"], json!({"ca": {"secretName": secret["metadata"]["name"]}}));
    assert_eq!(secret["type"], "kubernetes.io/tls");
    for key in ["tls.crt", "tls.key"] {
        case.write(key, BASE64_STANDARD.decode(secret["data"][key].as_str().unwrap()).unwrap());
    }
    let openssl = |line: &str| Call::of("openssl", &line.split(' ').collect::<Vec<_>>()).in_dir(case.dir()).run();
    let text = openssl("x509 -in tls.crt -noout -text -nameopt compat").succeeds();
    let text = text.says("rsaEncryption").says("(2048 bit)").says("CA:TRUE").says("Certificate Sign");
    text.says(&format!("CN={}", case.name)).says(&format!("DNS:{}", case.name));
    assert_eq!(
        openssl("x509 -in tls.crt -noout -pubkey").stdout,
        openssl("pkey -in tls.key -pubout").succeeds().stdout
    );

    let now = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs();
    let valid_at =
        |time| openssl(&format!("verify -attime {time} -check_ss_sig -CAfile tls.crt tls.crt")).code == Some(0);
    let times = [now - 2 * DAY - 3600, now - 2 * DAY + 3600, now + 3640 * DAY, now + 3660 * DAY];
    assert_eq!(times.map(valid_at), [false, true, true, false]);
}

#[test]
fn only_what_is_missing_is_made_and_the_addon_is_not_applied_again() {
    let case = Case::new();
    case.api.install_crd(&issuer_crd(&case), "test");
    let settings = case.config_map("settings", "x");
    case.release(case.addon(&[&settings]).with("needsPKI", true));
    let [secret, issuer] = secret_and_issuer(&case);
    case.api.patch(&issuer, "operator", json!({"spec": {"ca": {"secretName": "their-own"}}}));
    case.api.delete(&settings);

    for (missing, kept) in [(&secret, &issuer), (&issuer, &secret)] {
        let before = case.api.live(kept);
        case.api.delete(missing);
        assert_eq!(case.apply(&[]).rows()[1].last(), Some(&"yes"));
        assert!(case.api.exists(missing) && !case.api.exists(&settings));
        assert_eq!(case.api.live(kept), before);
    }
    case.apply(&[]).says("No update required");
}

#[test]
fn it_is_made_even_if_the_apply_fails() {
    let case = Case::new();
    case.api.install_crd(&issuer_crd(&case), "test");
    case.publish(case.addon(&[&case.config_map("Bad_Name", "x")]).with("needsPKI", true));
    case.try_apply(&[]).fails().never_says("PRIVATE KEY");
    assert!(secret_and_issuer(&case).iter().all(|object| case.api.exists(object)));
}

#[test]
fn without_cert_manager_the_pass_fails_and_keeps_the_secret_that_it_found() {
    let case = Case::new();
    let [secret, _] = secret_and_issuer(&case);
    let theirs = case.api.create(&merged(&secret, json!({"stringData": {"tls.crt": "their own"}})), "operator");
    case.publish(case.addon(&[&case.config_map("settings", "x")]).with("needsPKI", true));
    case.try_apply(&[]).fails().says("Issuer");
    assert_eq!(case.api.live(&secret), theirs);
}
