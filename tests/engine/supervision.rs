//! The actors, driven past the checks that the API makes.

use std::time::Duration;

use paced::{
    actors::{Directory, Generation, ModelState, Supervisor},
    config::Config,
    engine::{Event, Request, Token},
};

use crate::support::tiny;

async fn submit(directory: &Directory, model: &str, prompt: Vec<Token>, max_tokens: usize) -> Generation {
    let ModelState::Ready(model) = directory.find_settled(model).await.unwrap().state else { panic!("not ready") };
    model.submit(vec![Request::greedy(prompt, max_tokens)]).unwrap()
}

async fn events(mut generation: Generation) -> Vec<Event> {
    let mut events = Vec::new();
    while let Some((_, event)) = generation.next().await {
        events.push(event);
    }
    events
}

#[test]
fn a_worker_panic_fails_one_models_step_and_restarts_that_model() {
    let folder = tempfile::tempdir().unwrap();
    tiny::write(&folder.path().join("tiny"), 1, 2);
    let text = "[models.a]\nsource = \"tiny\"\n[models.b]\nsource = \"tiny\"";
    let config = Config::parse(text, &folder.path().join("paced.toml")).unwrap();

    actix::System::new().block_on(async {
        let (_supervisor, directory) = Supervisor::launch(&config).unwrap();
        let expected = events(submit(&directory, "a", vec![1, 2, 3], 500).await).await;
        assert_eq!(expected.len(), 501);

        let bystander = submit(&directory, "b", vec![1, 2, 3], 500).await;
        let out_of_vocabulary = events(submit(&directory, "a", vec![1, 1_000_000, 3], 5).await).await;
        assert_eq!(out_of_vocabulary, [Event::Failed("the model's worker panicked".to_owned())]);
        assert_eq!(events(bystander).await, expected);

        // The new version has generated nothing yet.
        let is_fresh =
            || matches!(directory.find("a").unwrap().state, ModelState::Ready(a) if a.activity().generated_tokens == 0);
        let restart = async {
            while !is_fresh() {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
        };
        tokio::time::timeout(crate::support::PATIENCE, restart).await.unwrap();
        assert_eq!(events(submit(&directory, "a", vec![1, 2, 3], 500).await).await, expected);
    });
}
