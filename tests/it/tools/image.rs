//! `view_image`. The pictures are 3 by 2 pixels.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::json;

use super::{call, results};
use crate::support::model::{FakeModel, KEY, Turn};
use crate::support::{Project, assert_contains};

const PNG: &str = "iVBORw0KGgoAAAANSUhEUgAAAAMAAAACCAAAAAC4HznGAAAAC0lEQVR4nGNggAAAAAgAAbdYc5UAAAAASUVORK5CYII=";
const JPEG: &str = "/9j/4AAQSkZJRgABAQAAAQABAAD/2wBDAAgGBgcGBQgHBwcJCQgKDBQNDAsLDBkSEw8UHRofHh0aHBwgJC4nICIsIxwcKDcp\
    LDAxNDQ0Hyc5PTgyPC4zNDL/wAALCAACAAMBAREA/8QAFAABAAAAAAAAAAAAAAAAAAAACP/EABQQAQAAAAAAAAAAAAAAAAAA\
    AAD/2gAIAQEAAD8AP7//2Q==";
const GIF: &str = "R0lGODdhAwACAIEAAAAAAAAAAAAAAAAAACwAAAAAAwACAAAIBgABCBwYEAA7";
const WEBP: &str = "UklGRiQAAABXRUJQVlA4IBgAAAAwAQCdASoDAAIAAUAmJaQAA3AA/v02aAA=";
const LOSSLESS_WEBP: &str = "UklGRhoAAABXRUJQVlA4TA4AAAAvAkAAAAcQEf0PRET/Aw==";

#[test]
fn every_provider_is_shown_what_the_code_has_drawn() {
    for provider in ["openai", "anthropic", "openai-compatible"] {
        let model = FakeModel::playing([
            Turn::python(&format!("import base64; open('plot.jpg', 'wb').write(base64.b64decode('{PNG}'))")),
            Turn::call("view_image", json!({"path": "plot.jpg"})),
            Turn::say("done"),
        ]);
        let project = Project::new().config(json!({"llm": model.llm(provider)})).env("FAKE_MODEL_KEY", KEY);
        assert_eq!(results(&project, &["a question"])[1], "plot.jpg is 3 by 2 pixels.");
        let sent = model.last_request().body.to_string();
        assert_contains(&sent, "image/png");
        assert_eq!(sent.matches(PNG).count(), 2, "once in the code, and once as the picture");
    }
}

#[test]
fn each_format_is_measured_and_refused_when_cut_short() {
    let (project, mut paths) = (Project::new(), Vec::new());
    for (index, picture) in [PNG, JPEG, GIF, WEBP, LOSSLESS_WEBP].iter().enumerate() {
        let bytes = BASE64_STANDARD.decode(picture).unwrap();
        for (name, content) in
            [(format!("whole{index}"), &bytes[..]), (format!("cut{index}"), &bytes[..bytes.len() - 9])]
        {
            project.write(&name, content);
            paths.push(json!({"path": name}));
        }
    }
    let found = call(project, "view_image", paths.into());
    for index in 0..5 {
        assert_eq!(found[2 * index], format!("whole{index} is 3 by 2 pixels."));
        assert_contains(&found[2 * index + 1], &format!("ERROR cut{index} is not a whole"));
    }
}

#[test]
fn what_a_provider_would_refuse_is_not_sent() {
    let (project, mut wide) = (Project::new(), BASE64_STANDARD.decode(PNG).unwrap());
    wide[16..20].copy_from_slice(&9000_u32.to_be_bytes());
    project.write("wide.png", wide);
    project.write("heavy.png", vec![0; 4_000_000]);
    project.write("plot.svg", "<svg/>");
    let paths = ["wide.png", "heavy.png", "plot.svg", "absent.png"].iter().map(|path| json!({"path": path}));
    let found = call(project, "view_image", paths.collect());
    assert_contains(&found[0], "ERROR wide.png is 9000 by 2 pixels\nhint: save a copy of 1 to 8000");
    assert_contains(&found[1], "ERROR cannot read heavy.png: it is larger than the limit");
    assert_contains(&found[2], "save it as a PNG");
    assert_contains(&found[3], "ERROR cannot read absent.png");
}
