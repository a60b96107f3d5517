//! Who holds each page of the KV cache, and the tree that finds a page by the tokens before and in it.
//!
//! A page enters the tree with its first token, under the page before it. Full pages are shared; a page that
//! matches in part is copied. Pages that nobody holds stay in the tree until their memory is wanted.

use std::{
    collections::{BTreeMap, BTreeSet},
    iter::zip,
    mem,
    ops::Range,
};

use super::Token;
use crate::kernels::{CacheEdit, PAGE_TOKENS, PageId};

/// The pages that one sequence holds.
#[derive(Debug, Default)]
pub struct Table {
    /// In order. The last ones may still be blank.
    pub pages: Vec<PageId>,
    /// For state that is not KV.
    pub state: Vec<PageId>,
    /// Tokens whose keys and values are stored.
    pub len: usize,
}

/// The longest stored prefix of some tokens. Valid until the pages next change.
#[derive(Default)]
pub struct Prefix {
    whole: Vec<PageId>,
    /// A further page, and how many of its tokens match.
    part: Option<(PageId, usize)>,
}

impl Prefix {
    pub fn tokens(&self) -> usize {
        self.whole.len() * PAGE_TOKENS + self.part.map_or(0, |(_, tokens)| tokens)
    }

    pub fn shared_pages(&self) -> usize {
        self.whole.len()
    }
}

/// Ordered so that a page's children are neighbours, by their tokens.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Node {
    parent: Option<PageId>,
    tokens: Vec<Token>,
    page: PageId,
}

#[derive(Clone, Default)]
struct Page {
    node: Option<Node>,
    holders: usize,
    released_at: u64,
}

pub struct Pages {
    per_slab: usize,
    /// Ids from this one on are never used, even where a slab has room.
    limit: usize,
    slabs: BTreeSet<usize>,
    pages: Vec<Page>,
    tree: BTreeSet<Node>,
    free: BTreeSet<PageId>,
    /// Pages in the tree that nobody holds, by when they were released. A child always precedes its parent.
    cached: BTreeMap<u64, PageId>,
    clock: u64,
    edits: Vec<CacheEdit>,
}

pub fn common_prefix(a: &[Token], b: &[Token]) -> usize {
    zip(a, b).take_while(|(a, b)| a == b).count()
}

impl Pages {
    pub fn new(per_slab: usize, limit: usize) -> Self {
        let (slabs, tree, free, cached) = Default::default();
        Self { per_slab, limit, slabs, pages: Vec::new(), tree, free, cached, clock: 0, edits: Vec::new() }
    }

    pub fn free(&self) -> usize {
        self.free.len()
    }

    pub fn cached(&self) -> usize {
        self.cached.len()
    }

    pub fn held(&self) -> usize {
        self.slabs.iter().map(|&slab| self.ids(slab).len()).sum::<usize>() - self.free() - self.cached()
    }

    /// The changes that the cache's memory must undergo before the next batch.
    pub fn take_edits(&mut self) -> Vec<CacheEdit> {
        mem::take(&mut self.edits)
    }

    pub fn longest_prefix(&self, tokens: &[Token]) -> Prefix {
        let mut prefix = Prefix::default();
        for chunk in tokens.chunks(PAGE_TOKENS) {
            match self.best_child(prefix.whole.last().copied(), chunk) {
                Some((page, PAGE_TOKENS)) => prefix.whole.push(page),
                part => return Prefix { part, ..prefix },
            }
        }
        prefix
    }

    fn best_child(&self, parent: Option<PageId>, tokens: &[Token]) -> Option<(PageId, usize)> {
        let probe = Node { parent, tokens: tokens.to_vec(), page: 0 };
        let neighbours = [self.tree.range(..&probe).next_back(), self.tree.range(&probe..).next()];
        let children = neighbours.into_iter().flatten().filter(|node| node.parent == parent);
        let matches = children.map(|node| (node.page, common_prefix(&node.tokens, tokens)));
        matches.max_by_key(|&(_, len)| len).filter(|&(_, len)| len > 0)
    }

    /// Pages that could be taken while holding `prefix`, by evicting all the others.
    pub fn available_beside(&self, prefix: &Prefix) -> usize {
        let cached_in_prefix = prefix.whole.iter().filter(|&&page| self.pages[page as usize].holders == 0).count();
        self.free() + self.cached() - cached_in_prefix
    }

    /// A table for `tokens` that starts with their `prefix`. Enough pages must be available.
    pub fn open(&mut self, tokens: &[Token], prefix: Prefix, state_pages: usize) -> Table {
        let len = prefix.tokens();
        prefix.whole.iter().for_each(|&page| self.hold(page));
        let mut table = Table { len: prefix.whole.len() * PAGE_TOKENS, pages: prefix.whole, state: Vec::new() };
        if let Some((from, _)) = prefix.part {
            // Taking a page may evict the one to copy, which then needs no copying.
            let to = self.take();
            self.edits.extend((from != to).then_some(CacheEdit::CopyPage { from, to }));
            table.pages.push(to);
            self.record(&mut table, &tokens[..len]);
        }
        while table.pages.len() * PAGE_TOKENS < tokens.len() {
            self.grow(&mut table);
        }
        table.state = (0..state_pages).map(|_| self.take()).collect();
        table
    }

    /// Adds a blank page, which must be available.
    pub fn grow(&mut self, table: &mut Table) {
        table.pages.push(self.take());
    }

    /// Notes that the table now stores all of `tokens`.
    pub fn record(&mut self, table: &mut Table, tokens: &[Token]) {
        for (index, chunk) in tokens.chunks(PAGE_TOKENS).enumerate().skip(table.len / PAGE_TOKENS) {
            let (page, parent) = (table.pages[index], index.checked_sub(1).map(|before| table.pages[before]));
            self.unlink(page);
            // Equal tokens have equal keys and values, so a sequence that repeats another's page can swap to it.
            if let Some((twin, PAGE_TOKENS)) = self.best_child(parent, chunk) {
                self.hold(twin);
                self.release(mem::replace(&mut table.pages[index], twin));
            } else {
                let node = Node { parent, tokens: chunk.to_vec(), page };
                self.tree.insert(node.clone());
                self.pages[page as usize].node = Some(node);
            }
        }
        table.len = tokens.len();
    }

    pub fn close(&mut self, table: Table) {
        table.pages.into_iter().rev().chain(table.state).for_each(|page| self.release(page));
    }

    fn take(&mut self) -> PageId {
        if self.free.is_empty() {
            self.evict(*self.cached.values().next().expect("a page is available"));
        }
        let page = self.free.pop_first().expect("a page is free");
        self.pages[page as usize].holders = 1;
        page
    }

    fn hold(&mut self, page: PageId) {
        let Page { holders, released_at, .. } = &mut self.pages[page as usize];
        if *holders == 0 {
            self.cached.remove(released_at);
        }
        *holders += 1;
    }

    fn release(&mut self, id: PageId) {
        let page = &mut self.pages[id as usize];
        page.holders -= 1;
        if page.holders == 0 && page.node.is_some() {
            self.clock += 1;
            page.released_at = self.clock;
            self.cached.insert(self.clock, id);
        } else if page.holders == 0 {
            self.free.insert(id);
        }
    }

    fn unlink(&mut self, page: PageId) {
        if let Some(node) = self.pages[page as usize].node.take() {
            self.tree.remove(&node);
        }
    }

    /// Frees a cached page and every page below it.
    fn evict(&mut self, page: PageId) {
        let mut doomed = vec![page];
        while let Some(page) = doomed.pop() {
            let after = self.tree.range(Node { parent: Some(page), ..Node::default() }..);
            doomed.extend(after.take_while(|node| node.parent == Some(page)).map(|node| node.page));
            self.unlink(page);
            self.cached.remove(&self.pages[page as usize].released_at);
            self.free.insert(page);
        }
    }
}

/// Slabs.
impl Pages {
    fn ids(&self, slab: usize) -> Range<PageId> {
        (slab * self.per_slab) as PageId..self.limit.min((slab + 1) * self.per_slab) as PageId
    }

    pub fn slabs(&self) -> usize {
        self.slabs.len()
    }

    /// Further slabs that would make `pages` pages free, as far as the limit allows.
    pub fn slabs_to_free(&self, pages: usize) -> usize {
        let allowed = self.limit.div_ceil(self.per_slab) - self.slabs();
        pages.saturating_sub(self.free()).div_ceil(self.per_slab).min(allowed)
    }

    pub fn add_slab(&mut self) {
        let slab = (0..).find(|slab| !self.slabs.contains(slab)).expect("an unused index");
        self.slabs.insert(slab);
        self.pages.resize(self.pages.len().max(self.ids(slab).end as usize), Page::default());
        self.free.extend(self.ids(slab));
        self.edits.push(CacheEdit::AddSlab(slab));
    }

    /// Drops up to `count` slabs in which no page is held. Returns how many.
    pub fn drop_slabs(&mut self, count: usize) -> usize {
        let is_idle = |&slab: &usize| self.ids(slab).all(|page| self.pages[page as usize].holders == 0);
        let idle: Vec<_> = self.slabs.iter().rev().copied().filter(is_idle).take(count).collect();
        for &slab in &idle {
            for page in self.ids(slab) {
                if !self.free.contains(&page) {
                    self.evict(page);
                }
                self.free.remove(&page);
            }
            self.slabs.remove(&slab);
            self.edits.push(CacheEdit::DropSlab(slab));
        }
        idle.len()
    }

    /// Panics unless every page is free, cached, or held by exactly those of `tables` that list it.
    pub fn audit<'a>(&self, tables: impl Iterator<Item = &'a Table>) {
        let mut holders = BTreeMap::<PageId, usize>::new();
        for &page in tables.flat_map(|table| table.pages.iter().chain(&table.state)) {
            *holders.entry(page).or_default() += 1;
        }
        assert_eq!(holders.len(), self.held(), "pages have leaked");
        assert_eq!(self.tree.len(), self.pages.iter().filter(|page| page.node.is_some()).count());
        for id in self.slabs.iter().flat_map(|&slab| self.ids(slab)) {
            let page = &self.pages[id as usize];
            assert_eq!(page.holders, holders.get(&id).copied().unwrap_or(0), "holders of page {id}");
            assert_eq!(self.free.contains(&id), page.holders == 0 && page.node.is_none(), "page {id} free");
            let cached = page.holders == 0 && page.node.is_some();
            assert_eq!(self.cached.get(&page.released_at) == Some(&id), cached, "page {id} cached");
            if let Some(parent) = page.node.as_ref().and_then(|node| node.parent) {
                let parent = &self.pages[parent as usize];
                assert!(parent.node.as_ref().is_some_and(|node| node.tokens.len() == PAGE_TOKENS));
                assert!(parent.holders > 0 || (cached && page.released_at < parent.released_at), "page {id}'s parent");
            }
        }
    }
}
