//! The model of a fault run. It takes each query through the same steps, and asks anew for one that did not finish.

use std::collections::HashSet;
use std::io::{BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpListener};
use std::sync::{Arc, Mutex};

use super::plan::Dice;
use crate::support::model::{FakeModel, Received, Turn};

/// The calls of one query. Its answer is one more step.
pub const CALLS: usize = 3;
const STEPS_PER_CUT: usize = 16;

/// Tells the witness that it runs, edits the workspace, and leaves outputs.
const CODE: &str = r#"
import os, socket, time
try:
    with socket.create_connection(("127.0.0.1", int(os.environ["http_proxy"].split(":")[-1].strip("/")))) as proxy:
        proxy.sendall(f"GET http://{witness}/{query}/{call} HTTP/1.1\r\n\r\n".encode())
        proxy.recv(1)
except OSError:
    pass
with open("agent_outputs/calls", "a") as calls, open("data/0", "a") as data:
    print(call, file=calls)
    print("edited", file=data)
time.sleep(0.03)
with open(f"agent_outputs/step_{step}", "w") as output:
    output.write(f"{query} {step}\n" * 2000)
print("finished", call)
"#;

pub fn prompt(query: usize) -> String {
    format!("Question {query}")
}

pub fn answer(query: usize) -> String {
    format!("Answer {query}")
}

pub fn output(query: usize, step: usize) -> String {
    format!("{query} {step}\n").repeat(2000)
}

pub fn query_in(text: &str) -> usize {
    text.split_once("Question ").unwrap().1.split_whitespace().next().unwrap().parse().unwrap()
}

/// The number of the call, if this result says that it finished and has no note of a loss.
pub fn finished_call(result: &str) -> Option<usize> {
    result.trim().strip_prefix("finished ")?.parse().ok()
}

#[derive(Default)]
pub struct Notes {
    /// The query and the step of each request.
    pub asked: HashSet<(usize, usize)>,
    /// The query and the number of each call that a sandbox has started. A restored workspace cannot undo this.
    pub witnessed: Vec<(usize, usize)>,
}

pub struct Scientist {
    /// It holds the very last answer until it is released, so that every fault finds work under way.
    pub model: FakeModel,
    pub notes: Arc<Mutex<Notes>>,
    pub witness: SocketAddr,
    pub steps: usize,
    /// How many replies break off, each at its first asking.
    pub cuts: usize,
}

impl Scientist {
    pub fn new(queries: usize, dice: &mut Dice) -> Self {
        let (notes, steps) = (Arc::<Mutex<Notes>>::default(), queries * (CALLS + 1));
        let cuts: HashSet<_> =
            (0..=steps / STEPS_PER_CUT).map(|_| (dice.below(queries), dice.below(CALLS + 1))).collect();
        let (witness, shared, cut_count) = (witness(notes.clone()), notes.clone(), cuts.len());
        let model = FakeModel::answering(move |request: &Received| {
            let (query, call) = (query_in(&request.user_texts()[0]), request.number);
            let step = request.results().iter().filter_map(|result| finished_call(result)).count();
            let turn = match step {
                CALLS => Turn::say(answer(query)),
                _ => Turn::python(&format!("query, step, call, witness = {query}, {step}, {call}, '{witness}'{CODE}")),
            };
            let asked = &mut shared.lock().unwrap().asked;
            match asked.insert((query, step)) && cuts.contains(&(query, step)) {
                true => turn.cut(),
                false if asked.len() == steps => turn.held(),
                false => turn,
            }
        });
        Self { model, notes, witness, steps, cuts: cut_count }
    }

    pub fn progress(&self) -> usize {
        self.notes.lock().unwrap().asked.len()
    }
}

/// A web server on loopback that notes each `GET /QUERY/CALL`.
fn witness(notes: Arc<Mutex<Notes>>) -> SocketAddr {
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = server.local_addr().unwrap();
    std::thread::spawn(move || {
        for mut client in server.incoming().flatten() {
            let lines = BufReader::new(&client).lines().map_while(Result::ok);
            let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            let numbers = head.iter().take(1).flat_map(|line| line.split([' ', '/'])).flat_map(str::parse);
            if let [query, call] = numbers.collect::<Vec<usize>>()[..] {
                notes.lock().unwrap().witnessed.push((query, call));
            }
            let _ = client.write_all(b"HTTP/1.1 204 No Content\r\n\r\n");
        }
    });
    address
}
