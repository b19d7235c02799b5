//! The pages in a real browser.

mod browser;

use std::io::{BufRead, BufReader};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

use serde_json::json;

use self::browser::Browser;
use super::{SAVE_PICTURE, Viewer, name_of};
use crate::support::model::{FakeModel, Turn};
use crate::support::{Project, read, wait_until};

/// An address on loopback, and the first line of each request that it has had.
fn listen() -> (String, Arc<Mutex<Vec<String>>>) {
    let (listener, requests) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(Mutex::new(Vec::new())));
    let (address, heard) = (format!("http://{}", listener.local_addr().unwrap()), requests.clone());
    std::thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let heard = heard.clone();
            std::thread::spawn(move || {
                heard.lock().unwrap().extend(BufReader::new(client).lines().next().and_then(Result::ok))
            });
        }
    });
    (address, requests)
}

#[test]
fn nothing_in_a_run_runs_as_script_or_loads_anything() {
    let (outside, requests) = listen();
    let script = format!("window.ran=true;fetch(`{outside}/script`)");
    let text = format!(
        "\"'></title></pre></textarea><script>{script}</script><img src={outside}/img onerror={script}>\n\n\
         <style>@import url({outside}/style);</style><iframe src={outside}/frame></iframe>\n\n\
         ![picture]({outside}/markdown) [link](javascript:{script}) <javascript:{script}>\n\n\
         ```\"><img src={outside}/fence>\n```"
    );
    let svg = format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='9' height='9' onload='{script}'><script>{script}</script>\
         <style>@import url({outside}/style);</style><image href='{outside}/svg'/></svg>"
    );
    let files = json!({"page.html": text, "figure.svg": svg, "table.csv": text, "not.png": text, "\"><img src=x onerror=ran=true>.svg": svg});
    let code = format!(
        "for name, text in {files}.items(): print(text, file=open('agent_outputs/' + name, 'w'), flush=True); print(text)"
    );
    let turns = json!([{"thought": text, "say": text, "python": code, "calls": [{"name": text, "arguments": text}]}, {"say": text}]);
    let batch = json!({"prompts": [{"id": text, "prompt": text}], "verify": "cat $FARADAY_ANSWER"});
    let project = Project::new().script(turns).config(json!({"name": text, "batch": batch}));
    project.run(&["run"]).exits(0);
    project.run(&["export", "last", "-o", "run.html"]).exits(0);
    let (viewer, at) = (Viewer::of(&project, &[]), name_of(project.last_run()));
    let served = |link: &str| viewer.address.join(link).unwrap().to_string();
    let run_pages = [served(&format!("?at={at}/run_001")), format!("file://{}", project.path("run.html").display())];
    let other_pages =
        ["", "?by=batches", &format!("?at={at}"), &format!("?q={}", text.replace(['#', '&'], ""))].map(served);

    let mut browser = Browser::start();
    // First as a browser would that ignores the policy, since the escaping must be enough by itself.
    for ignores_policy in [true, false] {
        browser.call("Page.enable", json!({}));
        browser.call("Page.setBypassCSP", json!({"enabled": ignores_policy}));
        for address in other_pages.iter().chain(&run_pages) {
            browser.open(address);
            let foreign = "script, iframe, body style, [onerror], [href^=javascript], img:not(.plate > img)";
            let findings = format!(
                "[window.ran, document.querySelector('{foreign}')?.outerHTML, document.body.innerText.includes('<script>')]"
            );
            assert_eq!(browser.evaluate(&findings), json!([null, null, true]), "{address}");
            if run_pages.contains(address) {
                assert_eq!(browser.evaluate("document.querySelector('img[alt=\"figure.svg\"]').naturalWidth"), 9);
            }
        }
    }
    // And the policy must be enough by itself.
    for address in &run_pages {
        browser.open(address);
        browser.evaluate(&format!(
            "document.body.innerHTML += {}",
            json!(format!("<img id=slip src={outside}/slip onerror={script}>"))
        ));
        browser.wait_until("slip.complete");
        assert_eq!(browser.evaluate("window.ran"), json!(null));
    }
    browser.call("Browser.setDownloadBehavior", json!({"behavior": "deny"}));
    for name in ["page.html", "figure.svg"] {
        let opened = browser
            .call("Page.navigate", json!({"url": served(&format!("file?at={at}/run_001&path=agent_outputs/{name}"))}));
        assert_eq!(opened["isDownload"], true, "{opened}");
    }
    assert_eq!(*requests.lock().unwrap(), [""; 0]);

    // The same text does reach the listener from a page that takes no care.
    let careless = project.write("careless.html", read(project.last_run().join("run_001/agent_outputs/page.html")));
    browser.call("Page.navigate", json!({"url": format!("file://{}", careless.display())}));
    wait_until("the careless page calls out", || !requests.lock().unwrap().is_empty());
}

#[test]
fn a_live_run_grows_without_a_reload() {
    let model =
        FakeModel::playing([Turn::python("print('early')"), Turn::python(SAVE_PICTURE).held(), Turn::say("It is 42.")]);
    let project = Project::new().model(&model);
    let running = project.spawn(&["a question"]);
    model.wait_for_requests(2);
    let (viewer, mut browser) = (Viewer::of(&project, &["last"]), Browser::start());
    browser.open(viewer.address.as_str());
    assert_eq!(browser.evaluate("document.querySelector('.status').innerText"), "running");
    assert_eq!(browser.evaluate("getComputedStyle(document.querySelector('.columns')).columnGap"), "56px");
    browser.evaluate("document.querySelector('#step-1 details').open = false");

    model.release();
    running.finish().exits(0);
    browser.wait_until("document.querySelector('.status').innerText == 'answered'");
    browser.wait_until("document.querySelector('#step-2 img').naturalWidth == 1");
    assert_eq!(browser.evaluate("document.querySelector('.answer').innerText.trim()"), "It is 42.");
    assert_eq!(browser.evaluate("document.querySelector('#step-1 details').open"), false);
}
