//! Finds the first rule that covers a request without trying them all.
//!
//! Rules are numbered in matching order. Each subject, namespace, resource and so on has a sorted list of the rules
//! that mention it, and a look-up intersects the request's lists by skipping ahead in each, as a search engine does.
//! Keeping the dimensions apart keeps the index linear in the size of the policy.

// Only the policy chooses the keys, so the maps need no defence against collisions.
use foldhash::HashMap;

use super::{account_parts, check_target};
use crate::policy::rules::{Rule, Subject};
use crate::user::SERVICE_ACCOUNT_PREFIX;
use crate::{RequestInfo, User};

#[derive(Debug, Default)]
pub(crate) struct Index {
    /// Each rule, with the position of the list that it came from.
    rules: Vec<(usize, Rule)>,
    users: Dimension,
    groups: Dimension,
    /// Subjects that cover every service account of a namespace.
    account_namespaces: Dimension,
    namespaces: Dimension,
    resources: Dimension,
    api_groups: Dimension,
    /// Non-resource URLs, by their first segment.
    urls: Dimension,
}

impl Index {
    pub(crate) fn new<'a>(rule_lists: impl IntoIterator<Item = &'a [Rule]>) -> Self {
        let mut index = Self::default();
        for (position, rules) in rule_lists.into_iter().enumerate() {
            for rule in rules {
                index.add(index.rules.len(), rule);
                index.rules.push((position, rule.clone()));
            }
        }
        index
    }

    fn add(&mut self, id: usize, rule: &Rule) {
        for subject in &rule.subjects {
            match subject {
                Subject::User { user } => self.users.add(&user.name, id),
                Subject::Group { group } if group.name == "*" => self.users.add("*", id),
                Subject::Group { group } => self.groups.add(&group.name, id),
                Subject::ServiceAccount { service_account: account } => match account.name.as_str() {
                    "*" => self.account_namespaces.add(&account.namespace, id),
                    name => self.users.add(&format!("{SERVICE_ACCOUNT_PREFIX}{}:{name}", account.namespace), id),
                },
            }
        }
        for target in &rule.resource_rules {
            if target.cluster_scope {
                self.namespaces.add("", id);
            }
            target.namespaces.iter().for_each(|namespace| self.namespaces.add(namespace, id));
            target.resources.iter().for_each(|resource| self.resources.add(first_segment(resource), id));
            target.api_groups.iter().for_each(|group| self.api_groups.add(group, id));
        }
        for url in rule.non_resource_rules.iter().flat_map(|target| &target.urls) {
            self.urls.add(if url == "/" { "*" } else { url_key(url) }, id);
        }
    }

    /// The position of the first list that has a rule for this request.
    pub(crate) fn first_match(&self, user: &User, request: &RequestInfo) -> Option<usize> {
        let targets: &[Candidates] = if request.is_resource_request() {
            &[
                self.namespaces.candidates(request.namespace()),
                self.resources.candidates(request.resource()),
                self.api_groups.candidates(request.api_group()),
            ]
        } else {
            &[self.urls.candidates(url_key(request.path()))]
        };
        let by_subject = (self.users.candidates(&user.name).into_iter())
            .chain(account_parts(user).map(|(namespace, _)| self.account_namespaces.exact(namespace)))
            .chain(user.groups.iter().map(|group| self.groups.exact(group)));

        let mut best = self.rules.len();
        for mut ids in by_subject {
            while let Some(&id) = ids.first().filter(|&&id| id < best) {
                let possible = targets.iter().fold(id, |id, candidates| first_from(candidates, id));
                if possible > id {
                    ids = skip_to(ids, possible);
                } else if check_target(&self.rules[id].1, request).is_ok() {
                    best = id;
                } else {
                    ids = &ids[1..];
                }
            }
        }
        self.rules.get(best).map(|&(position, _)| position)
    }
}

/// The rules that mention each value of one attribute, in ascending order.
#[derive(Debug, Default)]
struct Dimension {
    by_value: HashMap<Box<str>, Vec<usize>>,
    wildcard: Vec<usize>,
}

/// The rules that name a value, and those that take any.
type Candidates<'a> = [&'a [usize]; 2];

impl Dimension {
    fn add(&mut self, value: &str, id: usize) {
        let ids = if value == "*" { &mut self.wildcard } else { self.by_value.entry(value.into()).or_default() };
        if ids.last() != Some(&id) {
            ids.push(id);
        }
    }

    fn exact(&self, value: &str) -> &[usize] {
        self.by_value.get(value).map_or(&[], Vec::as_slice)
    }

    fn candidates(&self, value: &str) -> Candidates<'_> {
        [self.exact(value), &self.wildcard]
    }
}

/// The lowest candidate that is at least `id`, or `usize::MAX`.
fn first_from(candidates: &Candidates, id: usize) -> usize {
    candidates.iter().filter_map(|ids| skip_to(ids, id).first().copied()).min().unwrap_or(usize::MAX)
}

fn skip_to(ids: &[usize], id: usize) -> &[usize] {
    &ids[ids.partition_point(|&earlier| earlier < id)..]
}

fn first_segment(text: &str) -> &str {
    text.split_once('/').map_or(text, |(first, _)| first)
}

fn url_key(url: &str) -> &str {
    first_segment(url.strip_prefix('/').unwrap_or(url))
}
