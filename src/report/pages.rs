//! Filling in the templates. They escape everything but what the `markdown` and `highlight` filters return.

use std::sync::LazyLock;

use minijinja::value::Serde;
use minijinja::{Environment, UndefinedBehavior, Value, context};

use super::attachments::Attachments;
use super::outputs::picture_type;
use super::wording::{dollars, grouped, local_time, model_label, one_line, universal_time};
use super::{Story, highlight, markdown};
use crate::error::{Context, Error, Result};
use crate::record::listing::State;
use crate::util::{count, seconds, spending};

const TEMPLATES: [(&str, &str); 8] = [
    ("page.html", include_str!("templates/page.html")),
    ("parts.html", include_str!("templates/parts.html")),
    ("run.html", include_str!("templates/run.html")),
    ("list.html", include_str!("templates/list.html")),
    ("batch.html", include_str!("templates/batch.html")),
    ("error.html", include_str!("templates/error.html")),
    ("style.css", include_str!("templates/style.css")),
    ("live.js", include_str!("templates/live.js")),
];

static ENVIRONMENT: LazyLock<Result<Environment>> = LazyLock::new(|| {
    let mut templates = Environment::new();
    templates.set_undefined_behavior(UndefinedBehavior::Strict);
    templates.add_filter("markdown", |text: &str| Value::from_safe_string(markdown::to_html(text)));
    templates.add_filter("highlight", |code: &str| Value::from_safe_string(highlight::to_html(code)));
    templates.add_filter("one_line", |text: &str, width: usize| one_line(text, width));
    templates.add_filter("model_label", |model: &str| model_label(model).to_owned());
    templates.add_filter("counted", |number: usize, noun: &str| count(number, noun));
    templates.add_filter("spending", |Serde(usage)| spending(&usage));
    templates.add_filter("local_time", |Serde(time)| local_time(time));
    templates.add_filter("universal_time", |Serde(time)| universal_time(time));
    templates.add_filter("percent", |share: f64| format!("{:.0}", share * 100.0));
    templates.add_filter("seconds", seconds);
    templates.add_filter("grouped", grouped);
    templates.add_filter("dollars", dollars);
    templates.add_filter("in_address", |text: &str| in_address(text));
    let added = TEMPLATES.iter().try_for_each(|(name, source)| templates.add_template(name, source));
    added.context("a page's template is faulty").map(|()| templates)
});

/// Where a page is read, which decides what it may load.
pub struct Frame {
    /// Marks the page's own style and script, the only ones that the policy admits.
    nonce: String,
    is_served: bool,
}

impl Frame {
    pub fn new(is_served: bool) -> Self {
        Self { nonce: uuid::Uuid::new_v4().simple().to_string(), is_served }
    }

    pub fn policy(&self) -> String {
        let nonce = &self.nonce;
        let allowed = match self.is_served {
            true => format!("img-src 'self' data:; script-src 'nonce-{nonce}'; connect-src 'self'; form-action 'self'"),
            false => "img-src data:; form-action 'none'".into(),
        };
        format!("default-src 'none'; base-uri 'none'; style-src 'nonce-{nonce}'; {allowed}")
    }

    /// A live page that is served keeps itself up to date.
    pub fn render(&self, template: &str, is_live: bool, content: Value) -> Result<String> {
        let Self { nonce, is_served } = self;
        let values = context! { nonce, is_served => *is_served, is_live => is_live && *is_served, policy => self.policy(), ..content };
        let template = ENVIRONMENT.as_ref().map_err(Error::clone)?.get_template(template);
        template.and_then(|template| template.render(values)).context("cannot make the page")
    }

    /// `batch` is the place of the run's batch, if the viewer has a page for that.
    pub fn run_page(&self, story: &Story, attachments: &Attachments, batch: Option<&str>) -> Result<String> {
        let content = context! { attachments => Serde(attachments), batch, ..Value::from(Serde(story)) };
        self.render("run.html", story.state == State::Running, content)
    }
}

/// One file with all that it shows in it.
pub fn standalone_page(story: &Story) -> Result<String> {
    let mut embed = story.outputs.embedder();
    let attachments = Attachments::of(story, |file| {
        let media_type = picture_type(&file.path).unwrap_or("application/octet-stream");
        Some(format!("data:{media_type};base64,{}", embed(file)?))
    });
    Frame::new(false).run_page(story, &attachments, None)
}

/// `text` as the value of a query parameter.
pub fn in_address(text: &str) -> String {
    url::form_urlencoded::byte_serialize(text.as_bytes()).collect()
}
