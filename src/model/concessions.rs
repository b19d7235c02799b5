//! What a server has shown that it does not take. Servers differ too much to list, so we ask once and remember.

use std::collections::HashSet;
use std::hash::{DefaultHasher, Hash, Hasher};

use super::failure::{Cause, Failure};
use crate::conversation::{Image, Message, Native};

/// A part of a request that a run can do without, or that has another form.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Feature {
    ReasoningSummary,
    EncryptedReasoning,
    CacheHints,
    StreamedUsage,
    ToolChoice,
    /// `max_tokens`, which OpenAI's reasoning models call `max_completion_tokens`.
    MaxTokens,
    LongReplies,
    AdaptiveThinking,
    /// Ids other than nine letters and digits, which Mistral's models refuse.
    FreeIds,
    /// The user speaking straight after a tool, which they refuse too.
    UserAfterTool,
    /// Replies without `reasoning_content`, which DeepSeek and Kimi refuse while they think.
    RepliesWithoutReasoning,
}

const COMPLAINTS: &[(Feature, &[&str])] = &[
    (Feature::ReasoningSummary, &["reasoning.summary", "reasoning summaries"]),
    (Feature::EncryptedReasoning, &["encrypted content is not supported", "'include'"]),
    (Feature::CacheHints, &["prompt_cache_key", "cache_control"]),
    (Feature::StreamedUsage, &["stream_options", "include_usage"]),
    (Feature::ToolChoice, &["tool_choice"]),
    (Feature::MaxTokens, &["max_completion_tokens"]),
    (Feature::LongReplies, &["maximum allowed number of output tokens"]),
    (Feature::AdaptiveThinking, &["adaptive", "output_config", "effort parameter"]),
    (Feature::FreeIds, &["with a length of 9"]),
    (Feature::UserAfterTool, &["role 'user' after role 'tool'", "roles must alternate"]),
    (Feature::RepliesWithoutReasoning, &["must be passed back", "reasoning_content is missing"]),
];
const ABOUT_IMAGES: &[&str] = &["image", "multimodal", "multi-modal", " vision"];
const ABOUT_REASONING: &[&str] = &["encrypted", "signature", "reasoning", "thinking", "not persisted"];

#[derive(Clone, Default)]
pub struct Concessions {
    features: HashSet<Feature>,
    /// Single images and signed thoughts, so that one run's bad picture does not blind the others.
    parts: HashSet<u64>,
}

impl Concessions {
    pub fn allows(&self, feature: Feature) -> bool {
        !self.features.contains(&feature)
    }

    pub fn allows_image(&self, image: &Image) -> bool {
        self.parts.is_empty() || !self.parts.contains(&fingerprint(&image.base64))
    }

    pub fn allows_native(&self, native: &Native) -> bool {
        self.parts.is_empty() || !self.parts.contains(&fingerprint(&native.data))
    }

    pub fn absorb(&mut self, other: &Self) {
        self.features.extend(&other.features);
        self.parts.extend(&other.parts);
    }

    /// Gives up something that `failure` may be about, and says what. `None` if nothing is left to give up.
    pub fn concede(&mut self, failure: &Failure, messages: &[Message]) -> Option<&'static str> {
        let is_rejected = failure.cause == Cause::Rejected;
        // OpenRouter refuses with 404, and llama.cpp with 500.
        if !is_rejected && !matches!(failure.cause, Cause::NotFound | Cause::Passing) {
            return None;
        }
        let mut named = COMPLAINTS.iter().filter(|(_, words)| is_rejected && failure.mentions(words));
        if named.any(|(feature, _)| self.features.insert(*feature)) {
            return Some("in another form");
        }
        let natives = messages.iter().filter_map(|message| match message {
            Message::Assistant(reply) => Some(fingerprint(&reply.native.as_ref()?.data)),
            _ => None,
        });
        if failure.cause != Cause::Passing && failure.mentions(ABOUT_REASONING) && self.withhold(natives) {
            return Some("without its earlier reasoning");
        }
        let images = messages.iter().flat_map(|message| match message {
            Message::Tool(result) => result.images.as_slice(),
            _ => &[],
        });
        // A server that expects plain text may reject an image in any words.
        let may_be_images = is_rejected || failure.mentions(ABOUT_IMAGES);
        (may_be_images && self.withhold(images.map(|image| fingerprint(&image.base64)))).then_some("without images")
    }

    fn withhold(&mut self, parts: impl Iterator<Item = u64>) -> bool {
        let before = self.parts.len();
        self.parts.extend(parts);
        self.parts.len() > before
    }
}

fn fingerprint(part: &impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    part.hash(&mut hasher);
    hasher.finish()
}
