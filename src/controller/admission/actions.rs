//! The webhook on sets and on frozen namespaces, which notes who asked for each action. It refuses nothing, and the
//! API server does without it when it is down, so what it writes is signed.

use hmac::{Hmac, KeyInit, Mac};
use jiff::Timestamp;
use kube::ResourceExt;
use kube::api::ObjectMeta;
use kube::core::DynamicObject;
use kube::core::admission::{AdmissionRequest, AdmissionResponse};
use sha2::Sha256;

use crate::api::{FreezeScope, RecordedAction, keys};
use crate::history::{Signed, asked_for, freeze_asked_for, is_pin};

/// The set's reconciler copies them into the history within moments, if one runs.
const MAX_KEPT: usize = 8;

/// No `Debug`: it holds a key.
pub struct Signer(Hmac<Sha256>);

impl Signer {
    pub fn new(key: &[u8]) -> Option<Self> {
        Hmac::new_from_slice(key).ok().map(Self)
    }

    /// It covers the object's uid, so that an action cannot be copied to another.
    fn mac(&self, object: &ObjectMeta, action: &RecordedAction) -> Option<Hmac<Sha256>> {
        Some(self.0.clone().chain_update(serde_json::to_vec(&(keys::ACTIONS, &object.uid, action)).ok()?))
    }

    fn path_mac(&self) -> Hmac<Sha256> {
        self.0.clone().chain_update("path")
    }

    /// The last part of the webhook's path. Any pod can reach the port, and only the API server knows this.
    pub fn token(&self) -> String {
        hex::encode(self.path_mac().finalize().into_bytes())
    }

    pub fn is_token(&self, text: &str) -> bool {
        hex::decode(text).is_ok_and(|bytes| self.path_mac().verify_slice(&bytes).is_ok())
    }

    /// The actions in the object's annotation that a replica has signed.
    pub fn verified(&self, object: &ObjectMeta) -> Vec<RecordedAction> {
        let holds = |signed: &Signed| {
            let both = self.mac(object, &signed.action).zip(hex::decode(&signed.signature).ok());
            both.is_some_and(|(mac, signature)| mac.verify_slice(&signature).is_ok())
        };
        Signed::all_of(object).into_iter().filter(holds).map(|signed| signed.action).collect()
    }

    /// Adds the write's actions to the annotation; `None` if it holds none.
    pub fn sign(&self, request: &AdmissionRequest<DynamicObject>) -> Option<AdmissionResponse> {
        let mut object = request.object.clone()?;
        let (old, user, now) = (request.old_object.as_ref()?, request.user_info.username.as_deref()?, Timestamp::now());
        let before = &old.metadata;
        let sign = |action: RecordedAction| {
            Some(Signed { signature: hex::encode(self.mac(before, &action)?.finalize().into_bytes()), action })
        };
        let new = match request.kind.kind.as_str() {
            "Namespace" => {
                Vec::from_iter(freeze_asked_for([before, &object.metadata], FreezeScope::Namespace, user, now))
            }
            _ => asked_for(&old.clone().try_parse().ok()?, &object.clone().try_parse().ok()?, user, now),
        };
        let takes_reason = new.iter().any(is_pin);
        let earlier = (!new.is_empty()).then(|| self.verified(before))?;
        let mut actions: Vec<_> = earlier.into_iter().chain(new).filter_map(sign).collect();
        actions.drain(..actions.len().saturating_sub(MAX_KEPT));

        let unchanged = serde_json::to_value(&object).ok()?;
        object.annotations_mut().retain(|key, _| !(takes_reason && key == keys::REASON));
        object.annotations_mut().insert(keys::ACTIONS.into(), serde_json::to_string(&actions).ok()?);
        AdmissionResponse::from(request)
            .with_patch(json_patch::diff(&unchanged, &serde_json::to_value(&object).ok()?))
            .ok()
    }
}
