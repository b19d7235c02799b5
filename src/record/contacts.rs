//! The hosts of a run, noted as they are contacted, so that neither a crash nor a resume loses one.

use super::RunFolder;
use super::lines::{LineWriter, parse_lines};
use crate::error::Result;
use crate::event::Reporter;
use crate::network::{Contact, Gateway};

const CONTACTS: &str = "network.jsonl";

/// Until its contacts are taken, `gateway` adds to those in `folder`. A run without any gets no file.
pub fn keep_contacts(folder: &RunFolder, gateway: &Gateway, reporter: Reporter) -> Result<()> {
    let (path, mut writer) = (folder.artifact(CONTACTS), None);
    let scribe = move |contact: &Contact| {
        let opened = writer.get_or_insert_with(|| LineWriter::open(&path)).as_mut().map_err(|error| error.clone());
        opened.and_then(|writer| writer.append(contact)).unwrap_or_else(|error| reporter.warning(error.message));
    };
    gateway.open_record(folder.read_lines(CONTACTS, parse_lines)?, Box::new(scribe));
    Ok(())
}
