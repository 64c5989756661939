//! A caller's own `Impersonate-*` headers.

use anyhow::Result;
use serde_json::{Value, json};
use sluice_testbed::upstream::SUBJECT_ACCESS_REVIEWS;
use sluice_testbed::{Client, Request, User};

use crate::support::{GATEWAY_USER, LEVEL_HEADER, Mode, POD, Rig, assert_failure, cluster, real_gateway};

fn as_bob(request: Request) -> Request {
    request
        .header("impersonate-user", "bob")
        .header("impersonate-uid", "bob-uid")
        .header("impersonate-group", "north,south")
        .header("impersonate-group", "sales")
        .header("impersonate-extra-example.org%2f100%25", "one, two")
        .header("impersonate-extra-example.org%2f100%25", "three")
}

fn bob() -> User {
    let mut bob = User::named("bob").with_uid("bob-uid").in_group("north,south").in_group("sales");
    bob.extra.insert("example.org/100%".into(), vec!["one, two".into(), "three".into()]);
    bob
}

async fn level_as_master(client: &Client) -> Result<Option<String>> {
    let request = client.get(POD).header("impersonate-user", "bob").header("impersonate-group", "system:masters");
    Ok(request.send().await?.header(LEVEL_HEADER).map(str::to_owned))
}

#[tokio::test]
async fn goes_upstream_untouched_for_the_server_to_decide() -> Result<()> {
    let rig = Rig::in_mode(Mode::FrontProxy).await?;
    for (client, name) in [(rig.alice(), "alice"), (rig.by_certificate(&User::named("carol"))?, "carol")] {
        as_bob(client.get(POD)).send().await?.success()?;
        let seen = rig.upstream.last(POD)?;
        assert_eq!(seen.authenticated.map(|user| user.name).as_deref(), Some(name));
        assert_eq!(seen.impersonated, Some(bob()));
    }
    Ok(())
}

#[tokio::test]
async fn wins_a_better_level_only_for_a_caller_who_is_allowed_every_part() -> Result<()> {
    let rig = Rig::start().await?;
    rig.upstream.authorize(|review| {
        review["user"] == "allowed" || review["user"] == "partly" && review["resourceAttributes"]["resource"] == "users"
    });
    for (name, level) in [("allowed", "exempt"), ("partly", "global-default"), ("denied", "global-default")] {
        assert_eq!(level_as_master(&rig.by_token(&User::named(name))).await?.as_deref(), Some(level), "{name}");
    }
    assert_eq!(level_as_master(&rig.anonymous()).await?.as_deref(), Some("global-default"));
    Ok(())
}

#[tokio::test]
async fn an_administrator_acting_as_a_user_is_no_longer_exempt() -> Result<()> {
    let rig = Rig::start().await?;
    rig.upstream.authorize(|_| true);
    let admin = rig.admin();
    assert_eq!(admin.get(POD).send().await?.header(LEVEL_HEADER), Some("exempt"));
    assert_eq!(as_bob(admin.get(POD)).send().await?.header(LEVEL_HEADER), Some("global-default"));
    Ok(())
}

#[tokio::test]
async fn under_the_gateways_credential_it_replaces_the_caller_who_stays_on_record() -> Result<()> {
    let rig = Rig::in_mode(Mode::Impersonation).await?;
    rig.upstream.authorize(|review| review["user"] == "carol");
    let carol = rig.by_certificate(&User::named("carol").in_group("auditors"))?;
    as_bob(carol.get(POD)).send().await?.success()?;

    let seen = rig.upstream.last(POD)?;
    assert_eq!(seen.certificate.as_deref(), Some(GATEWAY_USER));
    let mut arrived = seen.impersonated.expect("the request is impersonated");
    assert_eq!(arrived.extra.remove("sluice.dev/real-user"), Some(vec!["carol".into()]));
    // The server adds this group anyway.
    arrived.groups.retain(|group| group != "system:authenticated");
    assert_eq!(arrived, bob());
    Ok(())
}

#[tokio::test]
async fn under_the_gateways_credential_every_part_is_authorized_every_time() -> Result<()> {
    let rig = Rig::in_mode(Mode::Impersonation).await?;
    let carol = rig.by_certificate(&User::named("carol"))?;
    rig.upstream.authorize(|_| true);
    as_bob(carol.get(POD)).send().await?.success()?;

    let parts = [
        json!(["users", null, "bob"]),
        json!(["uids", null, "bob-uid"]),
        json!(["groups", null, "north,south"]),
        json!(["groups", null, "sales"]),
        json!(["userextras", "example.org/100%", "one, two"]),
        json!(["userextras", "example.org/100%", "three"]),
    ];
    for denied in parts {
        rig.upstream.authorize(move |review| {
            let field = |name| Some(&review["resourceAttributes"][name]).filter(|value| *value != "");
            json!([field("resource"), field("subresource"), field("name")]) != denied
        });
        assert_failure(&as_bob(carol.get(POD)).send().await?, 403);
    }
    assert_eq!(rig.upstream.seen(POD).len(), 1);
    Ok(())
}

#[tokio::test]
async fn under_the_gateways_credential_the_record_of_the_real_user_cannot_be_forged() -> Result<()> {
    let rig = Rig::in_mode(Mode::Impersonation).await?;
    rig.upstream.authorize(|_| true);
    let request = as_bob(rig.by_certificate(&User::named("carol"))?.get(POD));
    let reply = request.header("impersonate-extra-sluice.dev%2freal-user", "someone else").send().await?;

    // Refusing is as good as overwriting.
    let arrived = rig.upstream.seen(POD);
    assert_eq!(arrived.is_empty(), (400..500).contains(&reply.status), "{reply:?}");
    for seen in arrived {
        assert_eq!(seen.impersonated.expect("the request is impersonated").extra["sluice.dev/real-user"], ["carol"]);
    }
    Ok(())
}

#[tokio::test]
async fn under_the_gateways_credential_parts_without_a_user_are_refused_and_not_merged() -> Result<()> {
    let rig = Rig::in_mode(Mode::Impersonation).await?;
    rig.upstream.authorize(|_| true);
    let carol = rig.by_certificate(&User::named("carol"))?;
    for name in ["impersonate-group", "impersonate-uid", "impersonate-extra-scopes"] {
        for request in [carol.get(POD), carol.get(POD).header("impersonate-user", "")] {
            let reply = request.header(name, "system:masters").send().await?;
            assert!(reply.status >= 400, "{name}: {reply:?}");
        }
    }
    assert!(rig.upstream.seen(POD).is_empty());
    Ok(())
}

#[tokio::test]
async fn under_the_gateways_credential_a_failed_review_lets_nothing_through() -> Result<()> {
    let rig = Rig::in_mode(Mode::Impersonation).await?;
    rig.upstream.route(SUBJECT_ACCESS_REVIEWS, async |call| call.respond(500, "broken"));
    assert_failure(&as_bob(rig.by_certificate(&User::named("carol"))?.get(POD)).send().await?, 503);
    assert!(rig.upstream.seen(POD).is_empty());
    Ok(())
}

#[tokio::test]
async fn extra_keys_with_a_slash_or_a_percent_sign_reach_the_real_server_intact() -> Result<()> {
    let (cluster, gateway) = (cluster().await?, real_gateway(Mode::FrontProxy).await?);
    let root = cluster.certificate(&User::named("root").in_group("system:masters"))?;
    let request = gateway.client(&root).post("/apis/authentication.k8s.io/v1/selfsubjectreviews");
    let review: Value = as_bob(request).json(&json!({})).send().await?.success()?.json()?;
    assert_eq!(review["status"]["userInfo"]["extra"], json!(bob().extra));
    Ok(())
}
