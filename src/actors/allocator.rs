//! Owns a memory domain's budget. When it runs short, models give back the slabs that only their caches use.

use std::{cell::RefCell, collections::BTreeMap, rc::Rc};

use actix::prelude::*;
use anyhow::{Result, ensure};
use bytesize::ByteSize;

use crate::engine::{Budget, Grant, Holder};

pub struct KvAllocator {
    /// Shared with the one request that is being served.
    budget: Rc<RefCell<Budget>>,
    lessees: BTreeMap<Holder, Recipient<Reclaim>>,
}

/// Asks a scheduler for up to this many slabs. It answers with the number that it gave up.
#[derive(Message)]
#[rtype(result = "usize")]
pub struct Reclaim(pub usize);

/// Sets memory aside for a model's weights. Answers with what is then left for all KV.
#[derive(Message)]
#[rtype(result = "Result<u64>")]
pub struct Reserve {
    pub holder: Holder,
    pub weights: u64,
    pub slab_bytes: u64,
}

#[derive(Message)]
#[rtype(result = "()")]
pub struct Release(pub Holder);

#[derive(Message)]
#[rtype(result = "Grant")]
pub struct Lease {
    pub holder: Holder,
    pub slabs: usize,
    pub reclaim: Recipient<Reclaim>,
}

impl KvAllocator {
    pub fn new(total: u64) -> Self {
        Self { budget: Rc::new(RefCell::new(Budget::new(total))), lessees: BTreeMap::new() }
    }

    /// Frees `bytes` for `holder` as far as the others can, then runs `then`. No other message is handled meanwhile,
    /// so nobody else can take what was freed.
    fn with_room<T: 'static>(
        &self,
        holder: Holder,
        bytes: u64,
        then: impl FnOnce(&mut Budget) -> T + 'static,
    ) -> AtomicResponse<Self, T> {
        let (budget, mut others) = (self.budget.clone(), self.lessees.clone());
        others.remove(&holder);
        AtomicResponse::new(Box::pin(fut::wrap_future(async move {
            for (other, scheduler) in others {
                let owed = budget.borrow().owed(other, bytes);
                if owed > 0 {
                    let returned = scheduler.send(Reclaim(owed)).await.unwrap_or(0);
                    budget.borrow_mut().give_back(other, returned);
                }
            }
            then(&mut budget.borrow_mut())
        })))
    }
}

impl Actor for KvAllocator {
    type Context = Context<Self>;
}

impl Handler<Reserve> for KvAllocator {
    type Result = AtomicResponse<Self, Result<u64>>;

    fn handle(&mut self, Reserve { holder, weights, slab_bytes }: Reserve, _: &mut Context<Self>) -> Self::Result {
        self.with_room(holder, weights, move |budget| {
            ensure!(
                budget.open(holder, weights, slab_bytes),
                "its weights need {}, but only {} of the memory budget is free; see `memory` under [server]",
                ByteSize(weights),
                ByteSize(budget.free())
            );
            Ok(budget.beside_weights())
        })
    }
}

impl Handler<Release> for KvAllocator {
    type Result = ();

    fn handle(&mut self, Release(holder): Release, _: &mut Context<Self>) {
        self.lessees.remove(&holder);
        self.budget.borrow_mut().close(holder);
    }
}

impl Handler<Lease> for KvAllocator {
    type Result = AtomicResponse<Self, Grant>;

    fn handle(&mut self, Lease { holder, slabs, reclaim }: Lease, _: &mut Context<Self>) -> Self::Result {
        self.lessees.insert(holder, reclaim);
        let bytes = self.budget.borrow().bytes_of(holder, slabs);
        self.with_room(holder, bytes, move |budget| budget.lease(holder, slabs))
    }
}
