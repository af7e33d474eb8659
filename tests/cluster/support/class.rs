//! A test's ReloaderClass.

use super::*;

/// A class of the tenant's own, named as its namespace.
pub struct Class<'a>(&'a Tenant);

impl<'a> Class<'a> {
    pub fn apply(tenant: &'a Tenant, spec: Value) -> Self {
        tenant.apply(objects::object("ReloaderClass", &tenant.namespace, json!({"spec": spec})));
        Self(tenant)
    }

    pub fn change(&self, spec: Value) {
        self.0.objects("ReloaderClass").patch(&self.0.namespace, json!({"spec": spec}));
    }

    /// Waits until `Ready` has this reason for the present spec, and gives the status.
    #[track_caller]
    pub fn reaches(&self, reason: &str) -> Value {
        eventually(&format!("the class's reason to be {reason}"), || {
            let class = self.0.objects("ReloaderClass").get(&self.0.namespace);
            let status = class["status"].clone();
            let is_current = status["observedGeneration"] == class["metadata"]["generation"];
            if is_current && status["conditions"][0]["reason"] == reason { Ok(status) } else { Err(status) }
        })
    }

    pub fn pulls_are_gone(&self) {
        eventually_eq("the pods that pull", 0, || self.0.objects("Pod").list("cmset.dev/predownload").len());
    }
}

impl Drop for Class<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{:?}", self.0.objects("ReloaderClass").try_get(&self.0.namespace));
        }
        let _ = self.0.objects("ReloaderClass").try_delete(&self.0.namespace);
    }
}
