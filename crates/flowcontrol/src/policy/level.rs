//! The spec of a PriorityLevelConfiguration, converted to v1, and the plain form that the scheduler takes.

use serde::Serialize;

use super::builtin;
use super::field::Field;

/// Lets a v1beta3 level have no shares, where 0 otherwise means the default.
const KEEP_ZERO_SHARES: &str = "flowcontrol.k8s.io/v1beta3-preserve-zero-concurrency-shares";
const DEFAULT_SHARES: i32 = 30;
/// How much of a flow's 64-bit hash a hand may use up and still be dealt evenly.
const MAX_HAND_BITS: f64 = 60.0;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LevelConfig {
    pub name: String,
    pub shares: u32,
    pub lendable_percent: u32,
    /// `None` puts no limit on borrowing.
    pub borrowing_limit_percent: Option<u32>,
    pub response: LimitResponse,
}

/// What happens to a request that finds no free seat.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LimitResponse {
    Exempt,
    Reject,
    Queue(Queuing),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Queuing {
    pub queues: u32,
    pub hand_size: u32,
    pub queue_length_limit: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "type")]
pub enum LevelSpec {
    Exempt {
        #[serde(skip_serializing_if = "Option::is_none")]
        exempt: Option<Share>,
    },
    Limited {
        limited: Limited,
    },
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Share {
    pub(super) nominal_concurrency_shares: u32,
    pub(super) lendable_percent: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Limited {
    #[serde(flatten)]
    pub(super) share: Share,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) borrowing_limit_percent: Option<u32>,
    pub(super) limit_response: Response,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "type", content = "queuing")]
pub(super) enum Response {
    Reject,
    Queue(Queuing),
}

impl LevelSpec {
    pub(super) fn into_config(self, name: String) -> LevelConfig {
        let (share, borrowing_limit_percent, response) = match self {
            Self::Exempt { exempt } => (exempt.unwrap_or_default(), None, LimitResponse::Exempt),
            Self::Limited { limited } => {
                let response = match limited.limit_response {
                    Response::Reject => LimitResponse::Reject,
                    Response::Queue(queuing) => LimitResponse::Queue(queuing),
                };
                (limited.share, limited.borrowing_limit_percent, response)
            }
        };
        let Share { nominal_concurrency_shares: shares, lendable_percent } = share;
        LevelConfig { name, shares, lendable_percent, borrowing_limit_percent, response }
    }
}

/// `None` only after an error. Numbers are cast unchecked, since a negative one is an error too.
pub(super) fn read(field: &Field, name: &str, version: &str, annotations: &Field) -> Option<LevelSpec> {
    let keeps_zero = annotations.has(KEEP_ZERO_SHARES);
    if keeps_zero && version == "v1" {
        annotations.error(format!("{KEEP_ZERO_SHARES} is not allowed in v1, where 0 shares already means 0"));
    }
    let [level_type, limited, exempt] = field.object(["type", "limited", "exempt"]);
    let spec = match level_type.choice(&["Limited", "Exempt"]) {
        "Exempt" => {
            limited.forbid("type is Exempt");
            Some(LevelSpec::Exempt { exempt: exempt.present().map(|exempt| read_exempt(&exempt)) })
        }
        "Limited" => {
            exempt.forbid("type is Limited");
            let limited = read_limited(&limited.clone().require("type is Limited"), version, keeps_zero);
            limited.map(|limited| LevelSpec::Limited { limited })
        }
        _ => None,
    };

    let is_exempt = level_type.text() == "Exempt";
    if is_exempt != (name == "exempt") {
        level_type.error("must be Exempt for the level named \"exempt\", and for no other");
    }
    if name == "exempt" {
        if !is_exempt || limited.is_present() {
            field.error("only spec.exempt of this mandatory level may differ from the built-in one");
        }
    } else if let Some(fixed) = builtin::MANDATORY.levels.get(name)
        && (spec.as_ref() != Some(fixed) || has_stray_block(field))
    {
        field.error("must equal the built-in spec of this mandatory level: 5 shares, none lendable, and Reject");
    }
    spec
}

/// Whether a `Reject` level has a block that does not belong there, and so was left out of the decoded spec.
fn has_stray_block(spec: &Field) -> bool {
    spec.get("exempt").is_present() || spec.get("limited").get("limitResponse").get("queuing").is_present()
}

fn read_exempt(field: &Field) -> Share {
    let [shares, lendable] = field.object(["nominalConcurrencyShares", "lendablePercent"]);
    share(shares.bounded(0, i32::MAX).unwrap_or(0), &lendable)
}

fn share(shares: i32, lendable: &Field) -> Share {
    Share { nominal_concurrency_shares: shares as u32, lendable_percent: lendable.bounded(0, 100).unwrap_or(0) as u32 }
}

fn read_limited(field: &Field, version: &str, keeps_zero: bool) -> Option<Limited> {
    let renamed = matches!(version, "v1" | "v1beta3");
    let shares_key = if renamed { "nominalConcurrencyShares" } else { "assuredConcurrencyShares" };
    let [shares, lendable, borrowing, response] =
        field.object([shares_key, "lendablePercent", "borrowingLimitPercent", "limitResponse"]);
    let shares = match version {
        "v1" => shares.bounded(0, i32::MAX).unwrap_or(DEFAULT_SHARES),
        "v1beta3" if keeps_zero => shares.bounded(0, i32::MAX).unwrap_or(0),
        _ => shares.positive_or(DEFAULT_SHARES, i32::MAX),
    };
    Some(Limited {
        share: share(shares, &lendable),
        borrowing_limit_percent: borrowing.bounded(0, i32::MAX).map(|percent| percent as u32),
        limit_response: read_response(&response)?,
    })
}

fn read_response(field: &Field) -> Option<Response> {
    let [response_type, queuing] = field.object(["type", "queuing"]);
    match response_type.choice(&["Queue", "Reject"]) {
        "Queue" => {
            Some(Response::Queue(read_queuing(&queuing.require("type is Queue; `queuing: {}` takes the defaults"))))
        }
        "Reject" => {
            queuing.forbid("type is Reject");
            Some(Response::Reject)
        }
        _ => None,
    }
}

fn read_queuing(field: &Field) -> Queuing {
    let [deck, hand, length] = field.object(["queues", "handSize", "queueLengthLimit"]);
    let (queues, hand_size) = (deck.positive_or(64, 10_000_000), hand.positive_or(8, i32::MAX));
    if hand_size > 0 && !deck.is_mistyped() {
        let origin = if hand.is_present() { "" } else { " (the default)" };
        if hand_size > queues {
            hand.error(format!("{hand_size}{origin} is more than the {queues} queues"));
        } else if f64::from(hand_size) * f64::from(queues).log2() > MAX_HAND_BITS {
            let most = (MAX_HAND_BITS / f64::from(queues).log2()).floor();
            hand.error(format!(
                "{hand_size}{origin} is too many to deal evenly from {queues} queues; {most} is the most"
            ));
        }
    }
    let queue_length_limit = length.positive_or(50, i32::MAX) as u32;
    Queuing { queues: queues as u32, hand_size: hand_size as u32, queue_length_limit }
}
