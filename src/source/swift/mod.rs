//! OpenStack Swift, with Keystone for its tokens.

mod keystone;
mod login;

use std::sync::Arc;

use bytes::Bytes;
use http::{Response, StatusCode};
use tokio::sync::Mutex;

use self::keystone::{SwiftSession, log_in};
use self::login::Login;
use crate::manifest::MAX_FILE_BYTES;
use crate::net::{Proxies, Trust};
use crate::settings::is_on;
use crate::source::http::{Http, file_in, get_changed, object_url, refused, with_header};
use crate::source::reply::{ReadFailure, StoreReply};

pub(super) struct Swift {
    http: Http,
    login: Login,
    session: Mutex<Option<Arc<SwiftSession>>>,
}

impl Swift {
    pub async fn new() -> Result<Self, ReadFailure> {
        let login = Login::find().await?;
        let trust = if is_on("KOPS_OS_TLS_INSECURE_SKIP_VERIFY") || login.skips_verification() {
            Trust::Anyone
        } else {
            Trust::system_and("OS_CACERT", login.get(&["cacert"]).map(String::from)).map_err(ReadFailure::config)?
        };
        // No proxy, as in kOps. Existing NO_PROXY settings therefore do not list OpenStack, and an egress proxy may not
        // reach it.
        Ok(Self { http: Http::new(Proxies::Direct, trust)?, login, session: Mutex::default() })
    }

    pub async fn get(&self, container: &str, key: &str, etag: Option<&str>) -> Result<StoreReply, ReadFailure> {
        let read = async {
            let session = self.session_after(None).await?;
            let mut response = self.request(&session, container, key, etag).await?;
            if response.status() == StatusCode::UNAUTHORIZED {
                let session = self.session_after(Some(&session)).await?;
                response = self.request(&session, container, key, etag).await?;
            }
            file_in(&response).unwrap_or_else(|| Err(explain(response.status())))
        };
        match read.await {
            Err(failure) if failure.is_about_a_certificate() => Err(failure.with_hint(
                "Name the cloud's CA in OS_CACERT. kOps before 1.35 verified no certificate here; \
                 KOPS_OS_TLS_INSECURE_SKIP_VERIFY=true does the same",
            )),
            Err(failure) if failure.is_transient => {
                Err(failure.with_hint("Check the address and the network. No proxy is used for OpenStack"))
            }
            outcome => outcome,
        }
    }

    /// The current session, or a new one if there is none or it is the `refused` one. If several reads have the same
    /// token rejected, only the first logs in again.
    async fn session_after(&self, refused: Option<&Arc<SwiftSession>>) -> Result<Arc<SwiftSession>, ReadFailure> {
        let mut current = self.session.lock().await;
        if let Some(session) = &*current
            && !refused.is_some_and(|refused| Arc::ptr_eq(session, refused))
        {
            return Ok(session.clone());
        }
        Ok(current.insert(Arc::new(log_in(&self.http, &self.login).await?)).clone())
    }

    async fn request(
        &self,
        session: &SwiftSession,
        container: &str,
        key: &str,
        etag: Option<&str>,
    ) -> Result<Response<Bytes>, ReadFailure> {
        let request = get_changed(&object_url(&session.endpoint, container, key), etag)?;
        // Otherwise a replica that lags could serve the previous channel, and the addons would go back to it.
        let mut request = with_header(request, "x-newest", "true");
        request.headers_mut().insert("x-auth-token", session.token.clone());
        self.http.follow(request, MAX_FILE_BYTES).await.map_err(|failure| failure.at(&session.endpoint))
    }
}

fn explain(status: StatusCode) -> ReadFailure {
    match status.as_u16() {
        404 => ReadFailure::missing("there is no such container or object")
            .with_hint("Check the path and the project, and that the file was uploaded"),
        403 => ReadFailure::permanent("access is denied")
            .with_hint("Give the user a role in the project that may read Swift"),
        401 => ReadFailure::permanent("Swift does not accept the token").with_hint("Check the project and the region"),
        _ => refused(status),
    }
}
