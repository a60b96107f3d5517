//! Owns a memory domain's budget. When it runs short, models give back the slabs that only their caches use. If that
//! is not enough, they make way for new weights, and for a model that has less than an equal share.

use std::{cell::RefCell, collections::BTreeMap, rc::Rc};

use actix::prelude::*;

use crate::engine::{Budget, Grant, Version};

#[derive(Default)]
pub struct KvAllocator {
    /// Shared with the one request that is being served.
    budget: Rc<RefCell<Budget>>,
    lessees: BTreeMap<Version, Recipient<Reclaim>>,
}

/// Asks a scheduler for slabs. It answers with the number that it gave up.
#[derive(Clone, Copy, Message)]
#[rtype(result = "usize")]
pub struct Reclaim {
    pub slabs: usize,
    /// Whether it must preempt sequences to free them.
    pub insist: bool,
}

#[derive(Message)]
#[rtype(result = "()")]
pub enum Account {
    /// Resolves once there is room for the weights.
    Open {
        version: Version,
        weights: u64,
        slab_bytes: u64,
    },
    Close(Version),
    Revise {
        total: u64,
        leaving: Vec<Version>,
    },
}

#[derive(Message)]
#[rtype(result = "Grant")]
pub struct Lease {
    pub version: Version,
    pub slabs: usize,
    pub reclaim: Recipient<Reclaim>,
}

/// Bytes that should be free.
struct Claim {
    by: Option<Version>,
    wanted: u64,
    /// What each other model may keep even so, if this may preempt its sequences at all.
    insists_down_to: Option<u64>,
}

impl KvAllocator {
    /// Meets `claim` as far as it can, then runs `then`. No other message is handled meanwhile, so nobody else can
    /// take what was freed.
    fn settle<T: 'static>(
        &self,
        claim: Claim,
        then: impl FnOnce(&mut Budget) -> T + 'static,
    ) -> AtomicResponse<Self, T> {
        let (budget, mut others) = (self.budget.clone(), self.lessees.clone());
        others.retain(|&other, _| Some(other) != claim.by);
        AtomicResponse::new(Box::pin(fut::wrap_future(async move {
            for (insist, kept) in [(false, 0)].into_iter().chain(claim.insists_down_to.map(|kept| (true, kept))) {
                for (&other, scheduler) in &others {
                    let slabs = budget.borrow().owed(other, claim.wanted, kept);
                    if slabs > 0 {
                        let returned = scheduler.send(Reclaim { slabs, insist }).await.unwrap_or(0);
                        budget.borrow_mut().give_back(other, returned);
                    }
                }
            }
            then(&mut budget.borrow_mut())
        })))
    }
}

impl Actor for KvAllocator {
    type Context = Context<Self>;
}

impl Handler<Account> for KvAllocator {
    type Result = AtomicResponse<Self, ()>;

    fn handle(&mut self, account: Account, _: &mut Context<Self>) -> Self::Result {
        let mut budget = self.budget.borrow_mut();
        match account {
            Account::Open { version, weights, slab_bytes } => budget.open(version, weights, slab_bytes),
            Account::Close(version) => {
                self.lessees.remove(&version);
                budget.close(version);
            }
            Account::Revise { total, leaving } => (budget.total, budget.leaving) = (total, leaving),
        }
        self.settle(Claim { by: None, wanted: 0, insists_down_to: Some(0) }, |_| ())
    }
}

impl Handler<Lease> for KvAllocator {
    type Result = AtomicResponse<Self, Grant>;

    fn handle(&mut self, Lease { version, slabs, reclaim }: Lease, _: &mut Context<Self>) -> Self::Result {
        self.lessees.insert(version, reclaim);
        let budget = self.budget.borrow();
        let wanted = budget.bytes_of(version, slabs);
        let claim = Claim { by: Some(version), wanted, insists_down_to: budget.fair_share(version, wanted) };
        self.settle(claim, move |budget| budget.lease(version, slabs))
    }
}
