use std::{fs, path::Path, thread, time::Duration};

use tempfile::TempDir;

use super::{
    mock::{COMMIT, Fault, MockHub, is_weights},
    *,
};

const WEIGHTS: &[u8] = b"0123456789";
/// From `sha256sum`.
const WEIGHTS_HASH: &str = "84d89877f0d4041efb6bf91a16f0248f2fd573e6af05c19f96bedb9f882f7882";
const MODEL: &[(&str, &[u8])] = &[
    ("README.md", b"unwanted"),
    ("config.json", b"{}"),
    ("model.safetensors", WEIGHTS),
    ("pytorch_model.bin", b"unwanted"),
    ("tokenizer.json", b"[]"),
    ("tokenizer_config.json", b"{}"),
];

struct Setup {
    mock: MockHub,
    hub: Hub,
    cache: TempDir,
}

fn source(text: &str) -> HubSource {
    let Ok(Source::Hub(source)) = text.parse() else { panic!("{text} is not on the hub") };
    source
}

fn names_in(folder: &Path) -> Vec<String> {
    let mut names: Vec<_> =
        folder.read_dir().unwrap().map(|file| file.unwrap().file_name().display().to_string()).collect();
    names.sort();
    names
}

impl Setup {
    fn new(files: &[(&str, &[u8])], faults: &[Fault]) -> Self {
        let (mock, cache) = (MockHub::start("127.0.0.1", files), TempDir::new().unwrap());
        mock.state().faults.extend(faults.iter().cloned());
        let hub = Hub(Environment {
            endpoint: mock.endpoint.clone(),
            cache: cache.path().to_owned(),
            token: Some("secret".into()),
            offline: false,
            stall_timeout: Duration::from_secs(30),
            retry_delay: Duration::ZERO,
        });
        Self { mock, hub, cache }
    }

    fn fetch(&self, text: &str) -> PathBuf {
        self.hub.fetch(&source(text)).unwrap()
    }

    fn refusal(&self, text: &str) -> String {
        format!("{:#}", self.hub.fetch(&source(text)).unwrap_err())
    }

    fn path(&self, in_repo: &str) -> PathBuf {
        self.cache.path().join("models--o--r").join(in_repo)
    }

    /// Fetches the model and checks its weights. Gives the byte that each request for them started at.
    fn starts(&self) -> Vec<usize> {
        assert_eq!(fs::read(self.fetch("hf:o/r").join("model.safetensors")).unwrap(), WEIGHTS);
        self.mock
            .state()
            .requests
            .iter()
            .filter(|request| is_weights(&request.path))
            .map(|request| request.start)
            .collect()
    }
}

#[test]
fn the_needed_files_land_in_the_standard_layout() {
    let setup = Setup::new(MODEL, &[]);
    let folder = setup.fetch("hf:o/r");
    assert_eq!(folder, setup.path("snapshots").join(COMMIT));
    assert_eq!(names_in(&folder), ["config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"]);
    assert_eq!(fs::read_to_string(setup.path("refs/main")).unwrap(), COMMIT);
    let blob_of = |name| fs::read_link(folder.join(name)).unwrap();
    assert_eq!(blob_of("model.safetensors"), Path::new("../../blobs").join(WEIGHTS_HASH));
    // From `git hash-object`.
    assert_eq!(blob_of("config.json"), Path::new("../../blobs/9e26dfeeb6e641a33dae4961196235bdb965b21b"));
}

#[test]
fn a_cached_model_makes_no_request_even_without_a_listing() {
    let setup = Setup::new(MODEL, &[]);
    let folder = setup.fetch("hf:o/r");
    setup.mock.state().requests.clear();
    assert_eq!(setup.fetch(&format!("hf:o/r@{COMMIT}")), folder);
    fs::remove_dir_all(setup.path("trees")).unwrap();
    assert_eq!(setup.fetch("hf:o/r"), folder);
    assert!(setup.mock.state().requests.is_empty());

    fs::remove_file(folder.join("tokenizer.json")).unwrap();
    assert!(setup.fetch("hf:o/r").join("tokenizer.json").exists());
}

#[test]
fn offline_mode_makes_no_request() {
    let mut setup = Setup::new(MODEL, &[]);
    setup.hub.0.offline = true;
    assert!(setup.refusal("hf:o/r").starts_with("cannot download hf:o/r: HF_HUB_OFFLINE is set"));
    assert!(setup.mock.state().requests.is_empty());
}

#[test]
fn a_pull_follows_the_branch_once_the_new_commit_is_whole() {
    let setup = Setup::new(MODEL, &[]);
    let (old, new_commit) = (setup.fetch("hf:o/r"), "f".repeat(40));
    setup.mock.state().commit.clone_from(&new_commit);
    setup.mock.state().files.insert("model.safetensors".into(), b"retrained".into());
    setup.mock.state().faults.push_back(Fault::Corrupt);
    assert_eq!(setup.hub.pull(&source("hf:o/r")).unwrap(), old);
    assert!(setup.hub.pull(&source("hf:o/r")).unwrap().ends_with(&new_commit));
    assert!(setup.fetch("hf:o/r").ends_with(&new_commit));
}

#[test]
fn only_the_shards_in_the_index_are_fetched() {
    let index = br#"{"weight_map": {"x": "1.safetensors", "y": "2.safetensors"}}"#;
    let mut files = ["config.json", "1.safetensors", "2.safetensors", "all.safetensors"]
        .map(|name| (name, name.as_bytes()))
        .to_vec();
    files.push(("model.safetensors.index.json", index));
    let setup = Setup::new(&files, &[]);
    let expected = ["1.safetensors", "2.safetensors", "config.json", "model.safetensors.index.json"];
    assert_eq!(names_in(&setup.fetch("hf:o/r")), expected);
}

#[test]
fn a_gguf_model_comes_with_all_its_parts_and_nothing_else() {
    let names = ["big #1/m-Q8_0-00001-of-00002.gguf", "big #1/m-Q8_0-00002-of-00002.gguf", "m-Q4_0.gguf"];
    let setup = Setup::new(&names.map(|name| (name, name.as_bytes())), &[]);
    assert_eq!(fs::read_to_string(setup.fetch("hf:o/r:q8_0")).unwrap(), names[0]);
    assert_eq!(names_in(&setup.path("blobs")).len(), 2);
    assert_eq!(fs::read_to_string(setup.fetch("hf:o/r/m-Q4_0.gguf")).unwrap(), names[2]);
    for wrong in ["hf:o/r", "hf:o/r:Q6_K", "hf:o/r/m.gguf"] {
        assert!(setup.refusal(wrong).ends_with(&format!("{:?}", [names[0], names[2]])));
    }
}

#[test]
fn a_download_resumes_for_as_long_as_it_advances() {
    assert_eq!(Setup::new(MODEL, &vec![Fault::Drop(1); 7]).starts(), [0, 1, 2, 3, 4, 5, 6, 7]);
    assert_eq!(Setup::new(MODEL, &[Fault::Drop(4), Fault::Status(503), Fault::IgnoreRange]).starts(), [0, 4, 4]);
    assert!(Setup::new(MODEL, &vec![Fault::Drop(0); 5]).refusal("hf:o/r").contains("after 0 of 10 bytes"));
}

#[test]
fn a_stalled_connection_is_replaced() {
    let mut setup = Setup::new(MODEL, &[Fault::Stall(3)]);
    setup.hub.0.stall_timeout = Duration::from_millis(500);
    assert_eq!(setup.starts().last(), Some(&3));
}

#[test]
fn an_earlier_runs_bytes_are_used_only_if_they_are_right() {
    for (left, starts) in [("0123", &[4][..]), ("0123456789", &[]), ("xxxx", &[4, 0]), ("0123456789x", &[0])] {
        let setup = Setup::new(MODEL, &[]);
        fs::create_dir_all(setup.path("blobs")).unwrap();
        fs::write(setup.path(&format!("blobs/{WEIGHTS_HASH}.incomplete")), left).unwrap();
        assert_eq!(setup.starts(), starts);
    }
}

#[test]
fn a_corrupt_download_never_enters_the_cache() {
    let setup = Setup::new(MODEL, &[Fault::Corrupt]);
    assert!(setup.refusal("hf:o/r").contains("\"model.safetensors\": the download is corrupt"));
    assert_eq!(setup.starts(), [0, 0]);
}

#[test]
fn fetches_at_once_download_the_weights_once() {
    let setup = Setup::new(MODEL, &[]);
    thread::scope(|scope| (0..4).for_each(|_| drop(scope.spawn(|| setup.fetch("hf:o/r")))));
    assert_eq!(setup.starts(), [0]);
}

#[test]
fn the_token_goes_to_the_hub_and_to_no_other_host() {
    let other = MockHub::start("127.0.0.2", MODEL);
    let setup = Setup::new(MODEL, &[Fault::Drop(2), Fault::RedirectTo(other.endpoint.clone())]);
    setup.mock.state().pages_at.clone_from(&other.endpoint);
    setup.starts();
    assert!(
        setup.mock.state().requests.iter().all(|request| request.authorization.as_deref() == Some("Bearer secret"))
    );
    let seen: Vec<_> = other.state().requests.drain(..).map(|request| (request.start, request.authorization)).collect();
    assert_eq!(seen, [(0, None), (2, None)]);
}

#[test]
fn refusals_say_what_to_do() {
    for (status, advice) in [(401, "HF_TOKEN"), (403, "gated"), (404, "spelling"), (429, "wait a few minutes")] {
        let message = Setup::new(MODEL, &vec![Fault::Status(status); 5]).refusal("hf:o/r");
        assert!(message.contains(&format!("answered {status}")) && message.contains(advice), "{message}");
        assert!(!message.contains("secret"));
    }
}

#[test]
fn a_hub_cannot_write_outside_the_snapshot() {
    let setup = Setup::new(&[("../../../m-Q4_0.gguf", WEIGHTS)], &[]);
    assert!(setup.refusal("hf:o/r:Q4_0").contains("is not a file inside"));
    setup.mock.state().commit = "../..".into();
    assert!(setup.refusal("hf:o/r:Q4_0").contains("as a commit"));
    assert_eq!(names_in(setup.cache.path()), ["models--o--r"]);
}
