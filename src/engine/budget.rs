//! One memory domain's accounts: each model's weights, and the KV slabs that it has leased.

use std::collections::BTreeMap;

/// A model's name in the accounts.
pub type Holder = usize;

/// The answer to a request for slabs.
#[derive(Clone, Copy, Debug)]
pub struct Grant {
    pub slabs: usize,
    /// The most that the holder could ever have in all, if every other model gave back its slabs.
    pub ceiling: usize,
}

#[derive(Default)]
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

pub struct Budget {
    total: u64,
    accounts: BTreeMap<Holder, Account>,
}

impl Budget {
    pub fn new(total: u64) -> Self {
        Self { total, accounts: BTreeMap::new() }
    }

    /// What no model's weights take.
    pub fn beside_weights(&self) -> u64 {
        self.total - self.accounts.values().map(|account| account.weights).sum::<u64>()
    }

    pub fn free(&self) -> u64 {
        self.beside_weights() - self.accounts.values().map(Account::leased).sum::<u64>()
    }

    /// Opens an account, if its weights fit in what is free.
    #[must_use]
    pub fn open(&mut self, holder: Holder, weights: u64, slab_bytes: u64) -> bool {
        let fits = weights <= self.free();
        if fits {
            self.accounts.insert(holder, Account { weights, slab_bytes, slabs: 0 });
        }
        fits
    }

    pub fn close(&mut self, holder: Holder) {
        self.accounts.remove(&holder);
    }

    pub fn bytes_of(&self, holder: Holder, slabs: usize) -> u64 {
        self.accounts[&holder].slab_bytes * slabs as u64
    }

    /// Leases as many of `slabs` as are free.
    pub fn lease(&mut self, holder: Holder, slabs: usize) -> Grant {
        let (free, beside_weights) = (self.free(), self.beside_weights());
        let account = self.accounts.get_mut(&holder).expect("an open account");
        let slabs = slabs.min((free / account.slab_bytes) as usize);
        account.slabs += slabs;
        Grant { slabs, ceiling: (beside_weights / account.slab_bytes) as usize }
    }

    pub fn give_back(&mut self, holder: Holder, slabs: usize) {
        self.accounts.entry(holder).and_modify(|account| account.slabs -= slabs);
    }

    /// The slabs that `holder` should give back, so that `bytes` are free.
    pub fn owed(&self, holder: Holder, bytes: u64) -> usize {
        let missing = bytes.saturating_sub(self.free());
        self.accounts.get(&holder).map_or(0, |account| account.slabs.min(missing.div_ceil(account.slab_bytes) as usize))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slabs_flow_from_one_model_to_another_within_the_total() {
        let mut budget = Budget::new(100);
        assert!(budget.open(0, 20, 10) && budget.open(1, 10, 25));
        assert!(!budget.open(2, 71, 1));

        let grant = budget.lease(0, 9);
        assert_eq!((grant.slabs, grant.ceiling, budget.free()), (7, 7, 0));
        assert_eq!(budget.lease(1, 1).slabs, 0);

        assert_eq!(budget.owed(0, budget.bytes_of(1, 1)), 3);
        budget.give_back(0, 3);
        let grant = budget.lease(1, 1);
        assert_eq!((grant.slabs, grant.ceiling, budget.free()), (1, 2, 5));

        budget.close(0);
        assert_eq!(budget.free(), 65);
    }
}
