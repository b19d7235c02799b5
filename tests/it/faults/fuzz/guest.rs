//! A whole guest that lies to a real `Sandbox`: in its greeting, outcomes, listings, transfers and frames.

use std::collections::VecDeque;
use std::io;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use bytes::{Bytes, BytesMut};
use faraday::error::{Error, Result};
use faraday::sandbox::frame::{Codec, Frame, Kind, deflate, pack, unpack};
use faraday::sandbox::{Image, Instance, Language, Launch, Launcher, Placement, Streams};
use futures::StreamExt;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, DuplexStream};
use tokio_util::codec::{Encoder, FramedRead};

use super::{Damage, survive};
use crate::faults::{fingerprint, walk};
use crate::sandbox::live::Live;
use crate::support::{Project, assert_contains, read};

/// Each record, and a file's content.
const FILES: &[(&str, &str)] = &[
    ("folder 493 0 5 5 agent_outputs", ""),
    ("link 511 5 5 5 agent_outputs/link", ""),
    ("file 420 6 5 5 agent_outputs/table", "a,b\n1\n"),
    ("file 420 6 5 5 input", "edited"),
    ("link 511 5 5 5 link", ""),
    ("file 420 3 5 5 new", "new"),
];
/// `VICTIM` is the absolute path of a folder beside the run's. The relative ones aim at it too.
#[rustfmt::skip]
const PATHS: &[&str] = &[
    "", ".", "..", "../victim", "../victim/file", "../../victim/file", "agent_outputs/../../victim/file", "VICTIM",
    "VICTIM/file", "agent_outputs", "agent_outputs/link", "agent_outputs/link/file", "link/file", "new/file", "a\0b",
];
#[rustfmt::skip]
const WORDS: &[&str] = &[
    "0", "-1", "4095", "4294967295", "9223372036854775807", "-9223372036854775808", "18446744073709551615", "1e9", "",
    "file", "folder", "link", "special", "unreadable", "skipped", "absent",
];
const KINDS: &[Kind] = &[Kind::Open, Kind::Deflated, Kind::End, Kind::Reset, Kind::Credit, Kind::Ping];

/// What becomes of one message.
#[derive(Debug, Clone)]
enum Lie {
    None,
    Field(Index, &'static str),
    /// One of the words of a record. Its last is the path.
    Word(Index, &'static str),
    Path(&'static str),
    Payload(Damage),
    Deflated(Damage),
    Kind(Kind),
    Stream(u32),
    Copies(usize),
    /// The frame itself is damaged, and then the guest hangs up.
    Wire(Damage),
    /// It never comes, nor does the rest of its reply.
    Stall,
}

fn lies() -> impl Strategy<Value = Vec<Lie>> {
    let lie = prop_oneof![
        90 => Just(Lie::None),
        6 => (any::<Index>(), select([PATHS, WORDS].concat())).prop_map(|(place, text)| Lie::Field(place, text)),
        6 => (any::<Index>(), select(WORDS)).prop_map(|(place, word)| Lie::Word(place, word)),
        6 => select(PATHS).prop_map(Lie::Path),
        2 => Damage::any().prop_map(Lie::Payload),
        1 => Damage::any().prop_map(Lie::Deflated),
        1 => select(KINDS).prop_map(Lie::Kind),
        1 => (0..20_u32).prop_map(Lie::Stream),
        1 => (0..4_usize).prop_map(Lie::Copies),
        1 => Damage::any().prop_map(Lie::Wire),
    ];
    prop::collection::vec(lie, 40)
}

fn path_in(record: &str) -> &str {
    record.rsplit(' ').next().unwrap()
}

/// The messages of a truthful reply.
fn reply_to(request: Bytes, link_target: &str) -> Vec<Bytes> {
    let request: Vec<_> = unpack(request).map(|field| String::from_utf8_lossy(&field).into_owned()).collect();
    let transfer = |path: &String| {
        let &(record, content) = FILES.iter().find(|(record, _)| path_in(record) == path).unwrap_or(&FILES[2]);
        match record.starts_with("link") {
            true => vec![pack([record, link_target])],
            false => vec![pack([record, &content[..1.min(content.len())]]), content.bytes().skip(1).collect()],
        }
    };
    match &*request[0] {
        "hello" => vec![pack(["1", "0", "0", "", "/scratch"])],
        "begin" => vec![pack(["1"])],
        "execute" => vec![pack(["0", "7", "0", "", "out", "put\n", "a note"])],
        "survey" => {
            let records = FILES.iter().map(|(record, _)| *record);
            let asked = records.filter(|record| record.contains("agent_outputs") == (request[1] == "only"));
            asked.map(|record| pack([record])).collect()
        }
        "fetch" | "read" => request[1..].iter().flat_map(transfer).collect(),
        _ => Vec::new(),
    }
}

#[derive(Clone)]
struct Guest {
    lies: Arc<Mutex<VecDeque<Lie>>>,
    link_target: &'static str,
    victim: String,
}

impl Guest {
    async fn serve(self, connection: DuplexStream) -> io::Result<()> {
        let (incoming, mut outgoing) = tokio::io::split(connection);
        let (mut incoming, mut length) = (BufReader::new(incoming), String::new());
        incoming.read_line(&mut length).await?;
        incoming.read_exact(&mut vec![0; length.trim().parse().map_err(io::Error::other)?]).await?;
        let mut frames = FramedRead::new(incoming, Codec);
        'requests: while let Some(Frame { kind, stream, payload }) = frames.next().await.transpose()? {
            let messages = match kind {
                Kind::Ping => {
                    outgoing.write_all(&encode(Frame { kind, stream, payload })).await?;
                    continue;
                }
                Kind::Open if unpack(payload.clone()).next().unwrap() != "put" => {
                    reply_to(payload, &self.link_target.replace("VICTIM", &self.victim))
                }
                Kind::End => Vec::new(),
                _ => continue,
            };
            for payload in messages {
                let lie = self.lies.lock().unwrap().pop_front().unwrap_or(Lie::None);
                if matches!(lie, Lie::Stall) {
                    continue 'requests;
                }
                outgoing.write_all(&self.distort(Frame { kind: Kind::Data, stream, payload }, &lie)).await?;
                if matches!(lie, Lie::Wire(_)) {
                    return Ok(());
                }
            }
            for kind in [Kind::End, Kind::Reset] {
                outgoing.write_all(&encode(Frame { kind, stream, payload: Bytes::new() })).await?;
            }
        }
        Ok(())
    }

    fn distort(&self, mut frame: Frame, lie: &Lie) -> Vec<u8> {
        let fields = unpack(frame.payload.clone());
        let mut fields: Vec<_> = fields.map(|field| String::from_utf8_lossy(&field).into_owned()).collect();
        fields.resize(fields.len().max(1), String::new());
        let mut words: Vec<_> = fields[0].split(' ').map(String::from).collect();
        let damaged = |mut bytes: Vec<u8>, damage: &Damage| {
            damage.apply(&mut bytes);
            bytes
        };
        match lie {
            Lie::None | Lie::Stall => {}
            Lie::Field(place, text) => *place.get_mut(&mut fields) = text.replace("VICTIM", &self.victim),
            Lie::Word(place, word) => *place.get_mut(&mut words) = (*word).into(),
            Lie::Path(path) => *words.last_mut().unwrap() = path.replace("VICTIM", &self.victim),
            Lie::Payload(damage) => frame.payload = damaged(frame.payload.into(), damage).into(),
            Lie::Deflated(damage) => {
                (frame.kind, frame.payload) = (Kind::Deflated, damaged(deflate(&frame.payload).unwrap(), damage).into())
            }
            Lie::Kind(kind) => frame.kind = *kind,
            Lie::Stream(stream) => frame.stream = *stream,
            Lie::Copies(count) => return encode(frame).repeat(*count),
            Lie::Wire(damage) => return damaged(encode(frame), damage),
        }
        if matches!(lie, Lie::Word(..) | Lie::Path(_)) {
            fields[0] = words.join(" ");
        }
        if matches!(lie, Lie::Field(..) | Lie::Word(..) | Lie::Path(_)) {
            frame.payload = pack(fields);
        }
        encode(frame)
    }
}

fn encode(frame: Frame) -> Vec<u8> {
    let mut wire = BytesMut::new();
    Codec.encode(frame, &mut wire).unwrap();
    wire.into()
}

#[async_trait]
impl Launcher for Guest {
    fn image(&self) -> Option<Image> {
        None
    }

    fn describe(&self) -> String {
        String::new()
    }

    async fn launch(&self, _: &Launch) -> Result<Box<dyn Instance>> {
        Ok(Box::new(self.clone()))
    }
}

#[async_trait]
impl Instance for Guest {
    fn placement(&self) -> Placement {
        Placement { root: "/workspace".into(), is_remote: true, ..Placement::default() }
    }

    async fn connect(&self) -> Result<Streams> {
        let (ours, theirs) = tokio::io::duplex(1 << 20);
        tokio::spawn(self.clone().serve(theirs));
        let (from_guest, to_guest) = tokio::io::split(ours);
        Ok(Streams { from_guest: Box::pin(from_guest), to_guest: Box::pin(to_guest) })
    }

    async fn post_mortem(&self) -> Option<Error> {
        Some(Error::transient("it hung up"))
    }

    async fn remove(&self) {}
}

/// Uses a sandbox with such a guest as a run would. Any step may fail, but only the run folder may change.
fn meet(lies: Vec<Lie>, link_target: &'static str) -> Project {
    let config = json!({"execution": {"network": "none"}, "runtime": {"workspace": {"source_root": "source"}}});
    let project = Project::new().config(config);
    project.write("source/input", "before");
    let (victim, run) = (project.write("../victim/file", "before").with_file_name(""), project.outside("run"));
    let victim = victim.canonicalize().unwrap().display().to_string();
    std::fs::create_dir(&run).unwrap();
    let outside = || {
        let mut all = fingerprint(&project.outside(""));
        // The snapshot comes and goes in the project's folder.
        let runtime = project.path(".faraday_runtime");
        all.retain(|path, _| !path.starts_with(&run) && !path.starts_with(&runtime) && *path != project.dir());
        all
    };
    let before = outside();
    survive(async {
        let guest = Guest { lies: Arc::new(Mutex::new(lies.into())), link_target, victim };
        let live = Live::start_with(&project, Arc::new(guest)).await;
        for id in ["first", "second"] {
            let _ = live.try_call(id, Language::Bash, "true").await;
            let _ = live.sandbox.read_file("agent_outputs/table", 100).await;
            let _ = live.sandbox.save().await;
        }
        live.sandbox.close().await;
    });
    assert_eq!(outside(), before);
    for path in walk(&run).filter(|path| path.starts_with(run.join("agent_outputs"))) {
        assert!(path.canonicalize().ok().is_none_or(|target| target.starts_with(&run)), "{path:?} leads out");
    }
    project
}

#[test]
fn the_guest_is_understood_when_it_tells_the_truth() {
    let project = meet(Vec::new(), "table");
    assert_eq!(read(project.outside("run/agent_outputs/link")), "a,b\n1\n");
    assert_eq!(read(project.outside("run/workspace_changes/input")), "edited");
}

#[test]
fn a_listing_that_stalls_fails_although_the_guest_answers_beats() {
    let project = Project::new().config(json!({"execution": {"network": "none", "limits": {"timeout": "1s"}}}));
    let lies = [Lie::None, Lie::None, Lie::None, Lie::Stall];
    let guest = Guest { lies: Arc::new(Mutex::new(lies.into())), link_target: "table", victim: String::new() };
    survive(async {
        let live = Live::start_with(&project, Arc::new(guest)).await;
        assert_contains(&live.bash("true").await, "agent_outputs could not be saved: the sandbox made no progress");
        live.sandbox.save().await.unwrap();
        assert_eq!(read(live.run_dir.join("agent_outputs/table")), "a,b\n1\n");
    });
}

proptest! {
    #![proptest_config(crate::support::seeded())]

    #[test]
    fn a_lying_guest_causes_no_panic_no_hang_and_no_write_outside_the_run(lies in lies(), target in select(PATHS)) {
        meet(lies, target);
    }
}
