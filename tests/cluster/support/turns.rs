//! Which tests may use the cluster now. Those that run alone go last, since each would otherwise leave it half idle
//! until the longest of the others has ended. They go in the order of their names, so that a run can be repeated.

use std::collections::BTreeSet;

use parking_lot::{Condvar, Mutex};

/// More would leave two cores too little time for the tests' deadlines.
const SIDE_BY_SIDE: usize = 4;

struct Places {
    free: usize,
    /// The tests that need one place, and have none yet.
    waiting: usize,
    /// The names of the tests that wait for all places.
    waiting_alone: BTreeSet<String>,
}

static PLACES: Mutex<Places> = Mutex::new(Places { free: SIDE_BY_SIDE, waiting: 0, waiting_alone: BTreeSet::new() });
static CHANGED: Condvar = Condvar::new();

/// So many places, until it is dropped.
pub struct Turn(usize);

impl Turn {
    pub fn beside_others() -> Self {
        let mut places = PLACES.lock();
        places.waiting += 1;
        CHANGED.wait_while(&mut places, |places| places.free == 0);
        places.waiting -= 1;
        places.free -= 1;
        Self(1)
    }

    pub fn alone() -> Self {
        let mut places = PLACES.lock();
        let name = std::thread::current().name().unwrap_or_default().to_owned();
        places.waiting_alone.insert(name.clone());
        CHANGED.wait_while(&mut places, |places| {
            places.free < SIDE_BY_SIDE || places.waiting > 0 || places.waiting_alone.first() != Some(&name)
        });
        places.waiting_alone.remove(&name);
        places.free = 0;
        Self(SIDE_BY_SIDE)
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        PLACES.lock().free += self.0;
        CHANGED.notify_all();
    }
}
