//! Which change wakes which object.

use std::rc::Rc;

use kube::{Resource, ResourceExt as _};

use crate::providers::IN_USE;
use crate::resources::claim::Claim;
use crate::resources::managed::{Managed, PLACE, REQUESTED_AT};
use crate::resources::provider::Provider;
use crate::resources::{HasConditions, Key, Metadata as _, Object, READY, SYNCED};
use crate::workers::Workers;
use crate::world::{CloudState, ManagedKind, World};
use crate::{binder, engine};

pub(crate) fn connect(world: &'static World) {
    world.classes.on_change(|_, _| wake_unsynced_claims(world));
    for claims in &world.claims {
        claims.cache.on_change(|old, new| wake_if_edited(world, &claims.workers, old, new));
    }
    for cloud in &world.clouds {
        cloud.providers.on_change(|old, new| wake_if_edited(world, &cloud.workers, old, new));
    }
    for kind in &world.kinds {
        kind.cache.on_change(move |old, new| {
            wake_if_edited(world, &kind.workers, old, new);
            old.into_iter().chain(new).for_each(|resource| wake_claim_of(world, kind, resource));
            if let (Some(gone), None) = (old, new) {
                wake_waiting_provider(kind.cloud, gone);
            }
        });
    }
    world.own_secrets.on_change(move |old, new| {
        let Some((kind, key)) = new.or(old).and_then(|secret| engine::owner_of(world, secret)) else { return };
        if let Some(resource) = kind.cache.get(&key) {
            wake_claim_of(world, kind, &resource);
            // Its own writes do not wake it, or storing a password would cut a failure's backoff short.
            if new.is_none() || resource.status.conditions.hold(SYNCED) && resource.status.conditions.hold(READY) {
                kind.workers.wake(key);
            }
        }
    });
    world.tenant_secrets.on_change(|old, new| {
        for (kind, key) in old.into_iter().chain(new).filter_map(binder::claim_of) {
            world.claims(kind).workers.wake(key);
        }
    });
}

/// Wakes an object for any change but the controller's own records, and counts it in the metrics.
pub(crate) fn wake_if_edited<Spec, Status: Default + HasConditions>(
    world: &World,
    workers: &Workers,
    old: Option<&Object<Spec, Status>>,
    new: Option<&Object<Spec, Status>>,
) {
    for (object, by) in old.map(|old| (old, -1)).into_iter().chain(new.map(|new| (new, 1))) {
        let holds = |condition| if object.status.conditions().hold(condition) { "true" } else { "false" };
        world.metrics.objects.with_label_values(&[&object.kind, holds(READY), holds(SYNCED)]).add(by);
    }
    if old.zip(new).is_none_or(|(old, new)| is_edited(old, new)) {
        new.or(old).into_iter().for_each(|object| workers.wake(Key::of(object)));
    }
}

fn is_edited<K: Resource>(old: &K, new: &K) -> bool {
    let theirs = |(name, _): &(&String, &String)| ![REQUESTED_AT, PLACE].contains(&name.as_str());
    (old.meta().uid != new.meta().uid || old.meta().generation != new.meta().generation)
        || (old.is_deleting(), old.finalizers()) != (new.is_deleting(), new.finalizers())
        || old.annotations().iter().filter(theirs).ne(new.annotations().iter().filter(theirs))
}

fn wake_claim_of(world: &World, kind: &ManagedKind, resource: &Managed) {
    let Some(named) = &resource.spec.claim_ref else { return };
    for &claim in kind.info().claims.iter().filter(|&&claim| named.kind.is_none_or(|named| named == claim)) {
        world.claims(claim).workers.wake(named.key());
    }
}

/// It, or its Secret, may be kept only for this resource.
fn wake_waiting_provider(cloud: &CloudState, resource: &Managed) {
    let key = Key::global(&resource.spec.provider_ref.name);
    let is_in_use =
        |provider: Rc<Provider>| provider.status.conditions.get(SYNCED).is_some_and(|it| it.reason == IN_USE);
    if cloud.providers.get(&key).is_some_and(is_in_use) {
        cloud.workers.wake(key);
    }
}

fn wake_unsynced_claims(world: &World) {
    for claims in &world.claims {
        let is_unsynced = |claim: &&Rc<Claim>| !claim.status.conditions.hold(SYNCED);
        claims.cache.all().iter().filter(is_unsynced).for_each(|claim| claims.workers.wake(Key::of(&**claim)));
    }
}

/// The resources in a Provider's account.
pub(crate) fn users_of(world: &'static World, cloud: &CloudState, provider: &str) -> Vec<(&'static ManagedKind, Key)> {
    let kinds = world.kinds.iter().filter(|kind| std::ptr::eq(kind.cloud, cloud));
    let all = kinds.flat_map(|kind| kind.cache.all().into_iter().map(move |resource| (kind, resource)));
    all.filter(|(_, it)| it.spec.provider_ref.name == provider).map(|(kind, it)| (kind, Key::of(&*it))).collect()
}

pub(crate) fn provider_changed(world: &'static World, cloud: &CloudState, provider: &str) {
    users_of(world, cloud, provider).into_iter().for_each(|(kind, key)| kind.workers.wake(key));
    wake_unsynced_claims(world);
}
