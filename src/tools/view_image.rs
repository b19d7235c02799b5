//! `view_image`: a picture from the sandbox, checked first, since one that a provider refuses would end the run.

use async_trait::async_trait;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::Deserialize;

use super::builtin::Builtin;
use super::{CallContext, ToolOutput};
use crate::conversation::Image;
use crate::error::{Error, Result};

/// The strictest provider takes 5 MB of base64, and 8,000 pixels a side.
const LARGEST_FILE: u64 = 3_750_000;
const LONGEST_SIDE: u32 = 8000;

pub struct ViewImage;

#[derive(Deserialize)]
pub struct Input {
    path: String,
}

#[async_trait]
impl Builtin for ViewImage {
    const NAME: &str = "view_image";
    const DESCRIPTION: &str = "Look at a PNG, JPEG, GIF or WebP file in the sandbox, such as a plot that you saved.";
    const REQUIRED: &str = "path";
    type Input = Input;

    async fn run(&self, Input { path }: Input, call: &CallContext<'_>) -> Result<ToolOutput> {
        let sandbox = call.sandbox.ok_or_else(|| Error::failed("there is no sandbox to read from"))?;
        let bytes = sandbox.read_file(&path, LARGEST_FILE).await?;
        let (format, width, height) = measure(&bytes).ok_or_else(|| {
            Error::failed(format!("{path} is not a whole PNG, JPEG, GIF or WebP image")).hint("save it as a PNG")
        })?;
        let summary = format!("{path} is {width} by {height} pixels");
        if width.min(height) == 0 || width.max(height) > LONGEST_SIDE {
            return Err(Error::failed(summary).hint(format!("save a copy of 1 to {LONGEST_SIDE} pixels a side")));
        }
        let image = Image { media_type: format!("image/{format}"), base64: BASE64_STANDARD.encode(bytes) };
        Ok(ToolOutput { images: vec![image], ..format!("{summary}.").into() })
    }
}

/// The format, width and height, going by the content and not the name.
fn measure(bytes: &[u8]) -> Option<(&'static str, u32, u32)> {
    let big = |at: usize, size: usize| Some(number(bytes.get(at..at + size)?.iter()));
    let little = |at: usize, size: usize| Some(number(bytes.get(at..at + size)?.iter().rev()));
    let holds = |marker: &[u8]| bytes.windows(marker.len()).rev().any(|window| window == marker);
    if bytes.starts_with(b"\x89PNG\r\n\x1a\n") && holds(b"IEND") {
        Some(("png", big(16, 4)?, big(20, 4)?))
    } else if bytes.starts_with(b"\xff\xd8\xff") && holds(b"\xff\xd9") {
        let mut segment = 2;
        // The size is in the start-of-frame segment, whose markers share their range with three others.
        while !matches!(bytes.get(segment + 1)?, 0xc0..=0xc3 | 0xc5..=0xc7 | 0xc9..=0xcb | 0xcd..=0xcf) {
            segment += 2 + big(segment + 2, 2)? as usize;
        }
        Some(("jpeg", big(segment + 7, 2)?, big(segment + 5, 2)?))
    } else if bytes.starts_with(b"GIF8") && bytes.ends_with(b";") {
        Some(("gif", little(6, 2)?, little(8, 2)?))
    } else if bytes.starts_with(b"RIFF") && bytes.len() >= little(4, 4)? as usize + 8 {
        match bytes.get(8..16)? {
            b"WEBPVP8 " => Some(("webp", little(26, 2)? & 0x3fff, little(28, 2)? & 0x3fff)),
            b"WEBPVP8L" => Some(("webp", (little(21, 4)? & 0x3fff) + 1, (little(21, 4)? >> 14 & 0x3fff) + 1)),
            b"WEBPVP8X" => Some(("webp", little(24, 3)? + 1, little(27, 3)? + 1)),
            _ => None,
        }
    } else {
        None
    }
}

fn number<'a>(high_to_low: impl Iterator<Item = &'a u8>) -> u32 {
    high_to_low.fold(0, |number, byte| number << 8 | u32::from(*byte))
}
