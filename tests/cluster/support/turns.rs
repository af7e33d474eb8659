//! Which tests may use the cluster now. Those that run alone go last, since each would otherwise leave it half idle
//! until the longest of the others has ended.

use parking_lot::{Condvar, Mutex};

/// More would leave two cores too little time for the tests' deadlines.
const SIDE_BY_SIDE: usize = 4;

struct Places {
    free: usize,
    /// The tests that need one place, and have none yet.
    waiting: usize,
}

static PLACES: Mutex<Places> = Mutex::new(Places { free: SIDE_BY_SIDE, waiting: 0 });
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
        CHANGED.wait_while(&mut places, |places| places.free < SIDE_BY_SIDE || places.waiting > 0);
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
