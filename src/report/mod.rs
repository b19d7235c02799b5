//! Runs as people read them: at the terminal, as a notebook, and as web pages.
//!
//! All of these tell one [`Story`]. A run folder may come from anyone, so its text is never markup, and its files
//! are only reached through [`Outputs`].

mod attachments;
mod catalogue;
mod grid;
mod highlight;
mod markdown;
mod notebook;
mod outputs;
mod pages;
mod story;
mod table;
mod viewer;
pub mod wording;

pub use notebook::notebook;
pub use outputs::Outputs;
pub use pages::standalone_page;
pub use story::{Call, Step, Story, Turn};
pub use viewer::Viewer;
