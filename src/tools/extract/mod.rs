//! PDF as text.

use crate::error::Result;

pub fn extract_stdio() -> Result<()> {
    Ok(())
}
