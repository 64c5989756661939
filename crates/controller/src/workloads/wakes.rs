//! Which change wakes which Workload.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap};

use crate::resources::Key;
use crate::resources::claim::ClaimKind;
use crate::resources::workload::Workload;
use crate::workers::Workers;
use crate::world::World;
use crate::{engine, triggers};

struct Wakes {
    world: &'static World,
    workers: &'static Workers,
    /// The Workloads that name a claim, of whatever kind.
    users: RefCell<HashMap<Key, BTreeSet<Key>>>,
}

pub(super) fn connect(world: &'static World, workers: &'static Workers) {
    let wakes: &'static Wakes = Box::leak(Box::new(Wakes { world, workers, users: RefCell::default() }));
    world.workloads.on_change(move |old, new| {
        wakes.note_users(old, new);
        triggers::wake_if_edited(world, workers, old, new);
    });
    for claims in &world.claims {
        claims.cache.on_change(move |old, new| {
            let Some(claim) = new.or(old) else { return };
            wakes.claim_changed(&Key::of(claim), claims.kind == ClaimKind::KubernetesCluster);
        });
    }
    world.own_secrets.on_change(move |old, new| {
        if let Some((kind, key)) = new.or(old).and_then(|secret| engine::owner_of(world, secret))
            && let Some(resource) = kind.cache.get(&key)
            && let Some(claim) = &resource.spec.claim_ref
        {
            wakes.claim_changed(&claim.key(), kind.serves(ClaimKind::KubernetesCluster, None));
        }
    });
}

impl Wakes {
    fn note_users(&self, old: Option<&Workload>, new: Option<&Workload>) {
        let mut users = self.users.borrow_mut();
        for (claim, user) in old.into_iter().flat_map(uses) {
            if users.get_mut(&claim).is_some_and(|users| users.remove(&user) && users.is_empty()) {
                users.remove(&claim);
            }
        }
        for (claim, user) in new.into_iter().flat_map(uses) {
            users.entry(claim).or_default().insert(user);
        }
    }

    fn claim_changed(&self, claim: &Key, is_cluster: bool) {
        self.users.borrow().get(claim).into_iter().flatten().for_each(|user| self.workers.wake(user.clone()));
        if is_cluster {
            let placed_or_waiting = [claim, &Key::default()].map(|place| self.world.workloads.indexed(place));
            placed_or_waiting.iter().flatten().for_each(|workload| self.workers.wake(Key::of(&**workload)));
        }
    }
}

fn uses(workload: &Workload) -> impl Iterator<Item = (Key, Key)> {
    let user = Key::of(workload);
    workload.spec.claims.iter().map(move |claim| (Key::new(&user.namespace, &claim.name), user.clone()))
}
