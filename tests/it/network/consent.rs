//! The question about an unlisted host. The site's address is listed, since a "yes" opens only public ones.

use std::path::Path;
use std::sync::{Arc, Mutex};

use faraday::network::{Answer, Asker};
use futures::future::join_all;
use tokio::sync::Notify;

use super::gateway::{Bench, Setup};
use super::site::Site;
use crate::support::{assert_contains, read, read_json, wait_until};

fn user(answer: Answer) -> (Option<Asker>, Arc<Mutex<Vec<String>>>) {
    let questions = Arc::<Mutex<Vec<_>>>::default();
    let asked = questions.clone();
    let ask: Asker = Arc::new(move |host| {
        asked.lock().unwrap().push(host);
        Box::pin(async move {
            tokio::task::yield_now().await;
            answer
        })
    });
    (Some(ask), questions)
}

fn start(site: &Site, home: &Path, ask: Option<Asker>) -> Bench {
    let variables = vec![("HOME", home.display().to_string())];
    Setup { listed: vec![site.address()], variables, ask, ..Setup::default() }.start()
}

#[tokio::test]
async fn many_connections_make_one_question_and_only_always_is_remembered() {
    for (answer, now, later) in [(Answer::No, 403, 403), (Answer::Yes, 200, 403), (Answer::Always, 200, 200)] {
        let (site, home, (ask, questions)) = (Site::saying("data"), tempfile::tempdir().unwrap(), user(answer));
        let bench = start(&site, home.path(), ask);
        for reply in join_all((0..8).map(|_| bench.get("Data.test", site.port))).await {
            assert_contains(&reply, &format!("HTTP/1.1 {now} "));
        }
        assert_eq!(*questions.lock().unwrap(), ["data.test"]);
        let unattended = start(&site, home.path(), None);
        assert_contains(&unattended.get("data.test", site.port).await, &format!("HTTP/1.1 {later} "));
        assert_contains(&unattended.get("other.test", site.port).await, "HTTP/1.1 403 ");
    }
}

#[tokio::test]
async fn invocations_keep_each_others_answers() {
    let (site, home) = (Site::saying("data"), tempfile::tempdir().unwrap());
    let benches = ["a.test", "b.test", "c.test"].map(|host| (host, start(&site, home.path(), user(Answer::Always).0)));
    join_all(benches.iter().map(|(host, bench)| bench.get(host, site.port))).await;
    let stored = read_json(home.path().join(".faraday/allowed_hosts.json"));
    assert_eq!((stored["version"].as_u64(), stored["hosts"].as_array().unwrap().len()), (Some(1), 3));
}

#[tokio::test]
async fn a_yes_does_not_open_the_users_own_machine() {
    let (site, (ask, questions)) = (Site::saying("inside"), user(Answer::Yes));
    let bench = Setup { ask, ..Setup::default() }.start();
    for host in ["data.test", "localhost", "127.0.0.1"] {
        assert_contains(&bench.get(host, site.port).await, "is a loopback address");
    }
    assert_eq!(*questions.lock().unwrap(), ["data.test"]);
}

#[tokio::test]
async fn a_damaged_file_of_answers_is_named_and_left_as_it_is() {
    let (site, home) = (Site::saying("data"), tempfile::tempdir().unwrap());
    let file = home.path().join(".faraday/allowed_hosts.json");
    std::fs::create_dir(file.parent().unwrap()).unwrap();
    std::fs::write(&file, "{oops").unwrap();
    let bench = start(&site, home.path(), user(Answer::Always).0);
    assert!(bench.get("data.test", site.port).await.ends_with("data"));
    assert_contains(&bench.warnings.lock().unwrap()[0], "allowed_hosts.json");
    assert_eq!(read(file), "{oops");
}

#[tokio::test(flavor = "multi_thread")]
async fn code_that_gives_up_before_the_answer_is_told_why() {
    let (site, home, asked) = (Site::saying("data"), tempfile::tempdir().unwrap(), Arc::new(Notify::new()));
    let question = asked.clone();
    let absent: Asker = Arc::new(move |_| {
        question.notify_one();
        Box::pin(std::future::pending())
    });
    let bench = start(&site, home.path(), Some(absent));
    tokio::select! {
        reply = bench.get("data.test", site.port) => panic!("nobody has answered, yet the reply is {reply}"),
        () = asked.notified() => {}
    }
    let is_told = || bench.gateway.take_refusals().iter().any(|text| text.contains("ended before the user said"));
    wait_until("the model is told", is_told);
    assert!(!bench.gateway.take_contacts()[0].allowed);
}
