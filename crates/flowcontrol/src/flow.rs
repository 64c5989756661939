//! Shuffle sharding: each flow gets a small hand of its level's queues, the same one that kube-apiserver would deal.

use sha2::{Digest, Sha256};

/// Validation keeps `hand_size × log2(queues)` within 60 bits and the hand within the deck, which allows 15 at most.
const MAX_HAND: usize = 15;

/// Identifies a flow.
pub fn flow_hash(schema: &str, distinguisher: &str) -> u64 {
    let digest = Sha256::new().chain_update(schema).chain_update([0]).chain_update(distinguisher).finalize();
    u64::from_le_bytes(*digest.first_chunk().expect("a SHA-256 digest has 32 bytes"))
}

/// The distinct queues of a flow, in dealing order. A hand larger than any valid level's is cut short.
///
/// The hash is read as a mixed-radix number, each digit of which picks among the queues not yet dealt.
pub fn deal(mut hash: u64, queues: u32, hand_size: u32) -> impl Iterator<Item = u32> {
    let mut dealt = [0; MAX_HAND];
    (0..MAX_HAND.min(hand_size.min(queues) as usize)).map(move |count| {
        let left = u64::from(queues) - count as u64;
        let mut queue = (hash % left) as u32;
        hash /= left;
        // `dealt` is kept sorted, so stepping over its entries turns a rank among the rest into a queue number.
        let mut slot = 0;
        while slot < count && dealt[slot] <= queue {
            queue += 1;
            slot += 1;
        }
        dealt.copy_within(slot..count, slot + 1);
        dealt[slot] = queue;
        queue
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dealing_equals_drawing_from_a_real_deck() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let (hash, queues) = (rng.u64(..), rng.u32(1..40));
            let hand_size = rng.u32(1..=queues.min(15));
            let mut deck: Vec<u32> = (0..queues).collect();
            let mut rest = hash;
            let drawn = (0..hand_size).map(|_| {
                let size = deck.len() as u64;
                let card = deck.remove((rest % size) as usize);
                rest /= size;
                card
            });
            assert!(deal(hash, queues, hand_size).eq(drawn), "{hash} {queues} {hand_size}");
        }
    }
}
