//! Whether earlier schemas take every request of a later one.
//!
//! Callers are taken to have the groups that authentication gives them, such as a service account's standard two.

use crate::classify::is_under;
use crate::policy::Schema;
use crate::policy::rules::{NonResourceRule, ResourceRule, Rule, Subject};
use crate::service_account;
use crate::user::{ANONYMOUS, AUTHENTICATED, UNAUTHENTICATED};

const ACCOUNTS: &str = "system:serviceaccounts";

/// The earlier schemas that between them leave nothing for `schema`, in matching order and never empty.
pub(super) fn cover<'a>(schema: &Schema, earlier: &'a [Schema]) -> Option<Vec<&'a Schema>> {
    let mut cover = Vec::new();
    for rule in &schema.rules {
        for callers in rule.subjects.iter().flat_map(Callers::of) {
            let first = |takes: &dyn Fn(&Rule) -> bool| {
                let covers = |wide: &Rule| wide.subjects.iter().any(|subject| callers.are_all(subject)) && takes(wide);
                earlier.iter().position(|schema| schema.rules.iter().any(covers))
            };
            for narrow in &rule.resource_rules {
                cover.push(first(&|wide| wide.resource_rules.iter().any(|wide| has_resources(wide, narrow)))?);
            }
            for narrow in &rule.non_resource_rules {
                cover.push(first(&|wide| wide.non_resource_rules.iter().any(|wide| has_urls(wide, narrow)))?);
            }
        }
    }
    cover.sort_unstable();
    cover.dedup();
    (!cover.is_empty()).then(|| cover.into_iter().map(|position| &earlier[position]).collect())
}

/// What all the callers of a subject have in common.
#[derive(Clone, Copy, Default)]
pub(super) struct Callers<'a> {
    pub(super) user: Option<&'a str>,
    group: Option<&'a str>,
    /// The namespace and name of service accounts. Either may be `*`.
    pub(super) account: Option<(&'a str, &'a str)>,
}

impl<'a> Callers<'a> {
    /// Everyone comes in two halves, since schemas usually name them apart.
    pub(super) fn of(subject: &'a Subject) -> Vec<Self> {
        match subject {
            Subject::User { user: named } | Subject::Group { group: named } if named.name == "*" => {
                vec![Self::in_group(AUTHENTICATED), Self::in_group(UNAUTHENTICATED)]
            }
            Subject::User { user } => {
                vec![Self { user: Some(&user.name), group: None, account: service_account(&user.name) }]
            }
            Subject::Group { group } => vec![Self::in_group(&group.name)],
            Subject::ServiceAccount { service_account: account } => {
                vec![Self { account: Some((&account.namespace, &account.name)), ..Self::default() }]
            }
        }
    }

    fn in_group(group: &'a str) -> Self {
        Self { user: None, group: Some(group), account: accounts_in(group).map(|namespace| (namespace, "*")) }
    }

    fn are_all(&self, subject: &Subject) -> bool {
        let is_anonymous = self.user == Some(ANONYMOUS) || self.group == Some(UNAUTHENTICATED);
        match subject {
            Subject::User { user } => {
                let is_account = |account| service_account(&user.name) == Some(account);
                user.name == "*" || self.user == Some(&user.name) || self.account.is_some_and(is_account)
            }
            Subject::Group { group } => match group.name.as_str() {
                "*" => true,
                AUTHENTICATED => !is_anonymous,
                UNAUTHENTICATED => is_anonymous,
                name => {
                    let namespaces = accounts_in(name).zip(self.account);
                    self.group == Some(name) || namespaces.is_some_and(|(wide, (own, _))| wide == "*" || wide == own)
                }
            },
            Subject::ServiceAccount { service_account: wide } => self.account.is_some_and(|(namespace, name)| {
                wide.namespace == namespace && (wide.name == "*" || wide.name == name)
            }),
        }
    }
}

/// The namespace whose service accounts make up a group, or `*` for all of them.
fn accounts_in(group: &str) -> Option<&str> {
    match group.strip_prefix(ACCOUNTS)? {
        "" => Some("*"),
        rest => rest.strip_prefix(':').filter(|&namespace| namespace != "*"),
    }
}

fn has_resources(wide: &ResourceRule, narrow: &ResourceRule) -> bool {
    (wide.cluster_scope || !narrow.cluster_scope)
        && has_all(&wide.namespaces, &narrow.namespaces)
        && has_all(&wide.resources, &narrow.resources)
        && has_all(&wide.api_groups, &narrow.api_groups)
        && has_all(&wide.verbs, &narrow.verbs)
}

fn has_urls(wide: &NonResourceRule, narrow: &NonResourceRule) -> bool {
    let has = |url: &String| wide.urls.iter().any(|wide| wide == "*" || is_under(url.trim_end_matches('*'), wide));
    has_all(&wide.verbs, &narrow.verbs) && narrow.urls.iter().all(has)
}

fn has_all(wide: &[String], narrow: &[String]) -> bool {
    wide.iter().any(|entry| entry == "*") || narrow.iter().all(|entry| wide.contains(entry))
}
