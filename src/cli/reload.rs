//! Keeps the daemon in step with its config file and its keys file.

use std::{
    cell::RefCell,
    collections::BTreeMap,
    path::{Path, PathBuf},
    rc::Rc,
    time::Duration,
};

use actix::Addr;
use futures_util::{
    FutureExt,
    future::{LocalBoxFuture, OptionFuture, Shared},
};
use metrics::{Counter, counter};
use tokio::{
    select,
    sync::{Notify, watch},
};
use tracing::{error, info, warn};

use super::watch::Watch;
use crate::{
    actors::{Apply, Supervisor},
    api::{
        LiveAccess,
        control::{ReloadOutcome, ReloadState},
    },
    config::{Config, read_text},
};

const RELOADS: &str = "paced_config_reloads_total";

type Reload = Shared<LocalBoxFuture<'static, ReloadOutcome>>;

/// A reload takes effect at once, and only its outcome waits for models, so a download holds up no later save.
#[derive(Clone)]
pub struct Reloader(Rc<RefCell<Inner>>);

struct Inner {
    file: Option<PathBuf>,
    running: Config,
    /// What the latest reload read.
    seen: Reading,
    /// Signalled when a reload brings another keys file into play.
    rewatch: Rc<Notify>,
    latest: Option<Reload>,
    unfinished: usize,
    supervisor: Addr<Supervisor>,
    access: LiveAccess,
    state: watch::Sender<ReloadState>,
}

impl Reloader {
    /// Watches `file`, from which `config` was read, and the keys file. It needs an actix system.
    pub fn start(file: Option<&Path>, config: &Config, supervisor: Addr<Supervisor>, access: LiveAccess) -> Self {
        [true, false].into_iter().for_each(|is_ok| reloads(is_ok).increment(0));
        // A pipe, such as /dev/stdin, cannot be read twice.
        let file = file.filter(|file| file.is_file());
        let state = ReloadState { file: file.map(|file| file.display().to_string()), ..ReloadState::default() };
        let reloader = Self(Rc::new(RefCell::new(Inner {
            file: file.map(Path::to_owned),
            running: config.clone(),
            seen: Reading::new(None, config),
            rewatch: Rc::default(),
            latest: None,
            unfinished: 0,
            supervisor,
            access,
            state: watch::Sender::new(state),
        })));
        actix::spawn(reloader.clone().follow_saves());
        reloader
    }

    /// Reads the files now. If they have been applied already and their models are still loading, waits for that.
    pub async fn reload(&self) -> ReloadOutcome {
        let (reading, is_news) = self.0.borrow().read();
        let under_way = self.0.borrow().latest.clone().filter(|latest| !is_news && latest.peek().is_none());
        under_way.unwrap_or_else(|| self.begin(reading)).await
    }

    pub fn subscribe(&self) -> watch::Receiver<ReloadState> {
        self.0.borrow().state.subscribe()
    }

    pub fn drain_timeout(&self) -> Duration {
        self.0.borrow().running.server.drain_timeout
    }

    async fn follow_saves(self) {
        let rewatch = self.0.borrow().rewatch.clone();
        loop {
            // The watch comes first, so that no save falls between it and the reading.
            let mut watch = Watch::new(&self.0.borrow().files());
            let (reading, is_news) = self.0.borrow().read();
            if is_news {
                drop(self.begin(reading));
            }
            select! {
                () = watch.changed() => {}
                () = rewatch.notified() => {}
            }
        }
    }

    /// The reload goes on whether or not anybody waits for it.
    fn begin(&self, reading: Reading) -> Reload {
        let (this, mut inner) = (self.clone(), self.0.borrow_mut());
        let number = inner.note_beginning();
        let applied = inner.apply(reading);
        let reload =
            applied.inspect(move |outcome| this.0.borrow_mut().note_end(number, outcome)).boxed_local().shared();
        actix::spawn(reload.clone());
        inner.latest.insert(reload).clone()
    }
}

impl Inner {
    fn files(&self) -> Vec<PathBuf> {
        self.file.iter().chain(self.seen.keys.keys()).cloned().collect()
    }

    /// Also says whether it differs from what the latest reload read.
    fn read(&self) -> (Reading, bool) {
        let reading = Reading::new(self.file.as_deref(), &self.running);
        let is_news = reading.differs_from(&self.seen);
        (reading, is_news)
    }

    fn apply(&mut self, reading: Reading) -> impl Future<Output = ReloadOutcome> + use<> {
        let (keys_only, was_current) = (self.file.is_none(), !reading.differs_from(&self.seen));
        let mut outcome = ReloadOutcome { keys_only, was_current, ..ReloadOutcome::beginning_now() };
        match reading.config.clone().and_then(|config| self.adopt(config)) {
            Ok(needs_restart) => outcome.needs_restart = needs_restart,
            Err(error) => {
                // A mistake in the config must not keep a revoked key alive.
                _ = self.access.update(&self.running.server);
                outcome.error = Some(error);
            }
        }
        if !reading.keys.keys().eq(self.seen.keys.keys()) {
            self.rewatch.notify_one();
        }
        self.seen = reading;

        let is_adopted = outcome.error.is_none() && !outcome.keys_only;
        let changes = is_adopted.then(|| self.supervisor.send(Apply(self.running.clone())));
        async {
            match OptionFuture::from(changes).await {
                Some(Ok(changes)) => outcome.changes = changes,
                Some(Err(_)) => outcome.error = Some("paced is stopping".to_owned()),
                None => {}
            }
            outcome
        }
    }

    /// Names the keys that need a restart.
    fn adopt(&mut self, mut config: Config) -> Result<Vec<String>, String> {
        let needs_restart = config.server.keep_bound(&self.running.server);
        self.access.update(&config.server).map_err(|error| format!("{error:#}"))?;
        self.running = config;
        Ok(needs_restart)
    }

    /// Gives the reload's number.
    fn note_beginning(&mut self) -> u64 {
        self.unfinished += 1;
        self.state.send_modify(|state| (state.count, state.in_progress, state.last) = (state.count + 1, true, None));
        self.state.borrow().count
    }

    fn note_end(&mut self, number: u64, outcome: &ReloadOutcome) {
        match outcome.is_ok() {
            true if outcome.needs_restart.is_empty() => info!("{outcome}"),
            true => warn!("{outcome}"),
            false => error!("{outcome}"),
        }
        reloads(outcome.is_ok()).increment(1);
        self.unfinished -= 1;
        self.state.send_modify(|state| {
            state.in_progress = self.unfinished > 0;
            if number == state.count {
                state.last = Some(outcome.clone());
            }
        });
    }
}

/// What the files say. The config's comments and layout are no part of it.
struct Reading {
    config: Result<Config, String>,
    /// The text of the keys file that is in force, and of the one that `config` names.
    keys: BTreeMap<PathBuf, Option<String>>,
}

impl Reading {
    fn new(file: Option<&Path>, running: &Config) -> Self {
        let config = file.map_or_else(|| Ok(running.clone()), Config::load).map_err(|error| format!("{error:#}"));
        let paths = config.iter().chain([running]).filter_map(|config| config.server.api_keys_file.as_ref());
        let read = |path: &PathBuf| (path.clone(), path.is_file().then(|| read_text(path).ok()).flatten());
        Self { keys: paths.map(read).collect(), config }
    }

    fn differs_from(&self, earlier: &Self) -> bool {
        self.config != earlier.config || self.keys.iter().any(|(path, keys)| earlier.keys.get(path) != Some(keys))
    }
}

fn reloads(is_ok: bool) -> Counter {
    counter!(RELOADS, "outcome" => if is_ok { "ok" } else { "error" })
}
