//! One memory domain's accounts: each model's weights, and the KV slabs that it has leased.

use std::collections::BTreeMap;

/// One loading of one model.
pub type Version = u64;

/// The answer to a request for slabs.
#[derive(Clone, Copy, Debug)]
pub struct Grant {
    pub slabs: usize,
    /// The most that the model could have in all, if it waited for every other to give back its slabs.
    pub ceiling: usize,
}

struct Account {
    weights: u64,
    slab_bytes: u64,
    slabs: usize,
}

impl Account {
    fn leased(&self) -> u64 {
        self.slab_bytes * self.slabs as u64
    }
}

/// New weights or a lower total may overdraw it, until slabs have been given back.
#[derive(Default)]
pub struct Budget {
    pub total: u64,
    /// Versions whose weights will soon be gone.
    pub leaving: Vec<Version>,
    accounts: BTreeMap<Version, Account>,
}

impl Budget {
    pub fn open(&mut self, version: Version, weights: u64, slab_bytes: u64) {
        self.accounts.insert(version, Account { weights, slab_bytes, slabs: 0 });
    }

    pub fn close(&mut self, version: Version) {
        self.accounts.remove(&version);
    }

    pub fn bytes_of(&self, version: Version, slabs: usize) -> u64 {
        self.accounts[&version].slab_bytes * slabs as u64
    }

    /// Leases as many of `slabs` as are free.
    pub fn lease(&mut self, version: Version, slabs: usize) -> Grant {
        // Two that are leaving must not wait for each other.
        let stays = |other: Version| self.leaving.contains(&version) || !self.leaving.contains(&other);
        let (reachable, free) = (self.beside_weights(stays), self.total.saturating_sub(self.committed()));
        let account = self.accounts.get_mut(&version).expect("an open account");
        let slabs = slabs.min((free / account.slab_bytes) as usize);
        account.slabs += slabs;
        Grant { slabs, ceiling: (reachable / account.slab_bytes) as usize }
    }

    pub fn give_back(&mut self, version: Version, slabs: usize) {
        self.accounts.entry(version).and_modify(|account| account.slabs -= slabs);
    }

    /// The slabs that `version` should give back so that `wanted` bytes are free, while keeping `kept` bytes.
    pub fn owed(&self, version: Version, wanted: u64, kept: u64) -> usize {
        let missing = (self.committed() + wanted).saturating_sub(self.total);
        self.accounts.get(&version).map_or(0, |account| {
            missing.div_ceil(account.slab_bytes).min(account.leased().saturating_sub(kept) / account.slab_bytes)
                as usize
        })
    }

    /// An equal share of the KV memory, if `version` would still be within its own after taking `wanted` bytes.
    pub fn fair_share(&self, version: Version, wanted: u64) -> Option<u64> {
        let share = self.beside_weights(|_| true) / self.accounts.len() as u64;
        (self.accounts[&version].leased() + wanted <= share).then_some(share)
    }

    fn committed(&self) -> u64 {
        self.accounts.values().map(|account| account.weights + account.leased()).sum()
    }

    fn beside_weights(&self, counts: impl Fn(Version) -> bool) -> u64 {
        let counted = self.accounts.iter().filter(|&(&version, _)| counts(version));
        self.total.saturating_sub(counted.map(|(_, account)| account.weights).sum())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// 70 bytes of KV memory, all leased to the first of two models.
    fn full() -> Budget {
        let mut budget = Budget { total: 100, ..Budget::default() };
        budget.open(0, 20, 10);
        budget.open(1, 10, 25);
        let grant = budget.lease(0, 9);
        assert_eq!((grant.slabs, grant.ceiling), (7, 7));
        budget
    }

    #[test]
    fn slabs_flow_from_one_model_to_another_within_the_total() {
        let mut budget = full();
        assert_eq!(budget.lease(1, 1).slabs, 0);
        assert_eq!(budget.owed(0, budget.bytes_of(1, 1), 0), 3);
        budget.give_back(0, 3);
        let grant = budget.lease(1, 2);
        assert_eq!((grant.slabs, grant.ceiling), (1, 2));
    }

    #[test]
    fn a_model_can_claim_no_more_than_an_equal_share() {
        let budget = full();
        assert_eq!((budget.fair_share(1, 25), budget.fair_share(1, 50)), (Some(35), None));
        assert_eq!(budget.owed(0, 50, 35), 3);
    }

    #[test]
    fn new_weights_overdraw_until_slabs_come_back() {
        let mut budget = full();
        budget.open(2, 35, 1);
        assert_eq!((budget.owed(0, 0, 0), budget.lease(2, 1).slabs), (4, 0));
    }

    #[test]
    fn memory_that_is_about_to_come_back_is_worth_waiting_for() {
        let mut budget = full();
        budget.leaving = vec![1];
        assert_eq!((budget.lease(0, 1).ceiling, budget.lease(1, 1).ceiling), (8, 2));
    }
}
