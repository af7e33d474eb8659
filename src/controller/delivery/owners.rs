//! Which replica serves reloaders.

use std::sync::Arc;

use tokio::sync::watch;

use super::table::SessionTable;

#[derive(Clone, Default)]
pub enum Owner {
    #[default]
    Vacant,
    Other {
        address: String,
    },
    This(Arc<SessionTable>),
}

#[derive(Clone, Default)]
pub struct Owners(watch::Sender<Owner>);

impl Owners {
    /// Streams end when the owner changes, so the same one is not announced twice.
    pub fn set(&self, owner: Owner) {
        self.0.send_if_modified(|known| match (&*known, &owner) {
            (Owner::Vacant, Owner::Vacant) => false,
            (Owner::Other { address: before }, Owner::Other { address }) if before == address => false,
            _ => {
                *known = owner;
                true
            }
        });
    }

    pub fn watch(&self) -> watch::Receiver<Owner> {
        self.0.subscribe()
    }

    pub fn has_leader(&self) -> bool {
        !matches!(*self.0.borrow(), Owner::Vacant)
    }

    pub fn leads(&self) -> bool {
        matches!(&*self.0.borrow(), Owner::This(table) if table.fence.is_held())
    }
}
