//! `needsPKI`: a CA in a Secret, and a cert-manager Issuer for it. Neither is ever overwritten.

use base64::prelude::{BASE64_STANDARD, Engine as _};
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, IsCa, KeyPair, KeyUsagePurpose, RsaKeySize,
};
use serde_json::{Value, json};
use time::{Duration, OffsetDateTime};
use tokio::time::{Instant, sleep};

use crate::channel::Addon;
use crate::cluster::{Api, Call, Class, HOME, PRUNE_ANNOTATION, SECRETS, escaped};
use crate::engine::install::apply::{BRIEFLY, FIRST_PAUSE, LONGEST_PAUSE, PATIENTLY};
use crate::engine::model::context::Context;
use crate::engine::model::refusal::Refusal;
use crate::error::{Error, ErrorKind};
use crate::identity::ObjectRef;
use crate::ownership::BOOKKEEPER;
use crate::report::{Action, AddonReport, Event, ObjectReport};

const ISSUERS: &str = "/apis/cert-manager.io/v1/namespaces/kube-system/issuers";

/// What became of an addon's PKI.
pub(crate) struct Made {
    pub addon: String,
    objects: Vec<ObjectReport>,
}

impl Made {
    pub fn error(&self) -> Option<&Error> {
        self.objects.iter().find_map(|object| object.error.as_ref())
    }

    pub fn add_to(self, report: &mut AddonReport) {
        self.error().into_iter().for_each(|error| report.fail(error.clone()));
        report.objects.extend(self.objects);
    }
}

/// If the server does not tell, it counts as due, and making it then says what is wrong.
pub(crate) async fn is_due(api: &Api, addon: &Addon) -> bool {
    if !addon.needs_pki || addon.fault.is_some() {
        return false;
    }
    let (secret, issuer) =
        (format!("{SECRETS}/{}-ca", escaped(&addon.name)), format!("{ISSUERS}/{}", escaped(&addon.name)));
    !matches!(tokio::join!(api.metadata(&secret), api.metadata(&issuer)), (Ok(Some(_)), Ok(Some(_))))
}

pub(crate) async fn ensure(cx: &Context<'_>, addon: &str) -> Made {
    let secret = ObjectRef::new("v1", "Secret", Some(HOME), &format!("{addon}-ca"));
    let issuer = ObjectRef::new("cert-manager.io/v1", "Issuer", Some(HOME), addon);
    let name = addon.to_owned();
    let ca = async move {
        let generated = tokio::task::spawn_blocking(move || authority(&name).map_err(|error| error.to_string())).await;
        let failed = |reason| Error::new(ErrorKind::Config, format!("cannot make a CA: {reason}"));
        generated.unwrap_or_else(|error| Err(error.to_string())).map_err(|reason| Refusal::Final(failed(reason)))
    };
    let mut objects = vec![create_if_missing(cx, SECRETS, &secret, ca).await];
    if objects[0].error.is_none() {
        let body = json!({"spec": {"ca": {"secretName": secret.name}}});
        objects.push(create_if_missing(cx, ISSUERS, &issuer, std::future::ready(Ok(body))).await);
    }
    objects.iter().for_each(|report| cx.emit(Event::ObjectFinished { addon, report }));
    Made { addon: addon.into(), objects }
}

async fn create_if_missing(
    cx: &Context<'_>,
    collection: &str,
    id: &ObjectRef,
    body: impl Future<Output = Result<Value, Refusal>>,
) -> ObjectReport {
    let outcome = async {
        if cx.api.metadata(&format!("{collection}/{}", escaped(&id.name))).await?.is_some() {
            return Ok(Action::Unchanged);
        }
        let mut object = body.await?;
        (object["apiVersion"], object["kind"]) = (id.api_version.as_str().into(), id.kind.as_str().into());
        object["metadata"] = json!({"name": id.name, "annotations": {PRUNE_ANNOTATION: "false"}});
        let patience = if cx.discovery.is_redefined(id.group_kind()) { PATIENTLY } else { BRIEFLY };
        let (give_up, mut pause) = (Instant::now() + patience, FIRST_PAUSE);
        loop {
            let refusal = match cx.api.send(Call::create(collection, &object, BOOKKEEPER).metadata_only()).await {
                Err(failure) if failure.class == Class::NotFound => Refusal::NotServed,
                Err(failure) if failure.class != Class::AlreadyExists => failure.into(),
                _ => return Ok(Action::Created),
            };
            if !refusal.may_pass() || Instant::now() > give_up {
                return Err(refusal);
            }
            cx.api.unless_cancelled(sleep(pause)).await?;
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
    };
    outcome.await.map_or_else(
        |refusal: Refusal| ObjectReport::failed(id, refusal.into_error(id)),
        |action| ObjectReport::new(id, action),
    )
}

/// The body of a TLS Secret with a new self-signed CA, as kOps makes it.
fn authority(name: &str) -> Result<Value, rcgen::Error> {
    let key = KeyPair::generate_rsa_for(&rcgen::PKCS_RSA_SHA256, RsaKeySize::_2048)?;
    let mut params = CertificateParams::new([name.to_owned()])?;
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, name);
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    let now = OffsetDateTime::now_utc();
    (params.not_before, params.not_after) = (now - Duration::hours(48), now + Duration::days(3650));
    let (certificate, key) =
        (BASE64_STANDARD.encode(params.self_signed(&key)?.pem()), BASE64_STANDARD.encode(key.serialize_pem()));
    Ok(json!({"type": "kubernetes.io/tls", "data": {"tls.crt": certificate, "tls.key": key}}))
}
