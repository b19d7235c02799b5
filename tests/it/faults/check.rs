//! What must hold at the end of every scenario.

use std::collections::{BTreeSet, HashSet};
use std::path::Path;

use faraday::conversation::Message;
use faraday::event::EventKind;
use faraday::record::{RunFolder, Status};
use faraday::workspace::Changes;

use super::scientist::{CALLS, answer, finished_call, output, query_in};
use super::trial::{CONCURRENCY, Trial};
use super::{fingerprint, walk};
use crate::support::{Project, read, read_json, wait_until};

impl Trial {
    /// `outputs` holds the batch, and `leftovers` lists the scenario's containers, volumes or pods.
    pub fn check(&self, project: &Project, outputs: &Path, leftovers: impl Fn() -> Vec<String>) {
        let Self { title, queries, injected, resumes, .. } = self;
        println!("{title}: {queries} queries, {resumes} resumes, faults {injected:?}");

        let mut histories = vec![Vec::new(); *queries];
        let requests = self.scientist.model.requests();
        requests.iter().for_each(|request| histories[query_in(&request.user_texts()[0])].push(request.results()));

        let runs = walk(outputs).map(RunFolder::at).filter(RunFolder::exists);
        let mut answered: Vec<_> = runs.map(|run| self.check_run(&run, &histories)).collect();
        answered.sort_unstable();
        assert_eq!(answered, Vec::from_iter(0..*queries), "each query has one run");
        let summary = walk(outputs).find(|path| path.ends_with("batch_summary.json")).unwrap();
        assert_eq!(read_json(&summary)["completed_runs"], *queries);
        let table = csv::Reader::from_path(summary.with_file_name("results.csv")).unwrap();
        assert_eq!(table.into_records().map(Result::unwrap).count(), *queries);

        // Only a reply that was cut, or was on its way when a fault struck, may be asked for again.
        let distinct: usize = histories.iter().map(|asked| BTreeSet::from_iter(asked).len()).sum();
        let (repeated, excused) = (requests.len() - distinct, self.scientist.cuts + CONCURRENCY * self.strikes());
        assert!(repeated <= excused, "{repeated} requests were repeated, and faults explain {excused}");

        wait_until("no container, volume or pod is left", || leftovers().is_empty());
        assert!(fingerprint(&project.path("source")) == self.source, "the source has changed");
    }

    /// Returns the query that `run` has answered. `histories` has, by query, the results in each request.
    fn check_run(&self, run: &RunFolder, histories: &[Vec<Vec<String>>]) -> usize {
        let (query, name) = (query_in(&run.metadata().unwrap().query), run.path().display());
        let result = run.result().unwrap();
        assert_eq!((result.status, result.solution), (Status::Ok, Some(answer(query))), "{name}");
        let events = run.events().unwrap();
        assert!(events.is_sorted_by(|earlier, later| earlier.seq < later.seq), "{name}");
        let solution = events.iter().position(|event| event.kind == EventKind::Solution);
        assert_eq!(solution, Some(events.len() - 1), "{name}: the one solution is the last event");

        let (mut calls, mut results, mut answers) = (HashSet::new(), Vec::new(), 0);
        for message in run.transcript().unwrap().messages() {
            match message {
                Message::Assistant(reply) if reply.calls.is_empty() => answers += 1,
                Message::Assistant(reply) => calls.extend(reply.calls.iter().map(|call| call.id.clone())),
                Message::Tool(result) => results.push(finished_call(&result.text)),
                _ => {}
            }
        }
        assert_eq!((answers, results.iter().flatten().count()), (1, CALLS), "{name}");
        for seen in &histories[query] {
            let seen: Vec<_> = seen.iter().map(|result| finished_call(result)).collect();
            assert!(results.starts_with(&seen), "{name}: the model saw {seen:?}, but the journal has {results:?}");
        }

        let notes = self.scientist.notes.lock().unwrap();
        assert!(!notes.witnessed.is_empty(), "no call has reached the witness");
        for (_, call) in notes.witnessed.iter().filter(|(of, _)| *of == query) {
            assert!(calls.remove(&format!("call_{call}_0")), "{name}: call {call} ran twice, or is not on record");
        }
        let ran = read(run.outputs().join("calls"));
        for call in results.iter().flatten() {
            assert_eq!(ran.lines().filter(|line| *line == call.to_string()).count(), 1, "{name}: {call} in {ran:?}");
        }

        for step in 0..CALLS {
            assert!(read(run.outputs().join(format!("step_{step}"))) == output(query, step), "{name}: step {step}");
        }
        assert_eq!(result.outputs.len(), CALLS + 1, "{name}: {:?}", result.outputs);
        assert!(read_json(run.trajectory())["steps"].as_array().unwrap().len() > CALLS, "{name}");
        Changes::read(run.path()).unwrap();
        query
    }
}
