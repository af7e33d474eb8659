//! One lock for each set's budget of unavailable pods.

use tokio::sync::Mutex;

use crate::k8s::Registry;

/// By set, while its reconciler runs. Whoever spends a budget holds its lock from looking at the pods until changing them.
pub type Budgets = Registry<Mutex<()>>;
