//! `scientific_literature_search`: Europe PMC, which covers PubMed, PMC and preprints.

use std::sync::Arc;

use async_trait::async_trait;
use serde::Deserialize;
use serde_json::{Value, json};

use super::reply::{Record, entry, listing};
use super::services::{Caller, EUROPE_PMC};
use super::{Services, jats, query};
use crate::error::{Error, Result};
use crate::tools::builtin::Builtin;
use crate::tools::extract::{WINDOW, clip, window};
use crate::tools::{CallContext, ToolOutput};

const FIELDS: &[&str] = &[
    "ABSTRACT",
    "AUTH",
    "DOI",
    "EXT_ID",
    "FIRST_PDATE",
    "JOURNAL",
    "OPEN_ACCESS",
    "PMCID",
    "PUB_TYPE",
    "PUB_YEAR",
    "SRC",
    "TITLE",
];
const USUAL_RESULTS: usize = 8;
const MOST_RESULTS: usize = 20;

pub struct Literature(pub Arc<Services>);

#[derive(Deserialize)]
pub struct Input {
    literature_query: String,
    limit: Option<usize>,
    cursor: Option<String>,
    #[serde(default)]
    full_text: bool,
    #[serde(default)]
    offset: usize,
}

#[async_trait]
impl Builtin for Literature {
    const NAME: &str = "scientific_literature_search";
    const DESCRIPTION: &str = "Search Europe PMC (PubMed, preprints) for abstracts, DOIs and PMIDs. All words must match, \
        so use few. Takes \"phrases\", OR, AUTH:, TITLE:, PUB_YEAR:[2020 TO 2026], or one DOI, PMID or PMCID. With \
        `full_text`, reads an open-access paper.";
    const REQUIRED: &str = "literature_query";
    type Input = Input;

    fn properties() -> Value {
        json!({
            "literature_query": {"type": "string"},
            "limit": {"type": "integer"},
            "cursor": {"type": "string"},
            "full_text": {"type": "boolean"},
            "offset": {"type": "integer"},
        })
    }

    async fn run(&self, input: Input, call: &CallContext<'_>) -> Result<ToolOutput> {
        let europe_pmc = self.0.of(&EUROPE_PMC, call.gateway);
        let text = &input.literature_query;
        let query = by_identifier(text).map_or_else(|| query::escape(text, FIELDS), Ok)?;
        let limit = input.limit.filter(|limit| *limit > 0).unwrap_or(USUAL_RESULTS).min(MOST_RESULTS);
        let (size, cursor) = (limit.to_string(), input.cursor.as_deref().unwrap_or("*"));
        let parameters = [
            ("query", &*query),
            ("format", "json"),
            ("resultType", "core"),
            ("pageSize", &size),
            ("cursorMark", cursor),
        ];
        let page = europe_pmc.get("search", &parameters).await?.page("/resultList/result")?;
        if input.full_text && !page.records.is_empty() {
            return Ok(full_text(&europe_pmc, &page.records, input.offset).await?.into());
        }
        let mut text = listing(page.records.iter().take(limit).map(summary), page.whole.field("/hitCount"));
        let has_more = page.records.len() >= limit && page.whole["hitCount"].as_u64() != Some(limit as u64);
        if let Some(next) = page.whole.field("/nextCursorMark").filter(|next| has_more && next != cursor) {
            text += &format!("\nFor more, repeat with cursor={next}");
        }
        Ok(text.into())
    }
}

fn by_identifier(text: &str) -> Option<String> {
    let text = text.trim().to_uppercase();
    let labels = ["HTTPS://DOI.ORG/", "DOI", "PMID", "PMCID"];
    let id = labels.iter().find_map(|label| text.strip_prefix(label)).unwrap_or(&text).trim_start_matches([':', ' ']);
    let is_number = |text: &str| text.parse::<u32>().is_ok() && !text.starts_with('+');
    match id {
        pmid if is_number(pmid) => Some(format!("EXT_ID:{pmid} AND SRC:MED")),
        pmcid if pmcid.strip_prefix("PMC").is_some_and(is_number) => Some(format!("PMCID:{pmcid}")),
        doi if doi.starts_with("10.") && doi.contains('/') && !doi.contains(' ') => {
            Some(format!("DOI:{}", query::phrase(&doi.to_lowercase())))
        }
        _ => None,
    }
}

fn citation(paper: &Value) -> [String; 3] {
    let mut title = jats::without_tags(&paper.field("/title").unwrap_or("(no title)".into()));
    let kinds = paper.field("/pubTypeList/pubType").or(paper.field("/pubType")).unwrap_or_default().to_lowercase();
    let marks = [
        (kinds.contains("retracted"), " [RETRACTED]"),
        (paper["source"] == "PPR", " [preprint]"),
        (paper["isOpenAccess"] == "Y", " [open access]"),
    ];
    title.extend(marks.iter().filter(|(holds, _)| *holds).map(|(_, mark)| *mark));
    let authors = clip(&paper.field("/authorString").unwrap_or_default(), 80);
    let venue = paper.facts(&[
        ("", "/journalInfo/journal/title"),
        ("", "/journalTitle"),
        ("", "/pubYear"),
        ("cited by ", "/citedByCount"),
    ]);
    let ids = paper.facts(&[("https://doi.org/", "/doi"), ("PMID ", "/pmid"), ("", "/pmcid")]);
    let source = match (paper.field("/source"), paper.field("/id")) {
        (Some(source), Some(id)) if ids.is_empty() => format!("https://europepmc.org/article/{source}/{id}"),
        _ => ids,
    };
    [title, format!("{authors} {venue}").trim().into(), source]
}

fn summary(paper: &Value) -> String {
    let abstract_text = paper.field("/abstractText").map(|text| clip(&jats::without_tags(&text), 2500));
    entry(citation(paper).into_iter().chain(abstract_text))
}

/// The first of `papers` that is open access. Having a PMCID is not enough.
async fn full_text(europe_pmc: &Caller<'_>, papers: &[Value], offset: usize) -> Result<String> {
    let pmcid = |paper: &Value| paper.field("/pmcid").filter(|id| id.chars().all(|mark| mark.is_ascii_alphanumeric()));
    let open =
        papers.iter().filter(|paper| paper["isOpenAccess"] == "Y").find_map(|paper| Some((paper, pmcid(paper)?)));
    let Some((paper, pmcid)) = open else {
        return Ok(format!("There is no open-access full text.\n{}", listing(papers.iter().map(summary), None)));
    };
    let reply = europe_pmc.get(&format!("{pmcid}/fullTextXML"), &[]).await?;
    if reply.is_not_found("") {
        return Err(Error::failed(format!("Europe PMC has no full text of {pmcid}")));
    }
    Ok(format!("{}\n\n{}", entry(citation(paper)), window(&jats::article_text(reply.text()?)?, offset, WINDOW)))
}
