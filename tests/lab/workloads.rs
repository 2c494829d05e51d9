//! Made-up releases with the shape and weight of real ones. The benchmark times them, and tests count their requests.

use serde_json::{Map, Value, json};

use super::{Release, addon_object, reference, workload_body};

const RBAC: &str = "rbac.authorization.k8s.io/v1";
/// The number of fields in each CRD of the network addon: a few are large, as with Calico.
const CRD_FIELDS: [usize; 22] = [260, 160, 150, 120, 110, 40, 30, 30, 20, 20, 16, 16, 12, 12, 10, 10, 8, 8, 6, 6, 4, 4];

/// A cluster's ten addons. Each `version` has new images, permissions and CRD fields, and renames some ConfigMaps.
/// `log_level` is in just one object, of the first addon, which has 30.
pub fn addons(version: usize, log_level: &str) -> Release {
    let addon = |index| {
        let addon = Addon(format!("addon-{index}"));
        let (workload, log_level) = if index == 0 { ("DaemonSet", log_level) } else { ("Deployment", "info") };
        let settings = if index % 5 == 4 { format!("{}-v{version}", addon.0) } else { addon.0.clone() };
        let mut objects = Vec::new();
        if index == 0 {
            objects.extend(CRD_FIELDS.iter().enumerate().map(|(n, fields)| addon.crd(n, fields + version)));
        }
        objects.extend(addon.access(version));
        objects.extend([addon.config_map(&settings, log_level), addon.workload(workload, &addon.0, version)]);
        objects.extend(addon.service_and_budget());
        (addon.0, objects)
    };
    Release((0..10).map(addon).collect())
}

/// Addons of 25 objects, a fifth of them Deployments and the rest ConfigMaps.
pub fn bulk(count: usize) -> Release {
    let addon = |first: usize| {
        let addon = Addon(format!("bulk-{}", first / 25));
        let object = |number| match format!("object-{number}") {
            name if number % 5 == 0 => addon.workload("Deployment", &name, 1),
            name => addon.config_map(&name, "info"),
        };
        let objects = (first..count.min(first + 25)).map(object).collect();
        (addon.0, objects)
    };
    Release((0..count).step_by(25).map(addon).collect())
}

struct Addon(String);

impl Addon {
    fn object(&self, api_version: &str, kind: &str, name: &str, body: Value) -> Value {
        let namespace = if kind.starts_with("Cluster") || kind.starts_with("Custom") { "" } else { "kube-system" };
        addon_object(&self.0, &reference(api_version, kind, namespace, name), body)
    }

    fn access(&self, version: usize) -> [Value; 4] {
        let rule = |n| json!({"apiGroups": ["example.org"], "resources": [format!("kind{n}s")], "verbs": ["get", "list", "watch"]});
        let binding = |role: &str| {
            json!({
                "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": role},
                "subjects": [{"kind": "ServiceAccount", "name": self.0, "namespace": "kube-system"}],
            })
        };
        [
            self.object("v1", "ServiceAccount", &self.0, json!({})),
            self.object(RBAC, "ClusterRole", &self.0, json!({"rules": (0..6 + version).map(rule).collect::<Vec<_>>()})),
            self.object(RBAC, "ClusterRoleBinding", &self.0, binding(&self.0)),
            self.object(RBAC, "RoleBinding", &self.0, binding("view")),
        ]
    }

    fn config_map(&self, name: &str, log_level: &str) -> Value {
        let settings: String = (0..40).map(|n| format!("setting_{n} = some value\n")).collect();
        self.object("v1", "ConfigMap", name, json!({"data": {"level": log_level, "settings": settings}}))
    }

    fn workload(&self, kind: &str, name: &str, version: usize) -> Value {
        let container = json!({
            "name": "main", "image": format!("example.org/{}:{version}", self.0), "args": ["--leader-elect", "--v=2"],
            "env": (0..4).map(|n| json!({"name": format!("OPTION_{n}"), "value": "enabled"})).collect::<Vec<_>>(),
            "resources": {"requests": {"cpu": "50m", "memory": "64Mi"}},
            "readinessProbe": {"httpGet": {"path": "/readyz", "port": 8080}},
            "volumeMounts": [{"name": "state", "mountPath": "/var/lib/state"}],
        });
        let pod = json!({
            "containers": [container], "volumes": [{"name": "state", "emptyDir": {}}], "tolerations": [{"operator": "Exists"}],
        });
        self.object("apps/v1", kind, name, workload_body(name, pod))
    }

    fn service_and_budget(&self) -> [Value; 2] {
        let service = json!({"spec": {"selector": {"app": self.0}, "ports": [{"name": "metrics", "port": 8080}]}});
        let budget = json!({"spec": {"selector": {"matchLabels": {"app": self.0}}, "maxUnavailable": 1}});
        [
            self.object("v1", "Service", &self.0, service),
            self.object("policy/v1", "PodDisruptionBudget", &self.0, budget),
        ]
    }

    fn crd(&self, number: usize, fields: usize) -> Value {
        let description = "Tunes one aspect of the data plane, and takes effect at the next restart. ".repeat(2);
        let field = |n: usize| match n % 3 {
            0 => json!({"description": description, "type": "string", "pattern": "^[a-z]+$"}),
            1 => json!({"description": description, "type": "array", "items": {"type": "integer"}}),
            _ => json!({"description": description, "type": "object", "properties": {"enabled": {"type": "boolean"}}}),
        };
        let properties: Map<_, _> = (0..fields).map(|n| (format!("field{n}"), field(n))).collect();
        let schema = json!({"type": "object", "properties": {"spec": {"type": "object", "properties": properties}}});
        let spec = json!({
            "group": "example.org", "scope": "Cluster", "names": {"kind": format!("Kind{number}"), "plural": format!("kind{number}s")},
            "versions": [{"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": schema}}],
        });
        let name = format!("kind{number}s.example.org");
        self.object("apiextensions.k8s.io/v1", "CustomResourceDefinition", &name, json!({"spec": spec}))
    }
}
