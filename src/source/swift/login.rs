//! OpenStack credentials: from variables, from `clouds.yaml`, or from kOps' own file.

use std::collections::BTreeMap;
use std::path::PathBuf;

use ini::{Ini, ParseOption};
use serde_json::{Value, json};

use crate::manifest::{YamlNode, decode, documents};
use crate::settings::variable;
use crate::source::disk;
use crate::source::reply::ReadFailure;

/// The settings under the names that `clouds.yaml` gives them. A variable has the same name in capitals, after `OS_`.
pub(super) struct Login(BTreeMap<String, String>);

impl Login {
    pub async fn find() -> Result<Self, ReadFailure> {
        let variables = Self::of_variables();
        if variables.request().is_some() || variables.given_token().is_some() {
            return Ok(variables);
        }
        let from_file = match variable("OS_CLOUD") {
            Some(name) => Some(Self::of_cloud(&name).await?),
            None => Self::of_kops_file().await?,
        };
        // A file fills in what the variables lack.
        let Self(mut settings) = from_file.unwrap_or(Self(BTreeMap::new()));
        settings.extend(variables.0);
        Ok(Self(settings))
    }

    fn of_variables() -> Self {
        let names = std::env::vars_os().filter_map(|(name, _)| name.into_string().ok());
        Self(names.filter_map(|name| Some((name.strip_prefix("OS_")?.to_lowercase(), variable(&name)?))).collect())
    }

    async fn of_cloud(name: &str) -> Result<Self, ReadFailure> {
        let home = std::env::home_dir().unwrap_or_default();
        let config = variable("XDG_CONFIG_HOME").map_or(home.join(".config"), PathBuf::from);
        let folders = [PathBuf::new(), config.join("openstack"), "/etc/openstack".into()];
        let mut settings = BTreeMap::new();
        for (setting, file) in [("OS_CLIENT_CONFIG_FILE", "clouds.yaml"), ("OS_CLIENT_SECURE_FILE", "secure.yaml")] {
            let usual = || folders.iter().map(|folder| folder.join(file)).find(|path| path.exists());
            if let Some(path) = variable(setting).map(PathBuf::from).or_else(usual) {
                settings.extend(read(path, |text| cloud_in(text, name)).await?);
            }
        }
        if settings.is_empty() {
            return Err(ReadFailure::config(format!("OS_CLOUD is {name:?}, but no clouds.yaml has that cloud")));
        }
        Ok(Self(settings))
    }

    async fn of_kops_file() -> Result<Option<Self>, ReadFailure> {
        let usual = || Some(std::env::home_dir()?.join(".openstack/config")).filter(|path| path.exists());
        match variable("OPENSTACK_CREDENTIAL_FILE").map(PathBuf::from).or_else(usual) {
            Some(path) => read(path, kops_file_in).await.map(|settings| Some(Self(settings))),
            None => Ok(None),
        }
    }

    /// The first of these names that is set.
    pub fn get(&self, names: &[&str]) -> Option<&str> {
        names.iter().find_map(|name| self.0.get(*name)).map(String::as_str)
    }

    /// Empty for any region. kOps writes it in single quotes, which not every reader of an environment file takes off.
    pub fn region(&self) -> &str {
        self.get(&["region_name"]).unwrap_or_default().trim_matches('\'')
    }

    pub fn skips_verification(&self) -> bool {
        let is = |name, words: [&str; 2]| self.get(&[name]).is_some_and(|it| words.contains(&&*it.to_lowercase()));
        is("insecure", ["true", "1"]) || is("verify", ["false", "no"])
    }

    /// Swift's address and a token for it, as `swift auth` prints them.
    pub fn given_token(&self) -> Option<(&str, &str)> {
        self.get(&["storage_url"]).zip(self.get(&["auth_token"]))
    }

    /// Keystone's address and the body of a request for a token, if the settings suffice for one.
    pub fn request(&self) -> Option<(&str, Value)> {
        let by = |key: &str, names: &[&str]| self.get(names).map(|value| json!({key: value}));
        let domain_of = |owner: &str| {
            by("id", &[&format!("{owner}domain_id")]).or_else(|| by("name", &[&format!("{owner}domain_name")]))
        };
        let user_domain = domain_of("user_").or_else(|| domain_of("")).or_else(|| domain_of("project_"));
        let user_domain =
            user_domain.unwrap_or_else(|| json!({"id": self.get(&["default_domain"]).unwrap_or("default")}));
        let named =
            |names: &[&str], domain: &Value| self.get(names).map(|name| json!({"name": name, "domain": domain}));
        let user = by("id", &["userid", "user_id"]).or_else(|| named(&["username"], &user_domain));

        let auth = if let (Some(password), Some(mut user)) = (self.get(&["password"]), user.clone()) {
            user["password"] = password.into();
            let mut auth = json!({"identity": {"methods": ["password"], "password": {"user": user}}});
            let domain = domain_of("project_").unwrap_or(user_domain.clone());
            let by_name = || named(&["project_name", "tenant_name"], &domain);
            if let Some(project) = by("id", &["project_id", "tenant_id"]).or_else(by_name) {
                auth["scope"] = json!({"project": project});
            }
            auth
        } else {
            // An application credential already belongs to one project, so it takes no scope.
            let by_name = || Some(json!({"name": self.get(&["application_credential_name"])?, "user": user?}));
            let mut credential = by("id", &["application_credential_id"]).or_else(by_name)?;
            credential["secret"] = self.get(&["application_credential_secret"])?.into();
            json!({"identity": {"methods": ["application_credential"], "application_credential": credential}})
        };
        Some((self.get(&["auth_url"])?, json!({"auth": auth})))
    }
}

type SwiftSettings = BTreeMap<String, String>;

/// `parse` fails with a line number and never with the line's text, which may hold a password.
async fn read(
    path: PathBuf,
    parse: impl FnOnce(&str) -> Result<SwiftSettings, usize>,
) -> Result<SwiftSettings, ReadFailure> {
    let unusable = |why: String| ReadFailure::config(format!("OpenStack's credentials file {}: {why}", path.display()));
    let contents = disk::contents(&path).await.map_err(|failure| unusable(failure.to_string()))?;
    let text = decode(&contents).map_err(|flaw| unusable(flaw.message))?;
    parse(&text).map_err(|line| unusable(format!("it is malformed at line {line}")))
}

fn cloud_in(text: &str, name: &str) -> Result<SwiftSettings, usize> {
    let document = documents(text).next().transpose().map_err(|flaw| flaw.at.line as usize)?;
    let cloud = document.as_ref().and_then(|document| document.find(&["clouds", name]));
    let mappings = [cloud, cloud.and_then(|cloud| cloud.get("auth"))].into_iter().flatten();
    let entries = mappings.filter_map(YamlNode::entries).flatten();
    let settings = entries.filter_map(|entry| Some((entry.key.to_string(), entry.value.spelling()?.to_owned())));
    Ok(settings.filter(|(_, value)| !value.is_empty()).collect())
}

fn kops_file_in(text: &str) -> Result<SwiftSettings, usize> {
    let as_written = ParseOption { enabled_quote: false, enabled_escape: false, ..ParseOption::default() };
    let file = Ini::load_from_str_opt(text, as_written).map_err(|error| error.line)?;
    let mut settings = SwiftSettings::new();
    for wanted in ["Default", "Global", "Swift"] {
        let sections = file.iter().filter(|(name, _)| name.is_some_and(|name| name.eq_ignore_ascii_case(wanted)));
        for (key, value) in sections.flat_map(|(_, section)| section.iter()) {
            let name = match (wanted, &*key.to_lowercase()) {
                (_, "region") => "region_name".into(),
                ("Default", "identity") => "auth_url".into(),
                ("Default", "user") => "username".into(),
                ("Default", name) => name.to_owned(),
                _ => continue,
            };
            let value = unquoted(value);
            if !value.is_empty() {
                settings.insert(name, value.to_owned());
            }
        }
    }
    Ok(settings)
}

/// Strips quotes, or a comment at the end of the line, as kOps' parser does.
fn unquoted(value: &str) -> &str {
    let inside = |quote: &str| Some(value.strip_prefix(quote)?.rsplit_once(quote)?.0);
    let before_comment =
        || [" #", " ;"].iter().fold(value, |rest, mark| rest.split(mark).next().unwrap_or(rest)).trim();
    ["\"\"\"", "`", "\"", "'"].into_iter().find_map(inside).unwrap_or_else(before_comment)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn auth(settings: &str) -> Option<Value> {
        let pairs = settings.split(' ').chain(["auth_url=a"]).filter_map(|pair| pair.split_once('='));
        Some(Login(pairs.map(|(name, value)| (name.into(), value.into())).collect()).request()?.1["auth"].take())
    }

    #[test]
    fn a_password_is_scoped_to_its_project() {
        let in_domain = |name: &str, domain: Value| json!({"name": name, "domain": domain});
        for (settings, user, project) in [
            (
                "username=u domain_name=d tenant_name=t",
                in_domain("u", json!({"name": "d"})),
                in_domain("t", json!({"name": "d"})),
            ),
            ("userid=1 username=u tenant_id=2 project_id=3 project_name=p", json!({"id": "1"}), json!({"id": "3"})),
            (
                "username=u user_domain_name=a project_domain_id=b project_name=p tenant_name=t",
                in_domain("u", json!({"name": "a"})),
                in_domain("p", json!({"id": "b"})),
            ),
            ("username=u application_credential_id=1", in_domain("u", json!({"id": "default"})), Value::Null),
        ] {
            let mut auth = auth(&format!("{settings} password=w")).unwrap();
            assert_eq!(auth["identity"]["password"]["user"].as_object_mut().unwrap().remove("password").unwrap(), "w");
            assert_eq!(
                (&auth["identity"]["password"]["user"], &auth["scope"]["project"]),
                (&user, &project),
                "{settings}"
            );
        }
    }

    #[test]
    fn an_application_credential_has_no_scope_and_its_name_needs_a_user() {
        let by_id = auth("application_credential_id=1 application_credential_secret=s project_id=2").unwrap();
        assert_eq!(by_id["identity"]["application_credential"], json!({"id": "1", "secret": "s"}));
        assert_eq!(by_id["scope"], Value::Null);
        assert!(auth("application_credential_name=n application_credential_secret=s userid=1").is_some());
        assert!(auth("application_credential_name=n application_credential_secret=s").is_none());
    }

    #[test]
    fn kops_file_keeps_a_password_as_it_was_typed() {
        for (written, password) in
            [("a\\b=c", "a\\b=c"), ("`a #b`", "a #b"), ("\"a;b\" ; mine", "a;b"), ("a # mine", "a")]
        {
            let text =
                format!("[Default]\nidentity=i\npassword = {written}\nuser_id=\n[Swift]\nregion=r\nname=swift\n");
            let expected = [("auth_url", "i"), ("password", password), ("region_name", "r")];
            assert_eq!(kops_file_in(&text), Ok(expected.map(|(name, value)| (name.into(), value.into())).into()));
        }
    }
}
