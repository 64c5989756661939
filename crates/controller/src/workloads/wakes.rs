//! Which change wakes which Workload.

use crate::index::Index;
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
    users: Index,
}

pub(super) fn connect(world: &'static World, workers: &'static Workers) {
    let wakes: &'static Wakes = Box::leak(Box::new(Wakes { world, workers, users: Index::default() }));
    world.workloads.on_change(move |old, new| {
        wakes.note_users(old, new);
        triggers::wake_if_edited(workers, old, new);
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
        let Some(workload) = new.or(old) else { return };
        self.users.update(&Key::of(workload), old.into_iter().flat_map(claims_of), new.into_iter().flat_map(claims_of));
    }

    fn claim_changed(&self, claim: &Key, is_cluster: bool) {
        self.users.get(claim).into_iter().for_each(|user| self.workers.wake(user));
        if is_cluster {
            let placed_or_waiting = [claim, &Key::default()].map(|place| self.world.workloads.indexed(place));
            placed_or_waiting.iter().flatten().for_each(|workload| self.workers.wake(Key::of(&**workload)));
        }
    }
}

fn claims_of(workload: &Workload) -> impl Iterator<Item = Key> {
    let namespace = workload.metadata.namespace.as_deref().unwrap_or_default();
    workload.spec.claims.iter().map(move |claim| Key::new(namespace, &claim.name))
}
